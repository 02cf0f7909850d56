//! What a writer does when its ring is full: wait, refuse, or stop waiting for someone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claim::Claim;
use super::keeper::Keeper;
use super::options::{Interrupt, WhenFull, WriterOptions};
use crate::archiver::shared::{Alert, Shared};
use crate::archiver::{Archiver, outage};
use crate::error::{Error, Result};
use crate::lock::Role;
use crate::manifest::Epoch;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::producer::Producer;
use crate::ring::slot::{ARCHIVER, GATING, SHADOW};
use crate::wait::{Wait, Waiter};

/// A live reader frees lines within microseconds, so the kernel is asked only after a while.
const ROUNDS_PER_PROBE: u32 = 72;
const MAX_SPINS_PER_LOOK: usize = 128;
/// `status` calls a reader stalled once it has held the writer up for this long.
const STALLED_AFTER: Duration = Duration::from_millis(100);

/// Whatever can hold a writer up: its background threads, and the gates that its claim lets it open.
#[derive(Debug)]
pub(super) struct BackPressure {
    pub(super) when_full: WhenFull,
    interrupt: Option<Interrupt>,
    /// Whether changes are refused while the disk fails.
    refuses: bool,
    shared: Arc<Shared>,
    pub(super) keeper: Keeper,
    pub(super) archiver: Option<Archiver>,
    pub(super) claim: Claim,
    epoch: Epoch,
    /// For each gate that has been in the way: at which line, and since when.
    held: [Option<(u64, Instant)>; GATING.end],
}

impl BackPressure {
    pub(super) fn new(
        claim: Claim,
        epoch: Epoch,
        shared: Arc<Shared>,
        keeper: Keeper,
        archiver: Option<Archiver>,
        refuses: bool,
        options: &WriterOptions,
    ) -> Self {
        let when_full = options.when_full;
        let interrupt = options.interrupt.clone();
        let held = [None; GATING.end];
        Self { when_full, interrupt, refuses, shared, keeper, archiver, claim, epoch, held }
    }

    /// Whether the next block must leave the fast path.
    #[inline(always)]
    pub(super) fn is_alerted(&self) -> bool {
        self.shared.has_any_alert() || self.claim.locks.is_inherited()
    }

    /// Does what the background threads ask of the writer before a block, which may be to refuse it.
    pub(super) fn heed_alerts(&self, producer: &mut Producer<Ring>) -> Result<()> {
        self.keeper.follow_ring(producer);
        match self.keeper.failure() {
            Some(cause) if cause.ends_writer() => Err(cause),
            Some(cause) if self.refuses => {
                Err(self.disk_unavailable(format!("its ring was removed, and {cause}")))
            }
            _ if self.shared.has(Alert::Disk) => self.check_disk(),
            _ => Ok(()),
        }
    }

    /// Fails while the archiver does.
    pub(super) fn check_disk(&self) -> Result<()> {
        let failure = self.archiver.as_ref().and_then(Archiver::failure);
        failure.map_or(Ok(()), |cause| Err(self.archiver_failed(cause)))
    }

    /// The error for the writer's caller. Only what may heal is [`Error::DiskUnavailable`], which callers wait out.
    pub(super) fn archiver_failed(&self, cause: Error) -> Error {
        match cause {
            Error::SourceBehind { .. } | Error::Moved { .. } | Error::Damaged { .. } => cause,
            Error::Io { ref path, .. } if cause.is_not_found() => {
                Error::Moved { path: path.parent().unwrap_or(path).into() }
            }
            _ => self.disk_unavailable(cause.to_string()),
        }
    }

    pub(super) fn disk_unavailable(&self, cause: String) -> Error {
        Error::DiskUnavailable { partition: self.claim.partition.name(), cause }
    }

    /// Frees `lines` for a block that has not begun, or fails.
    pub(super) fn free(&mut self, producer: &mut Producer<Ring>, lines: u64) -> Result<()> {
        if let WhenFull::Wait(wait) = self.when_full {
            return self.wait(producer, lines, wait);
        }
        self.probe(producer, lines)?;
        let partition = self.claim.partition.name();
        if producer.has_capacity(lines) { Ok(()) } else { Err(Error::RingFull { partition }) }
    }

