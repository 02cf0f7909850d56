//! Rows and deltas as JSON, CSV and tables for people; and as Arrow and Parquet, with the cargo features
//! of those names.
//!
//! A [`DeltaPrinter`] prints deltas as they come, an [`Export`] writes a table to a file, and a
//! [`RowWriter`] writes single rows as JSON. An [`EnvelopeWriter`] writes Debezium's envelopes, and a
//! [`Reading`] turns JSON back into values. A [`CsvTable`] reads CSV.
//!
//! In text, decimals are exact strings, times are RFC 3339 in UTC, binary is hexadecimal, and padding fields
//! are left out.
#![forbid(unsafe_code)]

// Each module may use only those above it.
mod time;
mod interval;
mod value;
mod grid;
mod row_writer;
mod envelope;
mod deltas;
mod spreadsheet;
#[cfg(feature = "arrow")]
mod arrow;
#[cfg(feature = "parquet")]
mod parquet;
mod export;
mod read;
mod load;

#[cfg(feature = "arrow")]
pub use arrow::{DeltaBatcher, RowBatcher};
pub use deltas::{DeltaFormat, DeltaPrinter};
pub use envelope::{CONNECTOR, EnvelopeWriter};
pub use export::{Export, ExportFormat};
pub use grid::{Align, Grid, escape};
pub use interval::{interval_nanos, interval_type, interval_value, is_interval, parse_interval};
pub use load::{CsvOptions, CsvTable, DateOrder};
pub use read::{BinaryMode, DecimalMode, Dialect, Object, Reading, Spelling, TimeUnit};
pub use row_writer::RowWriter;
pub use spreadsheet::write_csv;
pub use time::{format_time, parse_date, parse_time, parse_time_or_utc};
pub use value::{row_to_json, value_to_text};
