use std::collections::HashSet;

use crate::Start;
use crate::TableInfo;
use crate::entry::Entry;

/// How a [`Reader`](crate::Reader) or a [`Replica`](crate::Replica) attaches.
#[derive(Clone, Debug, Default)]
pub struct ReaderOptions {
    pub(crate) journal: deltabus_journal::ReaderOptions,
    pub(crate) start: Start,
    pub(crate) selection: Selection,
    pub(crate) frugal: bool,
}

impl ReaderOptions {
    /// Where to begin. The default is the first block, which is where a replica must begin.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Makes the writer, and its successors, wait rather than lap this reader. That holds from when
    /// the reader has caught up with the ring until it is dropped or its process dies.
    pub fn gating(self) -> Self {
        Self { journal: self.journal.gating(), ..self }
    }

    /// The name that `status` shows, of up to 64 bytes.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { journal: self.journal.name(name), ..self }
    }

    /// Skips every table and event stream but these.
    pub fn tables(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.tables = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Skips the rows of every instrument but these. That concerns orders, any other table with a
    /// `u32` field `instrument` in its key, and any event stream with such a field.
    pub fn instruments(mut self, instruments: impl IntoIterator<Item = u32>) -> Self {
        let mut instruments: Vec<_> = instruments.into_iter().collect();
        instruments.sort_unstable();
        self.selection.instruments = Some(instruments);
        self
    }

    /// Lets a replica's tables grow as needed, instead of reserving what the writer does. A replica
    /// that selects instruments always does so.
    pub fn frugal(self) -> Self {
        Self { frugal: true, ..self }
    }
}

/// What a reader does not skip.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    tables: Option<HashSet<String>>,
    /// In ascending order.
    instruments: Option<Vec<u32>>,
    /// Whether each declared table is selected, by id. It stays empty if all is selected.
    by_id: Vec<bool>,
}

impl Selection {
    pub(crate) fn is_everything(&self) -> bool {
        self.tables.is_none() && self.instruments.is_none()
    }

    pub(crate) fn has_every_instrument(&self) -> bool {
        self.instruments.is_none()
    }

    pub(crate) fn has_table(&self, name: &str) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.contains(name))
    }

    /// Takes note of a declaration.
    pub(crate) fn declare(&mut self, table: &TableInfo) {
        if !self.is_everything() && table.id as usize == self.by_id.len() {
            self.by_id.push(self.has_table(table.name()));
        }
    }

    #[inline]
    pub(crate) fn has(&self, table: &TableInfo, entry: &Entry<'_>) -> bool {
        let Some(&selected) = self.by_id.get(entry.table as usize) else { return true };
        selected
            && self.instruments.as_ref().is_none_or(|instruments| {
                table
                    .layout
                    .instrument(entry.row())
                    .is_none_or(|i| instruments.binary_search(&i).is_ok())
            })
    }
}
