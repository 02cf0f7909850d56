//! Following the binary log: each transaction that changes a captured table becomes one block.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use deltabus_sql::{POSITION_NOTE, Result};
use mysql::binlog::events::{EventData, RowsEventData, TableMapEvent};
use mysql_common::io::ParseBuf;

use super::Mysql;
use super::connection::unreadable;
use super::dump::{Dump, FILE_MARK, statement_of};
use super::followed::{Followed, Watched};
use super::logged::is_whole;
use super::position::BinlogPosition;
use super::statement::{Control, Effect, Statement};
use crate::capture::{Image, Operation, Settings, Tables};
use crate::error::fail;

/// While the tables are idle, the position in the log is still stored this often.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// MariaDB's own kinds of event. The first stands for `BEGIN`, unless one statement follows alone.
const GTID: u8 = 162;
const GTID_FLAGS_AT: usize = 12;
const GTID_STANDS_ALONE: u8 = 1;
const COMPRESSED_STATEMENT: u8 = 165;
const COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;

/// A table's index, and what is done to one of its rows.
type Change = (usize, Operation, Option<Image>, Option<Image>);

/// A transaction that has begun in the log.
#[derive(Default)]
struct OpenTransaction {
    has_rows: bool,
    /// The log has the rows that were rolled back to a savepoint if a table without transactions was also
    /// changed. So those after the first are held back, and each knows how many came before it.
    savepoints: Vec<(String, usize)>,
    held: Vec<Change>,
    xid: String,
}

pub(super) struct Log<'a> {
    settings: &'a Settings,
    dump: Dump,
    followed: Vec<Followed>,
    watched: Vec<Watched>,
    open: Option<OpenTransaction>,
    /// The XA transactions that are prepared, and have left the tables alone.
    harmless: HashSet<String>,
    stored_at: Instant,
}

