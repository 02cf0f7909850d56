//! What a sink reads its table through.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use deltabus::{
    Alarm, Block, Delta, Dynamic, Error, Position, ReaderOptions, Replica, Rows, Start, Status,
    TableInfo, Timestamp, Wait, Waitable, Waiter,
};
use deltabus_sql::{Assignment, POSITION_NOTE, Result};

use super::TaskContext;
use crate::error::{fail, transient};

/// How many blocks a shard gives before the next has its turn.
const TURN_BLOCKS: usize = 256;
/// How often a sink looks for new shards and writers, and lets blocks go.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// How often an idle sink looks whether it is to stop, or to answer the runner.
const LONGEST_IDLE: Duration = Duration::from_millis(20);
/// Replication that stands still for this long counts as a transient error.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(1);

/// What a sink is to send next, all or none of it: one block's deltas, or a shard's first rows.
#[derive(Clone, Copy, Debug)]
pub struct SinkBatch<'a> {
    table: &'a TableInfo,
    rows: Option<Rows<'a, Dynamic>>,
    block: Option<Block<'a>>,
    position: Position,
    time: Timestamp,
}

impl<'a> SinkBatch<'a> {
    /// The table, with its columns at that block.
    pub fn table(self) -> &'a TableInfo {
        self.table
    }

    /// The block that has the deltas. There is none if the batch is the [`rows`](Self::rows) that a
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

#[derive(Debug)]
struct Shard {
    replica: Replica,
    /// Whether its rows are still to be given.
    is_new: bool,
    /// Whether its table has been seen, so that one which is missing was dropped.
    has_table: bool,
    /// Its last replicated block, while later ones are durable, and since when that has been so.
    standstill: Option<(u64, Instant)>,
}

impl Waitable for Shard {
    fn arm(&mut self, alarm: &mut Alarm) {
        self.replica.arm(alarm);
    }

    fn has_work(&mut self) -> bool {
        self.is_new || self.replica.has_work()
    }
}

/// Gives a sink the blocks of its table that are durable, or on a [replicated](deltabus::Bus::is_replicated) bus replicated.
///
/// The sink stores the [`positions`](Self::positions) outside, atomically with what it has sent, and
/// [resumes](Self::resume) from them. Each shard comes in order, and shards take turns.
#[derive(Debug)]
pub struct SinkReader {
    task: TaskContext,
    shards: Vec<Shard>,
    /// The shard whose turn it is, and how many blocks it has given.
    turn: (usize, usize),
    /// The positions that the outside has, and those that the shards keep their blocks from.
    stored: Vec<Position>,
    kept: Vec<Position>,
    /// Whether a batch has been given since the last acknowledgement.
    has_unstored: bool,
    /// Whether the last refresh has found that replication stands still.
    is_held_up: bool,
    /// The runner's last request to catch up, and each shard's last block when that was seen.
    request: Option<(u64, Vec<u64>)>,
    refreshed_at: Instant,
    waiter: Waiter,
}

/// The table in a replica's partition, as far as that has read.
fn table_in<'a>(assignment: &Assignment, replica: &'a Replica) -> Option<&'a TableInfo> {
    let position = replica.position();
    match assignment.shards().iter().find(|(partition, _)| partition == position.partition()) {
        Some(&(_, id)) => replica.table_by_id(id),
        None => replica
            .tables()
            .iter()
            .find(|table| table.name() == assignment.config().relation() && table.is_sharded()),
    }
    .map(|table| &**table)
}

impl SinkReader {
    pub(super) fn new(task: TaskContext) -> Self {
        Self {
            task,
            shards: Vec::new(),
            turn: (0, 0),
            stored: Vec::new(),
            kept: Vec::new(),
            has_unstored: false,
            is_held_up: false,
            request: None,
            refreshed_at: Instant::now(),
            waiter: Waiter::new(Wait::Sleep),
        }
    }

    fn table_name(&self) -> &str {
        self.task.assignment.config().relation()
    }

