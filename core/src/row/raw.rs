//! Rows as their bytes, for a binding whose callers have structs that Rust has never seen.

use bytemuck::cast_slice_mut;

use super::decode::is_sound;
use super::{Codec, Dynamic, Layout, Record, RowType};
use crate::{Error, Result};

/// A row or a key as bytes. A `Table<Raw>` takes these, and gives [`Record`]s.
///
/// A key is a row of which only the key's fields count. Fill one `Raw` again and again, so that no
/// change allocates.
#[derive(Debug, Default)]
pub struct Raw {
    /// The fixed part, as far as the fields that the table's handle knows. To find a row in a table
    /// without a key, put the row id here.
    pub fixed: Vec<u8>,
    /// The contents of the text, binary and array fields, which the fixed part points into.
    pub tail: Vec<u8>,
}

/// The start of a row, up to the end of its key.
#[derive(Debug)]
pub enum KeyWords {
    Short([u64; KeyWords::SHORT]),
    Long(Vec<u64>),
}

impl KeyWords {
    const SHORT: usize = 16;
}

impl AsRef<[u64]> for KeyWords {
    #[inline]
    fn as_ref(&self) -> &[u64] {
        match self {
            Self::Short(words) => words,
            Self::Long(words) => words,
        }
    }
}

impl AsMut<[u64]> for KeyWords {
    fn as_mut(&mut self) -> &mut [u64] {
        match self {
            Self::Short(words) => words,
            Self::Long(words) => words,
        }
    }
}

impl Raw {
    /// Writes as much of itself as fits over zeros, from the word `start`.
    #[inline]
    fn spread(&self, layout: &Layout, start: usize, words: &mut [u64]) {
        let bytes = cast_slice_mut::<_, u8>(words);
        let fixed = self.fixed.len().min(bytes.len().min(layout.words * 8) - start * 8);
        bytes[start * 8..][..fixed].copy_from_slice(&self.fixed[..fixed]);
        if !self.tail.is_empty() {
            bytes[layout.words * 8..][..self.tail.len()].copy_from_slice(&self.tail);
        }
    }

    fn words_in(&self, layout: &Layout) -> usize {
        layout.words + self.tail.len().div_ceil(8)
    }
}

impl RowType for Raw {
    type Input<'a> = &'a Self;
    type Output<'a> = Record<'a>;
    type Key = Self;
}

impl Codec for Raw {
    type In<'a> = &'a Self;
    type Out<'a> = Record<'a>;
    type Lookup = Self;
    type Words = KeyWords;

    fn encode(
        row: &Self,
        layout: &Layout,
        known: usize,
        old: Option<&[u64]>,
        out: &mut Vec<u64>,
    ) -> Result<()> {
        out.clear();
        out.extend_from_slice(old.filter(|_| !layout.variable).unwrap_or_default());
        out.resize(row.words_in(layout), 0);
        row.spread(layout, layout.prefix, out);
        if !(if layout.variable { is_sound(layout, out) } else { row.tail.is_empty() }) {
            return Err(Error::Invalid("a row's tail does not match its spans".into()));
        }
        if layout.variable && old.is_some() && known < layout.cells.len() {
            // The spans of the fields that are kept move with the length of those before them.
            let values = Dynamic::decode(out, layout).values();
            return Dynamic::encode(&values[..known], layout, known, old, out);
        }
        Ok(())
    }

    #[inline]
    fn probe(key: &Self, layout: &Layout) -> Result<KeyWords> {
        let needed = if key.tail.is_empty() { layout.key_words() } else { key.words_in(layout) };
        let mut words = match needed {
            ..=KeyWords::SHORT => KeyWords::Short([0; KeyWords::SHORT]),
            _ => KeyWords::Long(vec![0; needed]),
        };
        key.spread(layout, 0, &mut words.as_mut()[..needed]);
        Ok(words)
    }

    #[inline]
    fn decode<'a>(words: &'a [u64], layout: &'a Layout) -> Record<'a> {
        Dynamic::decode(words, layout)
    }
}

/// The fixed part of a row and its tail. Each is aligned to eight bytes, and padded to a multiple of eight.
#[inline]
pub fn parts_of<'a>(record: Record<'a>) -> (&'a [u8], &'a [u8]) {
    record.layout.parts(record.words)
}
