//! Finds the table in the first lines of a file: its delimiter, its header and its columns.

use std::io::Cursor;

use super::cells::Splitter;
use super::lines::Lines;
use super::row::TextRow;
use crate::file::content::{self, HEAD_BYTES};
use crate::file::parser::Fault;

const DELIMITERS: [u8; 5] = *b",;\t| ";

/// A column of a format, by every name that it goes by.
pub(crate) struct Column {
    names: &'static [&'static str],
    is_required: bool,
}

impl Column {
    pub(crate) const fn required(names: &'static [&'static str]) -> Self {
        Self { names, is_required: true }
    }

    pub(crate) const fn optional(names: &'static [&'static str]) -> Self {
        Self { names, is_required: false }
    }

    /// The cells that have its best name. Letter case, spaces and punctuation do not count.
    fn find(&self, header: &TextRow) -> Vec<usize> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
        }
        let named = |name: &&str| {
            let is_named = |&at: &usize| letters(&header.cells[at]).eq(letters(name));
            (0..header.cells.len()).filter(is_named).collect()
        };
        self.names.iter().map(named).find(|cells: &Vec<_>| !cells.is_empty()).unwrap_or_default()
    }
}

pub(crate) struct TextLayout {
    pub(super) delimiter: u8,
    /// The lines before the first row, and how many of them have a title.
    pub(super) lines_above: u64,
    pub(crate) titles: usize,
    pub(super) header: Option<String>,
    pub(super) columns: Vec<(&'static str, Option<usize>)>,
    pub(crate) max_cells: usize,
    /// The first rows.
    pub(super) sample: Vec<String>,
}

/// The whole lines in the head of a file.
fn lines_of(head: &[u8]) -> Vec<String> {
    let mut lines = Lines::new(content::buffered(Cursor::new(head.to_vec())), head);
    let mut all = Vec::new();
    let mut line = String::new();
    while let Ok(Some((_, cut_at))) = lines.next(&mut line) {
        all.extend((cut_at.is_none() || (head.len() as u64) < HEAD_BYTES).then(|| line.clone()));
    }
    all
}

impl TextLayout {
    /// Finds the first line that names most of the columns that are required. It is a fault if that
    /// lacks one of the others, or has one twice.
    pub(crate) fn under_header(head: &[u8], columns: &[Column]) -> Option<Result<Self, Fault>> {
        let required = || columns.iter().filter(|column| column.is_required);
        let is_header = |row: &TextRow| {
            required().filter(|column| !column.find(row).is_empty()).count() + 1
                >= required().count()
        };
        let (mut layout, header) = Self::find(head, TextRow::default(), is_header)?;
        layout.lines_above += 1;
        layout.header = Some(layout.sample.remove(0));
        layout.max_cells = header.len();
        for column in columns {
            let name = column.names[0];
            let cells = column.find(&header);
            let cause = match cells[..] {
                [] if column.is_required => format!("the header has no column {name}"),
                [_, _, ..] => format!("the header has two columns {name}"),
                _ => {
                    layout.columns.push((name, cells.first().copied()));
                    continue;
                }
            };
            return Some(Err(Fault::at_line(layout.lines_above, cause)));
        }
        Some(Ok(layout))
    }

    /// Finds the first line that `is_row`, with the columns in their order.
    pub(crate) fn without_header(
        head: &[u8],
        columns: &[Column],
        is_row: impl Fn(&TextRow) -> bool,
    ) -> Option<Self> {
        let plain = Self::plain(columns);
        let (found, _) = Self::find(head, TextRow::new(&plain.columns), is_row)?;
        Some(Self { columns: plain.columns, max_cells: plain.max_cells, ..found })
    }

    /// Commas, and the columns in their order from the first line.
    pub(crate) fn plain(columns: &[Column]) -> Self {
        let columns: Vec<_> =
            columns.iter().zip(0..).map(|(column, cell)| (column.names[0], Some(cell))).collect();
        Self {
            delimiter: b',',
            lines_above: 0,
            titles: 0,
            header: None,
            max_cells: columns.len(),
            columns,
            sample: Vec::new(),
        }
    }

    /// Finds the first line and delimiter that `fits`. It reads each into `row`.
    fn find(
        head: &[u8],
        mut row: TextRow,
        fits: impl Fn(&TextRow) -> bool,
    ) -> Option<(Self, TextRow)> {
        let lines = lines_of(head);
        let mut splitters = DELIMITERS.map(Splitter::new);
        let (line, delimiter) = lines.iter().enumerate().find_map(|(line, text)| {
            let found = splitters.iter_mut().position(|splitter| {
                row.notation = Default::default();
                splitter.split(text, &mut row.cells).is_ok() && fits(&row)
            });
            Some((line, DELIMITERS[found?]))
        })?;
        let titles =
            lines[..line].iter().filter(|line| line.contains(char::is_alphanumeric)).count();
        let sample = lines[line..].to_vec();
        Some((
            Self { delimiter, lines_above: line as u64, titles, sample, ..Self::plain(&[]) },
            row,
        ))
    }
}
