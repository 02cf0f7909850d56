//! How C describes a struct, and how rows move between that struct and the journal.

// Each module may use only those above it.
mod description;
mod mapping;
mod members;
mod resolve;

pub use self::description::*;
pub(crate) use self::mapping::Mapping;
pub(crate) use self::resolve::{Resolved, resolve};
