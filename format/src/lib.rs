//! Rows and deltas as text: JSON and CSV for programs, and tables for people.
//!
//! Decimals are exact strings, times are RFC 3339 in UTC, binary is hexadecimal, and padding fields
//! are left out.
#![forbid(unsafe_code)]

mod deltas;
mod envelope;
mod grid;
mod time;
mod value;

pub use deltas::{DeltaFormat, DeltaPrinter};
pub use grid::{Align, Grid, escape};
pub use time::{format_date, format_time, parse_date, parse_time, parse_time_or_utc};
pub use value::{record_to_json, row_to_json, value_to_text};
