//! Taking a partition for a writer.

use std::cell::Cell;
use std::sync::Arc;

use super::options::WriterOptions;
use crate::archiver::shared::Shared;
use crate::archiver::{Archiver, ShadowReplica, outage};
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::history::removed::Removed;
use crate::history::{gaps, snapshot};
use crate::lock::{Locks, Role};
use crate::manifest::{Epoch, EpochName, Manifest, random_id};
use crate::partition::Partition;
use crate::{catalog, changes, recovery, rescued};

/// Nothing prunes a memory-only partition, so its manifest keeps only this many entries for readers that lag.
const MEMORY_ONLY_ENTRIES: u64 = 256;

/// The sole right to write to a partition, before an epoch begins. All earlier epochs have ended,
/// so a reader now sees the whole history.
pub struct Claim {
    pub(super) partition: Partition,
    pub(super) manifest: Manifest,
    pub(super) locks: Locks,
    /// Whether the new epoch starts with no tables.
    pub(super) fresh: bool,
    pub(super) is_copy: bool,
    /// The fence's term when it was taken.
    term: u64,
    /// Whether the catalog's file is known to end with a whole part.
    catalog_ends_whole: Cell<bool>,
    pub(super) shadow: Option<Box<dyn ShadowReplica + Send>>,
}

impl Claim {
    /// Takes the partition, creating it if need be, and ends the epoch of a writer that died. The claim
    /// of a copy ignores the fence.
    pub(crate) fn take(
        partition: &Partition,
        standby: Option<&dyn ShadowReplica>,
        is_copy: bool,
    ) -> Result<Self> {
        let fence = Fence(partition.directory());
        let term = fence.state()?.map_or(0, |state| state.term);
        let check_fence = || if is_copy { Ok(()) } else { fence.check_open() };
        check_fence()?;
        // The stored configuration may have changed since the bus was opened.
        let partition = Partition::new(partition.directory().reopen()?, partition.name());
        if !partition.exists() {
            partition.config().check_shared_memory(1)?;
        }
        partition.create_folders()?;
        let partition = partition.anchored()?;
        let locks = lock_writer(&partition)?;
        // The partition may have been removed meanwhile, and the lock be that of the old one.
        partition.folder().check_anchor()?;

        // Whoever closes the fence stores that first, and then looks for writers.
        check_fence()?;
        changes::create(partition.directory().folder());
        let mut manifest = Manifest::read(partition.folder())?;
        recovery::end_abandoned_epoch(&partition, &mut manifest, standby)?;
        partition.remove_rings(&manifest.ring_directory)?;
        partition.remove_rings(&partition.config().ring_directory)?;
        rescued::remove_all(partition.folder());
        Ok(Self {
            fresh: !partition.config().archive,
            partition,
            manifest,
            locks,
            is_copy,
            term,
            catalog_ends_whole: Cell::new(false),
            shadow: None,
        })
    }

    /// The partition that is claimed.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The last block of the earlier epochs.
    pub fn last_block(&self) -> u64 {
        self.manifest.last_ended()
    }

    /// Stores, durably, what a reader must know before it can read from the middle of the journal.
    /// [`Partition::catalog`] reads it.
    ///
    /// # Errors
    /// If the disk fails. The catalog is then the old one or the new.
    pub fn store_catalog(&self, content: &[u8]) -> Result<()> {
        self.locks.check_own()?;
        catalog::store(&self.partition, content)
    }

    /// Adds to the catalog that was [stored](Self::store_catalog), durably. After the first call, the cost
    /// does not depend on the catalog's size.
    ///
    /// # Errors
    /// If none is stored, it is damaged, or the disk fails. The catalog is then the old one or the new.
    pub fn extend_catalog(&self, more: &[u8]) -> Result<()> {
        self.locks.check_own()?;
        catalog::extend(&self.partition, more, self.catalog_ends_whole.take())?;
        self.catalog_ends_whole.set(true);
        Ok(())
    }

    /// Says that the claimant holds the state after the last block, whose commit time is `time_ns`.
    /// On a memory-only bus, that lets the history go on instead of starting afresh.
    pub fn continue_history(&mut self, time_ns: i64) {
        self.fresh = false;
        self.manifest.time_ns = time_ns.max(self.manifest.time_ns);
    }

    /// Lets the writer go on while its disk fails, if the bus's [`WhenDiskFails`](crate::WhenDiskFails)
    /// allows that. Without a shadow replica, it refuses blocks meanwhile.
    pub fn set_shadow(&mut self, shadow: Box<dyn ShadowReplica + Send>) {
        self.shadow = outage::is_allowed(&self.partition).then_some(shadow);
    }

    /// The highest epoch that a partition of this name has had.
    pub(super) fn last_epoch(&self) -> Result<u64> {
        match self.manifest.epochs.iter().map(|epoch| epoch.name.number).max() {
            Some(last) => Ok(last),
            None => {
                Ok(Removed::read(self.partition.directory())?.last_epoch(self.partition.name()))
            }
        }
    }

    pub(super) fn next_epoch(&self) -> Result<EpochName> {
        Ok(EpochName::after(self.last_epoch()?, self.term, random_id()?))
    }

    /// Starts the archiver, then makes the epoch known, durably.
    pub(super) fn announce(
        &mut self,
        epoch: Epoch,
        shared: &Arc<Shared>,
        options: &WriterOptions,
    ) -> Result<Option<Archiver>> {
        let partition = &self.partition;
        let mut archiver = None;
        if partition.config().archive {
            partition.segments_folder().create()?;
            // Both let a full disk be pruned.
            gaps::keep_spare(partition.folder());
            snapshot::keep_folder(partition.folder());
            let shadow = self.shadow.take();
            let time_ns = self.manifest.time_ns;
            let hook = &options.on_thread_start;
            archiver = Some(Archiver::start(partition, epoch, time_ns, shared, shadow, hook)?);
        } else {
            self.manifest.forget_before(epoch.index.saturating_sub(MEMORY_ONLY_ENTRIES));
        }
        self.manifest.epochs.push(epoch);
        self.manifest.ring_directory.clone_from(&partition.config().ring_directory);
        self.manifest.write(partition.folder())?;
        Ok(archiver)
    }
}

/// Takes the writer's lock.
pub(crate) fn lock_writer(partition: &Partition) -> Result<Locks> {
    let locks = Locks::open(partition.folder())?;
    if !locks.try_take(Role::Writer)? {
        return Err(Error::WriterExists { partition: partition.name(), pid: locks.signature() });
    }
    locks.sign();
    Ok(locks)
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Claim").field("partition", &self.partition).finish_non_exhaustive()
    }
}
