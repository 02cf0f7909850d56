//! The segments as a whole: listing them, finding a time in them, and pruning the oldest.

use std::time::SystemTime;

use super::gaps::{self, Gap};
use super::snapshot;
use crate::archive::hints;
use crate::archive::scanner::Scanner;
use crate::archive::segment::{self, Segment};
use crate::error::{Error, Result};
use crate::{FileLock, Partition, Position, ReaderOptions, SnapshotInfo, Start};

/// A segment's file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentInfo {
    epoch: u64,
    /// The last block before it.
    pub base: u64,
    /// The last block before the next, and when it was closed. None while it is still written to.
    pub closed: Option<(u64, SystemTime)>,
    /// Its size.
    pub bytes: u64,
}

impl Partition {
    /// The segments, oldest first.
    pub fn segments(&self) -> Result<Vec<SegmentInfo>> {
        let (folder, manifest) = (self.segments_folder(), self.manifest()?);
        let all = segment::list(&folder)?;
        let describe = |(index, &(epoch, base)): (usize, &(u64, u64))| {
            let metadata = folder.join(&segment::name(epoch, base)).metadata().ok()?;
            let next = all.get(index + 1).filter(|next| next.0 == epoch).map(|next| next.1);
            let last = next.or(manifest.part(epoch)?.end);
            Some(SegmentInfo {
                epoch,
                base,
                closed: last.zip(metadata.modified().ok()),
                bytes: metadata.len(),
            })
        };
        Ok(all.iter().enumerate().filter_map(describe).collect())
    }

    /// The position of the last block that is published with a commit time of `time_ns` or before.
    ///
    /// It searches the headers of the segments, then those of one segment's chunks.
    pub fn position_at(&self, time_ns: i64) -> Result<Position> {
        let (folder, manifest) = (self.segments_folder(), self.manifest()?);
        let mut segments = segment::list(&folder)?;
        segments.retain(|&(epoch, _)| manifest.part(epoch).is_some());
        let open = |(epoch, base): (u64, u64)| {
            Segment::open(&folder, &manifest.epochs[epoch as usize - 1], base)
        };
        let (mut low, mut high) = (0, segments.len());
        while low < high {
            let middle = (low + high) / 2;
            // One that has just been pruned counts as early.
            if open(segments[middle])?
                .is_none_or(|segment| segment.progress.mark.time_ns <= time_ns)
            {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        let start = match (low.checked_sub(1).map(|index| segments[index]), manifest.epochs.last())
        {
            (_, Some(last))
                if self.config().archive && manifest.time_ns <= time_ns && last.end.is_some() =>
            {
                return Ok(self.position(last.name.number, manifest.settled()));
            }
            (Some((epoch, base)), _) => {
                let epoch = manifest.epochs[epoch as usize - 1];
                let is_before =
                    |block, time| time <= time_ns && epoch.end.is_none_or(|end| block <= end);
                let mark = Scanner::new(self, epoch)
                    .seek(base, |mark| is_before(mark.block, mark.time_ns))?;
                Start::After(self.position(epoch.name.number, mark.block))
            }
            (None, Some(last))
                if segments.is_empty() && self.config().archive && manifest.time_ns <= time_ns =>
            {
                Start::After(self.position(last.name.number, last.base))
            }
            (None, _) => Start::Beginning,
        };
        let mut scout = self.reader(&ReaderOptions::default().start(start))?;
        let (mut found, end) = (scout.position(), scout.published()?);
        while found.block() < end && scout.read()?.is_some_and(|block| block.time_ns <= time_ns) {
            found = scout.position();
        }
        Ok(found)
    }

    /// Removes the closed segments that end at or before `block`, and the snapshots from before
    /// them. It tells how many bytes that frees.
    ///
    /// It fails unless a sound snapshot stands for those blocks, and, unless it is forced, if a
    /// named reader has not read them. It works on a full disk. The caller has
    /// [locked the history](Self::lock_history).
    pub fn prune(&self, _history: &FileLock, block: u64, force: bool) -> Result<u64> {
        let mut doomed = self.segments()?;
        doomed.retain(|segment| segment.closed.is_some_and(|(last, _)| last <= block));
        let Some((last, _)) = doomed.last().and_then(|segment| segment.closed) else {
            return Ok(0);
        };
        if !force {
            self.check_named_readers_are_past(last)?;
        }
        let (old, kept): (Vec<_>, Vec<_>) =
            self.snapshots()?.into_iter().partition(|snapshot| snapshot.block < last);
        if last > 0 {
            if !kept.iter().any(|snapshot| self.check_snapshot(snapshot).is_ok()) {
                let name = self.name();
                return Err(Error::Invalid(format!(
                    "partition {name} has no sound snapshot from block {last} on"
                )));
            }
            gaps::record(self.folder(), Gap::of(1, last))?;
        }
        for segment in &doomed {
            self.remove_segment(segment.epoch, segment.base)?;
        }
        for snapshot in &old {
            self.folder().child(snapshot::FOLDER).remove_file(&snapshot::name(snapshot.block))?;
        }
        gaps::keep_spare(self.folder());
        Ok(doomed
            .iter()
            .map(|segment| segment.bytes)
            .chain(old.iter().map(|snapshot| snapshot.bytes))
            .sum())
    }

    /// Removes a segment, and first its hints, so that a crash leaves none behind.
    pub(crate) fn remove_segment(&self, epoch: u64, base: u64) -> Result<()> {
        self.hints_folder().remove_file(&hints::name(epoch, base))?;
        self.segments_folder().remove_file(&segment::name(epoch, base))
    }

    /// Fails if a named reader has yet to read `block`.
    pub fn check_named_readers_are_past(&self, block: u64) -> Result<()> {
        let behind = self.slowest_named_reader()?.filter(|(_, at)| at.block() < block);
        behind.map_or(Ok(()), |(reader, position)| Err(Error::ReaderBehind { reader, position }))
    }

    /// The named reader that is furthest behind, of those whose next block has not been pruned.
    pub fn slowest_named_reader(&self) -> Result<Option<(String, Position)>> {
        let pruned = self.pruned()?;
        let readers =
            self.named_readers()?.into_iter().filter(|(_, position)| position.block() >= pruned);
        Ok(readers.min_by_key(|(_, position)| position.block()))
    }

    /// Checks every checksum of a snapshot.
    pub fn check_snapshot(&self, snapshot: &SnapshotInfo) -> Result<()> {
        let mut reader = self.open_snapshot(snapshot)?;
        while reader.read()?.is_some() {}
        Ok(())
    }
}
