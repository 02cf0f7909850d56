//! Following the slot: a snapshot if one is due, and then each transaction as one block.
//!
//! The server is told only of positions that are stored in a block which is safe. While the table is idle,
//! the server's own position is stored now and then, so that the slot still lets the log go.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use deltabus::{Timestamp, Value};
use deltabus_sql::{POSITION_NOTE, Result};
use postgres_protocol::escape::escape_identifier;

use super::database::{Postgres, signature, value_in};
use super::fields::{Fields, malformed};
use super::lsn::Lsn;
use super::slot;
use super::storage::Storage;
use super::types::kind_of;
use crate::capture::{Column, Database, Image, Operation, Settings, Table};
use crate::error::transient;

/// The note with the [`signature`] of the columns at the last snapshot.
const COLUMNS: &str = "columns";
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// The clock is read once for this many messages.
const MESSAGES_PER_BATCH: u32 = 256;

fn stored_position(table: &Table<'_>) -> Result<Lsn> {
    table.writer.note(POSITION_NOTE).unwrap_or_default().parse()
}

pub(super) fn listen(settings: &Settings, table: &mut Table<'_>) -> Result<()> {
    let mut database = Postgres::open(settings, true, table.writer.stop())?;
    let [_, _, end] = database.wire.row("IDENTIFY_SYSTEM")?;
    slot::check(&mut database, settings, table, stored_position(table)?, end.parse()?)?;
    if table.is_snapshot_due() {
        take_snapshot(&mut database, table)?;
    }
    database.columns(0)?;
    note_columns(table, &database.signature);
    let storage = Storage::of(&mut database)?;
    storage.check(table);

    let position = stored_position(table)?;
    let slot = &settings.slot.0;
    let start = format!(
        "START_REPLICATION SLOT {} LOGICAL {position} (proto_version '1', publication_names '{slot}')",
        escape_identifier(slot)
    );
    database.wire.execute(&start)?;
    let now = Instant::now();
    let mut stream = Stream {
        id: database.id.parse().map_err(|_| malformed())?,
        database,
        monitor: Postgres::open(settings, false, table.writer.stop())?,
        ordinals: Vec::new(),
        is_in_transaction: false,
        seen: position,
        stored: position,
        end: storage.end,
        unsafe_blocks: VecDeque::from([(table.writer.commit()?, position)]),
        acknowledged: Lsn::default(),
        heard_at: now,
        reported_at: now,
        stored_at: now,
        checked_at: now,
    };
    stream.follow(table)?;
    stream.finish(table)
}

