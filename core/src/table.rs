//! Handles of tables and event streams, and how they are declared.

use std::fmt;
use std::marker::PhantomData;

use crate::TableInfo;

/// Which table a handle means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle {
    pub(crate) id: u32,
    /// How many fields its holder knows.
    pub(crate) fields: u32,
    /// See [`TableInfo::tag`].
    pub(crate) tag: u64,
}

impl Handle {
    pub(crate) fn new(table: &TableInfo, fields: usize) -> Self {
        Self { id: table.id, fields: fields as u32, tag: table.tag }
    }

    /// Call this when the handle does not match the table that has its id, or there is none. It returns
    /// if the table may be yet to come, or has been dropped.
    #[cold]
    #[track_caller]
    pub(crate) fn check_absent(self, partition_tag: u64, found: Option<&TableInfo>) {
        assert!(
            self.tag >> 32 == partition_tag >> 32 && found.is_none_or(|t| t.declaration.dropped),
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

/// How a writer declares a table or an event stream.
#[derive(Clone, Debug, Default)]
pub struct TableOptions {
    /// None leaves a table as it is.
    pub(crate) capacity: Option<usize>,
    pub(crate) fixed: bool,
    pub(crate) sharded: bool,
    pub(crate) retention_days: Option<u32>,
    pub(crate) properties: Vec<(String, String)>,
}

impl TableOptions {
    /// Reserves and touches the memory for this many rows, in the writer and in replicas. Beyond
    /// them the table doubles, which allocates and copies. A new table has 1,024.
    pub fn capacity(self, rows: usize) -> Self {
        Self { capacity: Some(rows), fixed: false, ..self }
    }

    /// Reserves this many rows, and has this writer refuse any more.
    pub fn fixed_capacity(self, rows: usize) -> Self {
        Self { capacity: Some(rows), fixed: true, ..self }
    }

    /// Lets other partitions have a sharded table of the same name and row type.
    pub fn sharded(self) -> Self {
        Self { sharded: true, ..self }
    }

    /// Asks for the table's history to be kept this long, instead of for the bus's
    /// [`retention_age`](crate::Config::retention_age). A partition keeps the longest of its tables'.
    pub fn retention_days(self, days: u32) -> Self {
        Self { retention_days: Some(days), ..self }
    }

    /// Sets a property, which is journaled for tools to read. Others stay as they are.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((key.into(), value.into()));
        self
    }
}
