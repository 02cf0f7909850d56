//! One table in memory: its rows, their key index and their books. Writers, replicas and views all
//! hold tables of this one kind.

mod store;
mod state;
mod prefetch;
mod rows;

pub(crate) use prefetch::Prefetcher;
pub use rows::Rows;
pub(crate) use rows::{TableRef, call, with_table};
pub(crate) use state::TableState;
pub(crate) use store::Store;
