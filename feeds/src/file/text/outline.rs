//! Finds the table in the first lines of a file: its delimiter, its header and its columns.

use std::io::Cursor;

use super::{Lines, Row};
use crate::file::content::{self, HEAD_BYTES};
use crate::file::parser::Fault;

const DELIMITERS: [char; 5] = [',', ';', '\t', '|', ' '];

/// A column of a format, by every name that it goes by.
pub(in crate::file) struct Column {
    names: &'static [&'static str],
    is_required: bool,
}

impl Column {
    pub(in crate::file) const fn required(names: &'static [&'static str]) -> Self {
        Self { names, is_required: true }
    }

    pub(in crate::file) const fn optional(names: &'static [&'static str]) -> Self {
        Self { names, is_required: false }
    }

    /// The cells that have its best name. Letter case, spaces and punctuation do not count.
    fn find(&self, header: &Row) -> Vec<usize> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
        }
        let named = |name: &&str| {
            header
                .cells()
                .enumerate()
                .filter(|(_, cell)| letters(cell).eq(letters(name)))
                .map(|(at, _)| at)
                .collect()
        };
        self.names.iter().map(named).find(|cells: &Vec<_>| !cells.is_empty()).unwrap_or_default()
    }
}

pub(in crate::file) struct Outline {
    pub(super) delimiter: char,
    /// The lines before the first row, and how many of them have a title.
    pub(super) lines_above: u64,
    pub(in crate::file) titles: usize,
    pub(super) header: Option<String>,
    pub(super) columns: Vec<(&'static str, Option<usize>)>,
    pub(in crate::file) max_cells: usize,
    /// The first rows.
    pub(super) sample: Vec<String>,
}

/// The whole lines in the head of a file.
fn lines_of(head: &[u8]) -> Vec<String> {
    let mut lines = Lines::new(content::buffered(Cursor::new(head.to_vec())), head);
    let (mut all, mut line) = (Vec::new(), String::new());
    while let Ok(Some((_, cut_at))) = lines.next(&mut line) {
        all.extend((cut_at.is_none() || (head.len() as u64) < HEAD_BYTES).then(|| line.clone()));
    }
    all
}

impl Outline {
    /// Finds the first line that names most of the columns that are required. It is a fault if that
    /// lacks one of the others, or has one twice.
    pub(in crate::file) fn under_header(
        head: &[u8],
        columns: &[Column],
    ) -> Option<Result<Self, Fault>> {
        let required = || columns.iter().filter(|column| column.is_required);
        let is_header = |row: &Row| {
            required().filter(|column| !column.find(row).is_empty()).count() + 1
                >= required().count()
        };
        let (mut outline, header) = Self::find(head, &Row::default, is_header)?;
        outline.lines_above += 1;
        outline.sample.remove(0);
        outline.max_cells = header.cells().count();
        for column in columns {
            let (name, cells) = (column.names[0], column.find(&header));
            let cause = match cells[..] {
                [] if column.is_required => format!("the header has no column {name}"),
                [_, _, ..] => format!("the header has two columns {name}"),
                _ => {
                    outline.columns.push((name, cells.first().copied()));
                    continue;
                }
            };
            return Some(Err(Fault::at_line(outline.lines_above, cause)));
        }
        Some(Ok(Self { header: Some(header.text), ..outline }))
    }

    /// Finds the first line that `is_row`, with the columns in their order.
    pub(in crate::file) fn without_header(
        head: &[u8],
        columns: &[Column],
        is_row: impl Fn(&Row) -> bool,
    ) -> Option<Self> {
        let plain = Self::plain(columns);
        let (found, _) = Self::find(head, &|| Row::new(&plain), is_row)?;
        Some(Self { columns: plain.columns, max_cells: plain.max_cells, ..found })
    }

    /// Commas, and the columns in their order from the first line.
    pub(in crate::file) fn plain(columns: &[Column]) -> Self {
        let columns: Vec<_> =
            columns.iter().zip(0..).map(|(column, cell)| (column.names[0], Some(cell))).collect();
        Self {
            delimiter: ',',
            lines_above: 0,
            titles: 0,
            header: None,
            max_cells: columns.len(),
            columns,
            sample: Vec::new(),
        }
    }

    fn find(
        head: &[u8],
        new_row: &dyn Fn() -> Row,
        fits: impl Fn(&Row) -> bool,
    ) -> Option<(Self, Row)> {
        let lines = lines_of(head);
        let mut attempts =
            (0..lines.len()).flat_map(|line| DELIMITERS.map(|delimiter| (line, delimiter)));
        attempts.find_map(|(line, delimiter)| {
            let mut row = new_row();
            row.text.clone_from(&lines[line]);
            row.split(delimiter).ok().filter(|()| fits(&row))?;
            let titles =
                lines[..line].iter().filter(|line| line.contains(char::is_alphanumeric)).count();
            Some((
                Self {
                    delimiter,
                    lines_above: line as u64,
                    titles,
                    sample: lines[line..].to_vec(),
                    ..Self::plain(&[])
                },
                row,
            ))
        })
    }
}
