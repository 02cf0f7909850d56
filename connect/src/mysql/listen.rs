//! A listening source: what is checked when it is created, its snapshots, and its loop over the log.

use std::time::{Duration, Instant};

use deltabus::Stop;
use deltabus_sql::{Creation, POSITION_NOTE, Result};

use super::binlog::Log;
use super::dump::{Dump, FILE_MARK};
use super::layout::{LAYOUT, Layout};
use super::position::BinlogPosition;
use super::statement::Effect;
use super::{Mysql, renames};
use crate::capture::{Database, Settings, Tables, note_key};
use crate::error::{fail, transient};

/// The note that tells the server from another, whose log has other positions.
const ORIGIN: &str = "origin";
/// The note with [`Replication::applied`](super::server::Replication::applied).
const APPLIED: &str = "applied";

/// How often a server that would not log what it replicates is asked whether it does replicate.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The least pause between two snapshots, as a multiple of the time that the first took.
const PAUSE_PER_SNAPSHOT: u32 = 3;
const UNLOGGED: &str = "the server is a replica that leaves what it replicates out of its log; set log_slave_updates = 'ON' there, or capture its primary";

pub(super) fn prepare(
    database: &Mysql,
    settings: &Settings,
    creation: &mut Creation,
) -> Result<()> {
    let origin = database.check_settings()?;
    if settings.server_id.is_some_and(|id| id.to_string() == origin) {
        fail!(
            "'database.server.id' is {origin}, which is the server's own server_id; choose another"
        );
    }
    database.names.iter().try_for_each(|name| database.check_table(name, settings))?;
    let connect = || Mysql::open(settings, Stop::default());
    // All that the source will do is tried, so that a missing privilege shows now.
    database.has_log_at(&database.end()?)?;
    database.check_is_logged(&database.names)?;
    let replication = database.replication()?;
    if replication.is_unlogged {
        fail!("{UNLOGGED}");
    }
    let (position, layouts) = database.with_layouts(|| {
        if settings.is_stream() { database.end() } else { database.begin(&connect) }
    })?;
    database.rows("COMMIT")?;
    layouts.iter().try_for_each(Layout::check_is_logged_plainly)?;
    let dump = connect()?.into_dump(None, &position)?;
    if let Some(id) = settings.server_id.filter(|&id| database.is_id_taken(id)) {
        creation.warnings.push(format!(
            "'database.server.id' is {id}, which another replica has now; the source waits until it is free"
        ));
    }
    check_blind_spots(database, settings, &layouts, &mut creation.warnings)?;
    let layouts = layouts.iter().enumerate();
    creation
        .notes
        .extend(layouts.map(|(index, layout)| (note_key(LAYOUT, index), layout.to_note())));
    creation.notes.extend([
        (POSITION_NOTE.into(), position.to_string()),
        (FILE_MARK.into(), dump.file_mark()),
        (ORIGIN.into(), origin),
        (
            APPLIED.into(),
            replication.applied.filter(|_| !replication.would_log).unwrap_or_default(),
        ),
    ]);
    Ok(())
}

/// What the log will not show costs a table a snapshot each time, and an event stream cannot have it.
fn check_blind_spots(
    database: &Mysql,
    settings: &Settings,
    layouts: &[Layout],
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut spots = Vec::new();
    for ancestor in database.ancestors(&settings.operations)? {
        spots.push((
            format!(
                "the log lacks the changes that the foreign key `{}` cascades from {}",
                ancestor.constraint, ancestor.name
            ),
            "leave 'operation' out, and read the table's deltas",
        ));
    }
    if !database.logs_names()? {
        warnings.extend(settings.is_stream().then(|| {
            "without binlog_row_metadata = 'FULL', the source fails if the columns are altered twice before it has read the rows between".into()
        }));
        for (layout, table) in layouts.iter().zip(&settings.tables) {
            let is_captured = |name: &str| {
                table.columns.is_empty()
                    || table.columns.iter().any(|(own, _)| own.eq_ignore_ascii_case(name))
            };
            let unsure = layout.described.iter().filter(|own| {
                own.representation.may_have_lost_labels() && is_captured(&own.column.name)
            });
            spots.extend(unsure.map(|own| {
                (
                    format!("a label of {} has a ?, which may stand for a character that only binlog_row_metadata = 'FULL' shows", own.column.name),
                    "set that",
                )
            }));
        }
    }
    if let Some((spot, remedy)) = spots.first().filter(|_| settings.is_stream()) {
        fail!("{spot}; {remedy}");
    }
    warnings.extend(
        spots.iter().map(|(spot, _)| format!("{spot}, so each such change takes a snapshot")),
    );
    Ok(())
}

