//! Damage that has been found, and giving it up.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use deltabus_journal::{Partition, Repair};

use crate::{Bus, Error, JournalError, Result};

/// What is wrong with one partition.
#[derive(Clone, Debug)]
pub struct Damage {
    partition: String,
    pub(super) errors: Vec<Error>,
    pub(super) repair: Repair,
    pub(super) published: u64,
}

impl Damage {
    /// A partition with no damage found yet.
    pub(super) fn of(partition: &Partition) -> Result<Self> {
        let mut repair = Repair::default();
        repair.known_gaps = partition.positions().gaps()?;
        Ok(Self {
            partition: partition.name().to_string(),
            errors: Vec::new(),
            repair,
            published: last_block(partition)?,
        })
    }

    /// The partition's name.
    pub fn partition(&self) -> &str {
        &self.partition
    }

    /// Each fault, with its file and offset.
    pub fn errors(&self) -> &[Error] {
        &self.errors
    }

    /// The blocks whose changes a repair would take out of the tables, because nothing sound has
    /// them.
    pub fn lost_blocks(&self) -> Option<RangeInclusive<u64>> {
        self.repair.end.map(|(last, _)| last + 1..=self.published).filter(|lost| !lost.is_empty())
    }

    /// The blocks that a repair would drop from the archive, and whose changes a later snapshot has.
    pub fn covered_blocks(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.repair.gaps.iter().map(|&(first, last)| first..=last)
    }

    /// The blocks of the snapshots that a repair would drop.
    pub fn dropped_snapshots(&self) -> &[u64] {
        &self.repair.snapshots
    }
}

/// What [`Bus::repair`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repaired {
    /// The folder that keeps the damaged files, and all that were dropped.
    pub kept_in: PathBuf,
    /// The blocks whose changes are no longer in the tables.
    pub lost_blocks: Option<RangeInclusive<u64>>,
}

impl Bus {
    /// Gives up what `damage` says, so that the rest of its partition can be used.
    ///
    /// # Errors
    /// [`Error::PartitionChanged`] if the partition has got new blocks since it was verified. Also if
    /// it has a writer, or the disk fails.
    pub fn repair(&self, damage: &Damage) -> Result<Repaired> {
        let name = &damage.partition;
        let partition = self.archived(&damage.partition, "a repair")?;
        // The repair would refuse a writer too, but only after it has waited for any backup.
        if partition.has_writer()? {
            let pid = partition.status().ok().and_then(|status| status.writer_pid);
            return Err(JournalError::WriterExists { partition: partition.name(), pid }.into());
        }
        if last_block(&partition)? != damage.published {
            return Err(Error::PartitionChanged { partition: name.clone() });
        }
        let kept_in = partition.maintenance()?.repair(&damage.repair)?;
        // A writer restores the tables, and stores their catalog anew.
        let writer = self.writer(name)?;
        let lost = writer.position().block() + 1..=damage.published;
        writer.close()?;
        Ok(Repaired { kept_in, lost_blocks: (!lost.is_empty()).then_some(lost) })
    }
}

/// The last block that is published or, if damage hides that, archived or durable.
fn last_block(partition: &Partition) -> Result<u64> {
    Ok(partition
        .positions()
        .published()
        .or_else(|_| partition.positions().archived())
        .or_else(|_| partition.positions().durable())?)
}
