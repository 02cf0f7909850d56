//! How a partition stands, seen from outside. Looking changes nothing.

use std::cmp::Ordering::Equal;
use std::thread;
use std::time::{Duration, Instant};

use crate::Position;
use crate::archive::durable;
use crate::archive::scanner::Scanner;
use crate::error::{Error, Result};
use crate::lock::{Locks, Role};
use crate::manifest::{Epoch, Manifest};
use crate::partition::Partition;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::seat::{GATING, WATCHING};

/// Whether a partition has a writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriterState {
    /// None has opened the partition yet.
    Absent,
    /// One holds it, running or paused.
    Live,
    /// The last one closed it.
    Closed,
    /// The last one died. What it published can still be read.
    Dead,
}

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
    /// The first and the last of each run of blocks that the archive does not hold.
    pub gaps: Vec<(u64, u64)>,
}

/// A reader at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReaderStatus {
    /// The name that it gave, which may be empty.
    pub name: String,
    /// Its process id.
    pub pid: u32,
    /// Whether the writer waits for it.
    pub gating: bool,
    /// The last block that it took.
    pub block: u64,
    /// How many published blocks it has not taken.
    pub lag: u64,
    /// Whether it has held the writer up for 100 ms or been evicted, and not moved since.
    pub stalled: bool,
}

impl Partition {
    /// Whether the partition has a writer, by the kernel's own word.
    pub fn writer_state(&self) -> Result<WriterState> {
        // A writer may open or close at any point of this. An epoch was abandoned only if it was
        // open both before and after a moment when nobody held the lock.
        loop {
            let before = self.manifest()?.epochs.last().copied();
            if self.has_writer()? {
                return Ok(WriterState::Live);
            }
            match before {
                None => return Ok(WriterState::Absent),
                Some(Epoch { end: Some(_), .. }) => return Ok(WriterState::Closed),
                open if open == self.manifest()?.open_epoch() => return Ok(WriterState::Dead),
                _ => {}
            }
        }
    }

    /// The partition's positions, writer and readers.
    pub fn status(&self) -> Result<Status> {
        let writer = self.writer_state()?;
        let manifest = self.manifest()?;
        let ring = self.open_ring(&manifest)?;
        let durable = self.durable()?;
        let published = self.published(&manifest, ring.as_ref())?;

        let (locks, mut readers) = (Locks::observe(self.folder())?, Vec::new());
        if let (Some(ring), Some(locks)) = (&ring, &locks) {
            for seat in GATING.chain(WATCHING) {
                if let Some((name, pid, block)) = ring.seat(seat).occupant()
                    && locks.is_held(Role::Reader(seat))?
                {
                    let (gating, lag) = (GATING.contains(&seat), published.saturating_sub(block));
                    let stalled = ring.seat(seat).is_stalled();
                    readers.push(ReaderStatus { name, pid, gating, block, lag, stalled });
                }
            }
        }
        let writer_pid = locks.filter(|_| writer == WriterState::Live).and_then(|l| l.signature());
        let epoch = manifest.last_number();
        let disk_failing =
            writer == WriterState::Live && ring.is_some_and(|ring| ring.is_disk_failing());
        let (named_readers, gaps) = (self.named_readers()?, self.gaps()?);
        Ok(Status {
            epoch,
            writer,
            writer_pid,
            published,
            durable,
            replicated: self.replicated()?,
            readers,
            named_readers,
            disk_failing,
            gaps,
        })
    }

    /// Whether a writer holds the partition. It costs three system calls.
    pub fn has_writer(&self) -> Result<bool> {
        Locks::observe(self.folder())?.map_or(Ok(false), |locks| locks.is_held(Role::Writer))
    }

    /// The last block that readers can see.
    pub fn published_block(&self) -> Result<u64> {
        let manifest = self.manifest()?;
        self.published(&manifest, self.open_ring(&manifest)?.as_ref())
    }

    /// The last block that readers could see without the ring.
    pub fn archived_block(&self) -> Result<u64> {
        self.published(self.manifest()?.as_ref(), None)
    }

    /// The last block that is synced to disk.
    pub fn durable(&self) -> Result<u64> {
        match self.manifest()?.epochs.last() {
            Some(epoch) if self.config().archive => durable::block(self.folder(), epoch),
            _ => Ok(0),
        }
    }

    /// Waits until all that is published now is durable, unless its writer is dead, and gives the
    /// last block that is durable then. It fails if the writer's disk does.
    pub fn wait_until_durable(&self) -> Result<u64> {
        let (published, started) = (self.status()?.published, Instant::now());
        loop {
            let status = self.status()?;
            if status.durable >= published || status.writer != WriterState::Live {
                return Ok(status.durable);
            }
            if status.disk_failing
                || started.elapsed()
                    > self.config().sync_interval.saturating_add(self.config().stall_timeout)
            {
                let cause = format!("block {published} has not become durable");
                return Err(Error::DiskUnavailable { partition: self.name(), cause });
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// The last block that readers can see. `ring` is that of the manifest's open epoch.
    pub(crate) fn published(&self, manifest: &Manifest, ring: Option<&Ring>) -> Result<u64> {
        match (manifest.open_epoch(), ring) {
            (Some(epoch), Some(ring)) => Ok(published_in(ring, &epoch)),
            (Some(epoch), None) if self.config().archive => {
                let durable = durable::read(self.folder(), &epoch)?;
                let progress = Scanner::new(self, epoch).scan_to_end(durable)?;
                Ok(progress.map_or(epoch.base, |progress| progress.mark.block))
            }
            _ => Ok(manifest.settled()),
        }
    }
}

/// The last whole block in `ring`.
pub(crate) fn published_in(ring: &Ring, epoch: &Epoch) -> u64 {
    let head = ring.head().load().plausible();
    // The head is stored after a record's last stamp, so it can be one record behind, and stays so
    // if the writer dies in between. That record may be longer than the ring.
    let ends_record = |index: u64| {
        let stamp = ring.line(index).stamp();
        let not_before_head =
            head.line.checked_sub(1).is_none_or(|last| stamp.compare(last).is_gt());
        stamp.is_last() && !stamp.is_busy() && not_before_head
    };
    let next = ring.line(head.line).stamp();
    let begun = next.compare(head.line) >= Equal;
    let lines = head.line..head.line + ring.lines().len() as u64;
    let unannounced = begun && lines.into_iter().any(ends_record);
    epoch.base.saturating_add(head.records).saturating_add(unannounced.into())
}