    pub(super) fn into_task(self) -> TaskContext {
        self.task
    }

    /// Starts after these positions. A shard that has none starts with the history that is kept.
    ///
    /// # Errors
    /// If a position is no longer kept. The error is transient if it is not safe on this node yet.
    pub fn resume(&mut self, positions: &[Position]) -> Result<()> {
        self.shards = Vec::new();
        self.turn = (0, 0);
        self.has_unstored = false;
        self.request = None;
        positions
            .iter()
            .try_for_each(|&position| self.attach(position.partition(), Start::After(position)))?;
        self.stored = positions.into();
        self.refresh()
    }

    fn attach(&mut self, partition: &str, start: Start) -> Result<()> {
        let own = self.task.own.position();
        let is_new = start == Start::Oldest;
        let options = ReaderOptions::default()
            .name(own.partition())
            .tables([self.table_name()])
            .start(start)
            .frugal();
        let options = if self.task.assignment.is_replicated() {
            options.replicated_only()
        } else {
            options.durable_only()
        };
        let replica = self.task.bus.replica_with(partition, &options)?;
        match start {
            // A reader starts earlier if its start is not known to be safe, and would then repeat blocks.
            Start::After(position) if replica.position().block() != position.block() => {
                return Err(transient!(
                    "{position} has been sent, and is not known to be safe here yet"
                ));
            }
            Start::Oldest => self.task.bus.keep_for(own.partition(), replica.position())?,
            _ => {}
        }
        self.shards.push(Shard {
            has_table: table_in(&self.task.assignment, &replica).is_some(),
            replica,
            is_new,
            standstill: None,
        });
        Ok(())
    }

