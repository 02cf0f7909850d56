//! What a sink reads its table through.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use deltabus::{
    Block, Delta, Dynamic, Error, Position, ReaderOptions, Replica, Rows, Start, TableInfo,
    Timestamp, Wait, Waiter,
};

use super::Task;
use crate::Result;
use crate::definition::Input;
use crate::error::fail;

/// How many blocks a shard gives before the next has its turn.
const TURN_BLOCKS: usize = 256;
/// How often it looks for new shards and writers, and lets blocks go.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(500);

/// What a sink is to send next, and never in parts.
#[derive(Clone, Copy)]
pub struct Parcel<'a> {
    table: &'a TableInfo,
    rows: Option<Rows<'a, Dynamic>>,
    block: Option<Block<'a>>,
    position: Position,
    time: Timestamp,
}

impl<'a> Parcel<'a> {
    /// The table, with its columns at that block.
    pub fn table(self) -> &'a TableInfo {
        self.table
    }

    /// The block that has the deltas. There is none if the parcel is the [`rows`](Self::rows) that a
    /// shard had at its oldest block.
    pub fn block(self) -> Option<Block<'a>> {
        self.block
    }

    /// The block's deltas to the table.
    pub fn deltas(self) -> impl Iterator<Item = Delta<'a, Dynamic>> {
        self.block
            .into_iter()
            .flat_map(Block::all_deltas)
            .filter(move |delta| delta.table().id() == self.table.id())
    }

    /// The shard's rows before the block. An event stream has none.
    pub fn rows(self) -> Option<Rows<'a, Dynamic>> {
        self.rows
    }

    /// The position of the block, or that of the rows.
    pub fn position(self) -> Position {
        self.position
    }

    /// The commit time there.
    pub fn time(self) -> Timestamp {
        self.time
    }
}

impl fmt::Debug for Parcel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parcel").field("position", &self.position).finish_non_exhaustive()
    }
}

struct Shard {
    replica: Replica,
    /// Whether its rows are still to be given.
    is_new: bool,
    /// Whether its table has been seen, so that one which is missing was dropped.
    has_table: bool,
}

/// Gives a sink the blocks of its table that are durable, or in a cluster replicated.
///
/// The sink stores the [`positions`](Self::positions) outside, atomically with what it has sent, and
/// [resumes](Self::resume) from them. Each shard comes in order, and shards take turns.
pub struct Outbox {
    task: Task,
    input: Input,
    shards: Vec<Shard>,
    /// The shard whose turn it is, and how many blocks it has given.
    turn: (usize, usize),
    /// The positions that the outside has, and those that the shards keep their blocks from.
    stored: Vec<Position>,
    kept: Vec<Position>,
    /// Whether a parcel has been given since the last acknowledgement.
    has_unstored: bool,
    /// The runner's last question, and each shard's last block when that was seen.
    question: Option<(u64, Vec<u64>)>,
    checked_at: Instant,
    waiter: Waiter,
}

/// The table in a replica's partition, as far as that has read.
fn table_in<'a>(input: &Input, replica: &'a Replica) -> Option<&'a TableInfo> {
    let position = replica.position();
    match input.shards.iter().find(|(partition, _)| partition == position.partition()) {
        Some(&(_, id)) => replica.table_by_id(id),
        None => {
            replica.tables().iter().find(|table| table.name() == input.name && table.is_sharded())
        }
    }
    .map(|table| &**table)
}

impl Outbox {
    pub(super) fn new(task: Task, input: Input) -> Self {
        Self {
            task,
            input,
            shards: Vec::new(),
            turn: (0, 0),
            stored: Vec::new(),
            kept: Vec::new(),
            has_unstored: false,
            question: None,
            checked_at: Instant::now(),
            waiter: Waiter::new(Wait::Sleep),
        }
    }

    pub(super) fn into_task(self) -> Task {
        self.task
    }

    /// Starts after these positions. A shard that has none starts with the history that is kept.
    pub fn resume(&mut self, positions: &[Position]) -> Result<()> {
        self.shards = Vec::new();
        self.turn = (0, 0);
        self.has_unstored = false;
        self.question = None;
        positions
            .iter()
            .try_for_each(|&position| self.attach(position.partition(), Start::After(position)))?;
        self.stored = positions.into();
        self.housekeep()
    }

    fn attach(&mut self, partition: &str, start: Start) -> Result<()> {
        let own = self.task.own.position();
        let is_new = start == Start::Oldest;
        let options = ReaderOptions::default()
            .name(own.partition())
            .tables([&self.input.name])
            .start(start)
            .frugal();
        let options = if self.task.is_clustered() {
            options.replicated_only()
        } else {
            options.durable_only()
        };
        let replica = self.task.bus.replica_with(partition, &options)?;
        match start {
            // A reader starts earlier if its start is not known to be safe, and would then repeat blocks.
            Start::After(position) if replica.position().block() != position.block() => {
                return Err(crate::Error::transient(format!(
                    "{position} has been sent, and is not known to be safe here yet"
                )));
            }
            Start::Oldest => self.task.bus.keep_for(own.partition(), replica.position())?,
            _ => {}
        }
        self.shards.push(Shard {
            has_table: table_in(&self.input, &replica).is_some(),
            replica,
            is_new,
        });
        Ok(())
    }

