//! Writing rows that are known only by their values, as applications and sources do.
//!
//! Two rows are the same here if `GROUP BY` would put them in one group.

use deltabus::{Dynamic, EventStream, OpenBlock, RowId, Rows, Table, Value, Writer};

use crate::Result;
use crate::value::{Map, TupleRef};
pub use crate::value::{bytes_of, same_values};

/// The table or the event stream that an application or a source writes.
#[derive(Debug)]
pub enum Target {
    /// An event stream.
    Events(EventStream<Dynamic>),
    /// A table with a key, and the indexes of the key's fields.
    Keyed(Table<Dynamic>, Vec<usize>),
    /// A table without a key, and the index that finds its rows.
    Keyless(Table<Dynamic>, RowIds),
}

impl Target {
    /// Finds the table or the event stream of this name among the writer's.
    pub fn named(writer: &Writer, name: &str) -> Option<Self> {
        let info = writer.tables().iter().find(|table| table.name() == name)?;
        let fields = info.schema().fields();
        let key: Vec<_> = (0..fields.len()).filter(|&index| fields[index].is_key()).collect();
        Some(match info.table() {
            None => Self::Events(info.event_stream()?),
            Some(table) if key.is_empty() => Self::Keyless(table, RowIds::of(writer.rows(table))),
            Some(table) => Self::Keyed(table, key),
        })
    }
}

/// A multiset of rows.
#[derive(Debug, Default)]
pub struct RowCounts(Map<usize>);

impl RowCounts {
    /// Adds a row, and tells how often it is there then.
    pub fn add(&mut self, row: &[Value]) -> usize {
        *self.0.entry(row.into()).and_modify(|count| *count += 1).or_insert(1)
    }

    /// Takes one copy of a row out, and tells whether there was one.
    pub fn remove(&mut self, row: &[Value]) -> bool {
        let count = self.0.get_mut(&TupleRef(row)).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some()
    }
}

/// An index of a table without a key: the ids of each distinct row, in ascending order.
#[derive(Debug, Default)]
pub struct RowIds(Map<Vec<u64>>);

impl RowIds {
    fn of(rows: Rows<'_, Dynamic>) -> Self {
        let mut ids = Map::<Vec<_>>::default();
        for record in rows.iter() {
            ids.entry(record.values()[..].into()).or_default().extend(record.id().map(RowId::get));
        }
        ids.values_mut().for_each(|ids| ids.sort_unstable());
        Self(ids)
    }

    /// How many rows have these values.
    pub fn count(&self, row: &[Value]) -> usize {
        self.0.get(&TupleRef(row)).map_or(0, Vec::len)
    }

    /// Inserts, replaces or deletes a row. It does nothing and gives false if there is no `old` row.
    ///
    /// # Errors
    /// If the block refuses the change, as when `new` does not fit the table.
    pub fn change(
        &mut self,
        block: &mut OpenBlock<'_>,
        table: Table<Dynamic>,
        old: Option<&[Value]>,
        new: Option<&[Value]>,
    ) -> Result<bool> {
        let id = match (old.map(|old| self.take(old)), new) {
            (Some(None), _) => return Ok(false),
            (None, None) => return Ok(true),
            (Some(Some(id)), Some(new)) => block.replace(table, &[id.into()], new).map(|()| id)?,
            (Some(Some(id)), None) => block.delete_strict(table, &[id.into()]).map(|_| id)?,
            (None, Some(new)) => {
                block.insert(table, new).map(|()| block.inserted_id(table).get())?
            }
        };
        if let Some(new) = new {
            let ids = self.0.entry(new.into()).or_default();
            ids.insert(ids.partition_point(|&other| other < id), id);
        }
        Ok(true)
    }

    fn take(&mut self, row: &[Value]) -> Option<u64> {
        let ids = self.0.get_mut(&TupleRef(row))?;
        let id = ids.pop();
        if ids.is_empty() {
            self.0.swap_remove(&TupleRef(row));
        }
        id
    }
}
