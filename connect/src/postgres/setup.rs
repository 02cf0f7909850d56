//! Making and removing what a source keeps in the database: its slot and its publication.
//!
//! Nothing is made until all is checked and the source's definition is stored, with a note of what it is going
//! to make. So a crash leaves nothing that no source owns, and [`set_up`] can be done again.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use deltabus::{Stop, Timestamp};
use deltabus_sql::{ConnectorConfig, Creation, POSITION_NOTE, Result};
use postgres_protocol::escape::escape_identifier;

use super::Postgres;
use super::fitness::{self, takes_old_rows};
use super::history::{BEGAN, SERVER, Server};
use super::layout::{self, LAYOUT};
use super::publication::{self, PUBLICATION};
use super::slot::{self, Slot};
use super::wire::Wire;
use crate::capture::{Settings, note_key};
use crate::error::{error, fail};

/// The note that lists what the source makes, and so drops.
const MADE: &str = "made";
/// The note that tells the source's publication from one that another bus has made under the same name.
const MARK: &str = "mark";
/// The note that an event stream has if its old rows are whole.
pub(super) const WHOLE_ROWS: &str = "whole rows";

fn makes(source: &ConnectorConfig, what: &str) -> bool {
    source.note(MADE).is_some_and(|made| made.contains(what))
}

/// Whether another source has made the publication of this one's name.
fn is_foreign(wire: &mut Wire, settings: &Settings, source: &ConnectorConfig) -> Result<bool> {
    let mark = publication::mark(wire, &settings.slot.0)?;
    Ok(makes(source, "publication")
        && mark.is_some_and(|mark| !mark.is_empty() && Some(&*mark) != source.note(MARK)))
}

fn check_tables(database: &mut Postgres, settings: &Settings, publishes: bool) -> Result<()> {
    for index in 0..database.relations.len() {
        let relation = &database.relations[index];
        let name = relation.name.clone();
        let risks_partitions = relation.is_partitioned && takes_old_rows(settings);
        let has_key = !fitness::key_of(&mut database.wire, relation)?.is_empty();
        if risks_partitions && settings.is_stream() {
            fail!(
                "the log lacks the rows that leave {name} with a partition, so its events can only be inserts; capture it as a table, and read that table's deltas"
            );
        }
        fitness::check_table(database, settings, index, settings.is_stream())?;
        let has_primary_key = format!(
            "SELECT FROM pg_index WHERE indrelid = {}::oid AND indisprimary AND indimmediate",
            database.relations[index].id
        );
        if risks_partitions
            && publishes
            && (!has_key || database.wire.rows::<0>(&has_primary_key)?.is_empty())
        {
            fail!(
                "a new partition of {name} would have no replica identity, so publishing the table would make the updates and deletes there fail; give it a primary key, or make the publication {} yourself",
                settings.slot.0
            );
        }
        database.wire.execute(&format!("SELECT FROM {name} LIMIT 0"))?;
    }
    Ok(())
}

/// Tries all that [`set_up`] will do, and notes what that is. It leaves the database as it is.
pub(super) fn prepare(
    database: &mut Postgres,
    settings: &Settings,
    creation: &mut Creation,
) -> Result<()> {
    fitness::check_server(database, &settings.endpoint.user)?;
    let (name, is_named) = &settings.slot;
    let mut former = settings.predecessor.as_ref();
    if former.map_or(Ok(false), |former| is_foreign(&mut database.wire, settings, former))? {
        former = None;
    }
    let inherits = |what| former.is_some_and(|former| makes(former, what));
    let publishes =
        inherits("publication") || publication::mark(&mut database.wire, name)?.is_none();
    check_tables(database, settings, publishes)?;

    let found = slot::find(&mut database.wire, name)?;
    if found != Slot::Missing && !is_named && former.is_none() {
        fail!("the slot {name} exists, and may be another bus's; drop it, or give a 'slot.name'");
    }
    let made = [("publication", publishes), ("slot", found == Slot::Missing || inherits("slot"))];
    let made: Vec<_> =
        made.into_iter().filter_map(|(what, is_made)| is_made.then_some(what)).collect();
    let needs_another = !settings.is_stream() || matches!(found, Slot::At(_)) && !made.is_empty();
    let needed = usize::from(found == Slot::Missing) + usize::from(needs_another);
    slot::check_are_free(&mut database.wire, needed)?;

    let mark = match former.and_then(|former| former.note(MARK)) {
        Some(mark) => mark.into(),
        None => format!("{:016x}", RandomState::new().hash_one(Timestamp::now().as_nanos())),
    };
    if publishes {
        let statements = publication::statements(database, settings, &mark);
        database.wire.execute(&format!("BEGIN; {statements}; ROLLBACK"))?;
    } else if let Some(table) = publication::missing_table(database, settings)? {
        fail!("the publication {name} exists, without the table {table}; give another 'slot.name'");
    }
    creation.needs_set_up = true;
    creation.notes.extend([(MADE.into(), made.join(" ")), (MARK.into(), mark)]);
    creation.notes.extend(settings.is_stream().then(|| (WHOLE_ROWS.into(), "yes".into())));
    Ok(())
}

/// Makes what [`prepare`] has noted, and gives the notes that say where the source begins.
pub(super) fn set_up(
    settings: &Settings,
    source: &ConnectorConfig,
    stop: Stop,
) -> Result<BTreeMap<String, String>> {
    let name = &settings.slot.0;
    let database = &mut Postgres::open(settings, false, stop.clone())?;
    let server = Server::of(&mut Wire::connect(settings, true, stop)?, &mut database.wire)?;
    if is_foreign(&mut database.wire, settings, source)? {
        fail!("another bus has meanwhile made the publication {name}; give a 'slot.name'");
    } else if makes(source, "publication") {
        let statements =
            publication::statements(database, settings, source.note(MARK).unwrap_or_default());
        // After a crash, this may be long after the checks.
        check_tables(database, settings, true)?;
        database.wire.execute(&statements)?;
    }
    let mut notes = BTreeMap::from([
        (SERVER.into(), server.to_note()),
        (PUBLICATION.into(), publication::fingerprint(database, settings)?),
    ]);
    for (index, relation) in database.relations.iter().enumerate() {
        let attributes = relation.attributes(&mut database.wire)?;
        notes.insert(note_key(LAYOUT, index), layout::to_note(&attributes));
    }
    let position = match slot::find(&mut database.wire, name)? {
        Slot::At(position) if source.note(MADE).is_none_or(str::is_empty) => {
            // The columns were perhaps others there.
            notes.retain(|key: &String, _| !key.starts_with(LAYOUT));
            position
        }
        // Changes from before a publication cannot be decoded with it.
        Slot::At(_) => slot::fresh_start(&mut database.wire)?,
        Slot::Missing | Slot::Lost => slot::create(&mut database.wire, name)?,
    };
    notes.extend([POSITION_NOTE, BEGAN].map(|key| (key.into(), position.to_string())));
    Ok(notes)
}

pub(super) fn remove(settings: &Settings, source: &ConnectorConfig) -> Result<()> {
    let name = &settings.slot.0;
    let removed = Wire::connect(settings, false, Stop::default()).and_then(|mut wire| {
        if is_foreign(&mut wire, settings, source)? {
            return Ok(());
        } else if makes(source, "slot") {
            slot::remove(&mut wire, name)?;
        }
        if makes(source, "publication") {
            wire.execute(&format!("DROP PUBLICATION IF EXISTS {}", escape_identifier(name)))?;
        }
        Ok(())
    });
    removed.map_err(|cause| {
        error!("the slot {name} could not be dropped, and keeps the log until it is: {cause}")
    })
}
