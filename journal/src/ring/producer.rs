//! The writing end of a ring.

use super::control::{Boundary, Memory};
use super::line::{LINE_WORDS, Stamp, lines_for};
use crate::sync::{Ordering, fence, paired};

#[derive(Debug)]
pub(crate) struct Producer<M> {
    memory: M,
    /// The next line to write.
    line: u64,
    records: u64,
    /// Lines before this one can be written without another look at the gates.
    limit: u64,
}

impl<M: Memory> Producer<M> {
    /// Takes a ring that has never been written to.
    pub(crate) fn new(memory: M) -> Self {
        Self { memory, line: 0, records: 0, limit: 0 }
    }

    pub(crate) fn memory(&self) -> &M {
        &self.memory
    }

    /// How many whole records have been written.
    #[inline]
    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    /// Whether `lines` more can be written without passing a gate.
    #[inline]
    pub(crate) fn has_room(&mut self, lines: u64) -> bool {
        self.line + lines <= self.limit || self.line + lines <= self.look_at_gates()
    }

    /// The gates that keep `lines` more from being written, each with the line that it holds.
    pub(crate) fn gates_in_the_way(&self, lines: u64) -> impl Iterator<Item = (usize, u64)> {
        let needed = (self.line + lines).saturating_sub(self.memory.lines().len() as u64);
        let gates = self.memory.gates();
        (0..gates.len())
            .filter_map(move |i| Some((i, gates[i].held().filter(|&line| line < needed)?)))
    }

    #[cold]
    fn look_at_gates(&mut self) -> u64 {
        // The other half is in `Gate::join`: the head is stored before the gates are loaded.
        fence(paired("join", Ordering::SeqCst));
        let oldest = self.memory.gates().iter().filter_map(|g| g.held()).fold(self.line, u64::min);
        self.limit = oldest + self.memory.lines().len() as u64;
        self.limit
    }

    /// Publishes the record of `first` followed by `rest`.
    ///
    /// It calls `stalled` for as long as a gate holds it up, which cannot happen if there was room
    /// for the whole record.
    #[inline]
    pub(crate) fn publish(&mut self, first: u64, rest: &[u64], mut stalled: impl FnMut(&mut Self)) {
        let (start, end) = (self.line, self.line + lines_for(1 + rest.len()));
        let (front, mut rest) = rest.split_at(rest.len().min(LINE_WORDS - 1));
        let mut used = 1 + front.len();
        let mut words = std::array::from_fn(|i| if i == 0 { first } else { padded(front, i - 1) });
        loop {
            while !self.has_room(1) {
                stalled(self);
            }
            let line = self.line;
            self.memory
                .line(line)
                .write(Stamp::new(line, used, line == start, line + 1 == end), words);
            self.line = line + 1;
            if self.line == end {
                break;
            }
            used = rest.len().min(LINE_WORDS);
            words = std::array::from_fn(|i| padded(rest, i));
            rest = &rest[used..];
        }
        self.records += 1;
        self.memory.head().store(Boundary { line: end, records: self.records });
    }
}

#[inline]
fn padded(words: &[u64], index: usize) -> u64 {
    words.get(index).copied().unwrap_or(0)
}
