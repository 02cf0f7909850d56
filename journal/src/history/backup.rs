//! Copies a bus while it is written to.

use std::path::Path;

use super::{gaps, named, snapshot};
use crate::archive::segment;
use crate::error::{Error, Result};
use crate::partition::CATALOG_FILE;
use crate::{Directory, Partition, Position, WriterState, recovery};

impl Directory {
    /// Makes `path` an independent, closed bus with at least every block that was published before
    /// the call, and gives the last position of each partition. It becomes a bus only once it is
    /// whole.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Vec<Position>> {
        if !self.config().archive {
            return Err(Error::Invalid("a memory-only bus has no archive to copy".into()));
        }
        let copy = self.prepare_copy(path.as_ref())?;
        let copy_partition = |partition: &Partition| {
            partition.copy_to(&Partition::new(copy.clone(), partition.name()))
        };
        let positions = self.partitions()?.iter().map(copy_partition).collect::<Result<_>>()?;
        copy.write_config().map(|()| positions)
    }
}

impl Partition {
    /// Whatever refers to a position is copied before the journal, so the journal reaches it.
    fn copy_to(&self, copy: &Self) -> Result<Position> {
        let _lock = self.share_history()?;
        let (from, to) = (self.folder(), copy.folder());
        let copy_folder = |name: &str, files: Vec<String>| {
            to.child(name).create()?;
            files.iter().try_for_each(|file| from.child(name).copy_file(file, &to.child(name)))
        };
        copy.create_folders()?;
        copy_folder(named::FOLDER, named::files(from)?)?;
        let durable = self.wait_until_durable()?;
        let gaps_before = self.gaps()?;
        from.copy_file(gaps::FILE, to)?;
        copy_folder(
            snapshot::FOLDER,
            self.snapshots()?.iter().map(|s| snapshot::name(s.block)).collect(),
        )?;

        // A dead writer's last blocks are in its ring alone.
        let mut manifest = self.manifest()?;
        let ring = if self.writer_state()? == WriterState::Dead {
            self.open_ring(&manifest)?
        } else {
            None
        };
        let known = segment::list(&self.segments_folder())?
            .into_iter()
            .filter(|&(epoch, _)| manifest.part(epoch).is_some());
        copy_folder("segments", known.map(|(epoch, base)| segment::name(epoch, base)).collect())?;
        from.copy_file(CATALOG_FILE, to)?;
        if self.gaps()? != gaps_before {
            return Err(Error::Invalid(format!(
                "partition {} got a gap meanwhile; back up again",
                self.name()
            )));
        }
        if let Some(epoch) = manifest.open_epoch() {
            let end = recovery::finish_archive(copy, epoch, manifest.time_ns, ring.as_ref(), None)?;
            manifest.end_epoch(end.block, end.time_ns);
        }
        // Damage in the last segment looks like a torn tail in the copy.
        if manifest.settled() < durable {
            let cause =
                format!("the blocks after {} are durable, and cannot be read", manifest.settled());
            return Err(Error::damaged(&self.segments_folder().path, 0, cause));
        }
        manifest.write(to)?;
        Ok(self.position(manifest.last_number(), manifest.settled()))
    }
}
