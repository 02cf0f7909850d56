//! Rows and deltas as JSON, CSV and tables for people; and as Arrow and Parquet, with the cargo features
//! of those names.
//!
//! A [`DeltaPrinter`] prints deltas as they come, an [`Export`] writes a table to a file, and a
//! [`RowWriter`] writes single rows as JSON.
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
pub use export::{Export, ExportFormat};
pub use row_writer::RowWriter;
pub use time::{format_time, parse_time};
pub use value::value_to_text;

// For `deltabus-cli`.
#[doc(hidden)]
pub use {
    grid::{Align, Grid, escape},
    value::row_to_json,
};

// For `deltabus-connect`.
#[doc(hidden)]
pub use {
    envelope::{CONNECTOR, EnvelopeWriter},
    read::{BinaryMode, DecimalMode, Dialect, Object, Reading, Spelling, TimeUnit},
};

// For `deltabus-sql` and `deltabus-connect`.
#[doc(hidden)]
pub use time::{parse_date, parse_time_or_utc};
