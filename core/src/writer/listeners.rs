//! Code that handles a table's deltas inside the writer, as part of their block.

use std::fmt;
use std::sync::Arc;

use super::coalesce::Coalescer;
use super::draft::Draft;
use crate::entry::{Entry, entries};
use crate::{Result, TableInfo};

pub(super) type Listener = Box<dyn FnMut(Entry<'_>, &TableInfo, &mut Draft) -> Result<()> + Send>;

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

    pub(super) fn add(&mut self, table: u32, listener: Listener) {
        match self.tables.iter_mut().find(|(id, _)| *id == table) {
            Some((_, listeners)) => listeners.push(listener),
            None => self.tables.push((table, vec![listener])),
        }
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
