//! Following the binary log: a snapshot if one is due, and then each transaction as one block.

use std::time::{Duration, Instant};

use deltabus_sql::{Error, Result};
use mysql::binlog::events::{EventData, RowsEventData, TableMapEvent};
use mysql::binlog::row::BinlogRow;
use mysql::{BinlogRequest, BinlogStream};

use super::server::{ORIGIN, Place, SERVER_ID};
use super::types::{Form, logged_value};
use super::{Mysql, failure};
use crate::capture::{Column, Database, Image, Operation, POSITION, Settings, Table};
use crate::error;

/// The server speaks this often while it has nothing to say, which is when a stop is noticed.
const HEARTBEAT_NS: u64 = 50_000_000;
/// While the table is idle, the place in the log is still stored this often.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn listen(settings: &Settings, table: &mut Table<'_>) -> Result<()> {
    let mut database = Mysql::connect(settings, None)?;
    let (origin, mut place): (_, Place) =
        (database.check_settings()?, table.feed.note(POSITION).unwrap_or_default().parse()?);
    let is_lost = table.feed.note(ORIGIN) != Some(&origin) || !database.has_log_at(&place)?;
    if is_lost && settings.is_stream() {
        return Err(error!(
            "the log after {place} is gone, or the server is another; raise binlog_expire_logs_seconds, and create the source again"
        ));
    } else if is_lost || table.is_snapshot_due() {
        table.set_snapshot_due(true);
        place = database.begin_snapshot()?;
        database.copy(table)?;
        table.feed.set_note(ORIGIN, &origin);
        table.feed.set_note(POSITION, &place.to_string());
        table.feed.commit()?;
        database.rows("COMMIT", &[])?;
    }
    let (columns, end) = (database.columns()?, database.end()?);
    // The last has MariaDB send its own kinds of event as they are, instead of stand-ins.
    database.rows(&format!("SET @master_heartbeat_period = {HEARTBEAT_NS}, @source_heartbeat_period = {HEARTBEAT_NS}, @mariadb_slave_capability = 4"), &[])?;
    let id = table.feed.note(SERVER_ID).and_then(|id| id.parse().ok()).unwrap_or_default();
    let Mysql { connection, schema, table: name, forms } = database;
    let request = BinlogRequest::new(id)
        .with_filename(place.file.clone().into_bytes())
        .with_pos(place.offset);
    let mut events = connection.get_binlog_stream(request).map_err(failure)?;
    let columns = columns.into_iter().zip(forms).collect();
    let mut log = Log {
        settings,
        schema,
        name,
        columns,
        mapped: None,
        place,
        has_rows: false,
        stored_at: Instant::now(),
    };
    loop {
        if !log.has_rows && log.place.has_reached(&end) {
            if table.is_snapshot_due() {
                return log.store(table);
            }
            table.feed.set_caught_up()?;
        }
        // A transaction that is cut short comes again.
        if table.feed.is_stopping() {
            return if log.has_rows { Ok(()) } else { log.store(table) };
        }
        log.take_next(&mut events, table)?;
    }
}

/// The slot and the form of each column that the log's rows have.
type Slots = Vec<Option<(usize, Form)>>;

struct Log<'a> {
    settings: &'a Settings,
    schema: String,
    name: String,
    /// As the server last described them, which may be later than the log.
    columns: Vec<(Column, Form)>,
    /// The id of the table's last map in the log, and its columns.
    mapped: Option<(u64, Slots)>,
    /// After the last whole transaction.
    place: Place,
    /// Whether the open transaction has changed the table.
    has_rows: bool,
    stored_at: Instant,
}

fn unreadable(cause: std::io::Error) -> Error {
    error!("cannot read an event of the binary log: {cause}")
}

