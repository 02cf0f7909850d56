//! Moves an epoch's lines from its ring into segments, and makes them durable.
//!
//! An `Appender` writes and syncs. A `Drain` drives it, holds back each block until its dependencies
//! are durable, and covers any gap. The `Archiver` thread runs a drain while the writer lives, and
//! recovery finishes with one if the writer dies.

pub(crate) mod syncer;
pub(crate) mod appender;
pub(crate) mod outage;
mod resume;
mod tracker;
mod drain;
mod thread;

pub(crate) use drain::{Drain, wait_for_upstream};
pub use outage::ShadowReplica;
pub(crate) use thread::Archiver;
