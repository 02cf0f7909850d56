//! A table's rows in memory.
//!
//! Everything is kept in *columns*: flat, cache-aligned arrays of equal cells, linked by index and
//! never by pointer. The writer and replicas use them directly. A view reads *frozen* copies of the
//! same columns with the same code, through [`Cells`].

mod buffer;
mod column;
mod heap;
mod index;
mod mirror;
mod slab;
mod store;

pub(crate) use column::{Cells, Column, Frozen};
pub(crate) use index::{Found, Index, Probe, Vacant};
pub(crate) use slab::{MAX_CELLS, NONE, Slab};
pub(crate) use store::{Store, TableState};
