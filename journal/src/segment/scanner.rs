//! Reads one epoch's archive, across its segments, while it may still be growing.

use super::chunk::{Body, Header, Mark, Progress};
use super::durable::Synced;
use super::file::{self as segment, Next, Segment};
use super::hints;
use crate::Partition;
use crate::error::{Error, Result};
use crate::folder::Folder;
use crate::manifest::Epoch;
use crate::ring::consumer::{Cursor, Step};

#[derive(Debug)]
pub(crate) struct Scanner {
    folder: Folder,
    hints: Folder,
    epoch: Epoch,
    segment: Option<Segment>,
    stored: Vec<u8>,
    body: Body,
}

impl Scanner {
    pub(crate) fn new(partition: &Partition, epoch: Epoch) -> Self {
        let folder = partition.segments_folder();
        let hints = partition.hints_folder();
        Self { folder, hints, epoch, segment: None, stored: Vec::new(), body: Body::default() }
    }

    /// Skips to the segment that holds the block after `block`, unless it is there already.
    fn jump(&mut self, block: u64) -> Result<()> {
        let base = segment::find(&self.folder, &self.epoch, block)?;
        if let Some(base) = base.filter(|&base| self.segment.as_ref().is_none_or(|s| s.base < base))
        {
            self.segment = Segment::open(&self.folder, &self.epoch, base)?;
            self.body = Body::default();
        }
        Ok(())
    }

    /// Skips most of the chunks before the end of `block`.
    pub(crate) fn approach(&mut self, block: u64) -> Result<()> {
        self.jump(block)?;
        if let Some(segment) = &mut self.segment {
            hints::skip(&self.hints, self.epoch.index, segment, |mark| mark.block <= block);
        }
        Ok(())
    }

    /// Gives the last mark at or before the end of `block`, and readies to read from there.
    pub(crate) fn seek_block(&mut self, block: u64) -> Result<Mark> {
        let is_early = |mark: &Mark| mark.block <= block;
        // Most epochs have one segment, and listing the folder takes longer with every epoch. Whatever
        // is wrong with the first segment is reported below, if the block is in it.
        self.segment = Segment::open(&self.folder, &self.epoch, self.epoch.base).unwrap_or(None);
        if let Ok((mark, is_followed)) = self.search(is_early)
            && (is_followed || self.segment.is_some() && mark.block == block)
        {
            return Ok(mark);
        }
        self.segment = None;
        self.seek(block, is_early)
    }

    /// Gives the last mark that `is_early` in the segment that holds the block after `block`, and
    /// readies to read from there.
    pub(crate) fn seek(&mut self, block: u64, is_early: impl Fn(&Mark) -> bool) -> Result<Mark> {
        self.jump(block)?;
        self.search(is_early).map(|(mark, _)| mark)
    }

    /// Gives the last mark that `is_early` in the segment at hand, and whether that has a later mark.
    fn search(&mut self, is_early: impl Fn(&Mark) -> bool) -> Result<(Mark, bool)> {
        let Some(segment) = &mut self.segment else {
            return Ok((Mark { block: self.epoch.base, ..Mark::default() }, false));
        };
        hints::skip(&self.hints, self.epoch.index, segment, &is_early);
        // Marks lie inside chunks, so remember where the chunk with the best one starts.
        let mut place = (segment.offset, segment.progress);
        let is_followed = loop {
            let header = match segment.peek()? {
                Next::Chunk(header) if is_early(&header.after.mark) => header,
                Next::Chunk(_) => break true,
                // Damage to blocks that are not wanted need not stand in the way.
                Next::Unsound => match segment.pass_damage(&is_early)? {
                    Some(header) => {
                        place = (segment.offset, segment.progress);
                        header
                    }
                    None => break false,
                },
                Next::End => break false,
            };
            if header.after.mark != segment.progress.mark {
                place = (segment.offset, segment.progress);
            }
            segment.pass(&header);
        };
        let mark = segment.progress.mark;
        (segment.offset, segment.progress) = place;
        Ok((mark, is_followed))
    }

