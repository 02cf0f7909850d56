//! What a user has said about a file.

/// Which comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// The day.
    DayFirst,
    /// The month.
    MonthFirst,
}

/// The options of SQL's `COPY`. Where one is `None` the file decides, and is refused if it is ambiguous.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CsvOptions {
    /// Whether a row of names comes before the others.
    pub has_header: Option<bool>,
    /// The ASCII character between two cells.
    pub delimiter: Option<u8>,
    /// The point or the comma before a number's fraction.
    pub decimal_mark: Option<char>,
    /// How to read a date in digits whose year comes last.
    pub date_order: Option<DateOrder>,
    /// The zone of times that name none. By default it is UTC.
    pub zone: Option<String>,
    /// What stands for null, outside quotes, as an empty cell does.
    pub null: Option<String>,
    /// Whether text keeps the marks that make a spreadsheet take it for text.
    pub is_raw_text: bool,
    /// Whether the fields are those that the user has listed, so that the file must have each and may have more.
    pub has_listed_fields: bool,
}
