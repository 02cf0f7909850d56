//! Taking a partition, and beginning an epoch in it.

use std::time::Instant;

use super::room::Room;
use super::{Writer, WriterOptions};
use crate::archive::appender::Appender;
use crate::archive::archiver::{Archiver, Work};
use crate::archive::bridge::Understudy;
use crate::archive::syncer::Syncer;
use crate::error::{Error, Result};
use crate::history::gaps;
use crate::lock::{Locks, Role};
use crate::manifest::{Epoch, EpochName, Manifest, random_id};
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::producer::Producer;
use crate::ring::seat::{GATING, UNDERSTUDY};
use crate::{Directory, Partition, Wait, Waiter, changes, recovery};
use deltabus_support::codec::Encoder;

/// Each term numbers its epochs from a multiple of this. An old leader may have opened epochs that its
/// successor never heard of, and no position may mean two blocks.
const EPOCHS_PER_TERM: u64 = 1_000_000;

/// The sole right to write to a partition, before an epoch begins. All earlier epochs have ended,
/// so a reader now sees the whole history.
pub struct Claim {
    pub(super) partition: Partition,
    pub(super) manifest: Manifest,
    pub(super) locks: Locks,
    /// Whether the new epoch starts with no tables.
    fresh: bool,
    /// The bus's term when it was taken.
    term: u64,
    /// Whether a follower has it.
    pub(super) is_copy: bool,
    understudy: Option<Box<dyn Understudy + Send>>,
}

impl Partition {
    /// Takes the partition, creating it if need be, and ends the epoch of a writer that died.
    pub fn claim(&self) -> Result<Claim> {
        self.claim_with(None, false)
    }

    /// The same for a standby that has read every block. What only it still has is not lost: a ring
    /// that has been removed, or the state after a gap in the archive.
    pub fn claim_as(&self, standby: &dyn Understudy) -> Result<Claim> {
        self.claim_with(Some(standby), false)
    }

    pub(super) fn claim_with(
        &self,
        standby: Option<&dyn Understudy>,
        is_copy: bool,
    ) -> Result<Claim> {
        let term = self.directory().membership()?.map_or(0, |membership| membership.term);
        let check_role = || if is_copy { Ok(()) } else { self.directory().check_writable() };
        check_role()?;
        // The stored configuration may have changed since the bus was opened.
        let partition = Self::new(Directory::open_existing(self.directory().path())?, self.name());
        if !partition.exists() {
            partition.config().check_room(1)?;
        }
        partition.create_folders()?;
        let (locks, partition) = (partition.lock_writer()?, partition.anchored()?);

        // Whoever makes the bus a follower stores that first, and then looks for writers.
        check_role()?;
        changes::create(partition.directory().folder());
        let mut manifest = Manifest::read(partition.folder())?;
        recovery::end_abandoned_epoch(&partition, &mut manifest, standby)?;
        partition.remove_rings(&manifest.ring_directory)?;
        partition.remove_rings(&partition.config().ring_directory)?;
        Ok(Claim {
            fresh: !partition.config().archive,
            partition,
            manifest,
            locks,
            term,
            is_copy,
            understudy: None,
        })
    }

    pub(crate) fn lock_writer(&self) -> Result<Locks> {
        let locks = Locks::open(self.folder())?;
        if !locks.try_take(Role::Writer)? {
            return Err(Error::WriterExists { partition: self.name(), pid: locks.signature() });
        }
        locks.sign();
        // A stand-in looks for a writer after taking its role, so none starts from here on.
        let (started, mut waiter) = (Instant::now(), Waiter::new(Wait::Sleep));
        while locks.is_held(Role::StandIn)? {
            if started.elapsed() > self.config().stall_timeout {
                let cause = "another process is stuck in archiving the last writer's ring".into();
                return Err(Error::DiskUnavailable { partition: self.name(), cause });
            }
            waiter.pause();
        }
        Ok(locks)
    }
}

impl Claim {
    /// The partition that is claimed.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The last block of the earlier epochs.
    pub fn last_block(&self) -> u64 {
        self.manifest.settled()
    }

    /// Stores, durably, what a reader must know before it can read from the middle of the journal.
    pub fn store_catalog(&self, catalog: Encoder) -> Result<()> {
        self.partition.store_catalog(catalog)
    }

    /// Says that the claimant holds the state after the last block, whose commit time is `time_ns`.
    /// On a memory-only bus, that lets the history go on instead of starting afresh.
    pub fn continue_history(&mut self, time_ns: i64) {
        (self.fresh, self.manifest.time_ns) = (false, time_ns.max(self.manifest.time_ns));
    }

    /// Gives the archiver the means to bridge a gap.
    pub fn set_understudy(&mut self, understudy: Box<dyn Understudy + Send>) {
        self.understudy = Some(understudy);
    }

    /// Begins a new epoch.
    pub fn begin(self, options: &WriterOptions) -> Result<Writer> {
        let last = self.manifest.epochs.iter().map(|epoch| epoch.name.number).max().unwrap_or(0);
        let floor = self.term.saturating_sub(1).saturating_mul(EPOCHS_PER_TERM);
        self.begin_part(
            EpochName { number: last.max(floor).saturating_add(1), id: random_id()? },
            options,
        )
    }

    /// Begins or goes on with the copy of an epoch of another bus.
    pub fn begin_part(mut self, name: EpochName, options: &WriterOptions) -> Result<Writer> {
        let epoch = self.manifest.next(name, self.fresh)?;
        let ring = self.partition.create_ring(&epoch, options.most_ring_bytes)?;
        let archiver = self.announce(epoch, &ring, options).inspect_err(|_| ring.remove())?;
        let writer = Writer {
            producer: Producer::new(ring),
            epoch,
            time_ns: self.manifest.time_ns,
            room: Room::new(self, archiver, options),
            closed: false,
        };
        // Gating readers of the previous epoch gate this one from its first line. One that starts
        // to gate after this look finds the ring, because the manifest is already written.
        for seat in [UNDERSTUDY].into_iter().chain(GATING) {
            if writer.claim().locks.is_held(Role::Gating(seat))? {
                writer.producer.memory().gates()[seat].hold(0);
            }
        }
        Ok(writer)
    }

    /// Starts the archiver, then makes the epoch known, durably.
    fn announce(
        &mut self,
        epoch: Epoch,
        ring: &Ring,
        options: &WriterOptions,
    ) -> Result<Option<Archiver>> {
        let (partition, mut archiver) = (&self.partition, None);
        if partition.config().archive {
            partition.segments_folder().create()?;
            gaps::keep_spare(partition.folder());
            let appender = Appender::new(partition, epoch, self.manifest.time_ns, None)?
                .with_syncer(Syncer::start(&options.on_thread_start)?);
            let understudy = self.understudy.take();
            let work =
                Work { partition: partition.clone(), appender, ring: ring.clone(), understudy };
            archiver = Some(Archiver::start(work, &options.on_thread_start)?);
        }
        self.manifest.epochs.push(epoch);
        self.manifest.ring_directory.clone_from(&partition.config().ring_directory);
        self.manifest.write(partition.folder())?;
        Ok(archiver)
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Claim").field("partition", &self.partition).finish_non_exhaustive()
    }
}