impl<'a> Log<'a> {
    pub(super) fn new(
        settings: &'a Settings,
        database: &Mysql,
        dump: Dump,
        tables: &mut Tables<'_>,
    ) -> Result<Self> {
        let names = database.names.iter().cloned().enumerate();
        let followed = names.map(|(index, name)| Followed::resume(name, &mut tables.get(index)));
        Ok(Self {
            settings,
            dump,
            followed: followed.collect::<Result<_>>()?,
            watched: Watched::all(database, settings)?,
            open: None,
            harmless: HashSet::new(),
            stored_at: Instant::now(),
        })
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    pub(super) fn position(&self) -> &BinlogPosition {
        &self.dump.position
    }

    pub(super) fn take_next(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        let event = self.dump.next()?;
        if let Some(statement) = statement_of(&event)? {
            return match statement.control() {
                Some(control) => self.take_control(control, tables),
                None => self.take_statement(&statement, tables),
            };
        }
        let kind = event.header().event_type_raw();
        let data = event.data();
        match event.read_data().map_err(unreadable)? {
            Some(EventData::TableMapEvent(map)) => self.take_map(&map, tables)?,
            Some(EventData::RowsEvent(rows)) => self.take_rows(&rows, tables)?,
            Some(EventData::XidEvent(_)) => return self.commit(tables),
            // Its first byte says that it is committed in one phase.
            Some(EventData::XaPrepareLogEvent(_)) if data.first() == Some(&1) => return self.commit(tables),
            Some(EventData::XaPrepareLogEvent(_)) => return self.prepare_xa(tables),
            // A transaction never spans files, so one that is open was cut short by a crash.
            Some(EventData::RotateEvent(_) | EventData::FormatDescriptionEvent(_)) => {
                self.roll_back(tables)?;
                return self.store(tables);
            }
            Some(EventData::IncidentEvent(_)) => self.miss("the server says that its log lacks some changes; look for the incident in its error log", tables)?,
            Some(EventData::TransactionPayloadEvent(_)) => self.miss(
                "the log has a compressed transaction; set binlog_transaction_compression = 'OFF' in every session",
                tables,
            )?,
            None if kind == GTID && data.get(GTID_FLAGS_AT).is_some_and(|flags| flags & GTID_STANDS_ALONE == 0) => {
                self.open = Some(OpenTransaction::default());
            }
            None if kind == COMPRESSED_STATEMENT
                || COMPRESSED_ROWS.contains(&kind) && self.ids().any(|id| data.starts_with(&id.to_le_bytes()[..6])) =>
            {
                self.miss("the log has a compressed event; set log_bin_compress = 'OFF'", tables)?;
            }
            _ => {}
        }
        self.pass(tables)
    }

    /// What the log's rows call the tables that matter.
    fn ids(&self) -> impl Iterator<Item = u64> {
        let watched = self.watched.iter().map(|watched| watched.id);
        self.followed.iter().map(|followed| followed.id).chain(watched).flatten()
    }

    /// The log does not say what has happened to the rows.
    fn miss(&mut self, why: &str, tables: &mut Tables<'_>) -> Result<()> {
        self.open.iter_mut().for_each(|open| open.has_rows = true);
        if self.settings.is_stream() {
            fail!("{why}, and create the source again");
        }
        tables.set_snapshot_due(true);
        Ok(())
    }

    /// Goes past an event that has changed nothing, or nothing yet.
    fn pass(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        if self.open.is_none() && self.stored_at.elapsed() >= IDLE_INTERVAL {
            self.store(tables)
        } else {
            Ok(())
        }
    }

    pub(super) fn store(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        tables.writer.set_note(POSITION_NOTE, &self.dump.position.to_string());
        tables.writer.set_note(FILE_MARK, &self.dump.file_mark());
        self.stored_at = Instant::now();
        tables.writer.commit().map(drop)
    }

    fn commit(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        let OpenTransaction { has_rows, held, .. } = self.open.take().unwrap_or_default();
        for (index, operation, old, new) in held {
            tables.get(index).change(operation, old, new)?;
        }
        // No reader is to see part of a transaction. The snapshot brings all of it.
        if tables.is_snapshot_due() {
            tables.writer.roll_back()?;
        }
        if has_rows { self.store(tables) } else { self.pass(tables) }
    }

    fn roll_back(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        if self.open.take().is_some_and(|open| open.has_rows) {
            tables.writer.roll_back()
        } else {
            Ok(())
        }
    }

    /// Drops a prepared XA transaction, which may yet be rolled back. If it commits, a snapshot brings its rows.
    fn prepare_xa(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        match &self.open {
            Some(open) if !open.has_rows => _ = self.harmless.insert(open.xid.clone()),
            Some(_) if self.settings.is_stream() => {
                fail!(
                    "an XA transaction has changed a table, which a source of events does not support"
                );
            }
            _ => {}
        }
        self.roll_back(tables)
    }

    fn take_control(&mut self, control: Control, tables: &mut Tables<'_>) -> Result<()> {
        match (control, &mut self.open) {
            (Control::Begins, open) => _ = open.get_or_insert_default(),
            (Control::Commits, _) => return self.commit(tables),
            (Control::RollsBack, _) => self.roll_back(tables)?,
            (Control::Saves(name), Some(open)) => open.savepoints.push((name, open.held.len())),
            (Control::RollsBackTo(name), Some(open)) => {
                match open.savepoints.iter().rfind(|(saved, _)| *saved == name) {
                    Some(&(_, count)) => open.held.truncate(count),
                    None if open.has_rows => self.miss("the log rolls back to a savepoint that it lacks; avoid tables without transactions", tables)?,
                    None => {}
                }
            }
            (Control::EndsXa(xid), Some(open)) => open.xid = xid,
            (Control::CommitsXa(xid), _) if !self.harmless.contains(&xid) => {
                tables.set_snapshot_due(true);
            }
            (Control::CommitsXa(xid) | Control::RollsBackXa(xid), _) => {
                _ = self.harmless.remove(&xid);
            }
            _ => {}
        }
        self.pass(tables)
    }

    fn take_statement(&mut self, statement: &Statement, tables: &mut Tables<'_>) -> Result<()> {
        let alters = |watched: &Watched| {
            !matches!(
                statement.effect_on(&watched.ancestor.name),
                None | Some(Effect::Truncates | Effect::Writes)
            )
        };
        let mut is_altered = self.watched.iter().any(alters);
        let mut is_changed = is_altered;
        for index in 0..self.followed.len() {
            let Some(effect) = statement.effect_on(&self.followed[index].name) else { continue };
            is_changed = true;
            is_altered |= !matches!(effect, Effect::Truncates | Effect::Writes);
            match effect {
                Effect::Truncates => tables.get(index).truncate()?,
                Effect::Writes => self.miss("the log has a statement in place of its rows; set binlog_format = 'ROW' in every session", tables)?,
                Effect::Discards if self.settings.operations.contains(&Operation::Delete) => {
                    self.miss("the log lacks the rows of a partition that was emptied or taken away; delete them first", tables)?;
                }
                Effect::Discards | Effect::Reorganizes => {}
                Effect::ChangesColumns(renames) => self.followed[index].end_layout(&renames, &mut tables.get(index)),
            }
        }
        // Foreign keys may have come or gone too. A table finds those after its snapshot.
        if is_altered && self.settings.is_stream() {
            self.watched =
                Watched::all(&Mysql::open(self.settings, tables.writer.stop())?, self.settings)?;
        } else if is_altered {
            tables.set_snapshot_due(true);
        }
        // What has changed must not be stored with an earlier position.
        match &mut self.open {
            Some(open) => open.has_rows |= is_changed,
            None if is_changed => return self.store(tables),
            None => {}
        }
        self.pass(tables)
    }

    fn take_map(&mut self, event: &TableMapEvent<'_>, tables: &mut Tables<'_>) -> Result<()> {
        self.watched.iter_mut().for_each(|watched| watched.take_map(event));
        for (index, followed) in self.followed.iter_mut().enumerate() {
            if followed.is_remapped(event) {
                followed.remap(
                    event,
                    &self.dump.position,
                    self.settings,
                    &mut tables.get(index),
                )?;
            }
        }
        Ok(())
    }

    fn take_rows(&mut self, rows: &RowsEventData<'_>, tables: &mut Tables<'_>) -> Result<()> {
        if let Some(Watched { ancestor, .. }) =
            self.watched.iter().find(|watched| watched.may_cascade(rows))
        {
            let why = format!(
                "the log lacks what the foreign key `{}` has cascaded from {}; leave 'operation' out",
                ancestor.constraint, ancestor.name
            );
            self.open.get_or_insert_default();
            self.miss(&why, tables)?;
        }
        for index in 0..self.followed.len() {
            if self.followed[index].id == Some(rows.table_id())
                && let Some(why) = self.apply(index, rows, tables)?
            {
                self.miss(why, tables)?;
            }
        }
        Ok(())
    }

    /// Changes the table that has this index, or says why the rows do not show how.
    fn apply(
        &mut self,
        index: usize,
        rows: &RowsEventData<'_>,
        tables: &mut Tables<'_>,
    ) -> Result<Option<&'static str>> {
        let open = self.open.get_or_insert_default();
        open.has_rows = true;
        // Without one, a snapshot is due.
        let Some(decoder) = &self.followed[index].decoder else { return Ok(None) };
        if matches!(rows, RowsEventData::PartialUpdateRowsEvent(_)) {
            return Ok(Some(
                "the log has part of a JSON value; set binlog_row_value_options = '' in every session",
            ));
        } else if !is_whole(rows, &decoder.map) {
            return Ok(Some(
                "the log has a row without all its columns; set binlog_row_image = 'FULL' in every session",
            ));
        }
        let images = [rows.columns_before_image(), rows.columns_after_image()];
        let operation = match images {
            [None, _] => Operation::Insert,
            [_, None] => Operation::Delete,
            _ => Operation::Update,
        };
        let own = &mut tables.get(index);
        let mut bytes = ParseBuf(rows.rows_data());
        while !bytes.is_empty() {
            let [old, new] =
                images.map(|columns| columns.map(|_| decoder.image(&mut bytes, own)).transpose());
            let (old, new) = (old?, new?);
            if old.iter().chain(&new).any(|image| decoder.has_lost_label(image)) {
                return Ok(Some(
                    "a label has a ?, which may stand for another character; set binlog_row_metadata = 'FULL'",
                ));
            } else if open.savepoints.is_empty() {
                own.change(operation, old, new)?;
            } else {
                open.held.push((index, operation, old, new));
            }
        }
        Ok(None)
    }
}
