//! One line, as cells, and the values in them.

use std::cell::Cell;
use std::ops::Range;

use csv::StringRecord;
use deltabus::{Decimal, Timestamp, WideDecimal};

use super::cells::content;
use super::number::Notation;
use crate::file::parser::{CUT_OFF, Fault};
use crate::file::picture::Picture;

/// Above this, a float cannot hold every whole number.
const EXACT_IN_A_FLOAT: u64 = 1 << 53;
const TIME_UNITS: [(&str, i64); 4] = [
    ("seconds", 1_000_000_000),
    ("milliseconds", 1_000_000),
    ("microseconds", 1_000),
    ("nanoseconds", 1),
];
/// From 1990 to 2100, in nanoseconds. No count lies in it by two units.
const LIKELY_TIMES: Range<i64> = 631_152_000_000_000_000..4_102_444_800_000_000_000;

/// A line's cells. Columns are numbered as the format lists them, wherever the file has them.
#[derive(Default)]
pub(crate) struct TextRow {
    pub(crate) line: u64,
    /// Where the line starts, if the file ends inside it.
    pub(super) cut_at: Option<u64>,
    pub(super) cells: StringRecord,
    /// Each column's name, and its cell if the file has it.
    pub(super) columns: Vec<(String, Option<usize>)>,
    pub(super) notation: Notation,
    /// How many prices and sizes of the file have been rounded.
    pub(super) rounded: Cell<u64>,
}

impl TextRow {
    pub(super) fn new(columns: &[(String, Option<usize>)]) -> Self {
        Self { columns: columns.into(), ..Self::default() }
    }

    /// The count of cells up to the last that is not empty.
    pub(crate) fn len(&self) -> usize {
        let is_filled = |&at: &usize| !content(&self.cells[at]).is_empty();
        (0..self.cells.len()).rfind(is_filled).map_or(0, |last| last + 1)
    }

    /// The cells, without their padding.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(content).take(self.len())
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

    /// The start of a name or a number is one too. Nothing tells it from the end of a file that lacks only its line end.
    #[inline]
    fn warn_unless_whole(&self, column: usize) {
        if !self.is_whole(column) && !self.text(column).is_empty() {
            let doubt =
                self.complain(column, "ends its file without a line end, so it may be cut off");
            tracing::warn!(line = self.line, "{doubt}");
        }
    }

    pub(crate) fn text(&self, column: usize) -> &str {
        match self.columns[column].1 {
            Some(at) if let Some(cell) = self.cells.get(at) => content(cell),
            _ => "",
        }
    }

    pub(crate) fn is_null(&self, column: usize) -> bool {
        let text = self.text(column);
        ["", "nan", "na", "n/a", "null", "none"].iter().any(|null| text.eq_ignore_ascii_case(null))
    }

    /// The value of the first of `words` that the cell is, in any letter case.
    pub(crate) fn word<T: Copy>(&self, column: usize, words: &[(&str, T)]) -> Result<T, String> {
        let found = words.iter().find(|(word, _)| self.text(column).eq_ignore_ascii_case(word));
        found.map(|&(_, value)| value).ok_or_else(|| {
            self.complain(column, &format!("is not {} or {}", words[0].0, words[1].0))
        })
    }

