//! A block's payload is its [dependencies](Dependency), and then a run of entries, declarations first. An entry is
//! a header, then the old row, then the new.
//!
//! ```text
//!         63           16  15   8  7       3  2  0
//! short  | modifyCount   | table | row words | kind |
//!
//!         63   32  31    3  2  0
//! long   | table | zero   | kind |  modifyCount  |  new words << 32 | old words  |
//! ```
//!
//! The short form lets a commit time and one order share a line of the ring. Both forms carry their
//! lengths, so a block can be walked without knowing its tables.

use deltabus_journal::Dependency;

/// What an entry records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// A row enters a table, or an event stream has an event.
    Insert = 1,
    Delete = 2,
    Update = 3,
    Truncate = 4,
    /// A table is created, changed or dropped. The new "row" is its encoded declaration.
    Declare = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    pub(crate) kind: Kind,
    pub(crate) table: u32,
    pub(crate) count: u64,
    /// Empty where there is no such row.
    pub(crate) old: &'a [u64],
    pub(crate) new: &'a [u64],
}

const SHORT_ROW_WORDS: usize = 1 << 5;
const LONG_HEADER_WORDS: usize = 3;
/// No writer gets this far, with a `modifyCount` or with a priority. A higher one is damage, from
/// which the next writer could count on until it overflowed.
pub(crate) const MAX_COUNT: u64 = u64::MAX >> 1;

impl<'a> Entry<'a> {
    /// The change from `old` to `new`, at least one of which is a row.
    #[inline]
    pub(crate) fn change(table: u32, count: u64, old: &'a [u64], new: &'a [u64]) -> Self {
        let kind = match (old.is_empty(), new.is_empty()) {
            (true, _) => Kind::Insert,
            (_, true) => Kind::Delete,
            _ => Kind::Update,
        };
        Self { kind, table, count, old, new }
    }

    pub(crate) fn truncate(table: u32, count: u64) -> Self {
        Self { kind: Kind::Truncate, table, count, old: &[], new: &[] }
    }

    /// Either of its rows. They have the same key.
    #[inline]
    pub(crate) fn row(&self) -> &'a [u64] {
        if self.new.is_empty() { self.old } else { self.new }
    }

    pub(crate) fn write(&self, out: &mut Vec<u64>) {
        let start = out.len();
        out.resize(start + self.most_words(), 0);
        let words = self.write_into(&mut out[start..]);
        out.truncate(start + words);
    }

    /// The most words that it takes when written.
    #[inline(always)]
    pub(crate) fn most_words(&self) -> usize {
        LONG_HEADER_WORDS + self.old.len() + self.new.len()
    }

    /// Writes it at the start of `out`, and tells how many words it took.
    #[inline(always)]
    pub(crate) fn write_into(&self, out: &mut [u64]) -> usize {
        let Self { kind, table, count, old, new } = *self;
        let one_length = matches!(kind, Kind::Insert | Kind::Delete)
            || kind == Kind::Update && old.len() == new.len();
        let words = self.row().len();
        let is_short =
            one_length && words < SHORT_ROW_WORDS && u64::from(table >> 8) | count >> 48 == 0;
        let header_words = if is_short {
            out[0] = count << 16 | u64::from(table) << 8 | (words as u64) << 3 | kind as u64;
            1
        } else {
            std::hint::cold_path();
            out[..LONG_HEADER_WORDS].copy_from_slice(&self.long_header());
            LONG_HEADER_WORDS
        };
        out[header_words..][..old.len()].copy_from_slice(old);
        out[header_words + old.len()..][..new.len()].copy_from_slice(new);
        header_words + old.len() + new.len()
    }

    #[inline]
    pub(crate) fn long_header(&self) -> [u64; LONG_HEADER_WORDS] {
        let lengths = (self.new.len() as u64) << 32 | self.old.len() as u64;
        [u64::from(self.table) << 32 | self.kind as u64, self.count, lengths]
    }

    /// The table and the count of the well-formed entry that `words` start with.
    #[inline(always)]
    pub(crate) fn table_and_count(words: &[u64]) -> (u32, u64) {
        let header = words[0];
        if ((header >> 3) as usize).is_multiple_of(SHORT_ROW_WORDS) {
            std::hint::cold_path();
            return ((header >> 32) as u32, words[1]);
        }
        (u32::from((header >> 8) as u8), header >> 16)
    }

    /// Takes the first entry off `words`. It gives `None` if they are empty or malformed.
    #[inline(always)]
    pub(crate) fn take(words: &mut &'a [u64]) -> Option<Self> {
        let (&header, rest) = words.split_first()?;
        let row_words = (header >> 3) as usize % SHORT_ROW_WORDS;
        if row_words == 0 {
            let entry;
            (entry, *words) = Self::take_long(words)?;
            return Some(entry);
        }
        let (kind, old_words, new_words) = match header & 7 {
            1 => (Kind::Insert, 0, row_words),
            2 => (Kind::Delete, row_words, 0),
            3 => (Kind::Update, row_words, row_words),
            _ => return None,
        };
        let (old, rest) = rest.split_at_checked(old_words)?;
        let (new, rest) = rest.split_at_checked(new_words)?;
        *words = rest;
        Some(Self { kind, table: u32::from((header >> 8) as u8), count: header >> 16, old, new })
    }

    #[inline(never)]
    fn take_long(mut words: &'a [u64]) -> Option<(Self, &'a [u64])> {
        if words[0] == Dependency::MARK {
            while words.first() == Some(&Dependency::MARK) {
                words = words.get(Dependency::WORDS..)?;
            }
            return Self::take(&mut words).map(|entry| (entry, words));
        }
        let (&[header, count, lengths], rest) = words.split_first_chunk()?;
        let (old, rest) = rest.split_at_checked(lengths as u32 as usize)?;
        let (new, rest) = rest.split_at_checked((lengths >> 32) as usize)?;
        let kind = match (header as u32, old.is_empty(), new.is_empty()) {
            _ if count > MAX_COUNT => return None,
            (1, true, false) => Kind::Insert,
            (2, false, true) => Kind::Delete,
            (3, false, false) => Kind::Update,
            (4, true, true) => Kind::Truncate,
            (5, true, false) => Kind::Declare,
            _ => return None,
        };
        Some((Self { kind, table: (header >> 32) as u32, count, old, new }, rest))
    }
}

