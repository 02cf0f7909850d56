//! What the reading thread hands to a writer: many blocks at once, so that the hand-over costs nothing.

use deltabus::Timestamp;

use super::captured::Captured;
use crate::prefix::Prefix;
use crate::{Instrument, Message};

/// A batch is sent once it has this many messages.
const FULL_MESSAGES: usize = 1 << 11;

/// Whole blocks for one partition, in the order of their files' clocks.
#[derive(Debug, Default)]
pub(super) struct Batch {
    pub(super) messages: Vec<Message>,
    pub(super) blocks: Vec<FileBlock>,
    pub(super) arrivals: Vec<Arrival>,
    /// What the partition has of captures once it has these blocks.
    pub(super) captured: Vec<Captured>,
    /// Instruments, and whether each is superseded once the partition has these blocks.
    pub(super) supersessions: Vec<(u32, bool)>,
}

/// The part of one block of a file that concerns the partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileBlock {
    /// Where its messages end in the batch.
    pub(super) end: u32,
    /// Which of the replay's files it is from.
    pub(super) file: u32,
    /// The file up to the end of the block.
    pub(super) prefix: Prefix,
    pub(super) time: Timestamp,
}

/// Comes with the first block that this replay sends of one instrument of one file.
#[derive(Debug)]
pub(super) struct Arrival {
    /// The index of that block in the batch.
    pub(super) block: usize,
    /// The key of the instrument's bookmark.
    pub(super) key: u64,
    /// The instrument as the file lists it, if the bus has nothing of it from this file.
    pub(super) listing: Option<Box<Instrument>>,
}

impl Batch {
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.messages.len() >= FULL_MESSAGES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.captured.is_empty() && self.supersessions.is_empty()
    }

    /// Whether it has messages of a block that has not ended.
    #[inline]
    pub(super) fn is_inside_block(&self) -> bool {
        self.messages.len() > self.blocks.last().map_or(0, |block| block.end as usize)
    }

    pub(super) fn clear(&mut self) {
        self.messages.clear();
        self.blocks.clear();
        self.arrivals.clear();
        self.captured.clear();
        self.supersessions.clear();
    }
}
