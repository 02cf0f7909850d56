//! The offsets of some of a segment's chunks, so that finding a block is a binary search.
//!
//! They are never synced and never trusted: one counts only if a sound chunk header of the epoch lies
//! there. Without them, a search walks the segment's headers from its start.

use super::chunk::Mark;
use super::file::{self as segment, Segment};
use crate::disk::DiskFile;
use crate::error::Result;
use crate::folder::Folder;

/// So a search ends with a walk of about this many headers, and a short segment has no file.
const CHUNKS_PER_HINT: u32 = 8;

pub(crate) fn name(epoch: u64, base: u64) -> String {
    format!("{}.hints", segment::stem(epoch, base))
}

/// Adds to the hints of one segment.
#[derive(Debug)]
pub(crate) struct Hints {
    folder: Folder,
    name: String,
    /// With the place of the next hint.
    file: Option<(DiskFile, u64)>,
    chunks: u32,
}

impl Hints {
    pub(crate) fn new(folder: Folder, epoch: u64, base: u64) -> Self {
        Self { folder, name: name(epoch, base), file: None, chunks: 0 }
    }

    /// Goes on with the segment that follows block `base`.
    pub(crate) fn turn_to(&mut self, epoch: u64, base: u64) {
        self.name = name(epoch, base);
        self.file = None;
        self.chunks = 0;
    }

    /// Takes note of a chunk that has been written at `offset`.
    pub(crate) fn count(&mut self, offset: u64, ends_a_block: bool) {
        self.chunks += 1;
        if self.chunks >= CHUNKS_PER_HINT && ends_a_block {
            self.chunks = 0;
            // A hint that is missing costs only time.
            let _ = self.write(offset);
        }
    }

    fn write(&mut self, offset: u64) -> Result<()> {
        let (file, end) = match &mut self.file {
            Some(open) => open,
            None => {
                if !self.folder.path.exists() {
                    self.folder.create()?;
                }
                let file = self.folder.open_file(&self.name)?;
                let end = file.metadata()?.len() / 8 * 8;
                self.file.insert((file, end))
            }
        };
        file.write(*end, &offset.to_le_bytes())?;
        *end += 8;
        Ok(())
    }
}

/// Moves `segment` on to the last hinted chunk whose last block `is_early`, if that lies ahead.
pub(crate) fn skip(
    folder: &Folder,
    epoch: u64,
    segment: &mut Segment,
    is_early: impl Fn(&Mark) -> bool,
) {
    let Ok(Some(file)) = DiskFile::open(folder.join(&name(epoch, segment.base))) else { return };
    let (mut low, mut high) = (0, file.metadata().map_or(0, |metadata| metadata.len() / 8));
    while low < high {
        let middle = low + (high - low) / 2;
        let mut hint = [0; 8];
        let offset = file.read(8 * middle, &mut hint).map_or(0, |_| u64::from_le_bytes(hint));
        match segment.entrance_at(offset).filter(|before| is_early(&before.mark)) {
            Some(before) => {
                if offset > segment.offset {
                    segment.offset = offset;
                    segment.progress = before;
                }
                low = middle + 1;
            }
            None => high = middle,
        }
    }
}
