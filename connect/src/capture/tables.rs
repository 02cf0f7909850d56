//! The bus's side of all the tables of a source, which share each block.

use super::table::{is_snapshot_due, set_snapshot_due};
use super::{Settings, Table};
use crate::runtime::SourceWriter;

pub(crate) struct Tables<'a> {
    /// For notes and commits. Rows go through a [`Table`].
    pub(crate) writer: &'a mut SourceWriter,
    settings: &'a Settings,
    /// The names of each table's ordinals.
    names: Vec<Vec<String>>,
}

impl<'a> Tables<'a> {
    pub(super) fn new(settings: &'a Settings, writer: &'a mut SourceWriter) -> Self {
        let mut tables = Self { writer, settings, names: vec![Vec::new(); settings.tables.len()] };
        for (index, captured) in settings.tables.iter().enumerate() {
            let table = tables.get(index);
            *table.names = if captured.columns.is_empty() {
                let fields = (0..).map_while(|ordinal| table.field(ordinal));
                fields.map(|field| field.name().into()).collect()
            } else {
                captured.columns.iter().map(|(own, _)| own.clone()).collect()
            };
        }
        tables
    }

    /// The table that has this index in the settings.
    pub(crate) fn get(&mut self, index: usize) -> Table<'_> {
        self.writer.select(index);
        Table { writer: self.writer, settings: self.settings, index, names: &mut self.names[index] }
    }

    pub(crate) fn is_snapshot_due(&self) -> bool {
        is_snapshot_due(self.writer)
    }

    /// A snapshot is of all the tables. An event stream never takes one.
    pub(crate) fn set_snapshot_due(&mut self, is_due: bool) {
        set_snapshot_due(self.settings, self.writer, is_due);
    }
}
