//! Copies a bus while it is written to.
//!
//! Partitions are copied one after the other, so a later one may hold blocks whose needs came after
//! an earlier one was copied. Those are cut off at the end. A block that was published before the
//! first copy began is never among them, since its needs were too.

use std::path::Path;

use super::{gaps, named, snapshot};
use crate::archive::{hints, segment};
use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::partition::{CATALOG_FILE, HINTS_FOLDER, SEGMENTS_FOLDER};
use crate::{
    Directory, FileLock, Need, Partition, Position, ReaderOptions, Start, WriterState, recovery,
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
    /// whole. It holds no block without its [needs](Need).
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<Vec<Position>> {
        if !self.config().archive {
            return Err(Error::Invalid("a memory-only bus has no archive to copy".into()));
        }
        let copy = self.prepare_copy(path.as_ref())?;
        let originals = self.originals()?;
        let copies: Vec<_> =
            originals.iter().map(|of| Partition::new(copy.clone(), of.partition.name())).collect();
        for (original, copy) in originals.iter().zip(&copies) {
            original.partition.copy_to(copy, &original.gaps)?;
        }
        while self.cut_unmet_needs(&originals, &copies)? {}
        let end = |copy: &Partition| {
            copy.manifest()
                .map(|manifest| copy.position(manifest.last_number(), manifest.settled()))
        };
        let positions = copies.iter().map(end).collect::<Result<_>>()?;
        copy.write_config().map(|()| positions)
    }

    fn originals(&self) -> Result<Vec<Original>> {
        let describe = |partition: Partition| {
            let (_history, gaps) = (partition.share_history()?, partition.gaps()?);
            Ok(Original { published: partition.published_block()?, partition, gaps, _history })
        };
        loop {
            let originals: Vec<_> =
                self.partitions()?.into_iter().map(describe).collect::<Result<_>>()?;
            // One that has appeared meanwhile may be needed by a block that is counted as published.
            if self.partitions()?.len() == originals.len() {
                return Ok(originals);
            }
        }
    }

    /// Ends each copy before its first block with a need that this bus has and the copies lack. It
    /// tells whether any was cut, after which others may lack more.
    fn cut_unmet_needs(&self, originals: &[Original], copies: &[Partition]) -> Result<bool> {
        let end = |copy: &Partition| Ok((copy.name().need_hash(), copy.manifest()?.settled()));
        let ends: Vec<_> = copies.iter().map(end).collect::<Result<_>>()?;
        let is_copied = |need: &Need| {
            ends.iter().any(|&(hash, end)| hash == need.partition_hash() && need.block() <= end)
        };
        for ((original, copy), &(_, end)) in originals.iter().zip(copies).zip(&ends) {
            if end <= original.published {
                continue;
            }
            let start = Start::After(copy.position_of(original.published)?);
            let (mut reader, mut time_ns) =
                (copy.reader(&ReaderOptions::default().start(start))?, None);
            while let Some(block) = reader.read()? {
                for need in Need::all_in(block.payload).filter(|need| !is_copied(need)) {
                    if !need.is_lost(self)? {
                        // The time only has to be no earlier than that of the last block.
                        copy.cut_after(block.number - 1, time_ns.unwrap_or(block.time_ns))?;
                        return Ok(true);
                    }
                }
                time_ns = Some(block.time_ns);
            }
        }
        Ok(false)
    }
}

impl Partition {
    /// Ends a copy's history after `block`.
    fn cut_after(&self, block: u64, time_ns: i64) -> Result<()> {
        let mut manifest = Manifest::read(self.folder())?;
        manifest.cut_after(block, time_ns);
        manifest.write(self.folder())?;
        let mut later = segment::list(&self.segments_folder())?;
        later.retain(|&(_, base)| base >= block);
        later.into_iter().try_for_each(|(epoch, base)| self.remove_segment(epoch, base))?;
        self.segments_folder().sync()?;
        self.remove_snapshots_after(block)
    }

    /// Whatever refers to a position is copied before the journal, so the journal reaches it.
    fn copy_to(&self, copy: &Self, gaps_before: &[(u64, u64)]) -> Result<()> {
        let (from, to) = (self.folder(), copy.folder());
        let copy_folder = |name: &str, files: Vec<String>| {
            to.child(name).create()?;
            files.iter().try_for_each(|file| from.child(name).copy_file(file, &to.child(name)))
        };
        copy.create_folders()?;
        copy_folder(named::FOLDER, named::files(from)?)?;
        let durable = self.wait_until_durable()?;
        from.copy_file(gaps::FILE, to)?;
        copy_folder(
            snapshot::FOLDER,
            self.snapshots()?.iter().map(|s| snapshot::name(s.block)).collect(),
        )?;

        // A dead writer's last blocks are in its ring alone.
        let mut manifest = Manifest::read(from)?;
        let ring = if self.writer_state()? == WriterState::Dead {
            self.open_ring(&manifest)?
        } else {
            None
        };
        let mut known = segment::list(&self.segments_folder())?;
        known.retain(|&(epoch, _)| manifest.part(epoch).is_some());
        let names = |name: fn(u64, u64) -> String| known.iter().map(|s| name(s.0, s.1)).collect();
        copy_folder(HINTS_FOLDER, names(hints::name))?;
        copy_folder(SEGMENTS_FOLDER, names(segment::name))?;
        self.sources()?.into_iter().try_for_each(|source| copy.add_source(source))?;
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
        manifest.write(to)
    }
}
