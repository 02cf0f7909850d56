//! Moves a reader past blocks that it has not read, with the handles that it gave out.

use super::Reader;
use crate::catalog::Catalog;
use crate::{Error, Position, Result, Timestamp};

impl Reader {
    /// The last block that the reader may see, going by its options.
    pub(crate) fn last_safe(&self) -> Result<u64> {
        Ok(self
            .only
            .map_or(Ok(u64::MAX), |only| self.journal.partition().positions().safe(only))?)
    }

    /// Goes on after `position`, which has this `time` and `catalog`. If it fails, nothing has changed.
    pub(crate) fn jump(
        &mut self,
        position: Position,
        time: Timestamp,
        catalog: Catalog,
    ) -> Result<()> {
        for (id, expected) in self.expected.iter().filter(|(id, _)| *id < catalog.next_id) {
            let has_id = catalog.tables.get(*id as usize).filter(|table| table.is_live());
            match catalog.find(&expected.name).or(has_id) {
                Some(table) if (table.id, table.name()) == (*id, &expected.name) => {
                    table.check_schema(&expected.schema, expected.kept)?;
                }
                Some(_) => return Err(Error::TableReplaced { table: expected.name.clone() }),
                None => {}
            }
        }
        self.journal.jump_after(position)?;
        self.selection = self.selection.of(&catalog);
        (self.catalog, self.time, self.limit) = (catalog, time, 0);
        Ok(())
    }
}
