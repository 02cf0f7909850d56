use std::collections::BTreeMap;

use deltabus::Value;

use super::{Batch, Operator, Sign, State, Turn, Window, pass_through};
use crate::Result;
use crate::value::Counts;

/// The end of the window that a row's column `window` marks. A row without one is in no window that closes.
#[inline]
pub(super) fn window_end_ns(row: &[Value], window: Option<(usize, Window)>) -> i64 {
    match window.map(|(column, window)| (&row[column], window)) {
        Some((Value::Timestamp(time), window)) => time.as_nanos().saturating_add(window.to_end_ns),
        _ => i64::MAX,
    }
}

/// Makes events of rows that change: it gives those of a window once that has closed.
pub(crate) struct Closed {
    window: (usize, Window),
    /// How often each row is there, by the end of its window.
    rows: BTreeMap<i64, Counts>,
}

impl Closed {
    pub(crate) fn new(window: (usize, Window)) -> Self {
        Self { window, rows: BTreeMap::new() }
    }
}

impl Operator for Closed {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (sign, row) in turn.inputs[0].rows() {
            let rows = self.rows.entry(window_end_ns(row, Some(self.window))).or_default();
            rows.add(row, sign.count());
        }
        while let Some(oldest) = self.rows.first_entry()
            && Some(*oldest.key()) <= turn.inputs[0].closed_ns
        {
            for (row, count) in oldest.remove().iter() {
                (0..count).for_each(|_| out.push_row(Sign::Insert, row));
            }
        }
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        pass_through(wanted, wanted.len(), read);
        read(self.window.0);
    }

    fn describe(&self) -> String {
        "hold each window until it closes".into()
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.rows)
    }

    fn remembered(&self) -> usize {
        self.rows.values().map(Counts::len).sum()
    }
}