impl Log<'_> {
    fn take_next(&mut self, events: &mut BinlogStream, table: &mut Table<'_>) -> Result<()> {
        let event = events
            .next()
            .ok_or_else(|| Error::transient("the server has ended the stream of its log"))?;
        // The place was checked, so whatever ends the stream may pass.
        let event = event.map_err(|error| Error::transient(failure(error)))?;
        let after = u64::from(event.header().log_pos());
        let ends_transaction = match event.read_data().map_err(unreadable)? {
            Some(EventData::RowsEvent(rows)) => {
                let map = events.get_tme(rows.table_id()).filter(|map| {
                    map.table_name() == self.name && map.database_name() == self.schema
                });
                map.map_or(Ok(()), |map| self.take_rows(&rows, map, table)).map(|()| false)?
            }
            Some(EventData::XidEvent(_)) => true,
            Some(EventData::QueryEvent(query)) => {
                self.take_statement(&query.query(), &query.schema(), table)?
            }
            // It may yet be rolled back. If it is committed, a snapshot brings its rows.
            Some(EventData::XaPrepareLogEvent(_)) => {
                if self.has_rows && self.settings.is_stream() {
                    return Err(error!(
                        "an XA transaction has changed the table, which a source of events does not support"
                    ));
                }
                table.roll_back().map(|()| true)?
            }
            Some(EventData::RotateEvent(next)) if after > 0 => {
                self.place = Place { file: next.name().into(), offset: next.position() };
                return self.store(table);
            }
            Some(EventData::RotateEvent(next)) => {
                // A file that a crash or a shutdown has ended has no rotation of its own. The first of
                // these events comes before the log says that it has checksums, so one trails its name.
                let file = next
                    .name_raw()
                    .iter()
                    .take(self.place.file.len())
                    .map(|&byte| char::from(byte))
                    .collect();
                self.place = Some(Place { file, offset: next.position() })
                    .filter(|next| next.has_reached(&self.place))
                    .unwrap_or(self.place.clone());
                return Ok(());
            }
            // The log has no more for now, so it ends between transactions.
            Some(EventData::HeartbeatEvent) => !self.has_rows,
            Some(EventData::TransactionPayloadEvent(_)) => {
                return Err(error!(
                    "the log has a compressed transaction; set binlog_transaction_compression = OFF"
                ));
            }
            _ => false,
        };
        if ends_transaction {
            self.place.offset = self.place.offset.max(after);
            if self.has_rows || self.stored_at.elapsed() >= IDLE_INTERVAL || table.is_snapshot_due()
            {
                self.store(table)?;
            }
        }
        Ok(())
    }

    fn store(&mut self, table: &mut Table<'_>) -> Result<()> {
        table.feed.set_note(POSITION, &self.place.to_string());
        (self.has_rows, self.stored_at) = (false, Instant::now());
        table.feed.commit().map(drop)
    }

    /// It tells whether the statement ends a transaction.
    fn take_statement(
        &mut self,
        statement: &str,
        schema: &str,
        table: &mut Table<'_>,
    ) -> Result<bool> {
        let words = words(statement);
        let starts = |start: &str| {
            words.len() >= start.split(' ').count()
                && start.split(' ').zip(&words).all(|(a, b)| a.eq_ignore_ascii_case(b))
        };
        let truncated = match words.get(1 + usize::from(starts("truncate table"))..) {
            _ if !starts("truncate") => None,
            Some([schema, dot, name, ..]) if dot == "." => Some((schema.as_str(), name)),
            rest => rest.and_then(<[_]>::first).map(|name| (schema, name)),
        };
        if starts("commit") {
            return Ok(true);
        } else if starts("rollback") && words.len() == 1 {
            return table.roll_back().map(|()| true);
        } else if starts("begin") || starts("savepoint") || starts("xa start") || starts("xa end") {
            return Ok(false);
        } else if truncated == Some((&self.schema, &self.name)) {
            self.has_rows = true;
            return table.truncate().map(|()| true);
        }
        // Whatever else names the table may have changed its rows without logging them.
        if starts("xa commit")
            || starts("rollback") && self.has_rows
            || truncated.is_none() && words.iter().any(|word| word.eq_ignore_ascii_case(&self.name))
        {
            table.set_snapshot_due(true);
            self.columns.clear();
            self.mapped = None;
        }
        Ok(!self.has_rows)
    }

    fn take_rows(
        &mut self,
        rows: &RowsEventData<'_>,
        map: &TableMapEvent<'_>,
        table: &mut Table<'_>,
    ) -> Result<()> {
        self.has_rows = true;
        for pair in rows.rows(map) {
            let (old, new) = pair.map_err(unreadable)?;
            let operation = match (&old, &new) {
                (None, _) => Operation::Insert,
                (_, None) => Operation::Delete,
                _ => Operation::Update,
            };
            let [old, new] =
                [old, new].map(|row| row.map(|row| self.image(row, map, table)).transpose());
            table.change(operation, old?, new?)?;
        }
        Ok(())
    }

    fn image(
        &mut self,
        row: BinlogRow,
        map: &TableMapEvent<'_>,
        table: &mut Table<'_>,
    ) -> Result<Image> {
        if row.len() as u64 != map.columns_count() {
            return Err(error!(
                "the log has a row without all its columns; set binlog_row_image = 'FULL' in every session"
            ));
        }
        let logged = row.columns();
        let slots = match self
            .mapped
            .take()
            .filter(|(id, slots)| *id == map.table_id() && slots.len() == logged.len())
        {
            Some((_, slots)) => slots,
            None => self.slots_of(&logged, table)?,
        };
        let mut image = table.blank();
        for ((value, column), slot) in row.unwrap().into_iter().zip(&*logged).zip(&slots) {
            if let Some((slot, form)) = slot {
                let misfit = || table.misfit(*slot, format!("of type {:?}", column.column_type()));
                image[*slot] = Some(
                    logged_value(value, column.column_type(), table.kind(*slot), form)
                        .ok_or_else(misfit)?,
                );
            }
        }
        self.mapped = Some((map.table_id(), slots));
        Ok(image)
    }

    /// Columns go by the names in the log. One that the table has lost since is read as the bus has it.
    fn slots_of(&mut self, logged: &[mysql::Column], table: &mut Table<'_>) -> Result<Slots> {
        if logged.first().is_some_and(|first| first.name_ref() == b"@0") {
            return Err(error!(
                "the log has a row without the names of its columns; set binlog_row_metadata = 'FULL', and create the source again"
            ));
        } else if self.columns.is_empty() {
            let mut database = Mysql::connect(self.settings, None)?;
            self.columns = database.columns()?.into_iter().zip(database.forms).collect();
        }
        let described = |name: &str| {
            self.columns.iter().find(|(column, _)| column.name.eq_ignore_ascii_case(name)).cloned()
        };
        let gone = |name: &str| {
            table.kind_of(name).map(|kind| {
                (Column { name: name.into(), kind: Ok(kind.clone()), is_key: false }, Form::Plain)
            })
        };
        let known: Vec<_> = logged
            .iter()
            .map(|column| described(&column.name_str()).or_else(|| gone(&column.name_str())))
            .collect();
        let mut slots = table
            .adopt(&known.iter().flatten().map(|(column, _)| column.clone()).collect::<Vec<_>>())?
            .into_iter();
        Ok(known
            .into_iter()
            .map(|known| known.and_then(|(_, form)| Some((slots.next()??, form))))
            .collect())
    }
}

