//! What is done to a copy of another bus's partition, apart from appending to it.
//!
//! The manifest decides. Files are added before it names them and removed after it has stopped to,
//! and whatever a crash leaves beyond its end goes at the next claim.

use super::claim::Claim;
use crate::archive::Archive;
use crate::archiver::wait_for_upstream;
use crate::error::{Error, Result};
use crate::fence::{Fence, Loss};
use crate::history::gaps::{self, Gap};
use crate::history::{Positions, SnapshotWriter, Snapshots};
use crate::manifest::EpochName;
use crate::partition::Partition;
use crate::segment;

impl Claim {
    pub(crate) fn take_copy(partition: &Partition) -> Result<Self> {
        let mut claim = Self::take(partition, None, true)?;
        claim.partition.segments_folder().create()?;
        if let Some(block) = partition.directory().decided_rewind(&claim.manifest)? {
            claim.rewind(block)?;
        }
        claim.remove_leftovers().map(|()| claim)
    }

    /// Drops the blocks after `block`, with their snapshots. If the state as of that block cannot
    /// be restored, it drops all.
    ///
    /// # Errors
    /// If the archive is damaged, or the disk fails.
    pub fn rewind(&mut self, block: u64) -> Result<()> {
        if block >= self.last_block() {
            return Ok(());
        }
        let _history = self.partition.segments_folder().lock()?;
        let (kept, time_ns) =
            Archive(&self.partition).time_of(block)?.map_or((0, 0), |time_ns| (block, time_ns));
        if kept < block {
            Fence(self.partition.directory()).note_loss(Loss::Durable)?;
        }
        let mut manifest = self.manifest.clone();
        manifest.epochs.iter_mut().for_each(|epoch| epoch.rewound |= epoch.end > Some(kept));
        manifest.cut_after(kept, time_ns);
        manifest.write(self.partition.folder())?;
        tracing::info!(partition = %self.partition.name(), from = self.last_block(), to = kept, "rewound");
        self.manifest = manifest;
        self.remove_leftovers()
    }

    /// Skips ahead to a snapshot at the end of `history`, whose commit time is `time_ns`. The blocks
    /// in between become a gap.
    ///
    /// # Errors
    /// If `history` has no block that is new, or the disk fails.
    pub fn install(
        &mut self,
        snapshot: SnapshotWriter,
        history: &[(EpochName, u64)],
        time_ns: i64,
    ) -> Result<()> {
        let first = self.last_block() + 1;
        let mut manifest = self.manifest.clone();
        for &(name, last) in history {
            if (manifest.last_ended() + 1..1 << 63).contains(&last) {
                manifest.epochs.push(manifest.next(name, false)?);
                manifest.end_epoch(last, time_ns);
            }
        }
        let Some(epoch) = manifest.epochs.last().filter(|_| manifest.last_ended() >= first) else {
            return Err(Error::Invalid("the snapshot has no block that is new".into()));
        };
        wait_for_upstream(&self.partition)?;
        snapshot.publish(epoch, manifest.last_ended(), time_ns)?;
        gaps::record(self.partition.folder(), Gap::of(first, manifest.last_ended()))?;
        manifest.ring_directory.clone_from(&self.partition.config().ring_directory);
        manifest.write(self.partition.folder())?;
        self.manifest = manifest;
        Ok(())
    }

    fn remove_leftovers(&self) -> Result<()> {
        let partition = &self.partition;
        let last = self.last_block();
        Snapshots(partition).remove_after(last)?;
        if Positions(partition).gaps()?.iter().any(|gap| gap.1 > last) {
            gaps::change(partition.folder(), |gaps| {
                gaps.retain(|gap| gap.first <= last);
                gaps.iter_mut()
                    .filter(|gap| gap.end.block > last)
                    .for_each(|gap| *gap = Gap::of(gap.first, last));
            })?;
        }
        for (index, base) in segment::list(&partition.segments_folder())? {
            if self
                .manifest
                .entry(index)
                .is_some_and(|epoch| epoch.rewound && epoch.end <= Some(base))
            {
                Archive(partition).remove_segment(index, base)?;
            }
        }
        Ok(())
    }
}
