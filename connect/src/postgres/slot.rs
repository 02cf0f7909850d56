//! What a source keeps in the database: a replication slot, and a publication of the same name.

use std::time::Duration;

use deltabus::Stop;
use deltabus_sql::{ConnectorConfig, Creation, POSITION_NOTE, Result};
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Postgres;
use super::lsn::Lsn;
use super::wire::Wire;
use crate::capture::{Database, Operation, Settings, Table};
use crate::error::{error, fail};

/// The note that lists what the source has made, and so drops.
const MADE: &str = "made";
const OLDEST_VERSION: u32 = 130_000;

/// How far the slot has been acknowledged, if it is there. One whose log has been removed is past all.
fn acknowledged(wire: &mut Wire, slot: &str) -> Result<Option<Lsn>> {
    let sql = format!(
        "SELECT confirmed_flush_lsn, wal_status, plugin = 'pgoutput' AND database = current_database() FROM pg_replication_slots WHERE slot_name = {}",
        escape_literal(slot)
    );
    match wire.rows(&sql)?.pop() {
        None => Ok(None),
        Some([_, _, is_usable]) if is_usable != "t" => Err(error!(
            "the slot {slot} is of another database or plugin; choose another 'slot.name'"
        )),
        Some([_, status, _]) if status == "lost" => Ok(Some(Lsn(u64::MAX))),
        Some([position, ..]) => position.parse().map(Some),
    }
}

fn create(wire: &mut Wire, slot: &str) -> Result<Lsn> {
    let [position] = wire.row(&format!(
        "SELECT lsn FROM pg_create_logical_replication_slot({}, 'pgoutput')",
        escape_literal(slot)
    ))?;
    position.parse()
}

fn drop_slot(wire: &mut Wire, slot: &str) -> Result<()> {
    let slot = escape_literal(slot);
    wire.execute(&format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {slot}"))
}

/// What the source needs published, as `CREATE PUBLICATION` names it.
fn operations(settings: &Settings) -> Vec<&'static str> {
    let truncate = settings.operations.contains(&Operation::Delete).then_some("truncate");
    settings.operations.iter().map(|operation| operation.name()).chain(truncate).collect()
}

/// Whether the publication has the table, if there is one. It is an error if it has only part of it.
fn publishes(database: &mut Postgres, settings: &Settings) -> Result<Option<bool>> {
    let name = &settings.slot.0;
    let operations = operations(settings);
    let [publication, id] = [name, &database.id].map(|text| escape_literal(text));
    let found = database.wire.rows(&format!(
        "SELECT EXISTS (SELECT FROM pg_publication_tables t WHERE t.pubname = p.pubname AND format('%I.%I', schemaname, tablename)::regclass = {id}::oid), pub{}, \
         EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = {id}::oid AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL) \
         FROM pg_publication p WHERE pubname = {publication}",
        operations.join(" AND pub")
    ))?;
    match found.last().map(|flags: &[String; 3]| flags.each_ref().map(|flag| flag == "t")) {
        Some([true, false, _]) => Err(error!(
            "the publication {name} leaves operations out; it needs publish = '{}'",
            operations.join(", ")
        )),
        Some([true, _, true]) => Err(error!(
            "the publication {name} selects rows or columns of {}; it needs the whole table",
            database.name
        )),
        found => Ok(found.map(|[has_table, ..]| has_table)),
    }
}

fn check_server(database: &mut Postgres, user: &str) -> Result<()> {
    let [version, level, senders, may_replicate] = database.wire.row(
        "SELECT current_setting('server_version_num'), current_setting('wal_level'), current_setting('max_wal_senders'), \
         rolreplication OR rolsuper OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')) \
         FROM pg_roles WHERE rolname = current_user",
    )?;
    if version.parse().is_ok_and(|version: u32| version < OLDEST_VERSION) {
        fail!("listening needs PostgreSQL 13 or later; use 'mode' = 'polling'");
    } else if level != "logical" {
        fail!("the server has wal_level = {level}; set wal_level = logical and restart it");
    } else if senders == "0" {
        fail!(
            "the server has max_wal_senders = 0; raise it by one for each source, and restart it"
        );
    } else if !database.is_logged {
        fail!("{} is not a table whose changes are logged; use 'mode' = 'polling'", database.name);
    } else if may_replicate != "t" {
        fail!(
            "the role {user} lacks REPLICATION; use ALTER ROLE {} REPLICATION",
            escape_identifier(user)
        );
    }
    Ok(())
}

