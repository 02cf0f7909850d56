use deltabus::Value;
use indexmap::IndexMap;

use crate::value::{TupleRef, bytes_of, set_all};

/// Whether a row comes or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    Retract = -1,
    Insert = 1,
}

impl Sign {
    #[inline]
    pub(crate) fn count(self) -> i64 {
        self as i64
    }
}

/// The rows that pass between two operators in one turn.
///
/// It keeps its values when it is cleared, so that later rows reuse the memory of their text. A column
/// that nothing reads is never written, and stays null.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    width: usize,
    signs: Vec<Sign>,
    values: Vec<Value>,
    /// How many rows it can have before a push must do more than take the next values.
    ready: usize,
    /// In a one-off query, the bytes that its rows may take. Past that, each new row replaces the last, and
    /// the query must fail.
    pub(super) room: Option<usize>,
    /// How many of its rows have been weighed, and their bytes.
    weighed: usize,
    weight: usize,
    /// If its rows have windows, no later one will be of a window that ends at this time or before.
    pub(crate) closed_ns: Option<i64>,
    /// The latest event time that has come to a temporal join before it, which may still hold that event.
    pub(super) expected_ns: Option<i64>,
}

impl Batch {
    pub(crate) fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.signs.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.signs.is_empty()
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.signs.clear();
        if self.room.is_some() {
            (self.ready, self.weighed, self.weight) = (0, 0, 0);
        }
    }

    /// Adds a row for the caller to fill in. It holds the values of an earlier one.
    #[inline(always)]
    pub(crate) fn push(&mut self, sign: Sign) -> &mut [Value] {
        if self.len() >= self.ready {
            self.grow();
        }
        let start = self.len() * self.width;
        self.signs.push(sign);
        &mut self.values[start..start + self.width]
    }

    #[cold]
    fn grow(&mut self) {
        if self.room.is_some_and(|room| self.weigh() > room) {
            self.signs.pop();
            self.weighed = self.len();
        }
        self.ready = self.len() + 1;
        self.values.resize(self.values.len().max(self.ready * self.width), Value::Null);
    }

    /// Adds the rows that are new to its weight, and gives that.
    pub(super) fn weigh(&mut self) -> usize {
        let new = &self.values[self.weighed * self.width..self.len() * self.width];
        self.weight += new.iter().map(bytes_of).sum::<usize>() + self.len() - self.weighed;
        self.weighed = self.len();
        self.weight
    }

    /// The bytes of its rows, as far as they have been weighed.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Counts the rows of `other` as its own.
    pub(super) fn weigh_as(&mut self, other: &Self) {
        self.weight += other.weight;
    }

    /// Whether it has dropped rows. An operator that makes many of each may then stop early.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.room.is_some_and(|room| self.weight > room)
    }

    /// Takes back the row that was just pushed.
    #[inline]
    pub(super) fn pop(&mut self) {
        self.signs.pop();
    }

    #[inline(always)]
    pub(crate) fn push_row(&mut self, sign: Sign, row: &[Value]) {
        set_all(self.push(sign), row);
    }

    /// Adds a row of `left` and then `right`.
    #[inline]
    pub(crate) fn push_joined(
        &mut self,
        sign: Sign,
        left: &[Value],
        right: &[Value],
    ) -> &mut [Value] {
        let row = self.push(sign);
        set_all(row, left);
        set_all(&mut row[left.len()..], right);
        row
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        other.rows().for_each(|(sign, row)| self.push_row(sign, row));
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<(Sign, &[Value])> {
        Some((*self.signs.get(index)?, &self.values[index * self.width..][..self.width]))
    }

    #[inline]
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Sign, &[Value])> {
        let (width, mut values) = (self.width, &self.values[..]);
        self.signs.iter().map(move |&sign| {
            let row;
            (row, values) = values.split_at(width);
            (sign, row)
        })
    }

    /// It must have at least one column.
    pub(crate) fn rows_mut(&mut self) -> impl Iterator<Item = &mut [Value]> {
        self.values.chunks_exact_mut(self.width).take(self.signs.len())
    }

    pub(crate) fn has_both_signs(&self) -> bool {
        self.signs.contains(&Sign::Retract) && self.signs.contains(&Sign::Insert)
    }

    /// Adds the net effect of `other`: the rows that it takes away, and then those that it brings.
    pub(crate) fn extend_netted(&mut self, other: &Self) {
        if !other.has_both_signs() {
            return self.extend(other);
        }
        let mut counts = IndexMap::<_, i64, foldhash::fast::RandomState>::default();
        other
            .rows()
            .for_each(|(sign, row)| *counts.entry(TupleRef(row)).or_default() += sign.count());
        for sign in [Sign::Retract, Sign::Insert] {
            for (row, count) in &counts {
                (0..count * sign.count()).for_each(|_| self.push_row(sign, row.0));
            }
        }
    }
}
