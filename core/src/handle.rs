//! Handles of tables and event streams.

use std::fmt;
use std::marker::PhantomData;

/// Which table a handle means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle {
    pub(crate) id: u32,
    /// How many fields its holder knows.
    pub(crate) fields: u32,
    /// Hashes of the partition's name and of the table's, to catch a misplaced handle.
    pub(crate) tag: u64,
}

impl Handle {
    /// Call this when the handle does not match the table that has its id, or there is none. It panics
    /// if the handle is of another partition, or if a table that `is_live` has the id. Otherwise the
    /// handle's table is yet to come, or has been dropped.
    #[cold]
    #[track_caller]
    pub(crate) fn check_absent(self, partition_tag: u64, is_live: bool) {
        assert!(
            self.tag >> 32 == partition_tag >> 32 && !is_live,
            "this handle is of a table in another partition"
        );
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        ///
        /// It works with the writer, the readers, the replicas and the views of its partition.
        /// Using it with another partition is a bug, and panics.
        pub struct $name<R>(pub(crate) Handle, PhantomData<fn() -> R>);

        impl<R> $name<R> {
            pub(crate) fn new(handle: Handle) -> Self {
                Self(handle, PhantomData)
            }

            /// The handle as that of a table with the row type `S`, such as [`Raw`](crate::raw::Raw).
            ///
            /// Nothing is checked. Unless it is of a table, and `S` stands for the same fields as `R`,
            /// using the result can panic or write wrong rows.
            #[inline]
            pub fn as_table<S>(self) -> Table<S> {
                Table::new(self.0)
            }

            /// The handle as that of an event stream with the row type `S`. Like
            /// [`as_table`](Self::as_table), this checks nothing.
            #[inline]
            pub fn as_event_stream<S>(self) -> EventStream<S> {
                EventStream::new(self.0)
            }

            /// The [id](crate::TableInfo::id) of the table or event stream in its partition.
            pub fn id(self) -> u32 {
                self.0.id
            }
        }

        impl<R> Clone for $name<R> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<R> Copy for $name<R> {}

        impl<R> fmt::Debug for $name<R> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0.id).finish()
            }
        }
    )*};
}

handles! {
    /// A handle of a table: rows with a key, kept in memory.
    Table
    /// A handle of an event stream: rows that are journaled and never kept.
    EventStream
}
