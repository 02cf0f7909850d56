//! The end of the day: snapshots, pruning and backups. Each works while writers run.

use std::path::Path;

use deltabus_journal::Partition;

use super::Bus;
use crate::catalog::Catalog;
use crate::upkeep::{PruneOptions, prune, take_snapshot};
use crate::{Error, JournalError, Position, Result, Timestamp};

impl Bus {
    /// Takes a snapshot of a partition, and gives its position. It holds every block that was
    /// published before the call, unless their writer has died and left them only in its ring.
    ///
    /// # Errors
    /// [`Error::MemoryOnly`] or [`Error::NoSuchPartition`], or if the archive is damaged or the disk
    /// fails.
    pub fn snapshot(&self, partition: &str) -> Result<Position> {
        let partition = self.archived(partition, "a snapshot")?;
        take_snapshot(&partition, partition.positions().wait_until_durable()?, &self.watch)
    }

    /// Removes the closed segments of a partition whose blocks all have commit times before `time`, and
    /// tells how many bytes that frees. A snapshot takes their place, so the tables stay whole.
    ///
    /// The blocks after a table stream's offset stay, even if none of them changes its table.
    ///
    /// # Errors
    /// If a named reader has yet to read any of those blocks, [`Error::StreamBehind`] if a table stream has yet to
    /// consume changes in them, and as for [`snapshot`](Self::snapshot).
    pub fn prune(&self, partition: &str, time: Timestamp) -> Result<u64> {
        self.prune_with(partition, time, &PruneOptions::default())
    }

    /// Prunes as [`prune`](Self::prune) does, even if a named reader or a table stream then loses blocks. It is
    /// told so when it next reads.
    ///
    /// # Errors
    /// As for [`snapshot`](Self::snapshot).
    pub fn force_prune(&self, partition: &str, time: Timestamp) -> Result<u64> {
        self.prune_with(partition, time, &PruneOptions::default().force())
    }

    /// Prunes as [`prune`](Self::prune) does, with options.
    ///
    /// # Errors
    /// As for [`prune`](Self::prune). On a full disk, [`JournalError::NoScratch`] if no other can hold the
    /// snapshot meanwhile.
    pub fn prune_with(
        &self,
        partition: &str,
        time: Timestamp,
        options: &PruneOptions,
    ) -> Result<u64> {
        let partition = self.archived(partition, "pruning")?;
        let block = match partition.archive().position_at(time.as_nanos().saturating_sub(1)) {
            Err(JournalError::Gone { .. }) => 0,
            position => position?.block(),
        };
        prune(&partition, &partition.maintenance()?, block, options, &self.watch)
    }

    /// Removes a partition if it has no writer and no tables, and all of its blocks have been pruned. It tells
    /// whether it has. Followers then remove it too. A new partition may take its name, but never its positions.
    ///
    /// # Errors
    /// If the bus is a follower's copy, or the disk fails.
    pub fn remove_if_spent(&self, partition: &str) -> Result<bool> {
        let partition = self.partition(partition)?;
        let is_spent = || -> Result<bool> {
            Ok(partition.exists()
                && partition.archive().segments()?.is_empty()
                && Catalog::latest(&partition)?.live().is_empty())
        };
        if !is_spent()? {
            return Ok(false);
        }
        match partition.claim() {
            Ok(claim) if is_spent()? => Ok(claim.remove().map(|()| true)?),
            Ok(_) | Err(JournalError::WriterExists { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Stores `position` under the name of a reader, so that the blocks after it are kept as they are
    /// for a [named](crate::ReaderOptions::resume) one.
    ///
    /// # Errors
    /// If the name is not valid, or a reader of that name is attached.
    pub fn keep_for(&self, name: &str, position: Position) -> Result<()> {
        Ok(self.directory.keep_for(name, position)?)
    }

    /// Drops a named reader's position in a partition, so that no blocks are kept for it. It tells
    /// whether there was one.
    ///
    /// # Errors
    /// If a reader of that name is attached, or the disk fails.
    pub fn forget_reader(&self, partition: &str, name: &str) -> Result<bool> {
        Ok(self.partition(partition)?.named_readers().forget(name)?)
    }

    /// Makes the empty or new directory `path` an independent bus with at least every block that was
    /// published before the call, and gives the last position of each partition.
    ///
    /// # Errors
    /// If the bus is memory-only or damaged, `path` holds other files, or a disk fails.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Vec<Position>> {
        Ok(self.directory.backup(path)?)
    }

    /// Checks that its path still leads to the bus that was opened. Writers find that out by themselves.
    ///
    /// # Errors
    /// [`JournalError::Moved`] if the bus has been moved or deleted.
    pub fn check_is_in_place(&self) -> Result<()> {
        Ok(self.directory.check_is_in_place()?)
    }

    /// A number that changes whenever any table of the bus is created, changed or dropped, unless the bus cannot
    /// tell. It is much cheaper than listing them. Get it before the list.
    pub fn tables_token(&self) -> Option<u64> {
        self.directory.tokens().of_catalogs()
    }

    /// The bytes that are free on the bus's disk.
    pub fn free_bytes(&self) -> u64 {
        self.directory.free_bytes()
    }

    /// A partition that exists and has an archive, as `action` needs.
    pub(super) fn archived(&self, name: &str, action: &'static str) -> Result<Partition> {
        let partition = self.partition(name)?;
        if !self.config().archive {
            return Err(Error::MemoryOnly { bus: self.path().into(), action });
        }
        if !partition.exists() {
            return Err(Error::NoSuchPartition { bus: self.path().into(), partition: name.into() });
        }
        Ok(partition)
    }
}
