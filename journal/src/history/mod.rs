//! What is kept of a partition's past, and how it is found, trimmed, copied and mended.

mod backup;
pub(crate) mod gaps;
pub(crate) mod named;
mod repair;
mod replicated;
mod rewinds;
mod segments;
mod snapshot;
mod sources;

pub use repair::Repair;
pub use segments::SegmentInfo;
pub use snapshot::{SnapshotInfo, SnapshotReader, SnapshotWriter};