/// A slot that lasts as long as the connection gives a place in the log, and the rows exactly there.
fn take_snapshot(database: &mut Postgres, table: &mut Table<'_>) -> Result<()> {
    let [process] = database.wire.row("SELECT pg_backend_pid()")?;
    let temporary = escape_identifier(&format!("deltabus_snapshot_{process}"));
    database.wire.execute("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
    let [_, position] = database.wire.row(&format!(
        "CREATE_REPLICATION_SLOT {temporary} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"
    ))?;
    database.wire.execute(&format!("LOCK TABLE {} IN ACCESS SHARE MODE", database.name))?;
    // A table that was rewritten before the lock looks empty to an earlier snapshot.
    let [is_as_it_was] = database.wire.row(&format!(
        "SELECT coalesce(bool_and(relfilenode = coalesce(pg_relation_filenode(oid), relfilenode)), true) FROM pg_class \
         WHERE relfilenode <> 0 AND (oid = {0} OR oid IN (SELECT relid FROM pg_partition_tree({0})))",
        database.id
    ))?;
    if is_as_it_was != "t" {
        return Err(transient!("the table was rewritten as its snapshot began"));
    }
    database.copy(table)?;
    table.set_snapshot_due(false);
    table.writer.set_note(COLUMNS, &database.signature);
    Storage::of(database)?.store(table);
    table.writer.set_note(POSITION_NOTE, &position);
    table.writer.commit()?;
    database.wire.execute("COMMIT")?;
    database.wire.execute(&format!("DROP_REPLICATION_SLOT {temporary}"))
}

/// The log has no rows for what `ALTER TABLE` does to them, such as giving them a default.
fn note_columns(table: &mut Table<'_>, signature: &str) {
    if table.writer.note(COLUMNS) != Some(signature) {
        table.set_snapshot_due(true);
    }
}

struct Stream {
    database: Postgres,
    /// A connection that streams takes no queries, so this one watches the table's [`Storage`].
    monitor: Postgres,
    id: u32,
    /// The ordinal of each column that the log's rows have now.
    ordinals: Vec<Option<usize>>,
    is_in_transaction: bool,
    /// How far the log has been seen, how far that is stored, and how far to follow it before a snapshot
    /// or before it has caught up.
    seen: Lsn,
    stored: Lsn,
    end: Lsn,
    /// Blocks that are not known to be safe yet, with their positions.
    unsafe_blocks: VecDeque<(u64, Lsn)>,
    acknowledged: Lsn,
    heard_at: Instant,
    reported_at: Instant,
    stored_at: Instant,
    checked_at: Instant,
}

impl Stream {
    fn follow(&mut self, table: &mut Table<'_>) -> Result<()> {
        self.report(table)?;
        while !table.writer.is_stopping() {
            let mut is_idle = false;
            for count in 0..MESSAGES_PER_BATCH {
                match self.database.wire.try_receive()? {
                    Some((b'd', message)) => self.take(Fields(&message), table)?,
                    Some(_) => return Err(self.database.wire.lost("it has ended the stream")),
                    None => is_idle = true,
                }
                if count == 0 && !is_idle {
                    self.heard_at = Instant::now();
                }
                // A steady trickle never times a read out, and must not keep the reports back.
                if is_idle || !self.database.wire.has_input() {
                    break;
                }
            }
            if self.seen >= self.end && !self.is_in_transaction {
                if table.is_snapshot_due() {
                    return Ok(());
                }
                table.writer.set_caught_up()?;
            }
            if self.reported_at.elapsed() >= REPORT_INTERVAL || is_idle && self.seen < self.end {
                self.report(table)?;
            }
            if self.checked_at.elapsed() >= IDLE_INTERVAL && !self.is_in_transaction {
                self.check_storage(table)?;
            }
        }
        Ok(())
    }

    fn check_storage(&mut self, table: &mut Table<'_>) -> Result<()> {
        if !table.is_snapshot_due() {
            let storage = Storage::of(&mut self.monitor)?;
            storage.check(table);
            if table.is_snapshot_due() {
                self.end = storage.end;
            }
        }
        self.checked_at = Instant::now();
        Ok(())
    }

    fn take(&mut self, mut message: Fields<'_>, table: &mut Table<'_>) -> Result<()> {
        match message.u8()? {
            b'k' if !self.is_in_transaction => self.seen = self.seen.max(Lsn(message.u64()?)),
            b'w' => self.decode(Fields(message.0.get(24..).ok_or_else(malformed)?), table)?,
            _ => {}
        }
        Ok(())
    }

    fn decode(&mut self, mut message: Fields<'_>, table: &mut Table<'_>) -> Result<()> {
        match message.u8()? {
            b'B' => self.is_in_transaction = true,
            b'C' => {
                let _flags = message.u8()?;
                let _start = message.u64()?;
                let end = message.u64()?;
                self.is_in_transaction = false;
                self.seen = self.seen.max(Lsn(end));
                self.store(table)?;
            }
            b'R' if message.u32()? == self.id => self.describe(message, table)?,
            kind @ (b'I' | b'U' | b'D') if message.u32()? == self.id => {
                let mut old = None;
                let mut new = None;
                while !message.0.is_empty() {
                    let image = if message.u8()? == b'N' { &mut new } else { &mut old };
                    *image = Some(self.image(&mut message, table)?);
                }
                let operation = match kind {
                    b'I' => Operation::Insert,
                    b'U' => Operation::Update,
                    _ => Operation::Delete,
                };
                table.change(operation, old, new)?;
            }
            b'T' => {
                let count = message.u32()?;
                let _options = message.u8()?;
                if (0..count).map(|_| message.u32()).collect::<Result<Vec<_>>>()?.contains(&self.id)
                {
                    table.truncate()?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn describe(&mut self, mut message: Fields<'_>, table: &mut Table<'_>) -> Result<()> {
        let _schema = message.name()?;
        let _name = message.name()?;
        let identity = message.u8()?;
        let mut columns = Vec::new();
        let mut typed = Vec::new();
        for _ in 0..message.u16()? {
            let is_key = message.u8()? & 1 != 0;
            let name = message.name()?;
            let id = message.u32()?;
            let modifier = message.u32()? as i32;
            columns.push(Column {
                name: name.into(),
                kind: Ok(kind_of(id, modifier)),
                is_key,
                id: None,
            });
            typed.push((name, id, modifier));
        }
        // Any other identity flags every column or none, whatever the key.
        self.ordinals = match identity {
            b'd' | b'i' => table.adopt_present(&columns)?,
            _ => table.adopt(&columns)?,
        };
        note_columns(table, &signature(typed.into_iter()));
        Ok(())
    }

    fn image(&self, message: &mut Fields<'_>, table: &Table<'_>) -> Result<Image> {
        let mut image = table.blank();
        if usize::from(message.u16()?) != self.ordinals.len() {
            return Err(malformed());
        }
        for &ordinal in &self.ordinals {
            let (kind, text) = message
                .u8()
                .and_then(|kind| Ok((kind, if kind == b't' { message.value()? } else { None })))?;
            if let Some(ordinal) = ordinal {
                image[ordinal] = (kind != b'u')
                    .then(|| text.map_or(Ok(Value::Null), |text| value_in(table, ordinal, text)))
                    .transpose()?;
            }
        }
        Ok(image)
    }

    fn store(&mut self, table: &mut Table<'_>) -> Result<()> {
        table.writer.set_note(POSITION_NOTE, &self.seen.to_string());
        self.unsafe_blocks.push_back((table.writer.commit()?, self.seen));
        self.stored = self.seen;
        Ok(())
    }

    fn report(&mut self, table: &mut Table<'_>) -> Result<()> {
        if self.heard_at.elapsed() > LONGEST_SILENCE {
            return Err(self.database.wire.lost("it has gone silent"));
        } else if self.seen > self.stored
            && !self.is_in_transaction
            && self.stored_at.elapsed() >= IDLE_INTERVAL
        {
            self.stored_at = Instant::now();
            self.store(table)?;
        }
        let safe = table.writer.safe_block()?;
        while let Some((_, position)) = self.unsafe_blocks.pop_front_if(|(block, _)| *block <= safe)
        {
            self.acknowledged = position;
        }
        const MICROS_TO_2000: i64 = 946_684_800_000_000;
        let position = self.acknowledged.0.to_be_bytes();
        let time = Timestamp::now().as_nanos() / 1_000 - MICROS_TO_2000;
        let wants_answer = self.seen < self.end || self.heard_at.elapsed() >= IDLE_INTERVAL;
        self.reported_at = Instant::now();
        self.database.wire.send_copy(
            &[
                &b"r"[..],
                &position,
                &position,
                &position,
                &time.to_be_bytes(),
                &[wants_answer.into()],
            ]
            .concat(),
        )
    }

    /// A transaction that is cut short comes again.
    fn finish(mut self, table: &mut Table<'_>) -> Result<()> {
        if self.is_in_transaction {
            return Ok(());
        }
        self.store(table)?;
        table.writer.wait_durable()?;
        self.report(table)?;
        self.database.wire.end_copy()
    }
}
