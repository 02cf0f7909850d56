//! Splits a line into cells with the `csv` crate.
//!
//! The crate is given one line at a time. So a stray quote is an error in its own line, and cannot swallow
//! the rows after it.

use std::collections::VecDeque;

use csv::{Reader, ReaderBuilder, StringRecord};

pub(super) struct Splitter {
    delimiter: u8,
    reader: Reader<VecDeque<u8>>,
}

impl Splitter {
    pub(super) fn new(delimiter: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        Self { delimiter, reader: builder.from_reader(VecDeque::new()) }
    }

    pub(super) fn split(&mut self, line: &str, cells: &mut StringRecord) -> Result<(), String> {
        if line.trim_start().is_empty() {
            cells.clear();
            return Ok(());
        }
        let input = self.reader.get_mut();
        if self.delimiter == b' ' {
            // Columns are lined up with any number of spaces.
            input.extend(Vec::from_iter(line.split_whitespace()).join(" ").as_bytes());
        } else if line.contains('"') {
            // CSV takes a quote for one only at the very start of a cell.
            let delimiter = char::from(self.delimiter).to_string();
            let pieces = line.split(&delimiter).map(|piece| match piece.trim_start() {
                quoted if quoted.starts_with('"') => quoted,
                _ => piece,
            });
            input.extend(Vec::from_iter(pieces).join(&delimiter).as_bytes());
        } else {
            input.extend(line.as_bytes());
        }
        input.push_back(b'\n');
        if matches!(self.reader.read_record(cells), Ok(true)) && !cells.as_slice().ends_with('\n') {
            return Ok(());
        }
        // A reader that has met the end of its input reads no more.
        *self = Self::new(self.delimiter);
        Err("a quote is not closed".into())
    }
}

/// A cell without its padding, and without the marks that CSV does not count as quotes: single ones,
/// and the formula that makes a spreadsheet keep a long id.
#[inline(always)]
pub(super) fn content(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'0'..=b'z'] | [b'-'..=b'z', .., b'0'..=b'z'] => cell,
        _ => unwrapped(cell),
    }
}

fn unwrapped(cell: &str) -> &str {
    let cell = cell.trim();
    let inside = |(open, close)| cell.strip_prefix(open)?.strip_suffix(close);
    [("'", '\''), ("=\"", '"')].into_iter().find_map(inside).map_or(cell, str::trim)
}
