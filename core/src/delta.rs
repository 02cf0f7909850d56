use std::fmt;
use std::marker::PhantomData;

use crate::entry::{Entry, Kind};
use crate::{RowId, RowType, TableInfo};

/// What a delta did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A row was added, or an event happened. There is a new row only.
    Insert,
    /// A row changed. There is an old row and a new one.
    Update,
    /// A row was removed, and there is an old row only. With no row at all, it is a truncate.
    Delete,
}

impl Operation {
    /// The operation's name: `insert`, `update` or `delete`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// One change to a table.
pub struct Delta<'a, R> {
    entry: Entry<'a>,
    table: &'a TableInfo,
    row: PhantomData<fn() -> R>,
}

impl<'a, R: RowType> Delta<'a, R> {
    #[inline]
    pub(crate) fn of(entry: Entry<'a>, table: &'a TableInfo) -> Self {
        Self { entry, table, row: PhantomData }
    }

    /// The table or event stream that changed.
    #[inline]
    pub fn table(&self) -> &'a TableInfo {
        self.table
    }

    /// Whether the delta is an insert, an update or a delete.
    #[inline]
    pub fn operation(&self) -> Operation {
        match self.entry.kind {
            Kind::Insert => Operation::Insert,
            Kind::Update => Operation::Update,
            _ => Operation::Delete,
        }
    }

    /// Whether every row was removed at once.
    #[inline]
    pub fn is_truncate(&self) -> bool {
        self.entry.kind == Kind::Truncate
    }

    /// The count of attempts to change the table, this one included. It rises strictly from delta
    /// to delta, with a gap for each attempt that failed, changed nothing or was coalesced.
    #[inline]
    pub fn modify_count(&self) -> u64 {
        self.entry.count
    }

    /// The row before the change.
    #[inline]
    pub fn old(&self) -> Option<R::Output<'a>> {
        self.decode(self.entry.old)
    }

    /// The row after the change.
    #[inline]
    #[allow(clippy::new_ret_no_self, clippy::wrong_self_convention, reason = "the twin of `old`")]
    pub fn new(&self) -> Option<R::Output<'a>> {
        self.decode(self.entry.new)
    }

    /// The id of the row, if its table has no key.
    pub fn row_id(&self) -> Option<RowId> {
        self.entry.row().first().filter(|_| self.table.layout.prefix > 0).copied().map(RowId)
    }

    #[inline]
    fn decode(&self, words: &'a [u64]) -> Option<R::Output<'a>> {
        (!words.is_empty()).then(|| R::decode(words, &self.table.layout))
    }
}

impl<R> Clone for Delta<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Delta<'_, R> {}

impl<R> fmt::Debug for Delta<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let delta = Delta::<crate::Dynamic>::of(self.entry, self.table);
        f.debug_struct("Delta")
            .field("table", &self.table.name())
            .field("modify_count", &delta.modify_count())
            .field("old", &delta.old())
            .field("new", &delta.new())
            .finish()
    }
}
