//! What a follower does to its copy of a partition, apart from appending to it.
//!
//! The manifest decides. Files are added before it names them and removed after it has stopped to,
//! and whatever a crash leaves beyond its end goes at the next claim.

use super::Claim;
use crate::archive::segment;
use crate::archive::sources::wait_for_upstream;
use crate::history::gaps::{self, Gap};
use crate::membership::Loss;
use crate::{EpochName, Error, Partition, ReaderOptions, Result, SnapshotWriter, Start};

impl Partition {
    /// Takes the partition for a follower, which no role of the bus forbids.
    pub fn claim_copy(&self) -> Result<Claim> {
        let mut claim = self.claim_with(None, true)?;
        claim.partition.segments_folder().create()?;
        if let Some(block) = self.directory().decided_rewind(&claim.manifest)? {
            claim.rewind(block)?;
        }
        claim.remove_leftovers().map(|()| claim)
    }

    /// Each epoch that has blocks, with its last one that is published, oldest first.
    pub fn history(&self) -> Result<Vec<(EpochName, u64)>> {
        let manifest = self.manifest()?;
        let published = self.published(&manifest, self.open_ring(&manifest)?.as_ref())?;
        let mut history = Vec::<(EpochName, u64)>::new();
        for epoch in &manifest.epochs {
            let last = epoch.end.unwrap_or(published);
            if last > epoch.base {
                history.pop_if(|(name, _)| *name == epoch.name);
                history.push((epoch.name, last));
            }
        }
        Ok(history)
    }

    /// The commit time of `block`, if the tables can be had as of it.
    pub fn time_of(&self, block: u64) -> Result<Option<i64>> {
        let missing = self.gaps()?.into_iter().filter(|gap| gap.0 <= block).map(|gap| gap.1).max();
        if let Some(missing) = missing {
            let base =
                self.snapshots()?.into_iter().rfind(|base| (missing..=block).contains(&base.block));
            match base {
                Some(base) if base.block == block => {
                    return Ok(Some(self.open_snapshot(&base)?.time_ns()));
                }
                Some(_) => {}
                None => return Ok(None),
            }
        }
        if block == 0 {
            return Ok(Some(0));
        }
        let start = Start::At(self.position_of(block)?);
        Ok(self.reader(&ReaderOptions::default().start(start))?.read()?.map(|block| block.time_ns))
    }
}

impl Claim {
    /// Drops the blocks after `block`, with their snapshots. If the tables cannot be had as of that
    /// block, it drops all.
    pub fn rewind(&mut self, block: u64) -> Result<()> {
        if block >= self.last_block() {
            return Ok(());
        }
        let _history = self.partition.lock_history()?;
        let (kept, time_ns) =
            self.partition.time_of(block)?.map_or((0, 0), |time_ns| (block, time_ns));
        if kept < block {
            self.partition.directory().note_loss(Loss::Durable)?;
        }
        let mut manifest = self.manifest.clone();
        manifest.epochs.iter_mut().for_each(|epoch| epoch.rewound |= epoch.end > Some(kept));
        manifest.cut_after(kept, time_ns);
        manifest.write(self.partition.folder())?;
        self.manifest = manifest;
        self.remove_leftovers()
    }

    /// Skips ahead to a snapshot at the end of `history`, whose commit time is `time_ns`. The blocks
    /// in between become a gap.
    pub fn install(
        &mut self,
        snapshot: SnapshotWriter,
        history: &[(EpochName, u64)],
        time_ns: i64,
    ) -> Result<()> {
        let (first, mut manifest) = (self.last_block() + 1, self.manifest.clone());
        for &(name, last) in history {
            if (manifest.settled() + 1..1 << 63).contains(&last) {
                manifest.epochs.push(manifest.next(name, false)?);
                manifest.end_epoch(last, time_ns);
            }
        }
        let Some(epoch) = manifest.epochs.last().filter(|_| manifest.settled() >= first) else {
            return Err(Error::Invalid("the snapshot has no block that is new".into()));
        };
        wait_for_upstream(&self.partition)?;
        snapshot.publish(epoch, manifest.settled(), time_ns)?;
        gaps::record(self.partition.folder(), Gap::of(first, manifest.settled()))?;
        manifest.ring_directory.clone_from(&self.partition.config().ring_directory);
        manifest.write(self.partition.folder())?;
        self.manifest = manifest;
        Ok(())
    }

    fn remove_leftovers(&self) -> Result<()> {
        let (partition, last) = (&self.partition, self.last_block());
        partition.remove_snapshots_after(last)?;
        if partition.gaps()?.iter().any(|gap| gap.1 > last) {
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
                .part(index)
                .is_some_and(|epoch| epoch.rewound && epoch.end <= Some(base))
            {
                partition.remove_segment(index, base)?;
            }
        }
        Ok(())
    }
}
