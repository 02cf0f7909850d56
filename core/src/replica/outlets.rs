//! The views and quotes that were given out of one copy of the tables. They go wherever that copy
//! goes: from a standby to the writer that it becomes, and back.

use super::Replica;
use super::quotes::QuoteBoard;
use super::view::{Boundary, Publisher};
use crate::by_id::ById;
use crate::table::TableState;

/// A writer's side of the views and quotes that it has from its time as a standby.
#[derive(Debug)]
pub(crate) struct Outlets {
    publisher: Option<Publisher>,
    quotes: QuoteBoard,
}

impl Outlets {
    /// Shows the block that a writer has just published, whose `payload` has had its effect on `tables`.
    pub(crate) fn show(&mut self, payload: &[u64], tables: &mut ById<TableState>, at: Boundary) {
        if !self.quotes.is_empty() {
            self.quotes.update(payload, tables, at);
        }
        if let Some(publisher) = &mut self.publisher {
            // A writer also counts failed attempts, which a replica knows nothing of.
            publisher.publish_at(tables, at, |table| table.published_count);
        }
    }

    /// Stops serving whatever nobody holds any more, and tells whether anything is left.
    pub(crate) fn retain_held(&mut self, tables: &mut ById<TableState>) -> bool {
        if self.publisher.take_if(|publisher| !publisher.is_held()).is_some() {
            tables.iter_mut().for_each(|table| table.store.thaw());
        }
        self.publisher.is_some() || self.quotes.is_held()
    }
}

impl Replica {
    /// Gives up its views and quotes, unless nobody holds any.
    pub(crate) fn take_outlets(&mut self) -> Option<Box<Outlets>> {
        let mut outlets =
            Outlets { publisher: self.publisher.take(), quotes: std::mem::take(&mut self.quotes) };
        outlets.retain_held(&mut self.tables).then(|| outlets.into())
    }

    /// Goes on with the views and quotes of the writer whose tables it has.
    pub(crate) fn adopt(&mut self, Outlets { publisher, quotes }: Outlets) {
        self.publisher = publisher;
        self.quotes = quotes;
    }
}
