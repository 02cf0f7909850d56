//! Cuts a long `INSERT ... VALUES` between its rows. Tokens and a syntax tree take some 200 times the
//! memory of their text, so only a batch of rows has them at a time.

use super::Statement;
use super::limits::code_of;
use super::script::after;

const BATCH_BYTES: usize = 1 << 10;

impl Statement {
    /// Cuts a long statement at commas outside brackets, if only bracketed items follow the first cut.
    /// Whether the first part is an `INSERT`, and so those items are rows, is for the parser to say.
    pub(super) fn batches(&self) -> Option<(Self, Vec<Self>)> {
        let mut ends = Vec::new();
        let mut depth = 0usize;
        let mut is_after_item = false;
        for (at, byte) in code_of(&self.text).filter(|(_, byte)| !byte.is_ascii_whitespace()) {
            match (byte, depth) {
                (b'(', _) | (b'[' | b'{', 1..) => depth += 1,
                (b')' | b']' | b'}', 1..) => depth -= 1,
                (_, 1..) => {}
                (b',', _) if is_after_item => {
                    ends.extend((at >= ends.last().unwrap_or(&0) + BATCH_BYTES).then_some(at));
                }
                _ => ends.clear(),
            }
            is_after_item = byte == b')';
        }
        if ends.is_empty() {
            return None;
        }
        let mut from = 0;
        let mut start = self.start;
        let mut parts = ends.into_iter().chain([self.text.len()]).map(|end| {
            let part = Self { text: self.text[from..end].into(), start };
            from = end + 1;
            start = part.text.chars().chain([',']).fold(start, after);
            part
        });
        Some((parts.next()?, parts.collect()))
    }
}
