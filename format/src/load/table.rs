//! The rows of a file.

use std::cell::OnceCell;
use std::fmt;

use deltabus::{Field, Type, Value};
use serde_json::value::RawValue;

use super::calendar::plain_time;
use super::layout::{Layout, Use};
use super::number::plain_number;
use super::records::{Cell, Record, Records};
use super::{CsvOptions, DateOrder};
use crate::interval::is_interval;
use crate::spreadsheet::without_mark;
use crate::{Dialect, Reading, Spelling};

/// Yields the line and the values of each row of a CSV file, or a message that says what is wrong with it.
///
/// A value is null, binary, an array, a struct, or else text that SQL can cast to its field's type.
pub struct CsvTable<'a> {
    layout: Layout<'a>,
    /// Every row, for when one cell's spelling must be told from the others.
    all_rows: Records<'a>,
    fields: &'a [Field],
    options: &'a CsvOptions,
    /// Which of two spellings any cell has that cannot be of the other.
    marks: OnceCell<[bool; 2]>,
    orders: OnceCell<[bool; 2]>,
}

const MARKS: [char; 2] = ['.', ','];
const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

fn is_integer(kind: &Type) -> bool {
    matches!(kind, Type::Int(_) | Type::UInt(_))
}

fn is_number(kind: &Type) -> bool {
    is_integer(kind)
        || matches!(kind, Type::Float(_) | Type::Decimal | Type::WideDecimal { .. } | Type::Numeric)
}

fn is_time(kind: &Type) -> bool {
    matches!(kind, Type::Date | Type::Timestamp)
}

impl<'a> CsvTable<'a> {
    /// Finds the columns of `text` that fill `fields`: by the names in its header, or else in order.
    ///
    /// # Errors
    /// A message, if the header does not suit the fields, or the file's layout is ambiguous.
    pub fn new(
        text: &'a str,
        fields: &'a [Field],
        options: &'a CsvOptions,
    ) -> Result<Self, String> {
        let layout = Layout::of(text, fields, options)?;
        let all_rows = layout.rows.clone();
        Ok(Self {
            layout,
            all_rows,
            fields,
            options,
            marks: OnceCell::new(),
            orders: OnceCell::new(),
        })
    }

    /// The index of the field of each value in a row.
    pub fn filled(&self) -> impl Iterator<Item = usize> {
        self.uses().map(|(_, field)| field)
    }

    /// What has been passed over so far.
    pub fn warnings(&self) -> &[String] {
        &self.layout.warnings
    }

    /// Each column that fills a field, and that field.
    fn uses(&self) -> impl Iterator<Item = (usize, usize)> {
        self.layout.columns.iter().enumerate().filter_map(|(column, own)| match own {
            Use::Fills(field) => Some((column, *field)),
            _ => None,
        })
    }

    fn row(&self, record: &Record) -> Result<Vec<Value>, String> {
        let Record { line, cells } = record;
        let columns = &self.layout.columns;
        if !record.has_width(columns.len()) {
            let (found, wanted) = (cells.len(), columns.len());
            return Err(format!("line {line}: it has {found} cells, where {wanted} are expected"));
        }
        let is_stray = |(own, cell): (&Use, &Cell)| *own == Use::Empty && !cell.text.is_empty();
        if let Some(column) = columns.iter().zip(cells).position(is_stray) {
            return Err(format!("line {line}: cell {} has no name in the header", column + 1));
        }
        let value = |(column, field): (usize, usize)| {
            let field = &self.fields[field];
            self.value(&cells[column], field)
                .map_err(|cause| format!("line {line}: column {}: {cause}", field.name()))
        };
        self.uses().map(value).collect()
    }

    fn value(&self, cell: &Cell, field: &Field) -> Result<Value, String> {
        let kind = field.kind();
        let is_text = matches!(kind, Type::Text | Type::FixedText(_) | Type::Enum(_));
        let is_null = cell.text.is_empty() || self.options.null.as_ref() == Some(&cell.text);
        let is_empty_value = cell.text.is_empty() && *kind == Type::Binary;
        if is_null && !(cell.is_quoted && (is_text || is_empty_value)) {
            return Ok(Value::Null);
        }
        let text =
            if self.options.is_raw_text && is_text { &cell.text } else { without_mark(&cell.text) };
        if is_text {
            return Ok(text.into());
        }
        let text = text.trim();
        match kind {
            _ if is_number(kind) => self.number(text, kind).map(Value::from),
            _ if is_time(kind) => self.time(text, kind).map(Value::from),
            Type::Binary => hex::decode(text.strip_prefix("\\x").unwrap_or(text))
                .map(Value::Binary)
                .map_err(|_| "it is not pairs of hexadecimal digits".into()),
            Type::Array(_) | Type::FixedArray(..) | Type::Struct(_) if !is_interval(kind) => {
                let json: &RawValue = serde_json::from_str(text)
                    .map_err(|cause| format!("it is not JSON: {cause}"))?;
                Reading::new(Dialect::Own, &Spelling::default()).value(field, json)
            }
            _ => Ok(text.into()),
        }
    }

