//! Gives all the rows of a read one layout, whatever fields their shard had at their block.

use crate::{Error, Result, TableInfo};

/// Widens the rows of one shard.
pub(super) struct Widener<'a> {
    widest: &'a TableInfo,
    /// The block of the last declaration that was checked, and whether that has every field.
    checked: Option<(u64, bool)>,
    spare: [Vec<u64>; 2],
}

impl<'a> Widener<'a> {
    pub(super) fn to(widest: &'a TableInfo) -> Self {
        Self { widest, checked: None, spare: Default::default() }
    }

    /// `rows`, which are of `table` or empty, with the fields that they lack as zeros.
    #[inline]
    pub(super) fn widen<'r>(
        &'r mut self,
        table: &TableInfo,
        mut rows: [&'r [u64]; 2],
    ) -> Result<[&'r [u64]; 2]> {
        let is_wide = match self.checked {
            Some((block, is_wide)) if block == table.block => is_wide,
            _ => self.check(table)?,
        };
        if !is_wide {
            for (row, spare) in rows.iter_mut().zip(&mut self.spare).filter(|(r, _)| !r.is_empty())
            {
                self.widest.layout.widen(&table.layout, row, spare);
                *row = spare;
            }
        }
        Ok(rows)
    }

    /// The widest comes from a catalog and `table` from the journal. They can differ after damage, or
    /// if the catalog has declarations that were rolled back.
    #[cold]
    fn check(&mut self, table: &TableInfo) -> Result<bool> {
        let own = table.schema().fields();
        let all = self.widest.schema().fields();
        self.widest.check_schema(table.schema(), table.declaration.kept)?;
        if own.len() > all.len() {
            let name = table.name();
            return Err(Error::Invalid(format!(
                "the journal has more fields for {name} than its catalog; ask for the table stream again"
            )));
        }
        self.checked = Some((table.block, own.len() == all.len()));
        Ok(own.len() == all.len())
    }
}
