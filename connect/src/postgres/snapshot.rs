//! Making the bus's tables equal to the database's at one place in the log.

use deltabus_sql::{POSITION_NOTE, Result};
use postgres_protocol::escape::escape_identifier;

use super::Postgres;
use super::history::{BEGAN, LAST_COMMIT};
use super::layout::{self, LAYOUT};
use super::publication::{self, PUBLICATION};
use super::slot::{self, Slot};
use super::storage::{self, STORAGE};
use crate::capture::{Database, Settings, Tables};
use crate::error::transient;

/// A slot that lasts as long as the connection gives a place in the log, and the rows exactly there.
pub(super) fn take(
    database: &mut Postgres,
    settings: &Settings,
    tables: &mut Tables<'_>,
) -> Result<()> {
    if !matches!(slot::find(&mut database.wire, &settings.slot.0)?, Slot::At(_)) {
        // After a crash, a new slot must not be taken for the old one.
        tables.writer.commit()?;
        tables.writer.wait_durable()?;
        slot::create(&mut database.wire, &settings.slot.0)?;
    }
    let [process] = database.wire.row("SELECT pg_backend_pid()")?;
    let temporary = escape_identifier(&format!("deltabus_snapshot_{process}"));
    database.wire.execute("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
    let [_, position] = database.wire.row(&format!(
        "CREATE_REPLICATION_SLOT {temporary} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"
    ))?;
    lock(database)?;
    for index in 0..database.relations.len() {
        let table = &mut tables.get(index);
        database.copy(table)?;
        let attributes = database.relations[index].attributes(&mut database.wire)?;
        table.set_note(LAYOUT, &layout::to_note(&attributes));
    }
    tables.set_snapshot_due(false);
    tables.writer.set_note(STORAGE, &storage::fingerprint(database)?);
    tables.writer.set_note(PUBLICATION, &publication::fingerprint(database, settings)?);
    tables.writer.set_note(POSITION_NOTE, &position);
    tables.writer.set_note(BEGAN, &position);
    tables.writer.set_note(LAST_COMMIT, "");
    tables.writer.commit()?;
    database.wire.execute("COMMIT")?;
    database.wire.execute(&format!("DROP_REPLICATION_SLOT {temporary}"))
}

/// Keeps the tables from being altered while they are read.
fn lock(Postgres { wire, relations, .. }: &mut Postgres) -> Result<()> {
    for relation in relations.iter() {
        wire.execute(&format!("LOCK TABLE {} IN ACCESS SHARE MODE", relation.name))?;
        // To wait for one table while holding another could make a migration the victim of a deadlock.
        wire.execute("SET LOCAL lock_timeout = '100ms'")?;
        // A table that was rewritten before the lock looks empty to an earlier snapshot.
        let [is_as_it_was] = wire.row(&format!(
            "WITH RECURSIVE {} SELECT coalesce(bool_and(relfilenode = coalesce(pg_relation_filenode(oid), relfilenode)), true) \
             FROM tree JOIN pg_class ON oid = id WHERE relfilenode <> 0",
            relation.tree()
        ))?;
        if is_as_it_was != "t" {
            return Err(transient!("{} was rewritten as its snapshot began", relation.name));
        }
    }
    Ok(())
}
