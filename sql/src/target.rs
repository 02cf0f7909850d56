//! The table or event stream that a job or a source writes.

use deltabus::{Dynamic, EventStream, Table, Writer};

use crate::relation::Relation;
use crate::row_ids::RowIds;

pub(crate) enum Target {
    Events(EventStream<Dynamic>),
    /// A table with a key, and the indexes of the key's fields.
    Keyed(Table<Dynamic>, Vec<usize>),
    Keyless(Table<Dynamic>, RowIds),
}

impl Target {
    /// The writer has declared `relation`.
    pub(crate) fn of(writer: &Writer, relation: &Relation) -> Self {
        let info = writer
            .tables()
            .iter()
            .find(|table| table.name() == relation.name)
            .expect("it is declared");
        match info.table() {
            None => Self::Events(info.event_stream().expect("it is no table")),
            Some(table) if relation.has_row_ids() => {
                Self::Keyless(table, RowIds::of(writer.rows(table)))
            }
            Some(table) => Self::Keyed(table, relation.key()),
        }
    }
}
