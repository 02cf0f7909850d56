//! Gives up what is damaged, so that the rest can be used. Nothing is deleted.

use std::path::{Path, PathBuf};

use super::Maintenance;
use crate::archive::Archive;
use crate::error::{Error, Result};
use crate::fence::{Fence, Loss};
use crate::folder::Folder;
use crate::history::gaps::{self, Gap};
use crate::history::{Positions, Snapshots, named, snapshot};
use crate::manifest::Manifest;
use crate::recovery;
use crate::segment::{self, durable};
use crate::writer::lock_writer;

const FOLDER: &str = "damaged";

/// What to give up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The blocks of snapshots that cannot be used.
    pub snapshots: Vec<u64>,
    /// The first and the last of each run of blocks that cannot be read, and that a later snapshot
    /// covers.
    pub gaps: Vec<(u64, u64)>,
    /// The last block that can be read and its commit time, if later ones cannot.
    pub end: Option<(u64, i64)>,
    /// The damaged files.
    pub files: Vec<PathBuf>,
    /// The gaps that the partition had when all this was worked out.
    pub known_gaps: Vec<(u64, u64)>,
}

impl Maintenance<'_> {
    /// Carries out a repair, and gives the folder that keeps every file that it touched.
    ///
    /// # Errors
    /// If the partition has a writer, or has been pruned since the repair was worked out.
    pub fn repair(&self, repair: &Repair) -> Result<PathBuf> {
        let partition = self.partition;
        let _writer = lock_writer(partition)?;
        if Positions(partition).gaps()? != repair.known_gaps {
            return Err(Error::GapsChanged {
                partition: partition.name(),
                remedy: "verify it again",
            });
        }
        partition.folder().child(FOLDER).create()?;
        let kept = partition.folder().child(FOLDER);
        let kept = kept.child(&(kept.list()?.len() + 1).to_string());
        kept.create()?;
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for path in &repair.files {
            kept.at(path.parent().unwrap_or(path)).copy_file(&name(path), &kept)?;
        }
        let set_aside = |folder: &Folder, file: &str| {
            folder.copy_file(file, &kept).and_then(|()| folder.remove_file(file))
        };

        // A named reader whose position is damaged starts anew.
        let readers = partition.folder().child(named::FOLDER);
        for path in repair.files.iter().filter(|path| path.starts_with(&readers.path)) {
            readers.remove_file(&name(path))?;
        }

        Fence(partition.directory()).note_loss(Loss::Durable)?;
        let mut manifest = Manifest::read(partition.folder())?;
        gaps::change(partition.folder(), |gaps| {
            gaps.extend(repair.gaps.iter().map(|&(first, last)| Gap::of(first, last)));
        })?;
        let mut end = repair.end;
        let mut ended = recovery::end_abandoned_epoch(partition, &mut manifest, None);
        if let Err(Error::Damaged { .. }) = ended {
            // The ring is damaged, or cannot follow the archive. What could be saved of it has been.
            if let Ok(Some(ring)) = partition.open_ring(&manifest) {
                ring.end();
            }
            partition.remove_rings(&manifest.ring_directory)?;
            ended = recovery::end_abandoned_epoch(partition, &mut manifest, None);
        }
        match (ended, manifest.open_epoch()) {
            // The archive ends before its durable position.
            (Err(Error::Damaged { .. }), Some(epoch)) => {
                let durable = durable::block(partition.folder(), &epoch)?;
                let covered = repair.gaps.last().map_or(0, |gap| gap.1);
                let last = durable.max(covered);
                end = end.filter(|&(block, _)| block <= last).or(Some((last, manifest.time_ns)));
            }
            (ended, _) => ended?,
        }
        if let Some((block, time_ns)) = end {
            partition.folder().copy_file(crate::manifest::FILE, &kept)?;
            manifest.cut_after(block, time_ns);
            manifest.write(partition.folder())?;
            gaps::change(partition.folder(), |gaps| gaps.retain(|gap| gap.end.block <= block))?;
            for (epoch, base) in segment::list(&partition.segments_folder())?
                .into_iter()
                .filter(|&(_, base)| base >= block)
            {
                partition.segments_folder().copy_file(&segment::name(epoch, base), &kept)?;
                Archive(partition).remove_segment(epoch, base)?;
            }
        }
        for snapshot in Snapshots(partition).list()? {
            if repair.snapshots.contains(&snapshot.block) || snapshot.block > manifest.last_ended()
            {
                set_aside(&partition.folder().child(snapshot::FOLDER), &name(&snapshot.path))?;
            }
        }
        self.sync_removals()?;
        partition.remove_rings(&manifest.ring_directory)?;
        tracing::info!(partition = %partition.name(), kept_in = ?kept.path, "repaired the archive");
        Ok(kept.path)
    }
}
