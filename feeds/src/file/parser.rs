//! What every format's reader gives.

use super::listings::Listings;
use crate::{Error, Message};

/// More than any event has, and few enough to fit a block of the journal.
const MAX_BLOCK_MESSAGES: usize = 4_000_000;
pub(super) const CUT_OFF: &str =
    "the file is cut off inside a message; feed the whole file to go on";

pub(crate) trait Parser: Send {
    /// Adds the next block's messages to the empty `block`, or none at the end of the file.
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault>;

    /// What it has passed over that is no message, by reason.
    fn ignored(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
}

/// Where and how a file breaks its format.
pub(crate) struct Fault {
    pub(super) location: String,
    pub(super) cause: String,
}

impl Fault {
    pub(super) fn at_byte(offset: u64, cause: impl ToString) -> Self {
        Self { location: format!("byte {offset}"), cause: cause.to_string() }
    }

    pub(super) fn at_line(line: u64, cause: impl ToString) -> Self {
        Self { location: format!("line {line}"), cause: cause.to_string() }
    }

    pub(super) fn cut_off(offset: u64) -> Self {
        Self::at_byte(offset, CUT_OFF)
    }

    pub(super) fn in_file(self, file: &str) -> Error {
        Error::Malformed { file: file.into(), location: self.location, cause: self.cause }
    }
}

pub(super) fn check_size(block: &[Message]) -> Result<(), String> {
    if block.len() < MAX_BLOCK_MESSAGES {
        Ok(())
    } else {
        Err(format!("one event has over {MAX_BLOCK_MESSAGES} messages"))
    }
}
