//! Running a one-off query: feeding its graph a snapshot of each leaf.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use deltabus::{
    Changes, Dynamic, Position, Replica, ReplicaSet, Rows, Start, Value, Wait, Waiter, WriterState,
};

use super::{Database, Interrupt, Own, options};
use crate::Result;
use crate::access::Access;
use crate::error::fail;
use crate::operator::{Batch, Graph, Sign, Step};
use crate::relation::{OWN_PARTITION, Relation, Shard};
use crate::scan::{Cursor, Leaf, LeafRows, Reading, Scan};
use crate::syntax::Kind;

/// The most rows of a table in one turn.
const TURN_ROWS: usize = 1 << 10;
/// How long a table stream waits for what is published to become durable, before it does without.
const LONGEST_SYNC: Duration = Duration::from_millis(500);

/// Passes one leaf's rows through a graph, and collects the result.
struct Execution<'a> {
    graph: &'a mut Graph,
    leaf: Step,
    result: Step,
    rows: &'a mut Vec<Vec<Value>>,
    /// The commit time of the rows at hand, if they are events.
    time_ns: i64,
    interrupt: &'a Interrupt,
}

impl Execution<'_> {
    fn batch(&mut self) -> &mut Batch {
        self.graph.batch_mut(self.leaf)
    }

    /// Runs the graph on the rows at hand, and breaks once the query has all that it needs.
    fn turn(&mut self) -> Result<ControlFlow<()>> {
        if (self.interrupt)().is_break() {
            return Err(deltabus::Error::Interrupted.into());
        }
        self.graph.weigh(self.leaf)?;
        self.graph.turn(self.time_ns, false)?;
        self.graph.take_result(self.result)?;
        self.rows.extend(self.graph.batch(self.result).rows().map(|(_, row)| row.to_vec()));
        self.batch().clear();
        Ok(if self.graph.has_enough(self.result) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }

    fn push_all<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut push: impl FnMut(&mut Batch, T),
    ) -> Result<()> {
        let mut rows = 1;
        for item in items {
            push(self.batch(), item);
            if self.batch().len() >= rows {
                if self.turn()?.is_break() {
                    break;
                }
                rows = self.graph.budget().rows_after(rows).min(TURN_ROWS);
            }
        }
        Ok(())
    }

    fn push_rows(&mut self, scan: &Scan, rows: Rows<'_, Dynamic>) -> Result<()> {
        let push = |batch: &mut Batch, record| scan.push_row(batch, Sign::Insert, record);
        match &scan.access {
            Access::Key(key) => self.push_all(rows.get(key), push),
            Access::Index(ranges) if let Some(found) = ranges.find(rows) => {
                self.push_all(found.into_iter().flatten(), push)
            }
            _ => self.push_all(rows.iter(), push),
        }
    }
}

impl Database {
    /// The rows of `result`. If the statement `writes`, it consumes the table streams that it reads.
    pub(crate) fn run(
        &mut self,
        mut graph: Graph,
        mut leaves: Vec<Leaf>,
        mut result: Step,
        writes: bool,
    ) -> Result<Vec<Vec<Value>>> {
        graph.prepare([&mut result].into_iter());
        graph.limit(self.memory.budget());
        let mut rows = Vec::new();
        let interrupt = self.interrupt.clone();
        for step in graph.leaves().to_vec() {
            let leaf =
                leaves.iter_mut().find(|leaf| leaf.step == step).expect("every leaf is planned");
            let wanted = graph.wanted(step);
            let mut execution = Execution {
                graph: &mut graph,
                leaf: step,
                result,
                rows: &mut rows,
                time_ns: 0,
                interrupt: &*interrupt,
            };
            match &mut leaf.rows {
                LeafRows::Values(values) => {
                    execution.push_all(&*values, |batch, row| batch.push_row(Sign::Insert, row))?;
                }
                LeafRows::Scan(scan) => {
                    scan.want(wanted);
                    self.scan(scan, writes, &mut execution)?;
                }
            }
            execution.graph.end(step);
            let _ = execution.turn()?;
        }
        self.memory.kept = graph.budget().kept;
        Ok(rows)
    }

    fn scan(&mut self, scan: &Scan, writes: bool, execution: &mut Execution<'_>) -> Result<()> {
        if let Some(stream) = &scan.stream {
            let changes = self.changes(stream, &scan.relation, writes)?;
            return execution
                .push_all(changes.records(), |batch, change| scan.push_change(batch, &change));
        }
        let ends = self.ends(scan)?;
        if scan.reading != Reading::Rows || scan.relation.kind == Kind::Stream {
            return self.replay(scan, &ends, execution);
        }
        for (shard, position) in ends {
            match scan.as_of {
                None => self.with_rows(shard, |rows| execution.push_rows(scan, rows))?,
                Some(_) => {
                    let replica = self.attach(shard, Start::After(position))?;
                    rows_in(&replica, shard)
                        .map_or(Ok(()), |rows| execution.push_rows(scan, rows))?;
                }
            }
        }
        Ok(())
    }