    /// Reads on from `cursor` in the chunk at hand. It gives `None` when that is used up.
    #[inline]
    pub(crate) fn read(&mut self, cursor: &mut Cursor, out: &mut Vec<u64>) -> Option<Step> {
        self.body.read(cursor, out)
    }

    /// The whole records that follow in the chunk at hand.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = &[u64]> {
        self.body.upcoming()
    }

    /// Loads the chunk that holds `line`. It gives `false` if no sound chunk does, yet.
    pub(crate) fn load(&mut self, line: u64) -> Result<bool> {
        while let Some(header) = self.peek()? {
            let segment = self.segment.as_mut().expect("a header came from it");
            if header.first_line > line {
                return Err(segment.damaged("the segment starts at the wrong line"));
            }
            let wanted = line < header.after.line;
            if wanted && !segment.load(&header, &mut self.stored, &mut self.body)? {
                break;
            }
            segment.pass(&header);
            if wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails if the chunks' headers disagree with a reader that has come to the end of their lines,
    /// at `cursor` and after `block`.
    pub(crate) fn check_place(&self, cursor: Cursor, block: u64) -> Result<()> {
        match &self.segment {
            Some(segment @ Segment { progress, .. })
                if progress.line == cursor.line
                    && (progress.mark.block, progress.is_inside_block())
                        != (block, cursor.inside) =>
            {
                Err(segment.damaged("the chunks before do not hold the blocks that they count"))
            }
            _ => Ok(()),
        }
    }

    /// The base of the segment at hand.
    pub(crate) fn base(&self) -> Option<u64> {
        self.segment.as_ref().map(|segment| segment.base)
    }

    /// The base of the epoch's last segment.
    pub(crate) fn last_base(&self) -> Result<Option<u64>> {
        segment::find(&self.folder, &self.epoch, u64::MAX)
    }

    /// The next chunk's header, in this segment or the next.
    fn peek(&mut self) -> Result<Option<Header>> {
        loop {
            let base = match &self.segment {
                None => self.epoch.base,
                Some(segment) => match segment.peek()? {
                    Next::Chunk(header) => return Ok(Some(header)),
                    Next::End if segment.progress.mark.block > segment.base => {
                        segment.progress.mark.block
                    }
                    Next::End | Next::Unsound => return Ok(None),
                },
            };
            let Some(next) = Segment::open(&self.folder, &self.epoch, base)? else {
                return Ok(None);
            };
            self.segment = Some(next);
        }
    }

    /// Goes to the end of the epoch's last sound chunk. What is `synced` must be there, and is not
    /// read again, so that a takeover does not take longer with a longer segment.
    pub(crate) fn scan_to_end(&mut self, synced: Option<Synced>) -> Result<Option<Progress>> {
        self.jump(u64::MAX)?;
        if let Some((segment, synced)) = self.segment.as_mut().zip(synced)
            && segment.base == synced.base
            && segment.file.metadata()?.len() >= synced.offset
        {
            segment.offset = synced.offset;
            segment.progress = synced.progress;
        }
        let durable = synced.map_or(0, |synced| synced.progress.mark.block);
        let progress = |scanner: &Self| scanner.segment.as_ref().map(|segment| segment.progress);
        while self.load(progress(self).map_or(0, |progress| progress.line))? {}
        let block = progress(self).map_or(self.epoch.base, |progress| progress.mark.block);
        if block < durable { Err(self.missing(block + 1)) } else { Ok(progress(self)) }
    }

    pub(crate) fn into_segment(self) -> Option<Segment> {
        self.segment
    }

    /// The error for an archive that should hold `block` and gives nothing more.
    pub(crate) fn missing(&self, block: u64) -> Error {
        match &self.segment {
            Some(segment) if !matches!(segment.peek(), Ok(Next::End)) => {
                segment.damaged(&format!("the chunk with block {block} is cut short or altered"))
            }
            Some(segment) => {
                segment.damaged(&format!("it ends before block {block}, and no segment follows"))
            }
            None => {
                let path = self.folder.join(&segment::name(self.epoch.index, self.epoch.base));
                Error::damaged(&path, 0, format!("the segment with block {block} is missing"))
            }
        }
    }
}
