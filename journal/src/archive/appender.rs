//! Moves lines from a ring into its epoch's segments. The archiver runs it while the writer lives,
//! and the next writer finishes with it if that one died.

use super::chunk::{Builder, Mark, Progress};
use super::durable::Note;
use super::segment::Segment;
use crate::error::Result;
use crate::folder::Folder;
use crate::manifest::Epoch;
use crate::partition::Partition;
use crate::ring::consumer::Step;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::seat::ARCHIVER;

#[derive(Debug)]
pub(crate) struct Appender {
    folder: Folder,
    epoch: Epoch,
    segment_bytes: u64,
    /// None until the epoch has a line.
    segment: Option<Segment>,
    progress: Progress,
    synced_line: Option<u64>,
    builder: Builder,
    note: Note,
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
        Ok(Self {
            folder: partition.segments(),
            epoch,
            segment_bytes: partition.config().segment_bytes,
            progress: segment.as_ref().map_or(start, |segment| segment.progress),
            segment,
            synced_line: None,
            builder: Builder::new(),
            note: Note::open(partition.folder())?,
        })
    }

    pub(crate) fn progress(&self) -> Progress {
        self.progress
    }

    /// Writes one chunk and frees its lines. It tells whether more may be ready.
    pub(crate) fn append(&mut self, ring: &Ring) -> Result<bool> {
        // The head is loaded first, so every line before it must show as written.
        let written = ring.head().load().line;
        let mut after = self.progress;
        let step = self.builder.gather(ring, &mut after);
        if after.line != self.progress.line {
            let full = |segment: &Segment| segment.offset >= self.segment_bytes;
            let at_boundary = !self.progress.is_inside_block();
            if self
                .segment
                .as_ref()
                .is_none_or(|s| full(s) && at_boundary && s.base < self.progress.mark.block)
            {
                // Synced first, so that only an epoch's last segment can have a torn tail.
                self.sync()?;
                self.segment =
                    Some(Segment::create(&self.folder, &self.epoch, self.progress.mark)?);
            }
            let chunk = self.builder.encode(self.progress.line, after, self.epoch.id);
            self.segment.as_mut().expect("one was just made").append(chunk, after)?;
            self.progress = after;
            // The kernel has the lines now, so they survive this process.
            ring.gates()[ARCHIVER].hold(after.line);
        }
        match step {
            Step::Whole | Step::Partial => Ok(true),
            Step::Pending if after.line >= written => Ok(false),
            Step::Pending | Step::Malformed => Err(ring.damaged(after.line, "malformed stamp")),
            Step::Overrun => {
                Err(ring.damaged(after.line, "the line is in neither ring nor archive"))
            }
        }
    }

    /// Makes all that was appended durable.
    pub(crate) fn sync(&mut self) -> Result<()> {
        if let Some(segment) = &self.segment
            && self.synced_line != Some(self.progress.line)
        {
            segment.sync()?;
            self.note.write(&self.epoch, self.progress.mark.block)?;
            self.synced_line = Some(self.progress.line);
        }
        Ok(())
    }

    /// Archives the rest of a ring that nobody writes to any more, durably.
    pub(crate) fn finish(&mut self, ring: &Ring) -> Result<()> {
        while self.append(ring)? {}
        self.sync()
    }
}
