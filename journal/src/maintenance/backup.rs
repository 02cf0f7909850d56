//! Copies a bus while it is written to.
//!
//! Partitions are copied one after the other, so a later one may hold blocks whose dependencies came after
//! an earlier one was copied. Those are cut off at the end. A block that was published before the
//! first copy began is never among them, since its dependencies were too.

use std::path::Path;

use crate::archive::Archive;
use crate::error::{Error, Result};
use crate::history::{Positions, Snapshots, Upstream, gaps, named, removed, snapshot};
use crate::manifest::Manifest;
use crate::partition::{HINTS_FOLDER, SEGMENTS_FOLDER};
use crate::segment::{self, hints};
use crate::{
    Dependency, Directory, FileLock, Partition, Position, Reader, ReaderOptions, Start,
    WriterState, recovery, rescued,
};

/// A partition as it was before any was copied.
struct Original {
    partition: Partition,
    published: u64,
    gaps: Vec<(u64, u64)>,
    /// Nothing is pruned, so the copy can be cut back as far as `published`.
    _history: FileLock,
}

impl Directory {
    /// Makes `path` an independent, closed bus with at least every block that was published before
    /// the call, and gives the last position of each partition. It becomes a bus only once it is
    /// whole. It holds no block without its [dependencies](Dependency).
    ///
    /// # Errors
    /// If the bus is memory-only or damaged, `path` holds other files, or a disk fails.
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Vec<Position>> {
        if !self.config().archive {
            return Err(Error::MemoryOnly { purpose: "to copy" });
        }
        let copy = self.prepare_copy(path.as_ref())?;
        let originals = self.originals()?;
        let copies: Vec<_> =
            originals.iter().map(|of| Partition::new(copy.clone(), of.partition.name())).collect();
        for (original, copy) in originals.iter().zip(&copies) {
            copy_partition(&original.partition, copy, &original.gaps)?;
        }
        while self.cut_unmet_dependencies(&originals, &copies)? {}
        let end = |copy: &Partition| {
            copy.manifest()
                .map(|manifest| copy.position(manifest.last_number(), manifest.last_ended()))
        };
        let positions = copies.iter().map(end).collect::<Result<_>>()?;
        self.folder().copy_file(removed::FILE, copy.folder())?;
        copy.write_config().map(|()| positions)
    }

    fn originals(&self) -> Result<Vec<Original>> {
        let describe = |partition: Partition| {
            let _history = Archive(&partition).hold()?;
            let gaps = Positions(&partition).gaps()?;
            Ok(Original {
                published: Positions(&partition).published()?,
                partition,
                gaps,
                _history,
            })
        };
        loop {
            let originals: Vec<_> =
                self.partitions()?.into_iter().map(describe).collect::<Result<_>>()?;
            // One that has appeared meanwhile may be depended on by a block that is counted as published.
            if self.partitions()?.len() == originals.len() {
                return Ok(originals);
            }
        }
    }

    /// Ends each copy before its first block with a dependency that this bus has and the copies lack. It
    /// tells whether any was cut, after which others may lack more.
    fn cut_unmet_dependencies(&self, originals: &[Original], copies: &[Partition]) -> Result<bool> {
        let end = |copy: &Partition| Ok((copy.name().stable_hash(), copy.manifest()?.last_ended()));
        let ends: Vec<_> = copies.iter().map(end).collect::<Result<_>>()?;
        let is_copied = |dependency: &Dependency| {
            ends.iter().any(|&(hash, end)| {
                hash == dependency.partition_hash() && dependency.block() <= end
            })
        };
        for ((original, copy), &(_, end)) in originals.iter().zip(copies).zip(&ends) {
            if end <= original.published {
                continue;
            }
            let start = Start::After(Positions(copy).of(original.published)?);
            let mut reader = Reader::attach(copy, &ReaderOptions::default().start(start))?;
            let mut time_ns = None;
            while let Some(block) = reader.read()? {
                for dependency in
                    Dependency::all_in(block.payload).filter(|dependency| !is_copied(dependency))
                {
                    if !dependency.is_lost(self)? {
                        // The time only has to be no earlier than that of the last block.
                        cut_after(copy, block.number - 1, time_ns.unwrap_or(block.time_ns))?;
                        return Ok(true);
                    }
                }
                time_ns = Some(block.time_ns);
            }
        }
        Ok(false)
    }
}

/// Ends a copy's history after `block`.
fn cut_after(partition: &Partition, block: u64, time_ns: i64) -> Result<()> {
    let mut manifest = Manifest::read(partition.folder())?;
    manifest.cut_after(block, time_ns);
    manifest.write(partition.folder())?;
    let mut later = segment::list(&partition.segments_folder())?;
    later.retain(|&(_, base)| base >= block);
    later
        .into_iter()
        .try_for_each(|(epoch, base)| Archive(partition).remove_segment(epoch, base))?;
    partition.segments_folder().sync()?;
    Snapshots(partition).remove_after(block)
}

/// Whatever refers to a position is copied before the journal, so the journal reaches it.
fn copy_partition(
    partition: &Partition,
    copy: &Partition,
    gaps_before: &[(u64, u64)],
) -> Result<()> {
    let from = partition.folder();
    let to = copy.folder();
    let copy_folder = |name: &str, files: Vec<String>| {
        to.child(name).create()?;
        files.iter().try_for_each(|file| from.child(name).copy_file(file, &to.child(name)))
    };
    copy.create_folders()?;
    copy_folder(named::FOLDER, named::files(from)?)?;
    let durable = Positions(partition).wait_until_durable()?;
    from.copy_file(gaps::FILE, to)?;
    from.copy_file(crate::handover::FILE, to)?;
    copy_folder(
        snapshot::FOLDER,
        Snapshots(partition).list()?.iter().map(|s| snapshot::name(s.block)).collect(),
    )?;

    // A dead writer's last blocks are in its ring alone, and a paused one's have been rescued.
    let mut manifest = Manifest::read(from)?;
    let ring = if partition.writer_state()? == WriterState::Dead {
        partition.open_ring(&manifest)?
    } else {
        manifest.open_epoch().map(|epoch| rescued::load(from, &epoch)).transpose()?.flatten()
    };
    let mut known = segment::list(&partition.segments_folder())?;
    known.retain(|&(epoch, _)| manifest.entry(epoch).is_some());
    let names = |name: fn(u64, u64) -> String| known.iter().map(|s| name(s.0, s.1)).collect();
    copy_folder(HINTS_FOLDER, names(hints::name))?;
    copy_folder(SEGMENTS_FOLDER, names(segment::name))?;
    Upstream(partition).names()?.into_iter().try_for_each(|name| Upstream(copy).insert(name))?;
    from.copy_file(crate::catalog::FILE, to)?;
    if Positions(partition).gaps()? != gaps_before {
        return Err(Error::GapsChanged { partition: partition.name(), remedy: "back up again" });
    }
    if let Some(epoch) = manifest.open_epoch() {
        let end = recovery::finish_archive(copy, epoch, manifest.time_ns, ring.as_ref(), None)?;
        manifest.end_epoch(end.block, end.time_ns);
    }
    // Damage in the last segment looks like a torn tail in the copy.
    if manifest.last_ended() < durable {
        let cause =
            format!("the blocks after {} are durable, and cannot be read", manifest.last_ended());
        return Err(Error::damaged(&partition.segments_folder().path, 0, cause));
    }
    manifest.write(to)
}