/// A statement's names and keywords, and the dots between them. Quotes are taken off, and comments left out.
fn words(mut statement: &str) -> Vec<String> {
    let (mut words, is_in_word) =
        (Vec::new(), |c: char| c.is_alphanumeric() || c == '_' || c == '$');
    let after = |text: &'_ str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    while let Some(first) = statement.chars().next() {
        let rest = &statement[first.len_utf8()..];
        let taken = match first {
            '/' if rest.starts_with('*') && !rest.starts_with("*!") => after(rest, "*/"),
            '#' => after(rest, "\n"),
            '-' if rest.starts_with("- ") => after(rest, "\n"),
            '`' | '"' => {
                let mut end = after(rest, &first.to_string());
                while rest[end..].starts_with(first) {
                    end += 1 + after(&rest[end + 1..], &first.to_string());
                }
                words.push(
                    rest[..end]
                        .strip_suffix(first)
                        .unwrap_or_default()
                        .replace(&format!("{first}{first}"), &first.to_string()),
                );
                end
            }
            '.' => {
                words.push(".".into());
                0
            }
            _ if is_in_word(first) => {
                let end = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
                words.push(format!("{first}{}", &rest[..end]));
                end
            }
            _ => 0,
        };
        statement = &rest[taken..];
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statements_words_are_found_past_comments_and_quotes() {
        assert_eq!(
            words("/* t */ TRUNCATE -- u\n `a b`.`c``d` # e"),
            ["TRUNCATE", "a b", ".", "c`d"]
        );
    }
}
