//! Makes a block of the rows that have one time.

use deltabus::Timestamp;

use super::{Row, Sheet};
use crate::Message;
use crate::file::listings::Listings;
use crate::file::parser::{Fault, Parser, check_size};

pub(in crate::file) trait TimedRows: Send {
    /// The column of the time.
    const TIME: usize;

    fn time(&self, row: &Row) -> Result<Timestamp, String>;

    /// Adds the row's message to `block`, after what it implies.
    fn push(
        &mut self,
        row: &Row,
        time: Timestamp,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), String>;
}

pub(in crate::file) struct ByTime<R> {
    sheet: Sheet,
    rows: R,
    /// Whether the sheet is at the first row of the next block, which showed that the last had ended.
    is_ahead: bool,
}

impl<R> ByTime<R> {
    pub(in crate::file) fn new(sheet: Sheet, rows: R) -> Self {
        Self { sheet, rows, is_ahead: false }
    }
}

impl<R: TimedRows> Parser for ByTime<R> {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        while std::mem::take(&mut self.is_ahead) || self.sheet.next()?.is_some() {
            let row = &self.sheet.row;
            let time = self.rows.time(row).map_err(|cause| row.fault(cause))?;
            // The file may end inside the time itself. Then the rest of the row is missing, unless
            // the time is its last cell.
            let is_later = block.first().is_some_and(|first| first.time != time);
            if is_later && (row.is_whole(R::TIME) || row.len() == self.sheet.outline.max_cells) {
                self.is_ahead = true;
                break;
            }
            let pushed =
                self.rows.push(row, time, block, listings).and_then(|()| check_size(block));
            pushed.map_err(|cause| row.fault(cause))?;
        }
        Ok(())
    }
}
