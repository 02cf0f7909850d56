//! How a partition stands, seen from outside. Looking changes nothing.

use crate::error::Result;
use crate::histogram::Latency;
use crate::history::{NamedReaders, Positions};
use crate::lock::{Locks, Role};
use crate::partition::{Partition, WriterState};
use crate::position::Position;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::slot::{GATING, WATCHING};

/// A partition at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The latest epoch, or 0 before the first.
    pub epoch: u64,
    /// Whether there is a writer.
    pub writer: WriterState,
    /// The live writer's process id.
    pub writer_pid: Option<u32>,
    /// The last block that readers can see.
    pub published: u64,
    /// The last block that is synced to disk. It is 0 on a memory-only bus.
    pub durable: u64,
    /// The last block that is known to be held by every in-sync node.
    pub replicated: u64,
    /// The live readers that are attached to the ring.
    pub readers: Vec<ReaderStatus>,
    /// The named readers, live or not, with the positions that they stored.
    pub named_readers: Vec<(String, Position)>,
    /// Whether the live writer's disk is full, failing or stalled.
    pub disk_failing: bool,
    /// Whether the live writer's ring has no room for another block, because of a reader that it waits for.
    pub ring_full: bool,
    /// Whether the live writer's ring has been removed, and not yet replaced. More may then be published than
    /// shows here.
    pub ring_missing: bool,
    /// The first and the last of each run of blocks that the archive does not hold.
    pub gaps: Vec<(u64, u64)>,
}

/// A reader at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReaderStatus {
    /// The name that it gave, which may be empty.
    pub name: String,
    /// The reader's process id.
    pub pid: u32,
    /// Whether the writer waits for it.
    pub gating: bool,
    /// The last block that it took.
    pub block: u64,
    /// How many published blocks it has not taken.
    pub lag: u64,
    /// Whether it has held the writer up for 100 ms or been evicted, and not moved since.
    pub stalled: bool,
    /// The time from a block's publication until the reader took it, if it has a name. It covers the blocks of the
    /// present epoch since the reader first caught up, and is estimated from a sample about every millisecond.
    pub latency: Option<Latency>,
}

impl Status {
    pub(crate) fn of(partition: &Partition) -> Result<Self> {
        let positions = Positions(partition);
        let writer = partition.writer_state()?;
        let manifest = partition.manifest()?;
        let ring = partition.open_ring(&manifest)?;
        let durable = positions.durable()?;
        let published = positions.published_with(&manifest, ring.as_ref())?;

        let locks = Locks::observe(partition.folder())?;
        let mut readers = Vec::new();
        if let (Some(ring), Some(locks)) = (&ring, &locks) {
            for slot in GATING.chain(WATCHING) {
                if let Some((name, pid, block)) = ring.slot(slot).occupant()
                    && locks.is_held(Role::Reader(slot))?
                {
                    let gating = GATING.contains(&slot) && !locks.is_evicted(slot);
                    let lag = published.saturating_sub(block);
                    let stalled = ring.slot(slot).is_stalled();
                    let latency = ring.latencies().and_then(|all| all.readers[slot].latency());
                    readers.push(ReaderStatus { name, pid, gating, block, lag, stalled, latency });
                }
            }
        }
        let writer_pid = locks.filter(|_| writer == WriterState::Live).and_then(|l| l.signature());
        let epoch = manifest.last_number();
        let ring_full = writer == WriterState::Live && ring.as_ref().is_some_and(is_full);
        let ring_missing = partition.lacks_ring(&manifest, ring.as_ref())?;
        let disk_failing =
            writer == WriterState::Live && ring.is_some_and(|ring| ring.is_disk_failing());
        let named_readers = NamedReaders(partition).list()?;
        let gaps = positions.gaps()?;
        Ok(Self {
            epoch,
            writer,
            writer_pid,
            published,
            durable,
            replicated: positions.replicated()?,
            readers,
            named_readers,
            disk_failing,
            ring_full,
            ring_missing,
            gaps,
        })
    }
}

/// A short block takes up to two lines. For a longer one, the writer shows who is in its way.
fn is_full(ring: &Ring) -> bool {
    let head = ring.head().load().plausible().line;
    let needed = (head + 2).saturating_sub(ring.lines().len() as u64);
    ring.gates().iter().enumerate().any(|(slot, gate)| {
        gate.held().is_some_and(|line| line < needed || ring.slot(slot).is_stalled())
    })
}
