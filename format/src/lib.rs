//! Rows and deltas as JSON, CSV and tables for people; and as Arrow and Parquet, with the cargo features
//! of those names. JSON is also read.
//!
//! In text, decimals are exact strings, times are RFC 3339 in UTC, binary is hexadecimal, and padding fields
//! are left out.
#![forbid(unsafe_code)]

#[cfg(feature = "arrow")]
mod arrow;
mod deltas;
mod envelope;
mod export;
mod grid;
#[cfg(feature = "parquet")]
mod parquet;
mod read;
mod row_writer;
mod spreadsheet;
mod time;
mod value;

#[cfg(feature = "arrow")]
pub use arrow::{DeltaBatcher, RowBatcher};
pub use deltas::{DeltaFormat, DeltaPrinter};
pub use envelope::{CONNECTOR, EnvelopeWriter};
pub use export::{Export, ExportFormat};
pub use grid::{Align, Grid, escape};
pub use read::{BinaryMode, DecimalMode, Dialect, Object, Reading, Spelling, TimeUnit};
pub use row_writer::RowWriter;
pub use time::{format_date, format_time, parse_date, parse_time, parse_time_or_utc};
pub use value::{record_to_json, row_to_json, value_to_text};
