//! Following the slot: a snapshot if one is due, and then each transaction as one block.
//!
//! The server is told only of positions that are stored in a block which is safe. While the tables are idle,
//! the server's own position is stored now and then, so that the slot still lets the log go.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use deltabus::Timestamp;
use deltabus_sql::{POSITION_NOTE, Result};
use postgres_protocol::escape::escape_identifier;

use super::fields::{Fields, malformed};
use super::history::{BEGAN, LAST_COMMIT, SERVER, Server, commit_note};
use super::lsn::Lsn;
use super::pgoutput::{Decoder, Step, needs_whole_rows};
use super::publication::{self, PUBLICATION};
use super::storage::{self, STORAGE};
use super::wire::Wire;
use super::{Postgres, fitness, snapshot};
use crate::capture::{Settings, Tables};
use crate::error::fail;

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// The clock is read once for this many messages.
const MESSAGES_PER_BATCH: u32 = 256;

fn stored_position(tables: &Tables<'_>) -> Result<Lsn> {
    tables.writer.note(POSITION_NOTE).unwrap_or_default().parse()
}

/// The log cannot be followed on. Tables are copied again, and an event stream fails.
fn miss(why: &str, settings: &Settings, tables: &mut Tables<'_>) -> Result<()> {
    if settings.is_stream() {
        fail!("{why}, so changes are lost; create the source again");
    }
    tracing::warn!(cause = why, "the log cannot be followed, so a snapshot is due");
    tables.set_snapshot_due(true);
    Ok(())
}

/// Fails unless the log has all the changes that are made to the tables from now on.
fn check_tables(
    database: &mut Postgres,
    settings: &Settings,
    tables: &mut Tables<'_>,
) -> Result<()> {
    for index in 0..database.relations.len() {
        fitness::check_table(
            database,
            settings,
            index,
            needs_whole_rows(settings, &tables.get(index)),
        )?;
    }
    if let Some(table) = publication::missing_table(database, settings)? {
        fail!(
            "the publication {} no longer has the table {table}; put it back, or create the source again",
            settings.slot.0
        );
    }
    Ok(())
}

/// Says so if the publication is not the one that the source has been reading through.
fn change_of_publication(
    database: &mut Postgres,
    settings: &Settings,
    tables: &mut Tables<'_>,
) -> Result<Option<String>> {
    let present = publication::fingerprint(database, settings)?;
    if tables.writer.note(PUBLICATION).is_some_and(|known| known != present) {
        return Ok(Some(format!("the publication {} has been changed", settings.slot.0)));
    }
    tables.writer.set_note(PUBLICATION, &present);
    Ok(None)
}

pub(super) fn listen(settings: &Settings, tables: &mut Tables<'_>) -> Result<()> {
    let mut monitor = Postgres::open(settings, false, tables.writer.stop())?;
    // No query may run on this before it streams. The server would keep the table's present definition in
    // its caches, and decode older rows with that.
    let mut wire = Wire::connect(settings, true, tables.writer.stop())?;
    let server = Server::of(&mut wire, &mut monitor.wire)?;
    let checked = storage::fingerprint(&mut monitor)?;
    let change = change_of_publication(&mut monitor, settings, tables)?;
    check_tables(&mut monitor, settings, tables)?;
    if !tables.is_snapshot_due() {
        let position = stored_position(tables)?;
        let gap = match server.difference(&mut wire, tables, position)?.or(change) {
            None => server.gap(&mut monitor.wire, settings, tables, position)?,
            gap => gap,
        };
        gap.map_or(Ok(()), |why| miss(&why, settings, tables))?;
    }
    tables.writer.set_note(SERVER, &server.to_note());
    if tables.is_snapshot_due() {
        monitor.wire = wire;
        return snapshot::take(&mut monitor, settings, tables);
    }
    let position = stored_position(tables)?;
    if tables.writer.note(BEGAN).is_none() {
        tables.writer.set_note(BEGAN, &position.to_string());
    }

    let slot = &settings.slot.0;
    wire.execute(&format!(
        "START_REPLICATION SLOT {} LOGICAL {position} (proto_version '1', publication_names '{slot}')",
        escape_identifier(slot)
    ))?;
    let now = Instant::now();
    let mut stream = Stream {
        settings,
        wire,
        end: storage::end_of_log(&mut monitor)?,
        monitor,
        checked,
        decoder: Decoder::new(settings),
        is_in_transaction: false,
        gap: None,
        seen: position,
        stored: position,
        unsafe_blocks: VecDeque::from([(tables.writer.commit()?, position)]),
        acknowledged: Lsn::default(),
        heard_at: now,
        reported_at: now,
        stored_at: now,
        checked_at: now,
    };
    stream.follow(tables)?;
    stream.finish(tables)
}

