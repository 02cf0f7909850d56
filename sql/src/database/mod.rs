//! The bus as one session sees it: its turn at the partition `sql`, and the positions that its
//! statement or transaction reads at.

mod catalog;
mod memory;
mod read;
mod stored;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltabus::{
    Bus, Changes, Position, ReaderOptions, Replica, Standby, Start, Transaction, Wait, Waiter,
    WriterOptions,
};

use self::memory::Memory;
use crate::Result;
use crate::connector::Runtime;
use crate::error::fail;
use crate::relation::OWN_PARTITION;

/// Is told what a session waits for and for how long it has. If it breaks, the statement fails.
pub(crate) type WaitHook = dyn Fn(&str, Duration) -> ControlFlow<()> + Send + Sync;
/// Is asked between the turns of a query, and while the ring is full. If it breaks, the statement fails.
pub(crate) type Interrupt = dyn Fn() -> ControlFlow<()> + Send + Sync;

/// The session's copy of the partition `sql`. It is kept between turns, so that it is loaded once.
#[derive(Default)]
enum Own {
    #[default]
    Detached,
    Reading(Box<Standby>),
    Writing(Box<Transaction>),
}

pub(crate) struct Database {
    pub(crate) bus: Bus,
    pub(crate) wait_hook: Arc<WaitHook>,
    pub(crate) interrupt: Arc<Interrupt>,
    pub(crate) connectors: Runtime,
    /// For the outcome of the statement at hand.
    pub(crate) warnings: Vec<String>,
    pub(crate) memory: Memory,
    own: Own,
    /// Replicas of single tables in other partitions, by partition and table.
    replicas: HashMap<(String, String), Replica>,
    reads: Reads,
}

/// What makes the reads of one statement or transaction agree with each other.
#[derive(Default)]
struct Reads {
    /// Each partition's position when it was first read.
    positions: HashMap<String, Position>,
    /// The tables of the partition `sql` that were read, and must not have changed when a turn comes.
    tables: HashSet<String>,
    /// What each table stream gave, and whether a statement has written from it.
    streams: BTreeMap<String, (Changes, bool)>,
    /// Whether a statement has asked for the open block, so that the turn must last.
    has_written: bool,
}

