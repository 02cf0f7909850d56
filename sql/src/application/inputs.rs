//! An application's input partitions. Each is read once, by one replica, whatever reads its tables.

use std::sync::Arc;

use deltabus::{Bus, Error, Position, ReaderOptions, Replica, ReplicaSet, Start, Timestamp};

use super::progress::{self, Progress};
use crate::Result;
use crate::error::fail;
use crate::operator::{Graph, Step};
use crate::scan::{Cursor, Scan};
use crate::syntax::Kind;

/// A commit time that is this far behind the clock did not come from it.
pub(super) const HISTORICAL_NS: i64 = 60_000_000_000;

pub(super) struct Inputs {
    bus: Bus,
    /// What `status` calls its replicas.
    reader: String,
    scans: Vec<(Step, Scan)>,
    pub(super) replicas: ReplicaSet,
    pub(super) traits: Vec<Traits>,
    /// One for each replica and each scan.
    cursors: Vec<Vec<Cursor>>,
    /// For each replica: a block, and the progress that its application had told by then.
    upstream: Vec<(u64, Option<Arc<Progress>>)>,
    /// The bus's token when no shard was last missing.
    complete_at: Option<u64>,
}

/// What decides an input's place in the order of blocks.
pub(super) struct Traits {
    pub(super) is_application: bool,
    /// Of blocks with one commit time, the least goes first: a table changes before an event meets it, as in one block.
    pub(super) rank: (bool, bool, usize),
    /// If it is no application's, and only plain tables are read from it: when the last of those was created.
    pub(super) reference_since_ns: Option<i64>,
    /// The commit time of its last block when the job attached to it.
    pub(super) last_ns: Option<i64>,
    /// Whether the job has read it from its start, and has had none of its rows in their turn.
    pub(super) is_newcomer: bool,
}

impl Inputs {
    pub(super) fn new(bus: &Bus, reader: &str, scans: Vec<(Step, Scan)>) -> Self {
        Self {
            bus: bus.clone(),
            reader: reader.into(),
            scans,
            replicas: ReplicaSet::default(),
            traits: Vec::new(),
            cursors: Vec::new(),
            upstream: Vec::new(),
            complete_at: None,
        }
    }

    pub(super) fn number_of(&self, partition: &str) -> Option<usize> {
        self.positions().position(|position| position.partition() == partition)
    }

    /// Whether it has yet to attach to a partition that its queries were planned on.
    pub(super) fn lacks_any(&self) -> bool {
        let mut shards = self.scans.iter().flat_map(|(_, scan)| &scan.relation.shards);
        shards.any(|shard| self.number_of(&shard.partition).is_none())
    }

    /// The progress that an application has told, as far as its blocks have been taken.
    pub(super) fn upstream(&mut self, input: usize) -> Result<Option<Arc<Progress>>> {
        let block = self.position(input).block();
        if self.upstream[input].0 != block {
            self.upstream[input] = (block, Progress::read(&self.replicas[input])?.map(Arc::new));
        }
        Ok(self.upstream[input].1.clone())
    }

    /// Has events come with the columns that no query reads, so that those which are skipped can be kept whole.
    pub(super) fn read_whole_events(&mut self) {
        for (_, scan) in self.scans.iter_mut().filter(|(_, scan)| scan.is_of_events()) {
            scan.want((0..scan.fields().len()).collect());
        }
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = Position> {
        self.replicas.iter().map(Replica::position)
    }

    #[inline]
    pub(super) fn position(&self, input: usize) -> Position {
        self.replicas[input].position()
    }

    /// If an input's next block is backfilled history: another shard of one of its tables, which has been taken to a
    /// later time. A live input that has fallen behind a live one is only late.
    #[inline]
    pub(super) fn overtaker(&mut self, input: usize) -> Result<Option<usize>> {
        if self.replicas.len() == 1 {
            return Ok(None);
        }
        // A block that repeats the last time, as to flag a book, has none of its own.
        let next = self.replicas[input].next_time()?;
        let Some(time) = next.filter(|&time| time > self.replicas[input].time()) else {
            return Ok(None);
        };
        let is_sibling = |other: usize| {
            let mut pairs = self.cursors[input].iter().zip(&self.cursors[other]);
            pairs.any(|(own, other)| own.table_id.and(other.table_id).is_some())
        };
        Ok((0..self.replicas.len()).find(|&other| {
            let reached = self.replicas[other].time();
            reached > time
                && is_sibling(other)
                && is_historical(if self.traits[input].is_newcomer { time } else { reached })
        }))
    }

    /// The partitions that have a shard of an input, and are not read yet.
    pub(super) fn missing(&mut self) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        let token = self.bus.tables_token();
        if token.is_some() && token == self.complete_at {
            return Ok(missing);
        }
        for (_, Scan { relation, .. }) in &self.scans {
            missing.extend(relation.shards.iter().map(|shard| shard.partition.clone()));
            if relation.is_sharded() {
                match self.bus.owners(&relation.name) {
                    // The job fails when it comes to the block that drops it, and no sooner.
                    Err(Error::NoSuchTable { .. }) => {}
                    owners => missing.extend(owners?),
                }
            }
        }
        missing.sort_unstable();
        missing.dedup();
        missing.retain(|partition| self.number_of(partition).is_none());
        self.complete_at = token.filter(|_| missing.is_empty());
        Ok(missing)
    }

