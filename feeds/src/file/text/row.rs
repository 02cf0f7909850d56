//! One line, as cells, and the values in them.

use csv::StringRecord;
use deltabus::{Decimal, Timestamp, WideDecimal};

use super::cells::content;
use super::number::Notation;
use crate::file::parser::{CUT_OFF, Fault};

/// Above this, a float cannot hold every whole number.
const EXACT_IN_A_FLOAT: u64 = 1 << 53;

/// A line's cells. Columns are numbered as the format lists them, wherever the file has them.
#[derive(Default)]
pub(crate) struct TextRow {
    pub(crate) line: u64,
    /// Where the line starts, if the file ends inside it.
    pub(super) cut_at: Option<u64>,
    pub(super) cells: StringRecord,
    /// Each column's name, and its cell if the file has it.
    columns: Vec<(&'static str, Option<usize>)>,
    pub(super) notation: Notation,
}

impl TextRow {
    pub(super) fn new(columns: &[(&'static str, Option<usize>)]) -> Self {
        Self { columns: columns.into(), ..Self::default() }
    }

    /// The count of cells up to the last that is not empty.
    pub(crate) fn len(&self) -> usize {
        let is_filled = |&at: &usize| !content(&self.cells[at]).is_empty();
        (0..self.cells.len()).rfind(is_filled).map_or(0, |last| last + 1)
    }

    pub(super) fn columns(&self) -> usize {
        self.columns.len()
    }

    /// Whether the file has the column.
    pub(crate) fn has(&self, column: usize) -> bool {
        self.columns[column].1.is_some()
    }

    /// Whether the cell has all that it had, even if the file is cut off.
    pub(super) fn is_whole(&self, column: usize) -> bool {
        self.cut_at.is_none()
            || self.columns[column].1.is_some_and(|cell| cell + 1 < self.cells.len())
    }

    pub(crate) fn text(&self, column: usize) -> &str {
        match self.columns[column].1 {
            Some(at) if let Some(cell) = self.cells.get(at) => content(cell),
            _ => "",
        }
    }

    pub(crate) fn is_null(&self, column: usize) -> bool {
        ["", "nan", "na", "n/a", "null", "none"]
            .iter()
            .any(|null| self.text(column).eq_ignore_ascii_case(null))
    }

    /// The value of the first of `words` that the cell is, in any letter case.
    pub(crate) fn word<T: Copy>(&self, column: usize, words: &[(&str, T)]) -> Result<T, String> {
        let found = words.iter().find(|(word, _)| self.text(column).eq_ignore_ascii_case(word));
        found.map(|&(_, value)| value).ok_or_else(|| {
            self.complain(column, &format!("is not {} or {}", words[0].0, words[1].0))
        })
    }

    pub(crate) fn name(&self, column: usize) -> Result<&str, String> {
        let name = self.text(column);
        let is_sound = !name.is_empty() && !name.contains([char::REPLACEMENT_CHARACTER, '\0']);
        if is_sound { Ok(name) } else { Err(self.complain(column, "is not UTF-8 text")) }
    }

    pub(crate) fn number(&self, column: usize) -> Result<WideDecimal, String> {
        self.notation.read(self.text(column), false).map_err(|cause| self.complain(column, cause))
    }

    pub(crate) fn decimal(&self, column: usize) -> Result<Decimal, String> {
        self.narrow(column, Some(self.number(column)?))
    }

    /// The column's `number` in eight bytes. It is never rounded.
    pub(crate) fn narrow(
        &self,
        column: usize,
        number: Option<WideDecimal>,
    ) -> Result<Decimal, String> {
        let too_long = || {
            self.complain(
                column,
                "has over 17 digits, or over 15 after the point, and is not rounded",
            )
        };
        number.and_then(WideDecimal::to_decimal).ok_or_else(too_long)
    }

    pub(crate) fn whole<T: TryFrom<i128>>(&self, column: usize) -> Result<T, String> {
        self.fit(column, self.number(column)?)
    }

    /// A whole number of which every digit counts.
    pub(crate) fn id(&self, column: usize) -> Result<u64, String> {
        let text = self.text(column);
        if let Ok(id) = text.parse() {
            return Ok(id);
        }
        let number =
            self.notation.read(text, true).map_err(|cause| self.complain(column, cause))?;
        match self.fit(column, number)? {
            id if id > EXACT_IN_A_FLOAT
                && !text.contains(|c: char| c.is_whitespace())
                && text.matches(['.', ',']).count() == 1 =>
            {
                Err(self.complain(
                    column,
                    "has been a float, which has rounded it; use the original file",
                ))
            }
            id => Ok(id),
        }
    }

    /// A count of `unit_ns` since 1970, or a time with its offset from UTC.
    pub(crate) fn time(&self, column: usize, unit_ns: i64) -> Result<Timestamp, String> {
        let text = self.text(column);
        let nanos = if text.contains([':', '/']) || text.get(4..5) == Some("-") {
            let time: jiff::Timestamp = text
                .parse()
                .map_err(|_| self.complain(column, "is not RFC 3339, with an offset from UTC"))?;
            time.as_nanosecond()
        } else {
            i128::from(self.id(column)?) * i128::from(unit_ns)
        };
        nanos
            .try_into()
            .map(Timestamp::from_nanos)
            .map_err(|_| self.complain(column, "is not from 1678 to 2261"))
    }

    fn fit<T: TryFrom<i128>>(&self, column: usize, number: WideDecimal) -> Result<T, String> {
        let whole =
            number.to_units(0).ok_or_else(|| self.complain(column, "is not a whole number"))?;
        whole.try_into().map_err(|_| self.complain(column, "is out of range"))
    }

    pub(crate) fn complain(&self, column: usize, cause: &str) -> String {
        match (self.columns[column].0, self.text(column)) {
            (name, "") => format!("the {name} is missing"),
            (name, text) => format!("the {name} {text:?} {cause}"),
        }
    }

    pub(crate) fn fault(&self, cause: String) -> Fault {
        match self.cut_at {
            Some(byte) => Fault {
                location: format!("line {}, byte {byte}", self.line),
                cause: format!("{cause}: {CUT_OFF}"),
            },
            None => Fault::at_line(self.line, cause),
        }
    }
}
