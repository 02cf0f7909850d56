//! Removes the oldest segments.

use std::path::Path;

use super::scratch;
use crate::archive::Archive;
use crate::error::{Error, Result};
use crate::file_lock::FileLock;
use crate::history::gaps::{self, Gap};
use crate::history::{NamedReaders, Positions, SnapshotWriter, Snapshots, named, snapshot};
use crate::manifest::Manifest;
use crate::partition::Partition;

/// The sole right to prune or repair a partition. Backups and rewinds wait while it lives.
#[derive(Debug)]
pub struct Maintenance<'p> {
    pub(crate) partition: &'p Partition,
    pub(crate) _lock: FileLock,
}

impl Maintenance<'_> {
    /// Starts a snapshot for which the partition's disk is too full. It lies in `scratch`, by default `/var/tmp`,
    /// until [pruning](Self::prune) has made room for it.
    ///
    /// # Errors
    /// [`Error::NoScratch`] if that is on the same disk or cannot be written to, or if the default may not outlast a restart.
    pub fn draft_elsewhere(&self, scratch: Option<&Path>) -> Result<SnapshotWriter> {
        scratch::draft(self.partition, scratch)
    }

    /// Removes the closed segments that end at or before `block`, and the snapshots from before
    /// them. It tells how many bytes that frees, and works on a full disk.
    ///
    /// # Errors
    /// [`Error::NoSnapshot`] if no sound snapshot covers those blocks. Unless it is forced, it also fails with
    /// [`Error::ReaderBehind`] if a named reader has not read them.
    pub fn prune(&self, block: u64, force: bool) -> Result<u64> {
        let partition = self.partition;
        let bytes = self.remove_segments(block, force)?;
        scratch::bring_home(partition)?;
        gaps::keep_spare(partition.folder());
        Ok(bytes)
    }

    /// Removes the manifest's entries from before the last block that has been pruned, except those of
    /// `kept_epoch` and later ones.
    ///
    /// # Errors
    /// If the disk fails.
    pub fn prune_manifest(&self, kept_epoch: u64) -> Result<()> {
        let partition = self.partition;
        // A crash may have left segments or snapshots that were to go, and those need their entries.
        let segments = Archive(partition).segments()?.into_iter().map(|segment| segment.base + 1);
        let snapshots = Snapshots(partition).list()?.into_iter().map(|snapshot| snapshot.block);
        let oldest = segments.chain(snapshots).fold(Positions(partition).pruned()?, u64::min);
        // Files that were not listed must stay gone through a loss of power, since their entries go.
        Manifest::prune(partition.folder(), oldest, kept_epoch, || self.sync_removals())
    }

    /// Makes it durable that files are gone, also if the process that removed them has died since.
    pub(super) fn sync_removals(&self) -> Result<()> {
        let partition = self.partition;
        let folders = [
            partition.hints_folder(),
            partition.segments_folder(),
            partition.folder().child(snapshot::FOLDER),
            partition.folder().child(named::FOLDER),
        ];
        folders.iter().filter(|folder| folder.path.exists()).try_for_each(|folder| folder.sync())
    }

    fn remove_segments(&self, block: u64, force: bool) -> Result<u64> {
        let partition = self.partition;
        let mut doomed = Archive(partition).segments()?;
        doomed.retain(|segment| segment.closed.is_some_and(|(last, _)| last <= block));
        let Some((last, _)) = doomed.last().and_then(|segment| segment.closed) else {
            return Ok(0);
        };
        if !force {
            NamedReaders(partition).check_are_past(last)?;
        }
        let (old, kept): (Vec<_>, Vec<_>) =
            Snapshots(partition).list()?.into_iter().partition(|snapshot| snapshot.block < last);
        if last > 0 {
            if !kept.iter().any(|snapshot| Snapshots(partition).check(snapshot).is_ok()) {
                return Err(Error::NoSnapshot { partition: partition.name(), block: last });
            }
            gaps::record(partition.folder(), Gap::of(1, last))?;
        }
        for segment in &doomed {
            Archive(partition).remove_segment(segment.epoch, segment.base)?;
        }
        let mut bytes = doomed.iter().map(|segment| segment.bytes).sum();
        for snapshot in &old {
            bytes += scratch::remove(partition, snapshot)?;
        }
        tracing::debug!(partition = %partition.name(), block = last, "pruned the archive");
        Ok(bytes)
    }
}
