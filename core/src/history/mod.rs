//! A partition's past as tables: snapshots, retention, and checking and mending the archive.

mod digest;
mod housekeeper;
pub(crate) mod snapshot;
mod understudy;
mod upkeep;
mod verify;

pub use digest::Digest;
pub(crate) use housekeeper::Housekeeper;
pub(crate) use understudy::Understudy;
pub use verify::{Damage, Verification};