    /// The shards that a scan reads, each with the position that it reads it at.
    fn ends<'a>(&mut self, scan: &'a Scan) -> Result<Vec<(&'a Shard, Position)>> {
        let earlier = scan
            .as_of
            .map(|time| self.bus.positions_as_of(&scan.relation.name, time))
            .transpose()?;
        let mut ends = Vec::new();
        for shard in &scan.relation.shards {
            let now = self.pin(&shard.partition)?;
            match earlier
                .as_ref()
                .map(|all| all.iter().find(|then| then.partition() == shard.partition))
            {
                None => ends.push((shard, now)),
                Some(then) => ends.extend(
                    then.map(|&then| (shard, if then.block() < now.block() { then } else { now })),
                ),
            }
            if shard.partition == OWN_PARTITION {
                self.reads.tables.insert(shard.info.name().into());
            }
        }
        Ok(ends)
    }

    fn attach(&self, shard: &Shard, start: Start) -> Result<Replica> {
        Ok(self
            .bus
            .replica_with(&shard.partition, &options().tables([shard.info.name()]).start(start))?)
    }

    /// Shows `read` a shard of a table, as it is for this statement or transaction.
    pub(crate) fn with_rows(
        &mut self,
        shard: &Shard,
        read: impl FnOnce(Rows<'_, Dynamic>) -> Result<()>,
    ) -> Result<()> {
        let position = self.pin(&shard.partition)?;
        let replica = match &self.own {
            Own::Writing(transaction) if shard.partition == OWN_PARTITION => {
                return shard.info.table().map_or(Ok(()), |table| read(transaction.rows(table)));
            }
            Own::Reading(standby) if shard.partition == OWN_PARTITION => standby,
            _ => self.replica_at(shard, position)?,
        };
        rows_in(replica, shard).map_or(Ok(()), read)
    }

    fn replica_at(&mut self, shard: &Shard, position: Position) -> Result<&Replica> {
        let key = (shard.partition.clone(), shard.info.name().to_owned());
        let kept = self.replicas.remove(&key).and_then(|mut replica| {
            let behind = position.block().checked_sub(replica.position().block())?;
            (replica.poll_up_to(behind as usize, |_| {}).ok()? as u64 == behind).then_some(replica)
        });
        let replica = kept.map_or_else(|| self.attach(shard, Start::After(position)), Ok)?;
        Ok(self.replicas.entry(key).insert_entry(replica).into_mut())
    }

    /// Feeds the history that is kept of each shard, a block at a time and in the order of commit times.
    fn replay(
        &self,
        scan: &Scan,
        ends: &[(&Shard, Position)],
        execution: &mut Execution<'_>,
    ) -> Result<()> {
        let options = options().tables(scan.tables()).start(Start::Oldest);
        let mut replicas: ReplicaSet = ends
            .iter()
            .map(|(shard, _)| Ok(self.bus.replica_with(&shard.partition, &options)?))
            .collect::<Result<_>>()?;
        let mut cursors = Vec::new();
        for (replica, (shard, _)) in replicas.iter_mut().zip(ends) {
            let cursor = cursors.push_mut(Cursor::default());
            cursor.table_id = Some(shard.info.id());
            scan.push_start(execution.batch(), cursor, replica)?;
            execution.time_ns = replica.time().as_nanos();
            let _ = execution.turn()?;
        }
        loop {
            let mut earliest = None;
            for (index, (replica, (_, end))) in replicas.iter_mut().zip(ends).enumerate() {
                if replica.position().block() < end.block() {
                    let time = if ends.len() > 1 { replica.next_time()? } else { None };
                    earliest = earliest.into_iter().chain([(time, index)]).min();
                }
            }
            let Some((_, index)) = earliest else { return Ok(()) };
            let replica = &mut replicas[index];
            let (shard, end) = ends[index];
            let pushed = replica.preview_and_apply(|block, before| {
                scan.push_block(execution.batch(), &mut cursors[index], block, before);
            })?;
            scan.finish(execution.batch(), &mut cursors[index], replica)?;
            if pushed.is_none() {
                fail!("the history of {} ends before {end}", shard.partition);
            }
            execution.time_ns = replica.time().as_nanos();
            if !execution.batch().is_empty() && execution.turn()?.is_break() {
                return Ok(());
            }
        }
    }

    /// What a table stream yields for this statement or transaction.
    fn changes(&mut self, stream: &Relation, table: &Relation, consumes: bool) -> Result<&Changes> {
        if consumes {
            stream.check_own("consume")?;
        }
        if !self.reads.streams.contains_key(&stream.name) {
            table.shards.iter().try_for_each(|shard| self.let_sync(&shard.partition))?;
            let changes = self.table_stream(stream)?.read()?;
            self.reads.streams.insert(stream.name.clone(), (changes, false));
        }
        let (changes, is_consumed) =
            self.reads.streams.get_mut(&stream.name).expect("it was just read");
        *is_consumed |= consumes;
        Ok(changes)
    }

    /// A table stream ends at what is durable, and should have what was published just before.
    fn let_sync(&self, partition: &str) -> Result<()> {
        if let Own::Writing(transaction) = &self.own
            && partition == OWN_PARTITION
        {
            return Ok(transaction.wait_durable(transaction.position())?);
        }
        let mut status = self.bus.status(partition)?;
        let started = Instant::now();
        let mut waiter = Waiter::new(Wait::Sleep);
        let published = status.published;
        while status.durable < published
            && status.writer == WriterState::Live
            && started.elapsed() < LONGEST_SYNC
        {
            waiter.pause();
            status = self.bus.status(partition)?;
        }
        Ok(())
    }
}

/// A shard's rows in a replica, or `None` if the shard is yet to come at the replica's position.
fn rows_in<'a>(replica: &'a Replica, shard: &Shard) -> Option<Rows<'a, Dynamic>> {
    Some(replica.rows(replica.table_by_id(shard.info.id())?.table()?))
}
