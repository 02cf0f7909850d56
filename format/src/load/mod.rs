//! Reads CSV, however a spreadsheet, an editor or a script has saved it, as the rows of a table.

// Each module may use only those above it.
mod records;
mod options;
mod layout;
mod number;
mod calendar;
mod table;

pub use self::options::{CsvOptions, DateOrder};
pub use self::table::CsvTable;
