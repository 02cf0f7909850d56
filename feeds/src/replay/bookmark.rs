//! A feed's place in its files, which is journaled in the same block as the rows that it led to.
//!
//! There is one bookmark for each file and instrument. So it lies in that instrument's partition,
//! and a file can be fed for one symbol and later for all.
//!
//! A later format says so in the table's property `feed.version`. Without that, the version is 1.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use deltabus::{Row, TableInfo, Timestamp};

use crate::{Error, Message, Result};

pub(super) const TABLE: &str = "_bookmarks";
const VERSION_PROPERTY: &str = "feed.version";
const VERSION: &str = "1";
const CHECK_BITS: u32 = 24;

/// Refuses a partition with these `tables` if its bookmarks have a later format. They would match
/// no file, and every message would be applied again.
pub(super) fn check_version(tables: &[Arc<TableInfo>]) -> Result<()> {
    let table = tables.iter().rfind(|table| table.name() == TABLE);
    match table.and_then(|table| table.properties().get(VERSION_PROPERTY)) {
        Some(found) if found != VERSION => Err(Error::Invalid(format!(
            "the table {TABLE} has format version {found} and this build reads {VERSION}; upgrade deltabus"
        ))),
        _ => Ok(()),
    }
}

/// Adds a word to a running hash. Its results are stored, so it must never change.
pub(crate) fn fold(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A row of the table. It has two words, because one is written with every block.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Bookmark {
    /// A hash of the start of the file, of its day and of the instrument.
    #[row(key)]
    pub(super) key: u64,
    /// The [`Place`] after the last block that was applied.
    pub(super) place: u64,
}

impl Bookmark {
    pub(super) fn key(fingerprint: u64, day: Option<Timestamp>, instrument: u32) -> u64 {
        fold(fold(fingerprint, day.unwrap_or_default().as_nanos() as u64), instrument.into())
    }
}

/// How many of a file's messages have been read, and a hash of them, which tells a file that has
/// been fed before from another that merely starts alike.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    messages: u64,
    hash: u64,
}

impl Place {
    #[inline]
    pub(super) fn pass(&mut self, message: &Message) {
        *self =
            Self { messages: self.messages + 1, hash: fold(self.hash, message.action.signature()) };
    }

    /// Later places are greater words.
    pub(super) fn word(self) -> u64 {
        self.messages << CHECK_BITS | self.hash >> (64 - CHECK_BITS)
    }

    pub(super) fn messages_in(word: u64) -> u64 {
        word >> CHECK_BITS
    }
}
