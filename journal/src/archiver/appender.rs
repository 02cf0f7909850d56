//! Moves lines from a ring into its epoch's segments. The archiver runs it while the writer lives,
//! and the next writer finishes with it if that one died. Any call that fails can be made again.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::syncer::Syncer;
use crate::disk::DiskFile;
use crate::error::{Error, Result};
use crate::folder::free_bytes;
use crate::manifest::Epoch;
use crate::partition::Partition;
use crate::ring::consumer::Step;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::slot::ARCHIVER;
use crate::segment::Segment;
use crate::segment::chunk::{Builder, Mark, Progress};
use crate::segment::durable::{self, Synced};
use crate::segment::hints::Hints;
use crate::{Dependency, changes};

/// A sync comes early rather than keep more than this in memory.
const MAX_UNSYNCED_BYTES: usize = 32 << 20;
/// A segment is not closed for lack of space before it has this size.
const SMALLEST_SEGMENT_BYTES: u64 = 64 << 10;
/// Appending stops for a sync that takes longer, so that a disk which stalls holds the writer up. One that
/// only hesitates must not: a writer that is fed from a socket loses what comes meanwhile.
const LONGEST_OVERLAP: Duration = Duration::from_secs(1);

/// What is left in the ring after a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Left {
    More,
    Nothing,
    /// A block with a dependency that is not known to be durable.
    Held(Dependency),
    /// The next line has been overwritten, because the writer stopped waiting for the disk.
    Gap,
}

/// A sync that the [`Syncer`] has begun.
#[derive(Debug)]
struct Pending {
    /// It covers the segment up to here, and may or may not cover what is written meanwhile.
    end: Synced,
    began: Instant,
}

#[derive(Debug)]
pub(crate) struct Appender {
    partition: Partition,
    epoch: Epoch,
    /// None until the epoch has a line.
    segment: Option<Segment>,
    /// Whether an attempt at the next segment has failed. It may be in place, so nothing more goes in this one.
    is_starting_segment: bool,
    progress: Progress,
    /// The last block that is durable.
    durable: u64,
    /// The end of the segment, from the last sync on.
    unsynced: Vec<u8>,
    /// Whether the file may differ from what was last written to it.
    in_doubt: bool,
    /// Whether there has been a change since the last sync.
    changed: bool,
    syncer: Option<Syncer>,
    pending: Option<Pending>,
    builder: Builder,
    note: DiskFile,
    hints: Hints,
}

impl Appender {
    /// Appends to `segment`, or else starts the epoch's first after a block of `time_ns`.
    pub(crate) fn new(
        partition: &Partition,
        epoch: Epoch,
        time_ns: i64,
        segment: Option<Segment>,
    ) -> Result<Self> {
        let start = Progress::at(Mark { line: 0, block: epoch.base, time_ns });
        let base = segment.as_ref().map_or(epoch.base, |segment| segment.base);
        Ok(Self {
            partition: partition.clone(),
            epoch,
            progress: segment.as_ref().map_or(start, |segment| segment.progress),
            durable: epoch.base,
            unsynced: Vec::new(),
            in_doubt: false,
            changed: segment.is_some(),
            segment,
            is_starting_segment: false,
            syncer: None,
            pending: None,
            builder: Builder::new(),
            note: partition.folder().open_file(durable::FILE)?,
            hints: Hints::new(partition.hints_folder(), epoch.index, base),
        })
    }

    /// Lets [`begin_sync`](Self::begin_sync) overlap with appending.
    pub(crate) fn with_syncer(self, syncer: Syncer) -> Self {
        Self { syncer: Some(syncer), ..self }
    }

    pub(crate) fn epoch(&self) -> &Epoch {
        &self.epoch
    }

    pub(crate) fn progress(&self) -> Progress {
        self.progress
    }

    pub(crate) fn durable(&self) -> u64 {
        self.durable
    }

    /// Whether all that was appended is durable.
    pub(crate) fn is_synced(&self) -> bool {
        !self.changed && self.pending.is_none()
    }

    /// Writes one chunk and frees its lines. `is_met` gets each dependency, with its block's first line.
    pub(crate) fn append(
        &mut self,
        ring: &Ring,
        is_met: impl Fn(Dependency, u64) -> bool,
    ) -> Result<Left> {
        let is_late =
            self.pending.as_ref().is_some_and(|sync| sync.began.elapsed() > LONGEST_OVERLAP);
        self.end_sync(is_late)?;
        if self.in_doubt || self.unsynced.len() > MAX_UNSYNCED_BYTES {
            self.sync()?;
        }
        // The head is loaded first, so every line before it must show as written.
        let written = ring.head().load().line;
        let mut after = self.progress;
        let step = self.builder.gather(ring, written, &mut after, is_met);
        if after.line != self.progress.line {
            self.write_gathered(after)?;
            // The kernel has the lines now, so they survive this process.
            ring.gates()[ARCHIVER].hold(after.line);
        }
        let step = match step {
            Ok(step) => step,
            Err(dependency) => return Ok(Left::Held(dependency)),
        };
        match step {
            Step::Whole | Step::Partial => Ok(Left::More),
            Step::Pending if after.line >= written => Ok(Left::Nothing),
            Step::Overrun if ring.has_passed_archiver() => Ok(Left::Gap),
            Step::Overrun => {
                Err(ring.damaged(after.line, "the line is in neither ring nor archive"))
            }
            Step::Pending | Step::Malformed => Err(ring.damaged(after.line, "malformed stamp")),
        }
    }

