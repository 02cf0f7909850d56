//! The work beside a writer, which keeps its archive short and quick to restore from.

mod holds;
mod retention;
mod offers;
mod housekeeper;
mod shadow;

pub(crate) use housekeeper::Housekeeper;
pub use retention::{EPOCH_FIELD, PruneOptions};
pub(crate) use retention::{prune, take_snapshot};
pub(crate) use shadow::{Frames, Shadow};
