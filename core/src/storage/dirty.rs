//! The cache lines of a column that have been written since it was last frozen.
#![allow(unsafe_code, reason = "every write to a column with views comes through here")]

use super::buffer::{Buffer, LINE_WORDS};

/// A set of lines, as bits and as a list.
#[derive(Debug)]
pub(super) struct DirtyLines {
    bits: Buffer,
    /// The list has one entry more than there are lines, so that adding one takes no branch.
    list: Box<[u32]>,
    len: usize,
}

impl DirtyLines {
    /// An empty set for a column of this many words.
    pub(super) fn new(words: usize) -> Self {
        let lines = words.div_ceil(LINE_WORDS);
        assert!(u32::try_from(lines).is_ok(), "a table of over 256 GiB cannot have views");
        let bits = Buffer::new(lines.div_ceil(64));
        // The list is not filled with zeros, so that its pages are touched.
        Self { bits, list: vec![u32::MAX; lines + 1].into(), len: 0 }
    }

    /// Adds the line of a word.
    ///
    /// # Safety
    /// The word is in the column that the set was made for.
    #[inline(always)]
    pub(super) unsafe fn add(&mut self, word: usize) {
        let line = word / LINE_WORDS;
        // SAFETY: there is a bit for every line of the column.
        let bits = unsafe { self.bits.get_unchecked_mut(line / 64) };
        let is_new = *bits & 1 << (line % 64) == 0;
        *bits |= 1 << (line % 64);
        // SAFETY: the length counts the bits that are set, so it is at most the number of lines.
        *unsafe { self.list.get_unchecked_mut(self.len) } = line as u32;
        self.len += usize::from(is_new);
    }

    /// Empties the set, and gives what it had.
    pub(super) fn take(&mut self) -> &[u32] {
        let lines = &self.list[..std::mem::take(&mut self.len)];
        lines.iter().for_each(|&line| self.bits[line as usize / 64] = 0);
        lines
    }
}
