//! Rows: as Rust structs, as values, and as the words that tables and the journal hold.

mod cell;
mod decode;
mod dynamic;
mod encode;
mod hash;
mod layout;
mod raw;
mod shape;
mod typed;
mod value;

pub use dynamic::{Dynamic, Record};
pub(crate) use hash::hash_pair;
pub(crate) use layout::Layout;
pub use raw::{Raw, parts_of};
pub(crate) use shape::{Exact, Shape};
pub use typed::{FieldType, Row, RowId, words_of};
pub use value::Value;

use crate::Result;

/// How a table's rows are given and taken: as a [`Row`] struct, or as [`Dynamic`] values.
pub trait RowType: sealed::Sealed + 'static {
    /// A row on its way in.
    type Input<'a>: Copy;
    /// A row on its way out.
    type Output<'a>;
    /// What finds a row.
    type Key: ?Sized;

    #[doc(hidden)]
    type Words: AsRef<[u64]> + AsMut<[u64]>;

    /// Tells row types apart at compile time. It is empty for those known only at run time.
    #[doc(hidden)]
    const IDENTITY: &'static str;

    /// The size of the Rust struct, or 0 if there is none.
    #[doc(hidden)]
    const BYTES: usize;

    #[doc(hidden)]
    const BOOK: crate::book::BookKind;

    /// The bytes of the Rust struct, as words.
    #[doc(hidden)]
    fn words(row: Self::Input<'_>) -> Self::Words;

    /// The Rust struct that has these bytes, if there is one.
    #[doc(hidden)]
    fn from_words<'a>(_words: Self::Words) -> Option<Self::Output<'a>> {
        None
    }

    /// Writes the row to `out`. The fields after the first `known` come from `old`, or are zero.
    #[doc(hidden)]
    fn encode(
        row: Self::Input<'_>,
        layout: &Layout,
        known: usize,
        old: Option<&[u64]>,
        out: &mut Vec<u64>,
    ) -> Result<()>;

    /// The words of a row that has `key` and nothing else.
    #[doc(hidden)]
    fn probe(key: &Self::Key, layout: &Layout) -> Result<Self::Words>;

    #[doc(hidden)]
    fn decode<'a>(words: &'a [u64], layout: &'a Layout) -> Self::Output<'a>;
}

mod sealed {
    pub trait Sealed {}

    impl<R: super::Row> Sealed for R {}
    impl Sealed for super::Dynamic {}
    impl Sealed for super::Raw {}
}
