//! What is known of a captured table, or of an ancestor of one, at the source's position in the log.
//!
//! The log's rows need not name their columns, so a captured table's [layout](Layout) is stored with that
//! position. A statement that may change the columns ends it. A table then takes a snapshot, which brings the
//! next one. An event stream has to read the rows that follow, and takes the first of these that it can:
//!
//! 1. the table's columns as they are now, if the rest of the log does not alter them again;
//! 2. what the log itself says, which takes `binlog_row_metadata = FULL`;
//! 3. a failure that names this setting.

use deltabus_sql::Result;
use mysql::binlog::events::{RowsEventData, TableMapEvent};

use super::cascade::Ancestor;
use super::layout::{LAYOUT, Layout, TableMap};
use super::logged::{Decoder, changes_any, is_whole};
use super::position::BinlogPosition;
use super::statement::{Effect, Name};
use super::{Mysql, renames};
use crate::capture::{Settings, Table};
use crate::error::fail;

/// Keeps `id` as what the rows that follow call the table `name`, and tells whether the map is of that table.
fn track(id: &mut Option<u64>, name: &Name, event: &TableMapEvent<'_>) -> bool {
    let is_it = name.is(&event.database_name(), &event.table_name());
    // The server gives the ids out anew when it restarts.
    *id = if is_it { Some(event.table_id()) } else { id.filter(|id| *id != event.table_id()) };
    is_it
}

pub(super) struct Followed {
    pub(super) name: Name,
    /// What the rows of the statement that is being read call the table.
    pub(super) id: Option<u64>,
    /// The one at the position if that is known, and the one before it.
    layout: Option<Layout>,
    former: Option<Layout>,
    pub(super) decoder: Option<Decoder>,
}

impl Followed {
    pub(super) fn resume(name: Name, table: &mut Table<'_>) -> Result<Self> {
        let layout = table.note(LAYOUT).and_then(Layout::from_note);
        // The bus must know the columns' ids before one of them is renamed.
        if let Some(layout) = &layout {
            table.adopt(&renames::identify(layout.columns(), table))?;
        }
        Ok(Self { name, id: None, layout, former: None, decoder: None })
    }

    pub(super) fn end_layout(&mut self, renames: &[(String, String)], table: &mut Table<'_>) {
        self.former = self.layout.take().or(self.former.take());
        self.decoder = None;
        table.set_note(LAYOUT, "");
        renames::record(renames, table);
    }

    /// Whether `event` describes this table, and otherwise than the last one did.
    pub(super) fn is_remapped(&mut self, event: &TableMapEvent<'_>) -> bool {
        track(&mut self.id, &self.name, event)
            && self.decoder.as_ref().is_none_or(|decoder| !decoder.map.is(event))
    }

    pub(super) fn remap(
        &mut self,
        event: &TableMapEvent<'_>,
        at: &BinlogPosition,
        settings: &Settings,
        table: &mut Table<'_>,
    ) -> Result<()> {
        self.decoder = None;
        let map = TableMap::of(event.clone().into_owned())?;
        let layout = match self.layout.take() {
            Some(layout) if layout.fits(&map) => layout,
            // It was altered, though perhaps with `sql_log_bin` off.
            _ if !settings.is_stream() => {
                table.set_snapshot_due(true);
                return Ok(());
            }
            _ => self.find_layout(&map, at, settings, table)?,
        };
        self.decoder = Some(Decoder::new(map, self.layout.insert(layout), table)?);
        Ok(())
    }

    fn find_layout(
        &self,
        map: &TableMap,
        at: &BinlogPosition,
        settings: &Settings,
        table: &mut Table<'_>,
    ) -> Result<Layout> {
        let connect = || Mysql::open(settings, table.writer.stop());
        let database = connect()?;
        let present = database.layout(&self.name)?;
        let end = database.end()?;
        let is_altered_again = || -> Result<bool> {
            let mut rest = connect()?.into_dump(None, at)?;
            while let Some(statement) = rest.next_statement(&end)? {
                if matches!(statement.effect_on(&self.name), Some(Effect::ChangesColumns(_))) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        match &present {
            Some(present) if present.fits(map) && !is_altered_again()? => {
                table.set_note(LAYOUT, &present.to_note());
                Ok(present.clone())
            }
            _ if map.names.is_empty() => fail!(
                "{} was altered again before its rows at {at} were read, and the log does not name their columns; \
                 set binlog_row_metadata = 'FULL', and create the source again",
                self.name
            ),
            _ => database.layout_from(map, &Vec::from_iter(self.former.iter().chain(&present))),
        }
    }
}

/// An ancestor, whose rows are read only to see whether they cascade.
pub(super) struct Watched {
    pub(super) ancestor: Ancestor,
    pub(super) id: Option<u64>,
    /// There is none if it has a column that cannot be read.
    map: Option<TableMap>,
}

impl Watched {
    pub(super) fn all(database: &Mysql, settings: &Settings) -> Result<Vec<Self>> {
        let ancestors = database.ancestors(&settings.operations)?.into_iter();
        Ok(ancestors.map(|ancestor| Self { ancestor, id: None, map: None }).collect())
    }

    pub(super) fn take_map(&mut self, event: &TableMapEvent<'_>) {
        if track(&mut self.id, &self.ancestor.name, event)
            && self.map.as_ref().is_none_or(|map| !map.is(event))
        {
            self.map = TableMap::of(event.clone().into_owned()).ok();
        }
    }

    pub(super) fn may_cascade(&self, rows: &RowsEventData<'_>) -> bool {
        let Ancestor { deletes, columns, .. } = &self.ancestor;
        match (rows.columns_before_image(), rows.columns_after_image(), &self.map) {
            _ if self.id != Some(rows.table_id()) => false,
            (None, ..) => false,
            (_, None, _) => *deletes,
            _ if columns.is_empty() => false,
            (.., Some(map)) if is_whole(rows, map) => {
                changes_any(rows, map, columns).unwrap_or(true)
            }
            _ => true,
        }
    }
}
