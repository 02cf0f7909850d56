//! Empties a ring into the archive, in an order that no loss of power can break.

use super::appender::{Appender, Left};
use super::outage::{self, ShadowReplica};
use super::resume::resume_archive;
use super::tracker::Tracker;
use crate::dependency::Dependency;
use crate::error::Result;
use crate::history::{Positions, Upstream};
use crate::lock::{Locks, Role};
use crate::manifest::Epoch;
use crate::partition::Partition;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::wait::{Wait, Waiter};

/// Any call that fails can be made again.
#[derive(Debug)]
pub(crate) struct Drain {
    pub(crate) partition: Partition,
    pub(crate) appender: Appender,
    tracker: Tracker,
}

impl Drain {
    pub(crate) fn new(partition: &Partition, appender: Appender) -> Self {
        Self { partition: partition.clone(), appender, tracker: Tracker::new(partition) }
    }

    /// Goes on where the archiver of a dead writer stopped. `time_ns` is that of the epoch's base.
    pub(crate) fn resume(
        partition: &Partition,
        epoch: Epoch,
        time_ns: i64,
        ring: Option<&Ring>,
    ) -> Result<Self> {
        Ok(Self::new(partition, resume_archive(partition, epoch, time_ns, ring)?))
    }

    /// Archives one chunk. If a block is left held, all before it is synced. A gap is left only if there
    /// is no `shadow` to cover it.
    pub(crate) fn step(&mut self, ring: &Ring, shadow: Option<&dyn ShadowReplica>) -> Result<Left> {
        let Self { partition, appender, tracker } = self;
        match (appender.append(ring, |dependency, line| tracker.is_met(dependency, line))?, shadow)
        {
            (Left::Held(dependency), _) => {
                let line = appender.progress().line;
                if tracker.refresh(dependency, line)? {
                    return Ok(Left::More);
                }
                // The other partition may in turn be waiting for the blocks before this one.
                appender.sync()?;
                let written = ring.head().load().line;
                let is_met = tracker.probe(dependency, line, written, archive_abandoned_ring)?;
                Ok(if is_met { Left::More } else { Left::Held(dependency) })
            }
            (Left::Gap, Some(shadow)) => {
                outage::cover_gap(partition, appender, ring, shadow, wait_for_upstream)?;
                Ok(Left::More)
            }
            (left, _) => Ok(left),
        }
    }

    /// Makes all that can be had of the ring durable, and closes the segment.
    pub(crate) fn finish(
        &mut self,
        ring: Option<&Ring>,
        shadow: Option<&dyn ShadowReplica>,
    ) -> Result<()> {
        let mut waiter = Waiter::new(Wait::Sleep);
        while let Some(ring) = ring {
            match self.step(ring, shadow)? {
                Left::More => waiter.after(1),
                Left::Held(_) => waiter.after(0),
                Left::Gap | Left::Nothing => break,
            }
        }
        self.appender.close_segment()
    }
}

/// Stands in for the archiver of `epoch` if its writer is dead, and leaves the epoch open. It tells
/// whether all that there is of the epoch is durable now.
///
/// It waits for nothing but the disk, because a claim waits for it.
fn archive_abandoned_ring(partition: &Partition, epoch: Epoch) -> Result<bool> {
    let locks = Locks::open(partition.folder())?;
    if !locks.try_take(Role::StandIn)? || locks.is_held(Role::Writer)? {
        return Ok(false);
    }
    let manifest = partition.manifest()?;
    if manifest.open_epoch() != Some(epoch) {
        return Ok(false);
    }
    let ring = partition.open_ring(&manifest)?;
    let mut drain = Drain::resume(partition, epoch, manifest.time_ns, ring.as_ref())?;
    let mut left = Left::More;
    while let Some(ring) = ring.as_ref().filter(|_| left == Left::More) {
        left = drain.step(ring, None)?;
    }
    drain.appender.sync().map(|()| !matches!(left, Left::Held(_)))
}

/// Waits until all that is published [upstream](Upstream::acyclic) is durable. That covers the
/// dependencies of a snapshot whose blocks the archive never sees.
pub(crate) fn wait_for_upstream(partition: &Partition) -> Result<()> {
    for other in Upstream(partition).acyclic()? {
        let block = Positions(&other).published()?;
        let last = Dependency::of(other.position(other.manifest()?.last_number(), block));
        let mut tracker = Tracker::new(partition);
        let mut waiter = Waiter::new(Wait::Sleep);
        while !tracker.refresh(last, 0)? && !tracker.probe(last, 0, 0, archive_abandoned_ring)? {
            waiter.pause();
        }
    }
    Ok(())
}