struct Stream<'a> {
    settings: &'a Settings,
    wire: Wire,
    /// A connection that streams takes no queries, so this one watches the catalog.
    monitor: Postgres,
    /// The fingerprint of the tables when they were last found fit.
    checked: String,
    decoder: Decoder<'a>,
    is_in_transaction: bool,
    /// Why the log cannot be followed on, if so.
    gap: Option<String>,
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

impl Stream<'_> {
    fn follow(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        self.report(tables)?;
        self.check_catalog(tables)?;
        while !tables.writer.is_stopping() && self.gap.is_none() {
            let mut is_idle = false;
            for count in 0..MESSAGES_PER_BATCH {
                match self.wire.try_receive() {
                    Ok(Some((b'd', message))) => self.take(Fields(&message), tables)?,
                    Ok(Some(_)) => return Err(self.wire.lost("it has ended the stream")),
                    Ok(None) => is_idle = true,
                    Err(error) if error.is_transient() => return Err(error),
                    // The server cannot decode what was written while the publication was gone.
                    Err(error) => {
                        self.check_catalog(tables)?;
                        return if self.gap.is_some() { Ok(()) } else { Err(error) };
                    }
                }
                if self.gap.is_some() {
                    return Ok(());
                } else if count == 0 && !is_idle {
                    self.heard_at = Instant::now();
                }
                // A steady trickle never times a read out, and must not keep the reports back.
                if is_idle || !self.wire.has_input() {
                    break;
                }
            }
            if self.seen >= self.end && !self.is_in_transaction {
                if tables.is_snapshot_due() {
                    return Ok(());
                }
                tables.writer.set_caught_up()?;
            }
            if self.reported_at.elapsed() >= REPORT_INTERVAL || is_idle && self.seen < self.end {
                self.report(tables)?;
            }
            if self.checked_at.elapsed() >= IDLE_INTERVAL {
                self.check_catalog(tables)?;
            }
        }
        Ok(())
    }

    fn check_catalog(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        let present = storage::fingerprint(&mut self.monitor)?;
        self.gap = change_of_publication(&mut self.monitor, self.settings, tables)?;
        if present != self.checked || self.gap.is_some() {
            check_tables(&mut self.monitor, self.settings, tables)?;
        }
        if !self.settings.is_stream()
            && !tables.is_snapshot_due()
            && tables.writer.note(STORAGE) != Some(&present)
        {
            tables.set_snapshot_due(true);
            self.end = storage::end_of_log(&mut self.monitor)?;
        }
        self.checked = present;
        self.checked_at = Instant::now();
        Ok(())
    }

    fn take(&mut self, mut message: Fields<'_>, tables: &mut Tables<'_>) -> Result<()> {
        match message.u8()? {
            b'k' if !self.is_in_transaction => self.seen = self.seen.max(Lsn(message.u64()?)),
            b'w' => {
                let body = Fields(message.0.get(24..).ok_or_else(malformed)?);
                match self.decoder.decode(body, &mut self.monitor, tables)? {
                    Step::Begin => self.is_in_transaction = true,
                    Step::Within => {}
                    Step::Commit(end, time) => {
                        self.is_in_transaction = false;
                        self.seen = self.seen.max(end);
                        tables.writer.set_note(LAST_COMMIT, &commit_note(end, time));
                        self.store(tables)?;
                    }
                    Step::Gap(why) => self.gap = Some(why),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn store(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        tables.writer.set_note(POSITION_NOTE, &self.seen.to_string());
        self.unsafe_blocks.push_back((tables.writer.commit()?, self.seen));
        self.stored = self.seen;
        Ok(())
    }

    fn report(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        if self.heard_at.elapsed() > LONGEST_SILENCE {
            return Err(self.wire.lost("it has gone silent"));
        } else if self.seen > self.stored
            && !self.is_in_transaction
            && self.stored_at.elapsed() >= IDLE_INTERVAL
        {
            self.stored_at = Instant::now();
            self.store(tables)?;
        }
        let safe = tables.writer.safe_block()?;
        while let Some((_, position)) = self.unsafe_blocks.pop_front_if(|(block, _)| *block <= safe)
        {
            self.acknowledged = position;
        }
        const MICROS_TO_2000: i64 = 946_684_800_000_000;
        let position = self.acknowledged.0.to_be_bytes();
        let time = Timestamp::now().as_nanos() / 1_000 - MICROS_TO_2000;
        let wants_answer = self.seen < self.end || self.heard_at.elapsed() >= IDLE_INTERVAL;
        self.reported_at = Instant::now();
        self.wire.send_copy(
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

    /// A transaction that is cut short comes again, or is in the next snapshot.
    fn finish(mut self, tables: &mut Tables<'_>) -> Result<()> {
        if let Some(why) = &self.gap {
            tables.writer.roll_back()?;
            miss(why, self.settings, tables)?;
            tables.writer.commit()?;
        } else if self.is_in_transaction {
            return Ok(());
        } else {
            self.store(tables)?;
            tables.writer.wait_durable()?;
            self.report(tables)?;
        }
        self.wire.end_copy();
        Ok(())
    }
}