    /// Waits for the next line of a block that is larger than the ring. Part of it is out, so it
    /// cannot be refused, even by a failing disk or an interrupt.
    #[cold]
    pub(super) fn wait_inside_block(&mut self, producer: &mut Producer<Ring>) {
        let wait = if let WhenFull::Wait(wait) = self.when_full { wait } else { Wait::Sleep };
        while self.wait(producer, 1, wait).is_err() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn wait(&mut self, producer: &mut Producer<Ring>, lines: u64, wait: Wait) -> Result<()> {
        let mut waiter = Waiter::new(wait);
        let patience = if wait == Wait::Spin { 4 * ROUNDS_PER_PROBE } else { ROUNDS_PER_PROBE };
        // Each look takes a gate's cache line from the reader that the writer is waiting for. That
        // reader has a whole ring to get through, so nothing is lost by looking seldom.
        let spins = (producer.memory().lines().len() / 64).min(MAX_SPINS_PER_LOOK);
        for round in 1u32.. {
            self.keeper.follow_ring(producer);
            if producer.has_capacity(lines) {
                break;
            }
            (0..spins).for_each(|_| std::hint::spin_loop());
            waiter.pause();
            if round >= patience && (wait == Wait::Sleep || round % patience == 0) {
                self.probe(producer, lines)?;
                if self.interrupt.as_ref().is_some_and(|interrupt| interrupt.0().is_break()) {
                    return Err(Error::Interrupted);
                }
            }
        }
        Ok(())
    }

    /// Opens each gate in the way whose holder is dead or has used up its time.
    fn probe(&mut self, producer: &Producer<Ring>, lines: u64) -> Result<()> {
        let ring = producer.memory();
        let now = Instant::now();
        let position = self
            .claim
            .partition
            .position(self.epoch.name.number, self.epoch.base + producer.records());
        for (slot, line) in producer.gates_in_the_way(lines) {
            let since = self.held[slot].filter(|held| held.0 == line).map_or(now, |held| held.1);
            self.held[slot] = Some((line, since));
            let waited = now - since;
            let gate = &ring.gates()[slot];
            let Claim { partition, locks, .. } = &self.claim;
            if slot == ARCHIVER {
                if waited.is_zero() && !self.shared.has(Alert::Disk) {
                    self.archiver.iter().for_each(Archiver::wake);
                }
                let waited = self.archiver.as_ref().map_or(waited, |a| a.stalled_for(since));
                let mut health = self.check_disk();
                if health.is_ok() && waited >= partition.config().stall_timeout {
                    let cause = format!("it has taken nothing for {waited:.1?}");
                    if !ring.is_disk_failing() {
                        tracing::warn!(partition = %partition.name(), %position, cause, "the disk has stalled");
                    }
                    ring.show_disk_failing(true);
                    health = Err(self.disk_unavailable(cause));
                }
                match health {
                    Err(cause) if !self.refuses => {
                        outage::overtake_archiver(ring, position, &cause);
                    }
                    health => health?,
                }
            // Holding the role meanwhile keeps a new reader from closing the gate that is opened
            // here. A lock that cannot be examined counts as held: waiting loses nothing.
            } else if locks.try_take(Role::Gating(slot)).unwrap_or(false) {
                gate.open();
                let _ = locks.release(Role::Gating(slot));
            // An evicted reader closes its gate again with each block, until it finds that it was lapped.
            } else if locks.is_evicted(slot) {
                gate.open();
            } else if slot != SHADOW {
                let evicted = partition.config().evict_after.is_some_and(|limit| waited >= limit);
                if evicted || waited >= STALLED_AFTER {
                    ring.slot(slot).show_stalled();
                }
                if evicted {
                    // A reader that has not reached this epoch yet has left no name in its ring.
                    let reader = ring.slot(slot).occupant().map(|(name, ..)| name);
                    let cause = format!("it has held the writer up for {waited:.1?}");
                    tracing::warn!(partition = %partition.name(), %position, reader, cause, "evicted a reader");
                    locks.set_evicted(slot, true);
                    gate.open();
                }
            }
        }
        Ok(())
    }
}
