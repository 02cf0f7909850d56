//! Tables of text, however a spreadsheet, an editor or a script has saved them.

mod by_time;
mod lines;
mod number;
mod outline;
mod row;

pub(super) use self::by_time::{ByTime, TimedRows};
use self::lines::Lines;
pub(super) use self::outline::{Column, Outline};
pub(super) use self::row::Row;
use super::content::Bytes;
use super::parser::Fault;

/// The rows of a file, under its header.
pub(super) struct Sheet {
    lines: Lines,
    outline: Outline,
    row: Row,
}

impl Sheet {
    /// `head` is the start of `bytes`.
    pub(super) fn new(bytes: Bytes, head: &[u8], outline: Outline) -> Self {
        let mut sheet = Self { lines: Lines::new(bytes, head), row: Row::new(&outline), outline };
        // The first rows show the decimal mark, for the numbers that would not.
        sheet.sample(|row| (0..row.columns()).for_each(|column| _ = row.number(column)));
        sheet
    }

    /// Looks at the first rows, without moving.
    pub(super) fn sample(&mut self, mut each: impl FnMut(&Row)) {
        for line in &self.outline.sample {
            self.row.text.clone_from(line);
            if self.row.split(self.outline.delimiter).is_ok() {
                each(&self.row);
            }
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<&Row>, Fault> {
        let (row, outline) = (&mut self.row, &self.outline);
        while let Some(place) = self.lines.next(&mut row.text)? {
            (row.line, row.cut_at) = place;
            // Files that were joined repeat their header.
            if row.line <= outline.lines_above || Some(&row.text) == outline.header.as_ref() {
                continue;
            }
            row.split(outline.delimiter).map_err(|cause| row.fault(cause))?;
            if row.len() > outline.max_cells {
                let cause = format!(
                    "it has {} cells, where at most {} belong",
                    row.len(),
                    outline.max_cells
                );
                return Err(row.fault(cause));
            }
            if row.len() > 0 {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}
