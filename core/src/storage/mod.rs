//! A table's rows in memory.
//!
//! Everything is kept in *columns*: flat, cache-aligned arrays of equal cells, linked by index and
//! never by pointer. The writer and replicas use them directly. A view reads *frozen* copies of the
//! same columns with the same code, through [`Cells`].

mod buffer;
mod column;
mod dirty;
mod heap;
mod index;
mod map;
mod mirror;
mod prefetch;
mod slab;
mod state;
mod store;

pub(crate) use column::{At, Cells, Column, Frozen};
pub(crate) use index::{Found, Index, Probe, Search, Vacant};
pub(crate) use map::Map;
pub use prefetch::PREFETCH_BATCH;
pub(crate) use prefetch::Prefetcher;
pub(crate) use slab::{MAX_CELLS, NONE, Slab, stride_for};
pub(crate) use state::TableState;
pub(crate) use store::{Store, slot_words};

/// Ends the process, as a `Vec` does, when a table that must grow cannot.
#[cold]
pub(crate) fn out_of_memory() -> ! {
    eprintln!("deltabus: a table cannot grow, for lack of memory");
    std::process::abort()
}
