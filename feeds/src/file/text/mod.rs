//! Tables of text, however a spreadsheet, an editor or a script has saved them.

// Each module may use only those above it.
mod lines;
mod cells;
mod number;
mod row;
mod layout;
mod table;
mod by_time;

pub(super) use self::by_time::{ByTime, TimedRows};
pub(super) use self::layout::{Column, TextLayout};
pub(super) use self::row::TextRow;
pub(super) use self::table::TextTable;
