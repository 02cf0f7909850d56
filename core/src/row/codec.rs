//! How each row type becomes the words that tables and the journal hold, and comes back from them.

use bytemuck::{bytes_of, bytes_of_mut, cast_slice_mut};

use super::{BookKind, Layout, Row, words_of};
use crate::Result;

/// How a table's rows are given and taken: as a [`Row`] struct, as [`Dynamic`](crate::Dynamic)
/// values or as [`Raw`](crate::raw::Raw) bytes. No other type can implement it.
pub trait RowType:
    'static
    + for<'a> Codec<
        In<'a> = <Self as RowType>::Input<'a>,
        Out<'a> = <Self as RowType>::Output<'a>,
        Lookup = <Self as RowType>::Key,
    >
{
    /// A row on its way in.
    type Input<'a>: Copy;
    /// A row on its way out.
    type Output<'a>;
    /// What finds a row.
    type Key: ?Sized;
}

/// The internal half of [`RowType`], which other crates cannot name. A supertrait cannot use the
/// types of its subtrait, so this has three of its own, which `RowType` demands to be equal to them.
pub trait Codec {
    type In<'a>;
    type Out<'a>;
    type Lookup: ?Sized;
    type Words: AsRef<[u64]> + AsMut<[u64]>;

    /// Tells row types apart at compile time. It is empty for those known only at run time.
    const IDENTITY: &'static str = "";
    /// The size of the Rust struct, or 0 if there is none.
    const BYTES: usize = 0;
    const BOOK: BookKind = BookKind::None;

    /// The bytes of the Rust struct, as words.
    fn words(_row: Self::In<'_>) -> Self::Words {
        unreachable!("only a Rust struct has an exact shape")
    }

    /// The Rust struct that has these bytes, if there is one.
    fn from_words<'a>(_words: Self::Words) -> Option<Self::Out<'a>> {
        None
    }

    /// Writes the row to `out`. The fields after the first `known` come from `old`, or are zero.
    fn encode(
        row: Self::In<'_>,
        layout: &Layout,
        known: usize,
        old: Option<&[u64]>,
        out: &mut Vec<u64>,
    ) -> Result<()>;

    /// The words of a row that has `key` and nothing else.
    fn probe(key: &Self::Lookup, layout: &Layout) -> Result<Self::Words>;

    fn decode<'a>(words: &'a [u64], layout: &'a Layout) -> Self::Out<'a>;
}

impl<R: Row> RowType for R {
    type Input<'a> = R;
    type Output<'a> = R;
    type Key = R::Key;
}

impl<R: Row> Codec for R {
    type In<'a> = R;
    type Out<'a> = R;
    type Lookup = R::Key;
    type Words = R::Words;
    const IDENTITY: &'static str = R::IDENTITY;
    const BYTES: usize = size_of::<R>();
    const BOOK: BookKind = R::BOOK;

    #[inline]
    fn words(row: R) -> R::Words {
        words_of(&row)
    }

    #[inline(always)]
    fn from_words<'a>(words: R::Words) -> Option<Self::Out<'a>> {
        Some(bytemuck::pod_read_unaligned(&bytes_of(&words)[..size_of::<R>()]))
    }

    fn encode(
        row: R,
        layout: &Layout,
        _: usize,
        old: Option<&[u64]>,
        out: &mut Vec<u64>,
    ) -> Result<()> {
        out.clear();
        match old {
            Some(old) => out.extend_from_slice(old),
            None => out.resize(layout.words, 0),
        }
        cast_slice_mut(&mut out[layout.prefix..])[..size_of::<R>()].copy_from_slice(bytes_of(&row));
        Ok(())
    }

    #[inline]
    fn probe(key: &R::Key, _: &Layout) -> Result<R::Words> {
        Ok(R::probe(key))
    }

    #[inline]
    fn decode(words: &[u64], layout: &Layout) -> R {
        let (fixed, _) = layout.parts(words);
        if let Some(known) = fixed.get(..size_of::<R>()) {
            return bytemuck::pod_read_unaligned(known);
        }
        let mut row = R::zeroed();
        bytes_of_mut(&mut row)[..fixed.len()].copy_from_slice(fixed);
        row
    }
}
