//! The archive's format: every line of every epoch, in checksummed and compressed files.
//!
//! A *segment* is a file of *chunks*, and starts between two blocks. A chunk holds a run of the
//! ring's lines and may start or end inside a block, so the archiver never waits for a block's end.
//! Lines keep their numbers, which lets a reader change between ring and archive at any of them.

mod packing;
pub(crate) mod chunk;
mod file;
pub(crate) mod hints;
pub(crate) mod durable;
pub(crate) mod scanner;

pub(crate) use file::{Segment, list, name};
