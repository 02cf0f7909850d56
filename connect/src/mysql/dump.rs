//! The log's events as the server sends them to a replica, and the id that makes one.

use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use deltabus_sql::Result;
use mysql::BinlogRequest;
use mysql::binlog::EventType;
use mysql::binlog::events::{Event, ExecuteLoadQueryEvent, QueryEvent, RotateEvent};

use super::Mysql;
use super::connection::{Replies, needing, unreadable};
use super::position::BinlogPosition;
use super::statement::Statement;
use crate::error::transient;

/// The note that tells the log's file from another of the same name, as after `RESET MASTER`.
pub(super) const FILE_MARK: &str = "file mark";

const SERVER_IDS: RangeInclusive<u32> = 5_400..=6_400;
/// The server speaks this often while it has nothing to say, which is when it finds that a replica has gone.
const HEARTBEAT_NS: u64 = 100_000_000;
/// Long enough for it to find that, and so to free the id that the same source had a moment ago.
const ID_TIMEOUT_SECONDS: u32 = 2;

pub(super) struct Dump {
    events: Replies<Event>,
    /// After the last event.
    pub(super) position: BinlogPosition,
    /// The last file whose beginning was seen, and the second when the server began it.
    begun: (String, u32),
}

pub(super) fn statement_of(event: &Event) -> Result<Option<Statement>> {
    Ok(match event.header().event_type() {
        Ok(EventType::QUERY_EVENT) => {
            let query: QueryEvent<'_> = event.read_event().map_err(unreadable)?;
            Some(Statement::new(&query.query(), &query.schema()))
        }
        Ok(EventType::EXECUTE_LOAD_QUERY_EVENT) => {
            let query: ExecuteLoadQueryEvent<'_> = event.read_event().map_err(unreadable)?;
            Some(Statement::new(&query.query(), &query.schema()))
        }
        _ => None,
    })
}

/// The server drops a replica when another comes with its id. So a source holds a lock of this name, which
/// keeps any two apart, whichever bus they are on.
fn lock_of(id: u32) -> String {
    format!("'deltabus server id {id}'")
}

impl Mysql {
    /// The ids of the server and, if the user may list them, of its replicas.
    fn ids_in_use(&self) -> Vec<u32> {
        let replicas = self.rows("SHOW SLAVE HOSTS").or_else(|_| self.rows("SHOW REPLICAS"));
        let rows = [replicas, self.rows("SELECT @@server_id")].into_iter().flatten().flatten();
        rows.filter_map(|row| row.first()?.parse().ok()).collect()
    }

    pub(super) fn is_id_taken(&self, id: u32) -> bool {
        self.value(&format!("SELECT IS_FREE_LOCK({})", lock_of(id))).is_ok_and(|free| free == "0")
    }

    /// Galera may have no such locks, and then any id has to do.
    fn claim(&self, id: u32, seconds: u32) -> bool {
        !self
            .value(&format!("SELECT GET_LOCK({}, {seconds})", lock_of(id)))
            .is_ok_and(|got| got == "0")
    }

    fn claim_any(&self) -> Option<u32> {
        let used = self.ids_in_use();
        let skipped = RandomState::new().hash_one(0) as usize % SERVER_IDS.count();
        SERVER_IDS
            .skip(skipped)
            .chain(SERVER_IDS)
            .find(|id| !used.contains(id) && self.claim(*id, 0))
    }

    /// Follows the log from `position`, as the replica `id` or else as any that is free.
    pub(super) fn into_dump(self, id: Option<u32>, position: &BinlogPosition) -> Result<Dump> {
        let id = match id {
            Some(id) if self.claim(id, ID_TIMEOUT_SECONDS) => id,
            Some(id) => {
                return Err(transient!(
                    "'database.server.id' is {id}, which another source has; give each its own"
                ));
            }
            None => self.claim_any().ok_or_else(|| {
                transient!("every usual server id is taken; set 'database.server.id'")
            })?,
        };
        // The last has MariaDB send its own kinds of event as they are, instead of stand-ins.
        self.rows(&format!(
            "SET @master_heartbeat_period = {HEARTBEAT_NS}, @source_heartbeat_period = {HEARTBEAT_NS}, \
             @source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4"
        ))?;
        let request = BinlogRequest::new(id)
            .with_filename(position.file.clone().into_bytes())
            .with_pos(position.offset);
        let mut dump = Dump {
            events: self.connection.into_log(request),
            position: position.clone(),
            begun: Default::default(),
        };
        while dump.begun.0.is_empty() {
            dump.next().map_err(needing("REPLICATION SLAVE ON *.*"))?;
        }
        Ok(dump)
    }
}

impl Dump {
    pub(super) fn next(&mut self) -> Result<Event> {
        let event = self.events.next()?;
        let event =
            event.ok_or_else(|| transient!("the server has ended the stream of its log"))?;
        let header = event.header();
        match header.event_type() {
            // The first only repeats the request, and comes before the log says whether a checksum trails it.
            Ok(EventType::ROTATE_EVENT) if self.begun.0.is_empty() => {}
            Ok(EventType::ROTATE_EVENT) => {
                let next: RotateEvent<'_> = event.read_event().map_err(unreadable)?;
                // A rotation is followed by its echo, which has the next file's kind of checksum.
                if self.begun.0 == self.position.file {
                    self.position =
                        BinlogPosition { file: next.name().into(), offset: next.position() };
                }
            }
            kind => {
                if kind == Ok(EventType::FORMAT_DESCRIPTION_EVENT) {
                    self.begun = (self.position.file.clone(), header.timestamp());
                }
                self.position.offset = self.position.offset.max(header.log_pos().into());
            }
        }
        Ok(event)
    }

    /// The name of the current file and the second when it was begun, which tell it from a namesake.
    pub(super) fn file_mark(&self) -> String {
        format!("{} {}", self.begun.0, self.begun.1)
    }

    /// Whether a mark that was stored is of another file with the name of this one.
    pub(super) fn contradicts(&self, mark: &str) -> bool {
        mark.rsplit_once(' ').is_some_and(|(file, _)| file == self.begun.0)
            && mark != self.file_mark()
    }

    /// Reads on to the next statement, unless `end` comes first.
    pub(super) fn next_statement(&mut self, end: &BinlogPosition) -> Result<Option<Statement>> {
        while !self.position.has_reached(end) {
            if let Some(statement) = statement_of(&self.next()?)? {
                return Ok(Some(statement));
            }
        }
        Ok(None)
    }
}