    fn housekeep(&mut self) -> Result<()> {
        self.checked_at = Instant::now();
        let mut partitions: Vec<_> =
            self.input.shards.iter().map(|(partition, _)| partition.clone()).collect();
        if self
            .shards
            .iter()
            .filter_map(|shard| table_in(&self.input, &shard.replica))
            .all(TableInfo::is_sharded)
        {
            match self.task.bus.owners(&self.input.name) {
                // The sink fails when it comes to the block that drops it, and no sooner.
                Err(Error::NoSuchTable { .. }) => {}
                owners => partitions.extend(owners?),
            }
        }
        for partition in partitions {
            if !self.shards.iter().any(|shard| shard.replica.position().partition() == partition) {
                self.attach(&partition, Start::Oldest)?;
            }
        }
        // A dead writer's ring can be replaced with no sign in it.
        self.shards.iter_mut().try_for_each(|shard| shard.replica.writer_state().map(drop))?;
        let own = self.task.own.position();
        for &position in self.stored.iter().filter(|position| !self.kept.contains(position)) {
            self.task.bus.keep_for(own.partition(), position)?;
        }
        self.kept.clone_from(&self.stored);
        self.task.set_note(
            "position",
            &self.stored.iter().map(Position::to_string).collect::<Vec<_>>().join(", "),
        );
        self.task.commit().map(drop)
    }

    /// Takes one block, and shows it to `send` if it concerns the table. It gives false if there is none
    /// for now. After an error, the outbox must be resumed.
    pub fn take(&mut self, send: impl FnOnce(Parcel<'_>) -> Result<()>) -> Result<bool> {
        let mut send = Some(send);
        for _ in 0..=self.shards.len() {
            let (index, taken) = self.turn;
            if taken < TURN_BLOCKS
                && index < self.shards.len()
                && self.take_from(index, &mut send)?
            {
                self.has_unstored |= send.is_none();
                self.turn.1 += 1;
                self.waiter.after(1);
                return Ok(true);
            }
            self.turn = ((index + 1) % self.shards.len().max(1), 0);
        }
        Ok(false)
    }

    fn take_from(
        &mut self,
        index: usize,
        send: &mut Option<impl FnOnce(Parcel<'_>) -> Result<()>>,
    ) -> Result<bool> {
        let input = &self.input;
        let Shard { replica, is_new, has_table } = &mut self.shards[index];
        let mut show = |replica: &Replica, block: Option<Block<'_>>| {
            let (position, time) = block.map_or((replica.position(), replica.time()), |block| {
                (block.position(), block.time())
            });
            let Some(table) = table_in(input, replica) else {
                if *has_table {
                    fail!("its table {} was dropped or replaced, in block {position}", input.name);
                }
                return Ok(());
            };
            *has_table = true;
            let parcel = Parcel {
                table,
                rows: table.table().map(|table| replica.rows(table)),
                block,
                position,
                time,
            };
            let is_empty = if block.is_some() {
                parcel.deltas().next().is_none()
            } else {
                parcel.rows.is_none_or(Rows::is_empty)
            };
            send.take_if(|_| !is_empty).map_or(Ok(()), |send| send(parcel))
        };
        if std::mem::take(is_new) {
            return show(replica, None).map(|()| true);
        }
        Ok(replica
            .preview_and_apply(|block, before| show(before, Some(block)))?
            .transpose()?
            .is_some())
    }

    /// How far each shard has been taken.
    pub fn positions(&self) -> Vec<Position> {
        self.shards
            .iter()
            .filter(|shard| !shard.is_new)
            .map(|shard| shard.replica.position())
            .collect()
    }

    /// Whether the [`positions`](Self::positions) differ from those that were last acknowledged. That is
    /// so after other tables' blocks too, which are kept until the sink stores its positions.
    pub fn has_moved(&self) -> bool {
        self.positions() != self.stored
    }

    /// Says that the outside has all that was taken, and the [`positions`](Self::positions).
    pub fn acknowledge(&mut self) -> Result<()> {
        self.stored = self.positions();
        self.has_unstored = false;
        self.tend()
    }

    /// Waits a little, when there was nothing to take.
    pub fn rest(&mut self) -> Result<()> {
        self.tend()?;
        self.waiter.pause();
        Ok(())
    }

    /// Answers the runner, which asks whether all that is published has been sent.
    fn tend(&mut self) -> Result<()> {
        self.task.clear_trouble();
        let asked = self.task.line.signals().asked;
        let is_new = asked > 0 && self.question.as_ref().is_none_or(|(seen, _)| *seen != asked);
        if is_new || self.checked_at.elapsed() >= HOUSEKEEPING_INTERVAL {
            self.housekeep()?;
        }
        if is_new {
            self.question = Some((
                asked,
                self.shards.iter().map(|shard| self.end_of(shard)).collect::<Result<_>>()?,
            ));
        }
        let has_reached = |(shard, end): (&Shard, &u64)| {
            !shard.is_new && shard.replica.position().block() >= *end
        };
        if let Some((asked, ends)) = &self.question
            && !self.has_unstored
            && self.shards.iter().zip(ends).all(has_reached)
        {
            self.task.line.signals().answered = Some(*asked);
        }
        Ok(())
    }

    /// A shard's last block that is safe or will be. A dead writer's last blocks wait for its successor.
    fn end_of(&self, shard: &Shard) -> Result<u64> {
        let status = self.task.bus.status(shard.replica.position().partition())?;
        Ok(if status.writer == deltabus::WriterState::Live {
            status.published
        } else {
            status.durable
        })
    }

    /// Shows and holds the last positions.
    pub(super) fn close(&mut self) -> Result<()> {
        if self.shards.is_empty() { Ok(()) } else { self.housekeep() }
    }
}

impl Deref for Outbox {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}

impl DerefMut for Outbox {
    fn deref_mut(&mut self) -> &mut Task {
        &mut self.task
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("table", &self.input.name).finish_non_exhaustive()
    }
}
