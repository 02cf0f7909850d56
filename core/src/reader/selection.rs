//! Which tables and instruments a reader does not skip.

use std::collections::HashSet;

use crate::by_id::ById;
use crate::catalog::Catalog;
use crate::entry::{Entry, Kind};
use crate::{Error, Result, TableInfo};

/// What a reader does not skip.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(super) tables: Option<HashSet<String>>,
    /// In ascending order.
    pub(super) instruments: Option<Vec<u32>>,
    /// Whether each declared table is selected, by id. It stays empty if all is selected.
    by_id: ById<bool>,
}

impl Selection {
    pub(crate) fn is_everything(&self) -> bool {
        self.tables.is_none() && self.instruments.is_none()
    }

    pub(crate) fn has_all_of(&self, table: &TableInfo) -> bool {
        !table.is_event_stream() && self.instruments.is_none() && self.has_table(table.name())
    }

    pub(crate) fn has_table(&self, name: &str) -> bool {
        self.tables.as_ref().is_none_or(|tables| tables.contains(name))
    }

    #[inline]
    pub(crate) fn has_instrument(&self, instrument: u32) -> bool {
        self.instruments.as_ref().is_none_or(|all| all.binary_search(&instrument).is_ok())
    }

    /// This selection, among the tables of `catalog`.
    pub(crate) fn of(&self, catalog: &Catalog) -> Self {
        let mut selection = Self { by_id: ById::default(), ..self.clone() };
        catalog.tables.iter().for_each(|table| selection.declare(table));
        selection
    }

    /// Takes note of a declaration.
    pub(crate) fn declare(&mut self, table: &TableInfo) {
        if !self.is_everything() && self.by_id.get(table.id as usize).is_none() {
            self.by_id.push(table.id as usize, self.has_table(table.name()));
        }
    }

    /// Refuses a table of `catalog` whose rows are meant to be selected by instrument, and cannot be.
    pub(super) fn check_fits(&self, table: &TableInfo, catalog: &Catalog) -> Result<()> {
        if self.instruments.is_none() || table.layout.has_instrument() {
            return Ok(());
        }
        let is_unfit =
            |name: &String| catalog.find(name).is_some_and(|t| !t.layout.has_instrument());
        let cause = match table.schema().fields().iter().find(|field| field.name == "instrument") {
            Some(field) => format!("its field `{field}` is not an integer"),
            None if self.tables.as_ref().is_some_and(|names| names.iter().all(is_unfit)) => {
                "no selected table has a field `instrument`".into()
            }
            None => {
                let table = table.name();
                tracing::info!(table, "a table without a field `instrument` is read whole");
                return Ok(());
            }
        };
        Err(Error::NoInstrument { table: table.name().into(), cause })
    }

    #[inline]
    pub(crate) fn has(&self, table: &TableInfo, row: &[u64]) -> bool {
        let Some(&selected) = self.by_id.get(table.id as usize) else { return true };
        let is_selected = |number| u32::try_from(number).is_ok_and(|i| self.has_instrument(i));
        selected
            && (self.instruments.is_none() || table.layout.instrument(row).is_none_or(is_selected))
    }

    /// What a delta does to the selected rows, if anything. An update that changes a row's instrument may
    /// bring it in, as an insert, or take it out, as a delete.
    // A call would give the entry back through memory, in pieces narrower than it is then copied in, which stalls.
    #[inline(always)]
    pub(crate) fn narrow<'a>(&self, table: &TableInfo, entry: Entry<'a>) -> Option<Entry<'a>> {
        if entry.kind != Kind::Update || self.instruments.is_none() {
            return self.has(table, entry.row()).then_some(entry);
        }
        let [old, new] =
            [entry.old, entry.new].map(|row| if self.has(table, row) { row } else { &[] });
        (old.len() + new.len() > 0).then(|| Entry::change(entry.table, entry.count, old, new))
    }
}
