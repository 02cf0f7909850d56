//! Following the binary log: a snapshot if one is due, and then each transaction as one block.
//!
//! The log's rows need not name their columns, so the [layout](Layout) at the source's position is stored with
//! that position. A statement that may change the columns ends it. A table then takes a snapshot, which brings
//! the next one. An event stream has to read the rows that follow, and takes the first of these that it can:
//!
//! 1. the table's columns as they are now, if the rest of the log does not alter them again;
//! 2. what the log itself says, which takes `binlog_row_metadata = FULL`;
//! 3. a failure that names this setting.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use deltabus_sql::{POSITION_NOTE, Result};
use mysql::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use mysql_common::io::ParseBuf;

use super::Mysql;
use super::connection::unreadable;
use super::dump::{Dump, effect_of};
use super::layout::{LAYOUT, Layout, TableMap};
use super::logged::Decoder;
use super::position::BinlogPosition;
use super::server::{FILE_MARK, ORIGIN};
use super::statement::{Effect, Name};
use crate::capture::{Database, Image, Operation, Settings, Table};
use crate::error::fail;

/// While the table is idle, the position in the log is still stored this often.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// MariaDB's own kinds of event. The first stands for `BEGIN`, unless one statement follows alone.
const GTID: u8 = 162;
const GTID_FLAGS_AT: usize = 12;
const GTID_STANDS_ALONE: u8 = 1;
const COMPRESSED_STATEMENT: u8 = 165;
const COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;

pub(super) fn listen(settings: &Settings, table: &mut Table<'_>) -> Result<()> {
    let database = Mysql::open(settings, table.writer.stop())?;
    let origin = database.check_settings()?;
    let name = database.name.clone();
    let end = database.end()?;
    let position: BinlogPosition = table.writer.note(POSITION_NOTE).unwrap_or_default().parse()?;
    let is_lost = table.writer.note(ORIGIN) != Some(&origin) || !database.has_log_at(&position)?;
    if is_lost && settings.is_stream() {
        fail!(
            "the log after {position} is gone, or the server is another; raise binlog_expire_logs_seconds, and create the source again"
        );
    }
    let dump = if is_lost || table.is_snapshot_due() {
        take_snapshot(settings, database, Some(&position).filter(|_| !is_lost), &origin, table)?
    } else {
        database.into_dump(settings.server_id, &position)?
    };
    if table.writer.note(FILE_MARK).is_some_and(|mark| dump.contradicts(mark)) {
        table.writer.set_note(ORIGIN, "");
        return table.writer.commit().map(drop);
    }
    let mut log = Log {
        settings,
        name,
        dump,
        layout: table.writer.note(LAYOUT).and_then(Layout::from_note),
        former: None,
        decoder: None,
        table_id: None,
        open: None,
        harmless: HashSet::new(),
        stored_at: Instant::now(),
    };
    loop {
        if log.open.is_none() {
            if table.is_snapshot_due() {
                return log.store(table);
            } else if log.dump.position.has_reached(&end) {
                table.writer.set_caught_up()?;
            }
        }
        // A stop is an error here, and a transaction that it cuts short comes again.
        let event = log.dump.next()?;
        log.take(&event, table)?;
    }
}

/// Takes a snapshot, and gives the log after it. The log is opened first, so that the server cannot purge it.
fn take_snapshot(
    settings: &Settings,
    mut database: Mysql,
    earliest: Option<&BinlogPosition>,
    origin: &str,
    table: &mut Table<'_>,
) -> Result<Dump> {
    table.set_snapshot_due(true);
    let connect = || Mysql::open(settings, table.writer.stop());
    let (position, layout) = database.begin_snapshot(earliest, &connect)?;
    let dump = connect()?.into_dump(settings.server_id, &position)?;
    database.copy(table)?;
    table.set_snapshot_due(false);
    table.writer.set_note(ORIGIN, origin);
    table.writer.set_note(FILE_MARK, &dump.file_mark());
    table.writer.set_note(LAYOUT, &layout.to_note());
    table.writer.set_note(POSITION_NOTE, &position.to_string());
    table.writer.commit().map(|_| dump)
}

type Change = (Operation, Option<Image>, Option<Image>);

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

struct Log<'a> {
    settings: &'a Settings,
    name: Name,
    dump: Dump,
    /// The one at the dump's position if that is known, and the one before it.
    layout: Option<Layout>,
    former: Option<Layout>,
    decoder: Option<Decoder>,
    /// What the rows of the statement that is being read call the table.
    table_id: Option<u64>,
    open: Option<OpenTransaction>,
    /// The XA transactions that are prepared, and have left the table alone.
    harmless: HashSet<String>,
    stored_at: Instant,
}