    fn write_gathered(&mut self, after: Progress) -> Result<()> {
        let Progress { line, mark, .. } = self.progress;
        // Only closed segments can be pruned, so as the disk fills, ever less of it is in an open one.
        let is_full = |segment: &Segment| {
            let crowds_the_disk = || segment.offset > free_bytes(self.partition.path());
            line == mark.line
                && segment.base < mark.block
                && (segment.offset >= self.partition.config().segment_bytes
                    || segment.offset >= SMALLEST_SEGMENT_BYTES && crowds_the_disk())
        };
        if self.is_starting_segment || self.segment.as_ref().is_none_or(is_full) {
            self.start_segment(mark)?;
        }
        let segment = self.segment.as_mut().expect("one was just made");
        let chunk = self.builder.encode(line, after, self.epoch.key);
        self.changed = true;
        segment.file.write(segment.offset, chunk).inspect_err(|_| self.in_doubt = true)?;
        self.unsynced.extend_from_slice(chunk);
        self.hints.count(segment.offset, after.mark != mark);
        segment.offset += chunk.len() as u64;
        segment.progress = after;
        self.progress = after;
        Ok(())
    }

    /// Goes on in a new segment from `start`, which lies past the end of this one if there is a gap.
    pub(crate) fn start_segment(&mut self, start: Mark) -> Result<()> {
        // Synced first, so that only an epoch's last segment can have a torn tail.
        self.close_segment()?;
        self.is_starting_segment = true;
        self.segment = Some(Segment::create(&self.partition, &self.epoch, start)?);
        self.is_starting_segment = false;
        self.hints.turn_to(self.epoch.index, start.block);
        self.progress = Progress::at(start);
        self.changed = true;
        Ok(())
    }

    /// Syncs, and dates the segment for retention.
    pub(crate) fn close_segment(&mut self) -> Result<()> {
        self.sync()?;
        self.segment.iter().for_each(|segment| segment.file.touch());
        Ok(())
    }

    /// Makes all that was appended durable.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.end_sync(true)?;
        let Some(segment) = self.segment.as_ref().filter(|_| self.changed) else { return Ok(()) };
        // After a failed sync the kernel may hold pages as clean that never reached the disk, and a
        // second sync would pass without writing them. So they are written again, from this copy.
        if std::mem::replace(&mut self.in_doubt, true) {
            segment.file.cut(segment.offset)?;
            segment.file.write(segment.offset - self.unsynced.len() as u64, &self.unsynced)?;
        }
        segment.file.sync()?;
        self.unsynced.clear();
        self.in_doubt = false;
        self.note_durable(Synced::end_of(segment))
    }

    /// Starts to make all that was appended durable, and tells whether it could: one sync runs at a time.
    /// A later call of any kind reports its failure.
    pub(crate) fn begin_sync(&mut self) -> Result<bool> {
        match (&self.syncer, &self.segment) {
            _ if self.pending.is_some() => return Ok(false),
            (Some(syncer), Some(segment)) if self.changed && !self.in_doubt => {
                syncer.begin(segment.file.duplicate()?);
                self.pending =
                    Some(Pending { end: Synced::end_of(segment), began: Instant::now() });
            }
            _ => self.sync()?,
        }
        Ok(true)
    }

    /// Takes the outcome of the pending sync, if there is one. Unless it `waits`, that must have ended.
    fn end_sync(&mut self, waits: bool) -> Result<()> {
        let (Some(&Pending { end, .. }), Some(syncer), Some(segment)) =
            (self.pending.as_ref(), &self.syncer, &self.segment)
        else {
            return Ok(());
        };
        let Some(outcome) = (if waits { Some(syncer.wait()) } else { syncer.poll() }) else {
            return Ok(());
        };
        self.pending = None;
        // A failure may be of any page, so all that is unsynced is written again.
        outcome.inspect_err(|_| self.in_doubt = true)?;
        let written_since = (segment.offset - end.offset) as usize;
        self.unsynced.drain(..self.unsynced.len() - written_since);
        self.note_durable(end)
    }

    fn note_durable(&mut self, end: Synced) -> Result<()> {
        if let Some(Segment { file, .. }) = &self.segment
            && file.metadata()?.nlink() == 0
        {
            return Err(Error::Moved { path: file.path.clone() });
        }
        durable::write(&self.note, &self.epoch, &end)?;
        changes::announce(self.partition.folder());
        self.durable = end.progress.mark.block;
        self.changed = self.in_doubt || end.progress != self.progress;
        Ok(())
    }
}
