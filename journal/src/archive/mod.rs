//! The archive: every line of every epoch, in checksummed and compressed files.
//!
//! A *segment* is a file of *chunks*, and starts between two blocks. A chunk holds a run of the
//! ring's lines and may start or end inside a block, so the archiver never waits for a block's end.
//! Lines keep their numbers, which lets a reader change between ring and archive at any of them.

pub(crate) mod appender;
pub(crate) mod archiver;
pub(crate) mod bridge;
pub(crate) mod chunk;
pub(crate) mod durable;
pub(crate) mod hints;
mod packing;
pub(crate) mod scanner;
pub(crate) mod segment;
pub(crate) mod sources;
pub(crate) mod syncer;