    /// Attaches to new shards, and lets the blocks go that the outside has.
    fn refresh(&mut self) -> Result<()> {
        self.refreshed_at = Instant::now();
        let mut partitions: Vec<_> =
            self.task.assignment.shards().iter().map(|(partition, _)| partition.clone()).collect();
        if self
            .shards
            .iter()
            .filter_map(|shard| table_in(&self.task.assignment, &shard.replica))
            .all(TableInfo::is_sharded)
        {
            match self.task.bus.owners(self.table_name()) {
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
        if self.task.assignment.is_replicated() {
            self.watch_replication()?;
        }
        let own = self.task.own.position();
        for &position in self.stored.iter().filter(|position| !self.kept.contains(position)) {
            self.task.bus.keep_for(own.partition(), position)?;
        }
        self.kept.clone_from(&self.stored);
        self.task.set_note(
            POSITION_NOTE,
            &self.stored.iter().map(Position::to_string).collect::<Vec<_>>().join(", "),
        );
        self.task.commit().map(drop)
    }

    /// Shows the sink as retrying while its next blocks wait in vain for a follower.
    fn watch_replication(&mut self) -> Result<()> {
        let mut held_up = None;
        for Shard { replica, standstill, .. } in &mut self.shards {
            let position = replica.position();
            let Status { replicated, durable, .. } = self.task.bus.status(position.partition())?;
            standstill.take_if(|(block, _)| *block != replicated || replicated >= durable);
            if replicated < durable
                && standstill.get_or_insert((replicated, Instant::now())).1.elapsed()
                    >= LONGEST_STANDSTILL
            {
                held_up = Some(transient!(
                    "the blocks after {position} are not replicated; `deltabus status` shows why"
                ));
            }
        }
        self.is_held_up = held_up.is_some();
        held_up.map_or(Ok(()), |error| self.task.set_error(error).map(drop))
    }

    /// Takes one block, and shows it to `send` if it concerns the table. It gives false if there is none
    /// for now.
    ///
    /// # Errors
    /// Gives the error of `send`, or fails if the table was dropped or a block cannot be read. The reader
    /// must then be [resumed](Self::resume).
    pub fn take(&mut self, send: impl FnOnce(SinkBatch<'_>) -> Result<()>) -> Result<bool> {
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
        send: &mut Option<impl FnOnce(SinkBatch<'_>) -> Result<()>>,
    ) -> Result<bool> {
        let assignment = &self.task.assignment;
        let Shard { replica, is_new, has_table, .. } = &mut self.shards[index];
        let mut show = |replica: &Replica, block: Option<Block<'_>>| {
            let (position, time) = block.map_or((replica.position(), replica.time()), |block| {
                (block.position(), block.time())
            });
            let Some(table) = table_in(assignment, replica) else {
                if *has_table {
                    fail!(
                        "its table {} was dropped or replaced, in block {position}",
                        assignment.config().relation()
                    );
                }
                return Ok(());
            };
            *has_table = true;
            let batch = SinkBatch {
                table,
                rows: table.table().map(|table| replica.rows(table)),
                block,
                position,
                time,
            };
            let is_empty = if block.is_some() {
                batch.deltas().next().is_none()
            } else {
                batch.rows.is_none_or(Rows::is_empty)
            };
            send.take_if(|_| !is_empty).map_or(Ok(()), |send| send(batch))
        };
        if std::mem::take(is_new) {
            return show(replica, None).map(|()| true);
        }
        Ok(replica
            .preview_and_apply(|block, before| show(before, Some(block)))?
            .transpose()?
            .is_some())
    }

    /// When the table was created, which tells it from any other of its name. A dropped one gives `None`.
    ///
    /// # Errors
    /// If the bus's catalogs cannot be read.
    pub fn table_created(&self) -> Result<Option<Timestamp>> {
        let name = self.table_name();
        let shards = self.task.bus.find_tables(Some(name))?;
        let own = shards.iter().filter(|(_, table)| table.name() == name);
        Ok(own.map(|(_, table)| table.created()).min())
    }

    /// Whether the block after `position` is behind the reader, as after a start beyond pruned history.
    pub fn has_passed(&self, position: Position) -> bool {
        let mut own = self.shards.iter().map(|shard| shard.replica.position());
        own.any(|own| own.partition() == position.partition() && own.block() > position.block())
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
    ///
    /// # Errors
    /// If a shard cannot be read, or the sink's own partition cannot be written.
    pub fn acknowledge(&mut self) -> Result<()> {
        self.stored = self.positions();
        self.has_unstored = false;
        self.report()
    }

    /// Sleeps until there may be a block to take, for 20 ms at most.
    ///
    /// # Errors
    /// As [`acknowledge`](Self::acknowledge).
    pub fn idle(&mut self) -> Result<()> {
        self.report()?;
        self.waiter.wait(&mut [&mut self.shards], Some(Instant::now() + LONGEST_IDLE));
        Ok(())
    }

    /// Answers the runner, which asks whether all that is published has been sent.
    fn report(&mut self) -> Result<()> {
        if !self.is_held_up {
            self.task.clear_error();
        }
        let number = self.task.assignment.catch_up_request();
        let is_new = number > 0 && self.request.as_ref().is_none_or(|(seen, _)| *seen != number);
        if is_new || self.refreshed_at.elapsed() >= REFRESH_INTERVAL {
            self.refresh()?;
        }
        if is_new {
            self.request = Some((
                number,
                self.shards.iter().map(|shard| self.end_of(shard)).collect::<Result<_>>()?,
            ));
        }
        let has_reached = |(shard, end): (&Shard, &u64)| {
            !shard.is_new && shard.replica.position().block() >= *end
        };
        if let Some((number, ends)) = &self.request
            && !self.has_unstored
            && self.shards.iter().zip(ends).all(has_reached)
        {
            self.task.assignment.report_caught_up(*number);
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
        if self.shards.is_empty() { Ok(()) } else { self.refresh() }
    }
}

impl Deref for SinkReader {
    type Target = TaskContext;

    fn deref(&self) -> &TaskContext {
        &self.task
    }
}

impl DerefMut for SinkReader {
    fn deref_mut(&mut self) -> &mut TaskContext {
        &mut self.task
    }
}