/// Publishing the updates of a table whose rows have no identity would make its owner's updates fail.
fn check_identity(
    database: &Postgres,
    settings: &Settings,
    has_key: bool,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let advice = format!("use ALTER TABLE {} REPLICA IDENTITY FULL", database.name);
    if database.identity == "f"
        || settings.operations.iter().all(|&operation| operation == Operation::Insert)
    {
        return Ok(());
    } else if !has_key || database.identity == "n" {
        fail!(
            "the log cannot say which row of {} changes; give it a primary key, or {advice}",
            database.name
        );
    } else if settings.is_stream() {
        warnings.push(format!(
            "the before_ columns will have no more than the key; for whole rows, {advice}"
        ));
    }
    Ok(())
}

pub(super) fn prepare(
    database: &mut Postgres,
    settings: &Settings,
    creation: &mut Creation,
) -> Result<()> {
    check_server(database, &settings.endpoint.user)?;
    let has_key = database.columns(0)?.iter().any(|column| column.is_key);
    check_identity(database, settings, has_key, &mut creation.warnings)?;
    database.wire.execute(&format!("SELECT FROM {} LIMIT 0", database.name))?;

    let (slot, is_named) = &settings.slot;
    let mut made = Vec::new();
    let found = acknowledged(&mut database.wire, slot)?;
    if found.is_some() && !is_named {
        fail!("the slot {slot} exists, and may be another bus's; drop it, or give a 'slot.name'");
    }
    match publishes(database, settings)? {
        Some(true) => {}
        Some(false) => {
            fail!(
                "the publication {slot} exists, without the table {}; give another 'slot.name'",
                database.name
            );
        }
        None => {
            database.wire.execute(&format!(
                "CREATE PUBLICATION {} FOR TABLE {}{} WITH (publish = '{}', publish_via_partition_root = true)",
                escape_identifier(slot),
                if database.is_partitioned { "" } else { "ONLY " },
                database.name,
                operations(settings).join(", ")
            ))?;
            made.push("publication");
        }
    }
    let position = match found {
        // Changes from before a publication cannot be decoded with it.
        Some(_) if !made.is_empty() => {
            let sql = format!(
                "SELECT end_lsn FROM pg_replication_slot_advance({}, pg_current_wal_flush_lsn())",
                escape_literal(slot)
            );
            database.wire.row(&sql).and_then(|[position]| position.parse())
        }
        Some(position) => Ok(position),
        None => create(&mut database.wire, slot).inspect(|_| made.push("slot")),
    };
    let position = position.inspect_err(|_| _ = remove_made(settings, &made.join(" ")))?;
    creation
        .notes
        .extend([(MADE.into(), made.join(" ")), (POSITION_NOTE.into(), position.to_string())]);
    Ok(())
}

pub(super) fn remove(settings: &Settings, source: &ConnectorConfig) -> Result<()> {
    let made = source.note(MADE).unwrap_or_default();
    remove_made(settings, made).map_err(|cause| {
        error!(
            "the slot {} could not be dropped, and keeps the log until it is: {cause}",
            settings.slot.0
        )
    })
}

fn remove_made(settings: &Settings, made: &str) -> Result<()> {
    const TRIES: usize = 100;
    let mut wire = Wire::connect(settings, false, Stop::default())?;
    let slot = &settings.slot.0;
    if made.contains("slot") {
        // The server may take a moment to see that the source's connection has ended.
        let is_active = format!(
            "SELECT 1 FROM pg_replication_slots WHERE slot_name = {} AND active",
            escape_literal(slot)
        );
        for _ in 0..TRIES {
            if wire.rows::<0>(&is_active)?.is_empty() {
                break;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        drop_slot(&mut wire, slot)?;
    }
    if made.contains("publication") {
        wire.execute(&format!("DROP PUBLICATION IF EXISTS {}", escape_identifier(slot)))
    } else {
        Ok(())
    }
}

/// Sees to it that the slot has every change after `position`, or else that a snapshot is due. A log
/// that has its `end` before that position is of a server that was restored.
pub(super) fn check(
    database: &mut Postgres,
    settings: &Settings,
    table: &mut Table<'_>,
    position: Lsn,
    end: Lsn,
) -> Result<()> {
    let slot = &settings.slot.0;
    if publishes(database, settings)? != Some(true) {
        fail!(
            "the publication {slot} no longer has the table {}; drop the source and create it again",
            database.name
        );
    }
    let found = acknowledged(&mut database.wire, slot)?;
    if found.is_some_and(|acknowledged| acknowledged <= position) && position <= end {
        return Ok(());
    } else if settings.is_stream() {
        fail!(
            "the slot {slot} is gone or has moved, so changes after {position} are lost; drop the source and create it again"
        );
    }
    // A new slot must not be taken for the old one after a crash.
    table.set_snapshot_due(true);
    table.writer.set_note(POSITION_NOTE, &Lsn::default().to_string());
    table.writer.commit()?;
    table.writer.wait_durable()?;
    if found.is_none_or(|acknowledged| acknowledged == Lsn(u64::MAX)) {
        drop_slot(&mut database.wire, slot)?;
        create(&mut database.wire, slot)?;
    }
    Ok(())
}
