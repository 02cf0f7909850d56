//! How far a partition has got, and which of its blocks are kept.

use deltabus_support::codec::Encoder;

use super::gaps;
use crate::document::Format;
use crate::error::{Error, Result};
use crate::manifest::{Epoch, EpochName, Manifest};
use crate::partition::Partition;
use crate::position::Position;
use crate::ring::file::Ring;
use crate::segment::durable;
use crate::segment::scanner::Scanner;
use crate::{changes, rescued};

/// The note names its block's epoch, so it says nothing of other blocks that have since got the same
/// numbers.
const REPLICATED_FILE: &str = "replicated";
const REPLICATED_FORMAT: Format = Format { magic: b"dbus.rpl", version: 1 };

/// How far a block must have got before a reader sees it, or a client its reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Safety {
    /// It is in the ring, and survives the death of any process.
    #[default]
    Published,
    /// It is synced to disk, and survives a loss of power.
    Durable,
    /// Every in-sync node has it, and it survives the loss of a host.
    Replicated,
}

/// Tells any process how far a partition has got. Each call looks at the partition's files.
#[derive(Clone, Copy, Debug)]
pub struct Positions<'p>(pub(crate) &'p Partition);

impl Positions<'_> {
    /// The last block that readers can see.
    ///
    /// # Errors
    /// If the manifest, the ring or the last segment cannot be read, or a live writer's ring is
    /// [missing](Error::RingMissing).
    pub fn published(self) -> Result<u64> {
        let (manifest, ring) = self.0.open_current_ring()?;
        self.published_with(&manifest, ring.as_ref())
    }

    /// The last block that readers could see without the ring.
    ///
    /// # Errors
    /// If the manifest or the last segment cannot be read.
    pub fn archived(self) -> Result<u64> {
        self.published_with(self.0.manifest()?.as_ref(), None)
    }

    /// The last block that is synced to disk. On a memory-only bus it is 0.
    ///
    /// # Errors
    /// If the manifest cannot be read.
    pub fn durable(self) -> Result<u64> {
        match self.0.manifest()?.epochs.last() {
            Some(epoch) if self.0.config().archive => {
                rescued::durable_block(self.0.folder(), epoch)
            }
            _ => Ok(0),
        }
    }

    /// The last block that was [stored](Self::store_replicated) as replicated, and is still here.
    ///
    /// # Errors
    /// If the manifest cannot be read.
    pub fn replicated(self) -> Result<u64> {
        let note = REPLICATED_FORMAT
            .read_note(&self.0.folder().join(REPLICATED_FILE), |input| {
                Some([input.number::<u64>()?, input.number()?])
            })?;
        let Some([id, block]) = note else { return Ok(0) };
        let manifest = self.0.manifest()?;
        let entries = manifest.epochs.iter().filter(|epoch| epoch.name.id == id);
        Ok(entries.map(|epoch| epoch.end.unwrap_or(block)).max().unwrap_or(0).min(block))
    }

    /// The last block that has got as far as `safety`.
    ///
    /// # Errors
    /// If the partition's files cannot be read.
    pub fn safe(self, safety: Safety) -> Result<u64> {
        match safety {
            Safety::Published => self.published(),
            Safety::Durable => self.durable(),
            Safety::Replicated => self.replicated(),
        }
    }

    /// Notes that `block`, which is published, is safe on other hosts, unless a later one is known to be.
    ///
    /// # Errors
    /// If the note cannot be written.
    pub fn store_replicated(self, block: u64) -> Result<()> {
        let is_new = self.replicated()? < block;
        let Some(epoch) = self.0.manifest()?.writer_of(block).filter(|_| is_new) else {
            return Ok(());
        };
        let mut note = Encoder::default();
        note.number(epoch.name.id).number(block);
        let folder = self.0.folder();
        REPLICATED_FORMAT.write_note(&folder.open_file(REPLICATED_FILE)?, &note.finish())?;
        changes::announce(folder);
        Ok(())
    }

    /// The first and the last block of each run that the archive does not hold, in order.
    ///
    /// # Errors
    /// If the list of gaps cannot be read.
    pub fn gaps(self) -> Result<Vec<(u64, u64)>> {
        Ok(gaps::read(self.0.folder())?.iter().map(|gap| (gap.first, gap.end.block)).collect())
    }

    /// The last block that has been pruned, or 0.
    ///
    /// # Errors
    /// If the list of gaps cannot be read.
    pub fn pruned(self) -> Result<u64> {
        Ok(self.gaps()?.first().filter(|gap| gap.0 == 1).map_or(0, |gap| gap.1))
    }

    /// The position of a block, by the epoch that wrote it. That may be 0 if the block has been pruned.
    ///
    /// # Errors
    /// If the manifest cannot be read.
    pub fn of(self, block: u64) -> Result<Position> {
        let epoch = self.0.manifest()?.writer_of(block);
        Ok(self.0.position(epoch.map_or(0, |epoch| epoch.name.number), block))
    }

    /// Whether a position that was once published is still in the partition's history. One whose whole
    /// epoch has been pruned may not be.
    ///
    /// # Errors
    /// If the manifest cannot be read.
    pub fn has(self, position: Position) -> Result<bool> {
        let reaches = |end: Option<u64>| end.is_none_or(|end| position.block() <= end);
        Ok(self.0.manifest()?.find(position).is_some_and(|epoch| reaches(epoch.end)))
    }

    /// Each epoch that has blocks, with its last one that is published, oldest first. Any may be
    /// [`EpochName::PRUNED`].
    ///
    /// # Errors
    /// If the manifest, the ring or the last segment cannot be read.
    pub fn epochs(self) -> Result<Vec<(EpochName, u64)>> {
        let (manifest, ring) = self.0.open_current_ring()?;
        let published = self.published_with(&manifest, ring.as_ref())?;
        let mut epochs = Vec::<(EpochName, u64)>::new();
        for epoch in &manifest.epochs {
            let last = epoch.end.unwrap_or(published);
            if last > epoch.base {
                epochs.pop_if(|(name, _)| *name == epoch.name);
                epochs.push((epoch.name, last));
            }
        }
        Ok(epochs)
    }

    /// Fails if `block` lies in a gap.
    pub(crate) fn check_kept(self, block: u64) -> Result<()> {
        match self.gaps()?.into_iter().find(|&(first, last)| (first..=last).contains(&block)) {
            Some((_, last)) => Err(Error::Gone { block, oldest: self.of(last + 1)? }),
            None => Ok(()),
        }
    }

    /// The last block that readers can see. `ring` is that of the manifest's open epoch.
    pub(crate) fn published_with(self, manifest: &Manifest, ring: Option<&Ring>) -> Result<u64> {
        match (manifest.open_epoch(), ring) {
            (Some(epoch), Some(ring)) => Ok(published_in(ring, &epoch)),
            (Some(epoch), None) if self.0.config().archive => {
                let durable = durable::read(self.0.folder(), &epoch)?;
                let progress = Scanner::new(self.0, epoch).scan_to_end(durable)?;
                Ok(progress.map_or(epoch.base, |progress| progress.mark.block))
            }
            _ => Ok(manifest.last_ended()),
        }
    }
}

/// The last whole block in `ring`.
pub(crate) fn published_in(ring: &Ring, epoch: &Epoch) -> u64 {
    epoch.base.saturating_add(ring.records())
}