    /// Starts to read a partition, and gives its number as an input.
    pub(super) fn attach(&mut self, partition: &str, start: Start) -> Result<usize> {
        let tables = self.scans.iter().flat_map(|(_, scan)| scan.tables());
        let options =
            ReaderOptions::default().name(&self.reader).tables(tables.chain([progress::TABLE]));
        let replica = self.bus.replica_with(partition, &options.start(start).frugal())?;
        let mut cursors: Vec<_> = self.scans.iter().map(|_| Cursor::default()).collect();
        find_tables(&self.scans, &replica, &mut cursors)?;
        self.traits.push(self.traits_of(partition, replica.position().block() == 0)?);
        self.cursors.push(cursors);
        self.upstream.push((0, None));
        let input = self.replicas.push(replica);
        for ((_, scan), cursor) in self.scans.iter().zip(&mut self.cursors[input]) {
            scan.attach(cursor, &mut self.replicas[input])?;
        }
        Ok(input)
    }

    fn traits_of(&self, partition: &str, is_newcomer: bool) -> Result<Traits> {
        let scans = || self.scans.iter().map(|(_, scan)| scan);
        let is_planned =
            |scan: &Scan| scan.relation.shards.iter().any(|shard| shard.partition == partition);
        let is_new = !scans().any(is_planned);
        let is_own = |scan: &Scan| is_planned(scan) || is_new && scan.relation.is_sharded();
        let own = || scans().filter(|scan| is_own(scan));
        let is_application =
            own().any(|scan| matches!(scan.relation.writer(), Some((Kind::Application, _))));
        let has_events = own().any(Scan::is_of_events);
        let is_reference =
            !is_application && !has_events && own().all(|scan| scan.relation.kind == Kind::Table);
        let shards = own()
            .flat_map(|scan| &scan.relation.shards)
            .filter(|shard| shard.partition == partition);
        let options = ReaderOptions::default().name(&self.reader).start(Start::Now);
        Ok(Traits {
            is_application,
            is_newcomer,
            rank: (has_events, !is_application, scans().position(is_own).unwrap_or(0)),
            reference_since_ns: shards
                .map(|shard| shard.info.created().as_nanos())
                .max()
                .filter(|_| is_reference),
            last_ns: has_events
                .then(|| {
                    self.bus.reader(partition, &options).map(|reader| reader.time().as_nanos())
                })
                .transpose()?,
        })
    }

    /// Gives the graph the rows that an input starts with, and gives their time.
    pub(super) fn push_start(&mut self, input: usize, graph: &mut Graph) -> Result<Timestamp> {
        graph.clear_leaves();
        for ((step, scan), cursor) in self.scans.iter().zip(&mut self.cursors[input]) {
            scan.push_start(graph.batch_mut(*step), cursor, &mut self.replicas[input])?;
        }
        Ok(self.replicas[input].time())
    }

    /// Has each replica look for a new writer now, and not only after its next pause.
    pub(super) fn look_for_new_writers(&mut self) -> Result<()> {
        Ok(self.replicas.dead_writers().map(drop)?)
    }

    /// Gives the graph an input's next block, and gives its time and how many rows it made.
    #[inline]
    pub(super) fn push_block(
        &mut self,
        input: usize,
        graph: &mut Graph,
    ) -> Result<Option<(Timestamp, usize)>> {
        let scans = &self.scans;
        let cursors = &mut self.cursors[input];
        let replica = &mut self.replicas[input];
        graph.clear_leaves();
        let pushed = replica.preview_and_apply(|block, before| {
            if block.declared().next().is_some() {
                find_tables(scans, before, cursors)?;
            }
            for ((step, scan), cursor) in scans.iter().zip(&mut *cursors) {
                scan.push_block(graph.batch_mut(*step), cursor, block, before);
            }
            Ok::<_, crate::Error>(block.time())
        });
        let Some(time) = pushed?.transpose()? else { return Ok(None) };
        let mut rows = 0;
        for ((step, scan), cursor) in scans.iter().zip(cursors) {
            let batch = graph.batch_mut(*step);
            scan.finish(batch, cursor, replica)?;
            rows += batch.len();
        }
        Ok(Some((time, rows)))
    }
}

/// Finds the scans' tables in the replica's partition, as far as it has read.
#[cold]
fn find_tables(scans: &[(Step, Scan)], replica: &Replica, cursors: &mut [Cursor]) -> Result<()> {
    let position = replica.position();
    for ((_, Scan { relation, .. }), Cursor { table_id: known, .. }) in scans.iter().zip(cursors) {
        let id = match relation.shards.iter().find(|shard| shard.partition == position.partition())
        {
            Some(shard) => replica.table_by_id(shard.info.id()),
            None => replica.tables().iter().find(|table| {
                table.name() == relation.name && table.is_sharded() && relation.is_sharded()
            }),
        }
        .map(|table| table.id());
        if known.is_some() && *known != id {
            fail!("its input {} was dropped or replaced, in block {position}", relation.name);
        }
        *known = id;
    }
    Ok(())
}

fn is_historical(time: Timestamp) -> bool {
    time.as_nanos() < Timestamp::now().as_nanos() - HISTORICAL_NS
}