    pub(crate) fn name(&self, column: usize) -> Result<&str, String> {
        self.warn_unless_whole(column);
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

    /// The column's `number` in eight bytes. Places past the 15th, which are a float's noise, are rounded.
    pub(crate) fn narrow(
        &self,
        column: usize,
        number: Option<WideDecimal>,
    ) -> Result<Decimal, String> {
        self.warn_unless_whole(column);
        let narrow = number.and_then(|number| number.to_decimal().or_else(|| self.round(number)));
        narrow.ok_or_else(|| self.complain(column, "has over 17 digits"))
    }

    #[cold]
    fn round(&self, number: WideDecimal) -> Option<Decimal> {
        let (units, scale) = number.parts();
        let step = 10i128.checked_pow(scale.checked_sub(Decimal::MAX_SCALE)?)?;
        let rounded = units.checked_add(units.signum() * (step / 2))? / step;
        self.rounded.set(self.rounded.get() + 1);
        WideDecimal::new(rounded, Decimal::MAX_SCALE)?.to_decimal()
    }

    /// A number that is not below zero.
    pub(crate) fn size(&self, column: usize) -> Result<Decimal, String> {
        let size = self.decimal(column)?;
        if size < Decimal::ZERO { Err(self.complain(column, "is below zero")) } else { Ok(size) }
    }

    /// Reads the `columns`, which are a bid's price and size and an ask's for each level. A level is absent if it
    /// has a size of zero, or neither a size nor a price.
    pub(crate) fn picture(
        &self,
        columns: Range<usize>,
        picture: &mut Picture,
        mut price: impl FnMut(usize) -> Result<Option<Decimal>, String>,
    ) -> Result<(), String> {
        picture.clear();
        for (column, side) in columns.step_by(2).zip([0, 1].into_iter().cycle()) {
            let is_cut =
                |at: usize| self.columns[at].1.is_some_and(|cell| cell >= self.cells.len());
            if self.cut_at.is_some() && (is_cut(column) || is_cut(column + 1)) {
                return Err("some of its levels are missing".into());
            }
            if self.is_null(column + 1) && self.is_null(column) {
                continue;
            }
            let size = self.size(column + 1)?;
            if size.is_positive() {
                let price = price(column)?.ok_or_else(|| self.complain(column, "is no price"))?;
                picture.sides[side].push((price, size));
            }
        }
        Ok(())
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
            let nanos = self.id(column).map(|count| i128::from(count) * i128::from(unit_ns));
            if !matches!(nanos, Ok(nanos) if (LIKELY_TIMES.start.into()..LIKELY_TIMES.end.into()).contains(&nanos))
            {
                self.check_unit(column, unit_ns)?;
            }
            nanos?
        };
        if nanos < LIKELY_TIMES.start.into() {
            return Err(self.complain(column, "is before 1990; a time of day needs its date"));
        }
        nanos
            .try_into()
            .map(Timestamp::from_nanos)
            .map_err(|_| self.complain(column, "is not from 1678 to 2261"))
    }

    /// Fails if the column has a likely time in another unit than `unit_ns`.
    #[cold]
    pub(crate) fn check_unit(&self, column: usize, unit_ns: i64) -> Result<(), String> {
        let Ok(count) = self.number(column) else { return Ok(()) };
        let is_likely = |ns: i64| LIKELY_TIMES.contains(&((count.to_f64() * ns as f64) as i64));
        let name = |wanted: &dyn Fn(i64) -> bool| TIME_UNITS.iter().find(|unit| wanted(unit.1));
        match name(&is_likely).zip(name(&|ns| ns == unit_ns)) {
            Some((found, due)) if found != due => Err(self.complain(
                column,
                &format!("is in {} since 1970, where {} belong", found.0, due.0),
            )),
            _ => Ok(()),
        }
    }

    fn fit<T: TryFrom<i128>>(&self, column: usize, number: WideDecimal) -> Result<T, String> {
        let whole =
            number.to_units(0).ok_or_else(|| self.complain(column, "is not a whole number"))?;
        whole.try_into().map_err(|_| self.complain(column, "is out of range"))
    }

    pub(crate) fn complain(&self, column: usize, cause: &str) -> String {
        match (&self.columns[column].0, self.text(column)) {
            (name, "") => format!("the {name} is missing"),
            (name, text) => format!("the {name} {text:?} {cause}"),
        }
    }

    pub(crate) fn fault(&self, cause: String) -> Fault {
        match self.cut_at {
            Some(byte) => Fault {
                part: 0,
                location: format!("line {}, byte {byte}", self.line),
                cause: format!("{cause}: {CUT_OFF}"),
            },
            None => Fault::at_line(self.line, cause),
        }
    }
}
