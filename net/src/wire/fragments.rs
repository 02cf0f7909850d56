//! Records of any size, in frames of a bounded one. As in the archive, each *fragment* of a record
//! follows a word with its length and whether it ends the record.

use deltabus_journal::MAX_BLOCK_BYTES;

use super::{DataKind, SendBuffer};

/// A frame of data ends at about this size, so that the follower works on one while the next is sent.
const TARGET_WORDS: usize = 1 << 13;
/// The largest frame of a snapshot, which is larger than any block.
const MAX_RECORD_WORDS: usize = 2 * (1 + MAX_BLOCK_BYTES / 8);

/// Writes one partition's records as frames of data.
pub(crate) struct Fragmenter<'a> {
    output: &'a mut SendBuffer,
    kind: DataKind,
    index: u64,
    /// The number of the record that is next to end.
    number: u64,
    is_open: bool,
}

impl<'a> Fragmenter<'a> {
    pub(crate) fn new(
        output: &'a mut SendBuffer,
        kind: DataKind,
        index: usize,
        number: u64,
    ) -> Self {
        Self { output, kind, index: index as u64, number, is_open: false }
    }

    /// Adds the record of `first`, which is short, followed by `rest`.
    #[inline]
    pub(crate) fn push(&mut self, mut first: &[u64], mut rest: &[u64]) {
        loop {
            if !std::mem::replace(&mut self.is_open, true) {
                self.output.begin();
                self.output.extend(&[self.kind as u64, self.index, self.number]);
            }
            let (fragment, later) = rest.split_at(rest.len().min(TARGET_WORDS));
            let words = (first.len() + fragment.len()) as u64;
            self.output.extend(&[words << 1 | u64::from(later.is_empty())]);
            self.output.extend(first);
            self.output.extend(fragment);
            if self.output.len() >= TARGET_WORDS {
                self.finish();
            }
            if later.is_empty() {
                self.number += 1;
                return;
            }
            first = &[];
            rest = later;
        }
    }

    /// Ends the frame, if one is open.
    pub(crate) fn finish(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.output.end();
        }
    }
}

/// Puts records together again.
#[derive(Default)]
pub(crate) struct FragmentAssembler {
    /// The fragments so far of a record that has not ended.
    begun: Vec<u64>,
}

impl FragmentAssembler {
    /// Gives `each` the records that `fragments` end.
    #[inline]
    pub(crate) fn take<E>(
        &mut self,
        mut fragments: &[u64],
        malformed: impl Fn(&str) -> E,
        mut each: impl FnMut(&[u64]) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&header) = fragments.split_off_first() {
            let fragment = fragments
                .split_off(..(header >> 1) as usize)
                .ok_or_else(|| malformed("a fragment is cut short"))?;
            let is_last = header & 1 == 1;
            if is_last && self.begun.is_empty() {
                each(fragment)?;
                continue;
            }
            if self.begun.len() + fragment.len() > MAX_RECORD_WORDS {
                return Err(malformed("a record is too long"));
            }
            self.begun.extend_from_slice(fragment);
            if is_last {
                each(&std::mem::take(&mut self.begun))?;
            }
        }
        Ok(())
    }
}