impl Database {
    pub(crate) fn new(bus: &Bus) -> Self {
        const LONGEST_WAIT: Duration = Duration::from_secs(60);
        let wait_hook = Arc::new(|_: &str, waited| {
            if waited < LONGEST_WAIT { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        Self {
            bus: bus.clone(),
            wait_hook,
            interrupt: Arc::new(|| ControlFlow::Continue(())),
            connectors: Runtime::default(),
            warnings: Vec::new(),
            memory: Memory::default(),
            own: Own::Detached,
            replicas: HashMap::new(),
            reads: Reads::default(),
        }
    }

    /// Tries until `attempt` gives something, or the session gives up waiting.
    pub(crate) fn wait_for<T>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        let mut waiter = Waiter::new(Wait::Sleep);
        loop {
            if let Some(outcome) = attempt(self)? {
                return Ok(outcome);
            } else if (self.wait_hook)(what, started.elapsed()).is_break() {
                fail!("gave up waiting for {what}");
            }
            waiter.pause();
        }
    }

    /// The open block of the partition `sql`, once it is this session's turn.
    pub(crate) fn writer(&mut self) -> Result<&mut Transaction> {
        if !matches!(self.own, Own::Writing(_)) {
            self.take_turn()?;
        }
        self.reads.has_written = true;
        let Own::Writing(transaction) = &mut self.own else {
            unreachable!("the turn was just taken")
        };
        Ok(transaction)
    }

    fn take_turn(&mut self) -> Result<()> {
        if !self.bus.config().archive {
            fail!(
                "SQL cannot write to a memory-only bus, since its tables would end with the command"
            );
        }
        self.bus.check_writable()?;
        self.pin(OWN_PARTITION)?;
        let tables = std::mem::take(&mut self.reads.tables);
        let mut changed = None;
        let mut watch = |block: deltabus::AppliedBlock<'_>| {
            let mut names =
                block.declared().chain(block.all_deltas().map(|delta| delta.table().name()));
            changed = changed
                .take()
                .or_else(|| names.find(|&name| tables.contains(name)).map(String::from));
        };
        let holder =
            self.bus.status(OWN_PARTITION)?.writer_pid.map(|pid| format!(" (process {pid})"));
        self.wait_for(
            &format!("the writer of the partition sql{}", holder.unwrap_or_default()),
            |database| {
                let Own::Reading(standby) = &mut database.own else {
                    unreachable!("it was just pinned")
                };
                while standby.poll(&mut watch)? > 0 {}
                database.bus.check_writable()?;
                Ok(standby.try_claim()?.then_some(()))
            },
        )?;
        if let Own::Reading(standby) = std::mem::take(&mut self.own) {
            let interrupt = Arc::clone(&self.interrupt);
            let options = WriterOptions::default().interrupt(move || interrupt());
            self.own = Own::Writing(standby.take_over(&options, &mut watch)?.begin().into());
        }
        if let Some(table) = changed {
            fail!("another writer has changed {table} since this transaction read it; try again");
        }
        Ok(())
    }

    /// The position that a partition is read at, until the statement or the transaction ends.
    fn pin(&mut self, partition: &str) -> Result<Position> {
        let position = match (&mut self.own, self.reads.positions.get(partition)) {
            (Own::Writing(transaction), _) if partition == OWN_PARTITION => {
                let position = transaction.position();
                self.reads.positions.insert(partition.into(), position);
                return Ok(position);
            }
            (_, Some(position)) => return Ok(*position),
            _ if partition == OWN_PARTITION => self.catch_up()?,
            _ => {
                let mut reader = self.bus.reader(partition, &options().start(Start::Now))?;
                let published = reader.published()?;
                while reader.position().block() < published && reader.read()?.is_some() {}
                reader.position()
            }
        };
        Ok(*self.reads.positions.entry(partition.into()).or_insert(position))
    }

    fn catch_up(&mut self) -> Result<Position> {
        // One that has been idle for long may find its next blocks pruned, and then starts afresh.
        if let Own::Reading(standby) = &mut self.own
            && standby.writer_state().and_then(|_| standby.catch_up()).is_ok()
        {
            return Ok(standby.position());
        }
        let mut standby = self.bus.standby_with(OWN_PARTITION, &options())?;
        standby.catch_up()?;
        let position = standby.position();
        self.own = Own::Reading(standby.into());
        Ok(position)
    }

    /// Publishes what the statement or the transaction has written, and the offsets that it has moved.
    pub(crate) fn commit(&mut self) -> Result<()> {
        let reads = std::mem::take(&mut self.reads);
        let Own::Writing(transaction) = &mut self.own else { return Ok(()) };
        for (changes, _) in reads.streams.values().filter(|(_, is_consumed)| *is_consumed) {
            // A failure dooms the block, so the commit reports it.
            let _ = transaction.block().consume(changes);
        }
        Ok(transaction.commit().map(drop)?)
    }

    pub(crate) fn roll_back(&mut self) {
        self.reads = Reads::default();
        if let Own::Writing(transaction) = &mut self.own {
            transaction.roll_back();
        }
    }

    /// Ends the session's turn, with all that it has committed durable, unless a block is open.
    pub(crate) fn release(&mut self) -> Result<()> {
        if self.reads.has_written {
            return Ok(());
        }
        // A transaction may read them again, at the same positions.
        self.replicas.retain(|(partition, _), _| self.reads.positions.contains_key(partition));
        self.own = match std::mem::take(&mut self.own) {
            Own::Writing(transaction) => Own::Reading(transaction.end().step_down()?.into()),
            other => other,
        };
        Ok(())
    }
}

fn options() -> ReaderOptions {
    ReaderOptions::default().name("sql").frugal()
}
