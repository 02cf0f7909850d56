//! Tables for people.

use std::borrow::Cow;
use std::fmt;

/// `text` with its control characters written as escapes, so that data cannot drive a terminal.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escaped = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escaped).collect()
}

/// Which edge of its column a cell keeps to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Align {
    /// For text.
    Left,
    /// For numbers.
    Right,
}

/// Rows of cells under a header. A grid displays with its columns lined up.
#[derive(Debug)]
pub struct Grid {
    aligns: Vec<Align>,
    rows: Vec<Vec<String>>,
}

impl Grid {
    /// A grid with these columns and no rows.
    pub fn new(columns: &[(&str, Align)]) -> Self {
        let (titles, aligns) =
            columns.iter().map(|&(title, align)| (escape(title).into_owned(), align)).unzip();
        Self { aligns, rows: vec![titles] }
    }

    /// Adds a row, with its control characters escaped.
    pub fn push(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.rows
            .push(cells.into_iter().map(|cell| escape(&cell.to_string()).into_owned()).collect());
    }

    /// Whether there is only the header.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|cell: &String| cell.chars().count())
                .max()
        };
        let widths: Vec<_> =
            (0..self.aligns.len()).map(|column| width(column).unwrap_or(0)).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, align), width) in row.iter().zip(&self.aligns).zip(&widths) {
                let padding = " ".repeat(width - cell.chars().count());
                line.extend(if *align == Align::Left {
                    [cell, &padding, "  "]
                } else {
                    [&padding, cell, "  "]
                });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_control_characters_are_escaped() {
        let mut grid = Grid::new(&[("name", Align::Left), ("n", Align::Right)]);
        grid.push(["é\x1b\n", "10"]);
        assert_eq!(grid.to_string(), "name        n\né\\u{1b}\\n  10\n");
    }
}
