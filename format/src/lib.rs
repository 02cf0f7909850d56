//! Rows and deltas as text: JSON and CSV for programs, and tables for people.
//!
//! Decimals are exact strings, times are RFC 3339 in UTC, binary is hexadecimal, and padding fields
//! are left out.
#![forbid(unsafe_code)]

mod deltas;
mod grid;
mod time;
mod value;

pub use deltas::{DeltaFormat, DeltaPrinter};
pub use grid::{Align, Grid, escape};
pub use time::{format_time, parse_time};
pub use value::record_to_json;
