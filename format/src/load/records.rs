//! Splits text into cells with `csv-core`. Unlike the `csv` crate around it, that shows each cell's own
//! bytes, and so whether it was in quotes, which tells empty text from null.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

pub(super) struct Cell {
    /// Without its quotes, and without the padding outside them.
    pub(super) text: String,
    pub(super) is_quoted: bool,
}

pub(super) struct Record {
    /// The line that it starts on, from 1.
    pub(super) line: u64,
    pub(super) cells: Vec<Cell>,
}

impl Record {
    /// How many cells have anything.
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.text.is_empty()).count()
    }

    /// Whether it has this many cells, apart from empty ones after them.
    pub(super) fn has_width(&self, width: usize) -> bool {
        self.cells.get(width..).is_some_and(|rest| rest.iter().all(|cell| cell.text.is_empty()))
    }
}

/// Yields each record. An empty line is one with an empty cell.
pub(super) struct Records<'a> {
    rest: &'a str,
    line: u64,
    delimiter: u8,
    reader: Reader,
}

fn line_ends(text: &str) -> u64 {
    let bytes = text.as_bytes();
    let ends_line =
        |&at: &usize| bytes[at] == b'\n' || bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
    (0..bytes.len()).filter(ends_line).count() as u64
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a str, delimiter: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).build();
        // DOS ends a file with a control-Z.
        Self { rest: text.trim_end_matches('\u{1a}'), line: 1, delimiter, reader }
    }

    pub(super) fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// The next cell, and whether it is the last of its record.
    fn cell(&mut self) -> Result<(Cell, bool), String> {
        // CSV takes a quote for one only at the very start of a cell. Files that were joined have a
        // byte-order mark each.
        let is_padding =
            |c| matches!(c, ' ' | '\t' | '\u{feff}') && c != char::from(self.delimiter);
        let input = self.rest.trim_start_matches(is_padding);
        if input.is_empty() || input.starts_with(['\r', '\n']) {
            self.rest = input;
            return Ok((Cell { text: String::new(), is_quoted: false }, true));
        }
        let (mut bytes, mut taken) = (Vec::new(), 0);
        let mut buffer = [0; 128];
        self.reader.reset();
        let (raw, is_last) = loop {
            let (result, read, written) =
                self.reader.read_field(&input.as_bytes()[taken..], &mut buffer);
            bytes.extend_from_slice(&buffer[..written]);
            taken += read;
            match result {
                ReadFieldResult::OutputFull => {}
                ReadFieldResult::InputEmpty | ReadFieldResult::End => break (input, true),
                ReadFieldResult::Field { .. } if read == 0 => break (input, true),
                ReadFieldResult::Field { record_end } => break (&input[..taken - 1], record_end),
            }
        };
        self.rest = &input[raw.len() + usize::from(!is_last)..];
        let mut text = String::from_utf8(bytes).expect("only ASCII was left out");
        let is_quoted = raw.starts_with('"');
        let unpadded = raw.trim_end();
        if is_quoted {
            // The reader takes any text after a closing quote, or the rest of the file if there is none.
            let inside = unpadded[1..].strip_suffix('"');
            if inside.is_none_or(|inside| inside.split("\"\"").any(|part| part.contains('"'))) {
                return Err("a quote is not closed, or is followed by more than a separator".into());
            }
            self.line += line_ends(raw);
        }
        text.truncate(text.len() - (raw.len() - unpadded.len()));
        Ok((Cell { text, is_quoted }, is_last))
    }
}

/// A clone of the reader would lack a part of its tables, and never finish a cell.
impl Clone for Records<'_> {
    fn clone(&self) -> Self {
        Self { line: self.line, ..Self::new(self.rest, self.delimiter) }
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let line = Some(self.line).filter(|_| !self.rest.is_empty())?;
        let mut cells = Vec::new();
        loop {
            match self.cell() {
                Ok((cell, is_last)) => {
                    cells.push(cell);
                    if is_last {
                        break;
                    }
                }
                Err(cause) => {
                    self.rest = "";
                    return Some(Err(format!("line {line}: {cause}")));
                }
            }
        }
        let mut ends = ["\r\r\n", "\r\n", "\n", "\r"].into_iter();
        self.rest = ends.find_map(|end| self.rest.strip_prefix(end)).unwrap_or(self.rest);
        self.line += 1;
        Some(Ok(Record { line, cells }))
    }
}
