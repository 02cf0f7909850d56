//! A partition's past as tables: snapshots, retention, and checking and mending the archive.

mod as_of;
mod damage;
mod digest;
mod housekeeper;
pub(crate) mod snapshot;
mod shadow;
mod upkeep;
mod verify;

pub(crate) use as_of::{Shard, shards, shards_as_of};
pub use damage::{Damage, Repaired};
pub use digest::Digest;
pub(crate) use housekeeper::Housekeeper;
pub(crate) use shadow::{Frames, Shadow};
pub use verify::Verification;
