//! A look at the blocks to come, so that a reader can prefetch what they will touch.

use std::ops::ControlFlow;

use super::{MAX_PEEKED_WORDS, Reader};
use crate::ring::consumer::Step;

impl Reader {
    /// The commit time of the next block, if one is published, without moving.
    ///
    /// # Errors
    /// Whenever [`read`](Self::read) would fail.
    pub fn next_time_ns(&mut self) -> crate::Result<Option<i64>> {
        if self.put_back.is_none() {
            if !self.advance()? {
                return Ok(None);
            }
            self.put_back = Some(std::mem::take(&mut self.on_ring));
            self.block -= 1;
        }
        Ok(Some(self.current().time_ns))
    }

    /// Gives `each` the payloads of the next blocks until it breaks, without moving. It stops at the
    /// first that is not at hand, and reports no error: reading that block will.
    pub fn peek(&mut self, mut each: impl FnMut(&[u64]) -> ControlFlow<()>) {
        if self.cursor.inside {
            return;
        }
        let Some(ring) = self.ring.as_ref().filter(|_| self.on_ring) else {
            let mut records = self.archive.iter().flat_map(|archive| archive.upcoming());
            _ = records.try_for_each(|record| each(&record[1..]));
            return;
        };
        let mut cursor = self.cursor;
        let mut short = [0; _];
        self.peeked.clear();
        loop {
            if let Some(words) = cursor.read_short(ring, &mut short) {
                match each(&short[1..words]) {
                    ControlFlow::Continue(()) => continue,
                    ControlFlow::Break(()) => return,
                }
            }
            match cursor.read_line(ring, &mut self.peeked) {
                Step::Whole if each(&self.peeked[1..]).is_continue() => self.peeked.clear(),
                Step::Partial if self.peeked.len() < MAX_PEEKED_WORDS => {}
                _ => return,
            }
        }
    }
}
