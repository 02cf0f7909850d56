//! Order books as a user reads them. `ladders` keeps what they are read from.

mod query;
mod consolidated;

pub use consolidated::{Consolidated, ConsolidatedLevel};
pub use query::{Book, BookRow, Level, Place};