/// The short header of an insert or a delete.
#[derive(Clone, Copy)]
pub(crate) struct OneRow(u64);

impl OneRow {
    /// Recognises either header, with no branch on which of the two it is.
    #[inline(always)]
    pub(crate) fn of(header: u64, row_words: usize) -> Option<Self> {
        let insert = (row_words << 3) as u8 | Kind::Insert as u8;
        ((header as u8).wrapping_sub(insert) < 2).then_some(Self(header))
    }

    #[inline(always)]
    pub(crate) fn is_insert(self) -> bool {
        self.0 & Kind::Insert as u64 != 0
    }

    #[inline(always)]
    pub(crate) fn table(self) -> u32 {
        u32::from((self.0 >> 8) as u8)
    }

    #[inline(always)]
    pub(crate) fn count(self) -> u64 {
        self.0 >> 16
    }
}

/// The entries of a payload that is known to be well formed.
#[inline]
pub(crate) fn entries(mut payload: &[u64]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || Entry::take(&mut payload))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_survive_on_both_sides_of_the_short_forms_limits() {
        let words: Vec<u64> = (1..=40).collect();
        let mut written = vec![Entry::truncate(0, 0)];
        for table in [0, 255, 256, u32::MAX] {
            for count in [1, (1 << 48) - 1, 1 << 48, MAX_COUNT] {
                for (old, new) in [(0, 1), (31, 0), (32, 0), (31, 31), (32, 32), (2, 3)] {
                    written.push(Entry::change(table, count, &words[..old], &words[1..][..new]));
                }
            }
        }
        let mut payload = Vec::new();
        written.iter().for_each(|entry| entry.write(&mut payload));
        assert_eq!(entries(&payload).collect::<Vec<_>>(), written);
    }

    #[test]
    fn a_new_order_fits_one_line_with_its_commit_time() {
        let mut payload = Vec::new();
        Entry::change(1, 1, &[], &[0; size_of::<crate::Order>() / 8]).write(&mut payload);
        assert_eq!(1 + payload.len(), 7);
    }
}