/// Whether the server may have replicated changes, and left them out of its log, since this was last asked.
/// It fails while the server does so.
fn has_hidden_changes(database: &Mysql, tables: &mut Tables<'_>) -> Result<bool> {
    let replication = database.replication()?;
    let has_moved = tables
        .writer
        .note(APPLIED)
        .is_some_and(|noted| Some(noted) != replication.applied.as_deref());
    tables.writer.set_note(
        APPLIED,
        &replication.applied.filter(|_| !replication.would_log).unwrap_or_default(),
    );
    if has_moved || replication.is_unlogged {
        lose_position(tables)?;
    }
    if replication.is_unlogged { Err(transient!("{UNLOGGED}")) } else { Ok(has_moved) }
}

fn lose_position(tables: &mut Tables<'_>) -> Result<()> {
    tables.writer.set_note(ORIGIN, "");
    tables.writer.commit().map(drop)
}

pub(super) fn listen(settings: &Settings, tables: &mut Tables<'_>) -> Result<()> {
    let stop = tables.writer.stop();
    let connect = || Mysql::open(settings, stop.clone());
    let mut database = connect()?;
    let origin = database.check_settings()?;
    let end = database.end()?;
    database.check_is_logged(&database.names)?;
    has_hidden_changes(&database, tables)?;
    let position: BinlogPosition = tables.writer.note(POSITION_NOTE).unwrap_or_default().parse()?;
    let is_lost = tables.writer.note(ORIGIN) != Some(&origin) || !database.has_log_at(&position)?;
    if is_lost && settings.is_stream() {
        fail!(
            "the log after {position} is gone or lacks what was replicated, or the server is another; \
             see binlog_expire_logs_seconds and log_slave_updates, and create the source again"
        );
    }
    let started = Instant::now();
    let mut rested_at = started;
    let dump = if is_lost || tables.is_snapshot_due() {
        let dump = take_snapshot(
            settings,
            &mut database,
            Some(&position).filter(|_| !is_lost),
            &origin,
            tables,
        )?;
        rested_at = Instant::now() + started.elapsed() * PAUSE_PER_SNAPSHOT;
        dump
    } else {
        connect()?.into_dump(settings.server_id, &position)?
    };
    if tables.writer.note(FILE_MARK).is_some_and(|mark| dump.contradicts(mark)) {
        return lose_position(tables);
    }
    let mut log = Log::new(settings, &database, dump, tables)?;
    let watch = (!database.replication()?.would_log).then_some(database);
    let mut watched_at = Instant::now();
    loop {
        if log.is_between_transactions() {
            if tables.is_snapshot_due() {
                log.store(tables)?;
                tables.writer.sleep(rested_at.saturating_duration_since(Instant::now()));
                return Ok(());
            } else if log.position().has_reached(&end) {
                tables.writer.set_caught_up()?;
            }
            if let Some(watch) = watch.as_ref().filter(|_| watched_at.elapsed() >= WATCH_INTERVAL) {
                if has_hidden_changes(watch, tables)? {
                    return Ok(());
                }
                watched_at = Instant::now();
            }
        }
        // A stop is an error here, and a transaction that it cuts short comes again.
        log.take_next(tables)?;
    }
}

/// Takes a snapshot, and gives the log after it. The log is opened first, so that the server cannot purge it.
fn take_snapshot(
    settings: &Settings,
    database: &mut Mysql,
    earliest: Option<&BinlogPosition>,
    origin: &str,
    tables: &mut Tables<'_>,
) -> Result<Dump> {
    tables.set_snapshot_due(true);
    let stop = tables.writer.stop();
    let connect = || Mysql::open(settings, stop.clone());
    let (position, layouts) = database.begin_snapshot(earliest, &connect)?;
    let dump = connect()?.into_dump(settings.server_id, &position)?;
    let is_altered = |(index, layout): (usize, &Layout)| {
        tables.writer.note(&note_key(LAYOUT, index)) != Some(&layout.to_note())
    };
    // The part of the log that the snapshot passes over may rename columns.
    if let Some(earliest) = earliest.filter(|earliest| !earliest.has_reached(&position))
        && layouts.iter().enumerate().any(is_altered)
    {
        let mut passed = connect()?.into_dump(None, earliest)?;
        if tables.writer.note(FILE_MARK).is_none_or(|mark| !passed.contradicts(mark)) {
            while let Some(statement) = passed.next_statement(&position)? {
                for (index, name) in database.names.iter().enumerate() {
                    if let Some(Effect::ChangesColumns(pairs)) = statement.effect_on(name) {
                        renames::record(&pairs, &mut tables.get(index));
                    }
                }
            }
        }
    }
    tables.writer.set_note(ORIGIN, origin);
    tables.writer.set_note(FILE_MARK, &dump.file_mark());
    tables.writer.set_note(POSITION_NOTE, &position.to_string());
    for (index, layout) in layouts.iter().enumerate() {
        let table = &mut tables.get(index);
        table.set_note(LAYOUT, &layout.to_note());
        database.copy(table)?;
    }
    database.rows("COMMIT")?;
    tables.set_snapshot_due(false);
    tables.writer.commit().map(|_| dump)
}
