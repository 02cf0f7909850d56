//! Finding a row of a table without a key by its values.

use deltabus::{Dynamic, OpenBlock, RowId, Rows, Table, Value};

use crate::Result;
use crate::value::{Map, TupleRef};

/// The ids of each distinct row, in ascending order.
#[derive(Default)]
pub(crate) struct RowIds(Map<Vec<u64>>);

impl RowIds {
    pub(crate) fn of(rows: Rows<'_, Dynamic>) -> Self {
        let mut ids = Map::<Vec<_>>::default();
        for record in rows.iter() {
            ids.entry(record.values()[..].into()).or_default().extend(record.id().map(RowId::get));
        }
        ids.values_mut().for_each(|ids| ids.sort_unstable());
        Self(ids)
    }

    /// How many rows have these values.
    pub(crate) fn count(&self, row: &[Value]) -> usize {
        self.0.get(&TupleRef(row)).map_or(0, Vec::len)
    }

    /// Inserts, replaces or deletes a row. It does nothing and gives false if there is no `old` row.
    pub(crate) fn change(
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