impl Log<'_> {
    fn take(&mut self, event: &Event, table: &mut Table<'_>) -> Result<()> {
        if let Some(effect) = effect_of(event, &self.name)? {
            return self.take_statement(effect, table);
        }
        let kind = event.header().event_type_raw();
        let data = event.data();
        match event.read_data().map_err(unreadable)? {
            Some(EventData::TableMapEvent(map)) => self.take_map(map, table)?,
            Some(EventData::RowsEvent(rows)) if self.table_id == Some(rows.table_id()) => self.take_rows(&rows, table)?,
            Some(EventData::XidEvent(_)) => return self.commit(table),
            // Its first byte says that it is committed in one phase.
            Some(EventData::XaPrepareLogEvent(_)) if data.first() == Some(&1) => return self.commit(table),
            Some(EventData::XaPrepareLogEvent(_)) => return self.prepare_xa(table),
            // A transaction never spans files, so one that is open was cut short by a crash.
            Some(EventData::RotateEvent(_) | EventData::FormatDescriptionEvent(_)) => {
                self.roll_back(table)?;
                return self.store(table);
            }
            Some(EventData::IncidentEvent(_)) => self.miss("the server says that its log lacks some changes; look for the incident in its error log", table)?,
            Some(EventData::TransactionPayloadEvent(_)) => self.miss(
                "the log has a compressed transaction; set binlog_transaction_compression = 'OFF' in every session",
                table,
            )?,
            None if kind == GTID && data.get(GTID_FLAGS_AT).is_some_and(|flags| flags & GTID_STANDS_ALONE == 0) => {
                self.open = Some(OpenTransaction::default());
            }
            None if kind == COMPRESSED_STATEMENT
                || COMPRESSED_ROWS.contains(&kind) && self.table_id.is_some_and(|id| data.starts_with(&id.to_le_bytes()[..6])) =>
            {
                self.miss("the log has a compressed event; set log_bin_compress = 'OFF'", table)?;
            }
            _ => {}
        }
        self.pass(table)
    }

    /// The log does not say what has happened to the rows.
    fn miss(&self, why: &str, table: &mut Table<'_>) -> Result<()> {
        if self.settings.is_stream() {
            fail!("{why}, and create the source again");
        }
        table.set_snapshot_due(true);
        Ok(())
    }

    /// Goes past an event that has changed nothing, or nothing yet.
    fn pass(&mut self, table: &mut Table<'_>) -> Result<()> {
        if self.open.is_none() && self.stored_at.elapsed() >= IDLE_INTERVAL {
            self.store(table)
        } else {
            Ok(())
        }
    }

    fn store(&mut self, table: &mut Table<'_>) -> Result<()> {
        table.writer.set_note(POSITION_NOTE, &self.dump.position.to_string());
        table.writer.set_note(FILE_MARK, &self.dump.file_mark());
        self.stored_at = Instant::now();
        table.writer.commit().map(drop)
    }

    fn commit(&mut self, table: &mut Table<'_>) -> Result<()> {
        let OpenTransaction { has_rows, held, .. } = self.open.take().unwrap_or_default();
        for (operation, old, new) in held {
            table.change(operation, old, new)?;
        }
        // No reader is to see part of a transaction. The snapshot brings all of it.
        if table.is_snapshot_due() {
            table.writer.roll_back()?;
        }
        if has_rows { self.store(table) } else { self.pass(table) }
    }

    fn roll_back(&mut self, table: &mut Table<'_>) -> Result<()> {
        if self.open.take().is_some_and(|open| open.has_rows) {
            table.writer.roll_back()
        } else {
            Ok(())
        }
    }

    /// Drops a prepared XA transaction, which may yet be rolled back. If it commits, a snapshot brings its rows.
    fn prepare_xa(&mut self, table: &mut Table<'_>) -> Result<()> {
        match &self.open {
            Some(open) if !open.has_rows => _ = self.harmless.insert(open.xid.clone()),
            Some(_) if self.settings.is_stream() => {
                fail!(
                    "an XA transaction has changed the table, which a source of events does not support"
                );
            }
            _ => {}
        }
        self.roll_back(table)
    }

    fn take_statement(&mut self, effect: Effect, table: &mut Table<'_>) -> Result<()> {
        match (effect, &mut self.open) {
            (Effect::Begins, open) => _ = open.get_or_insert_default(),
            (Effect::Commits, _) => return self.commit(table),
            (Effect::RollsBack, _) => self.roll_back(table)?,
            (Effect::Saves(name), Some(open)) => open.savepoints.push((name, open.held.len())),
            (Effect::RollsBackTo(name), Some(open)) => {
                match open.savepoints.iter().rfind(|(saved, _)| *saved == name) {
                    Some(&(_, count)) => open.held.truncate(count),
                    None if open.has_rows => self.miss("the log rolls back to a savepoint that it lacks; avoid tables without transactions", table)?,
                    None => {}
                }
            }
            (Effect::EndsXa(xid), Some(open)) => open.xid = xid,
            (Effect::CommitsXa(xid), _) if !self.harmless.contains(&xid) => {
                table.set_snapshot_due(true);
            }
            (Effect::CommitsXa(xid) | Effect::RollsBackXa(xid), _) => {
                _ = self.harmless.remove(&xid);
            }
            (Effect::Truncates, Some(open)) => {
                open.has_rows = true;
                table.truncate()?;
            }
            (Effect::Truncates, None) => return table.truncate().and_then(|()| self.store(table)),
            (Effect::Writes, open) => {
                open.iter_mut().for_each(|open| open.has_rows = true);
                self.miss("the log has a statement in place of its rows; set binlog_format = 'ROW' in every session", table)?;
            }
            (Effect::Reorganizes, _) => table.set_snapshot_due(true),
            (Effect::ChangesColumns, open) => {
                self.former = self.layout.take().or(self.former.take());
                self.decoder = None;
                table.writer.set_note(LAYOUT, "");
                table.set_snapshot_due(true);
                // The note must not be stored with an earlier position.
                match open {
                    Some(open) => open.has_rows = true,
                    None => return self.store(table),
                }
            }
            _ => {}
        }
        self.pass(table)
    }

    fn take_map(&mut self, event: TableMapEvent<'_>, table: &mut Table<'_>) -> Result<()> {
        if !self.name.is(&event.database_name(), &event.table_name()) {
            // The server gives the ids out anew when it restarts.
            self.table_id = self.table_id.filter(|id| *id != event.table_id());
            return Ok(());
        }
        self.table_id = Some(event.table_id());
        self.decoder = self.decoder.take().filter(|decoder| decoder.map.is(&event));
        if self.decoder.is_some() {
            return Ok(());
        }
        let map = TableMap::of(event.into_owned())?;
        let layout = match self.layout.take() {
            Some(layout) if layout.fits(&map) => layout,
            // It was altered, though perhaps with `sql_log_bin` off.
            _ if !self.settings.is_stream() => {
                table.set_snapshot_due(true);
                return Ok(());
            }
            _ => self.find_layout(&map, table)?,
        };
        self.decoder = Some(Decoder::new(map, self.layout.insert(layout), table)?);
        Ok(())
    }

    fn find_layout(&self, map: &TableMap, table: &mut Table<'_>) -> Result<Layout> {
        let connect = || Mysql::open(self.settings, table.writer.stop());
        let database = connect()?;
        let present = database.layout()?;
        let end = database.end()?;
        let layout = match &present {
            Some(present)
                if present.fits(map)
                    && !connect()?
                        .into_dump(None, &self.dump.position)?
                        .alters_before(&end, &self.name)? =>
            {
                present.clone()
            }
            _ if map.names.is_empty() => {
                fail!(
                    "the table was altered again before its rows at {} were read, and the log does not name their columns; \
                     set binlog_row_metadata = 'FULL', and create the source again",
                    self.dump.position
                );
            }
            _ => {
                return database
                    .layout_from(map, &Vec::from_iter(self.former.iter().chain(&present)));
            }
        };
        table.writer.set_note(LAYOUT, &layout.to_note());
        Ok(layout)
    }

    fn take_rows(&mut self, rows: &RowsEventData<'_>, table: &mut Table<'_>) -> Result<()> {
        let open = self.open.get_or_insert_default();
        open.has_rows = true;
        // Without one, a snapshot is due.
        let Some(decoder) = &self.decoder else { return Ok(()) };
        let images = [rows.columns_before_image(), rows.columns_after_image()];
        if matches!(rows, RowsEventData::PartialUpdateRowsEvent(_)) {
            return self.miss("the log has part of a JSON value; set binlog_row_value_options = '' in every session", table);
        } else if images
            .iter()
            .flatten()
            .any(|columns| columns.count_ones() < decoder.map.types.len())
        {
            return self.miss("the log has a row without all its columns; set binlog_row_image = 'FULL' in every session", table);
        }
        let operation = match images {
            [None, _] => Operation::Insert,
            [_, None] => Operation::Delete,
            _ => Operation::Update,
        };
        let mut bytes = ParseBuf(rows.rows_data());
        while !bytes.is_empty() {
            let [old, new] =
                images.map(|columns| columns.map(|_| decoder.image(&mut bytes, table)).transpose());
            if open.savepoints.is_empty() {
                table.change(operation, old?, new?)?;
            } else {
                open.held.push((operation, old?, new?));
            }
        }
        Ok(())
    }
}