    /// For each of two ways to `read` the cells of some types, whether any cell allows only that way.
    fn evidence(
        &self,
        takes: fn(&Type) -> bool,
        read: impl Fn(&str) -> [Option<String>; 2],
    ) -> [bool; 2] {
        let mut seen = [false; 2];
        for record in self.all_rows.clone().map_while(Result::ok) {
            let columns = self.uses().filter(|&(_, field)| takes(self.fields[field].kind()));
            for cell in columns.filter_map(|(column, _)| record.cells.get(column)) {
                match read(without_mark(&cell.text).trim()) {
                    [Some(_), None] => seen[0] = true,
                    [None, Some(_)] => seen[1] = true,
                    _ => {}
                }
            }
        }
        seen
    }

    fn number(&self, text: &str, kind: &Type) -> Result<String, String> {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(text.into());
        }
        let read = |text: &str| MARKS.map(|mark| plain_number(text, mark));
        let readings = match self.options.decimal_mark {
            Some(mark) => [plain_number(text, mark), None],
            None => read(text),
        };
        let number = match readings {
            [Some(point), Some(comma)] if point != comma => {
                match self.marks.get_or_init(|| self.evidence(is_number, read)) {
                    [true, false] => point,
                    [false, true] => comma,
                    [false, false] if self.all_rows.delimiter() == b',' && !text.contains(',') => {
                        point
                    }
                    _ => {
                        return Err(format!(
                            "{text} may be {point} or {comma}; give DECIMAL_SEPARATOR '.' or ','"
                        ));
                    }
                }
            }
            [Some(number), _] | [_, Some(number)] => number,
            _ if matches!(kind, Type::Float(_))
                && text.parse().is_ok_and(|x: f64| !x.is_finite()) =>
            {
                text.into()
            }
            _ => return Err(format!("{text:?} is not a number{}", advice_on_null(text))),
        };
        if is_integer(kind) && number.contains(['e', 'E']) {
            return Err(format!("{text} may have lost digits in a spreadsheet; write it in full"));
        }
        Ok(number)
    }

    fn time(&self, text: &str, kind: &Type) -> Result<String, String> {
        let zone = self.options.zone.as_deref().filter(|_| *kind == Type::Timestamp);
        let read = |text: &str| ORDERS.map(|order| plain_time(text, order, zone));
        let readings = match self.options.date_order {
            Some(order) => [plain_time(text, order, zone), None],
            None => read(text),
        };
        match readings {
            [Some(day_first), Some(month_first)] if day_first != month_first => {
                match self.orders.get_or_init(|| self.evidence(is_time, read)) {
                    [true, false] => Ok(day_first),
                    [false, true] => Ok(month_first),
                    _ => Err(format!(
                        "{text} may start with the day or the month; give DATE_ORDER 'dmy' or 'mdy'"
                    )),
                }
            }
            [Some(time), _] | [_, Some(time)] => Ok(time),
            _ => Err(format!(
                "{text:?} is not a date or a time with a year of four digits{}",
                advice_on_null(text)
            )),
        }
    }

    /// Files that were joined have a header each.
    fn is_header(&self, record: &Record) -> bool {
        self.layout.header.as_ref().is_some_and(|header| {
            let names = header.cells.iter().map(|cell| &cell.text);
            header.filled() > 1 && record.cells.iter().map(|cell| &cell.text).eq(names)
        })
    }
}

fn advice_on_null(text: &str) -> String {
    let known = ["null", "na", "n/a", "#n/a", "nan", "nat", "none", "\\n", "-"];
    match known.contains(&text.to_lowercase().as_str()) {
        true => format!("; if it stands for null, give NULL '{text}'"),
        false => String::new(),
    }
}

impl Iterator for CsvTable<'_> {
    type Item = Result<(u64, Vec<Value>), String>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let record = match self.layout.rows.next()? {
                Ok(record) => record,
                Err(message) => return Some(Err(message)),
            };
            let has_empty_text = record.cells.iter().any(|cell| cell.is_quoted);
            if record.filled() > 0 || has_empty_text {
                if !self.is_header(&record) {
                    return Some(self.row(&record).map(|row| (record.line, row)));
                }
            } else if record.cells.len() == self.layout.columns.len() {
                // It might have been meant as a row of nulls.
                const NOTE: &str = "rows in which every cell is empty are passed over";
                if self.warnings().last().is_none_or(|last| last != NOTE) {
                    self.layout.warnings.push(NOTE.into());
                }
            }
        }
    }
}

impl fmt::Debug for CsvTable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CsvTable").field("fields", &self.fields).finish_non_exhaustive()
    }
}
