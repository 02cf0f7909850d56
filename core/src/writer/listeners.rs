//! Code that handles a table's deltas inside the writer, as part of their block.

use std::fmt;
use std::sync::Arc;

use super::coalesce::Coalescer;
use super::draft::Draft;
use super::{OpenBlock, Writer};
use crate::entry::{Entry, entries};
use crate::{Delta, Result, RowType, Table, TableInfo};

type Listener = Box<dyn FnMut(Entry<'_>, &TableInfo, &mut Draft) -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct Listeners {
    /// In the order in which the tables got their first listener.
    tables: Vec<(u32, Vec<Listener>)>,
    /// One table's deltas, copied out of the log that its listeners add to.
    deltas: Vec<u64>,
}

impl Listeners {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    #[inline(never)]
    pub(super) fn run(&mut self, draft: &mut Draft, coalescer: &mut Coalescer) -> Result<()> {
        for (table, listeners) in &mut self.tables {
            draft.sealed.push(*table);
            self.deltas.clear();
            entries(coalescer.payload(&draft.log, &draft.tables))
                .filter(|entry| entry.table == *table)
                .for_each(|entry| entry.write(&mut self.deltas));
            let info = Arc::clone(&draft.tables[*table as usize].info);
            for entry in entries(&self.deltas) {
                for listener in listeners.iter_mut() {
                    listener(entry, &info, draft)?;
                    draft.failure.take().map_or(Ok(()), Err)?;
                }
            }
        }
        draft.sealed.clear();
        Ok(())
    }
}

impl fmt::Debug for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.tables.iter().map(|(id, all)| (id, all.len()))).finish()
    }
}

impl Writer {
    /// Calls `listener` with each of the table's deltas, coalesced, just before their block is
    /// published. What it changes joins that block, and if it fails so does the block. The block
    /// can still fail after it has run, so act on the outside world from a reader instead.
    ///
    /// A table can have several listeners. Tables take their turns in the order in which they got
    /// their first, and changing one whose turn has come is [`Error::Downstream`](crate::Error).
    ///
    /// ```
    /// # use bytemuck::{Pod, Zeroable};
    /// # use deltabus::{Bus, Order, Row};
    /// # #[derive(Row, Clone, Copy, Pod, Zeroable)]
    /// # #[repr(C)]
    /// # struct Activity { #[row(key)] id: u64, changes: u64 }
    /// # let scratch = tempfile::tempdir()?;
    /// # let mut writer = Bus::open(scratch.path())?.writer("desk")?;
    /// let orders = writer.table::<Order>("orders")?;
    /// let activity = writer.table::<Activity>("activity")?;
    /// writer.listen(orders, move |delta, block| {
    ///     block.upsert(activity, Activity { id: 0, changes: delta.modify_count() })
    /// });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A listener that reads or changes its own table does not build. Tables are told apart by their
    /// row type for this, so it cannot touch another table of that type either.
    ///
    /// ```compile_fail,E0080
    /// # use deltabus::{Bus, Order};
    /// # let scratch = tempfile::tempdir()?;
    /// # let mut writer = Bus::open(scratch.path())?.writer("desk")?;
    /// let orders = writer.table::<Order>("orders")?;
    /// writer.listen(orders, move |_, block| block.truncate(orders));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// ```compile_fail,E0080
    /// # use deltabus::{Bus, Order};
    /// # let scratch = tempfile::tempdir()?;
    /// # let mut writer = Bus::open(scratch.path())?.writer("desk")?;
    /// let orders = writer.table::<Order>("orders")?;
    /// writer.listen(orders, move |_, block| Ok(println!("{}", block.rows(orders).len())));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn listen<R: RowType>(
        &mut self,
        table: Table<R>,
        mut listener: impl FnMut(Delta<'_, R>, &mut OpenBlock<'_, R>) -> Result<()> + Send + 'static,
    ) {
        let id = self.draft.table(table.0).info.id;
        let listener: Listener = Box::new(move |entry, info, draft| {
            listener(Delta::of(entry, info), &mut OpenBlock::new(draft))
        });
        match self.listeners.tables.iter_mut().find(|(table, _)| *table == id) {
            Some((_, listeners)) => listeners.push(listener),
            None => self.listeners.tables.push((id, vec![listener])),
        }
    }
}
