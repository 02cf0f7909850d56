//! What a partition's files say of its past: positions, gaps, snapshots and named readers.

pub(crate) mod gaps;
pub(crate) mod positions;
pub(crate) mod snapshot;
pub(crate) mod named;
pub(crate) mod upstream;
pub(crate) mod rewinds;
pub(crate) mod removed;
mod watch;

pub use named::NamedReaders;
pub use positions::{Positions, Safety};
pub use snapshot::{SnapshotInfo, SnapshotReader, SnapshotWriter, Snapshots};
pub use upstream::Upstream;
pub use watch::HistoryWatch;
