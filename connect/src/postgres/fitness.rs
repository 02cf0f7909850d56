//! Whether the server can log all that a source needs, without harm to those who write its tables.
//!
//! Once a table's updates and deletes are published, the server refuses any whose row it cannot identify in
//! the log. So all of this is checked before anything is published, and again whenever the tables change.

use deltabus_sql::Result;
use postgres_protocol::escape::escape_identifier;

use super::Postgres;
use super::catalog::Relation;
use super::wire::Wire;
use crate::capture::{Operation, Settings};
use crate::error::fail;

const OLDEST_VERSION: u32 = 130_000;

pub(super) fn check_server(database: &mut Postgres, user: &str) -> Result<()> {
    let [level, senders, may_replicate] = database.wire.row(
        "SELECT current_setting('wal_level'), current_setting('max_wal_senders'), \
         rolreplication OR rolsuper OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')) \
         FROM pg_roles WHERE rolname = current_user",
    )?;
    if database.version < OLDEST_VERSION {
        fail!("listening needs PostgreSQL 13 or later; use 'mode' = 'polling'");
    } else if level != "logical" {
        fail!("the server has wal_level = {level}; set wal_level = logical and restart it");
    } else if senders == "0" {
        fail!(
            "the server has max_wal_senders = 0; raise it by one for each source, and restart it"
        );
    } else if may_replicate != "t" {
        fail!(
            "the role {user} lacks REPLICATION; use ALTER ROLE {} REPLICATION",
            escape_identifier(user)
        );
    }
    Ok(())
}

/// Whether the source takes updates or deletes, which come with an old row.
pub(super) fn takes_old_rows(settings: &Settings) -> bool {
    settings.operations.iter().any(|&operation| operation != Operation::Insert)
}

/// The sorted columns of the table's key.
pub(super) fn key_of(wire: &mut Wire, relation: &Relation) -> Result<Vec<String>> {
    let columns = relation.columns(wire)?.into_iter();
    let mut key: Vec<_> =
        columns.filter(|column| column.is_key).map(|column| column.name).collect();
    key.sort();
    Ok(key)
}

/// Checks the table with this index, and its partitions. If the source `needs_whole_rows`, a key will not do.
pub(super) fn check_table(
    database: &mut Postgres,
    settings: &Settings,
    index: usize,
    needs_whole_rows: bool,
) -> Result<()> {
    let Postgres { wire, relations, .. } = database;
    let relation = &relations[index];
    let key = key_of(wire, relation)?;
    for member in relation.members(wire)? {
        let name = &member.name;
        let what = if member.id == relation.id {
            name.clone()
        } else {
            format!("the partition {name} of {}", relation.name)
        };
        let full = format!("ALTER TABLE {name} REPLICA IDENTITY FULL");
        if relations.iter().enumerate().any(|(at, other)| at != index && other.id == member.id) {
            fail!("the list of tables has the rows of {what} twice");
        } else if !member.is_logged {
            fail!("{what} is not a table whose changes are logged; use 'mode' = 'polling'");
        } else if !takes_old_rows(settings) {
            continue;
        }
        match (member.logs_whole_rows, member.virtual_column) {
            (true, None) => {}
            (true, Some(column)) => fail!(
                "{what} has REPLICA IDENTITY FULL and the virtual column {column}, so publishing it makes its updates and deletes fail; make that column STORED, or give the table a primary key and REPLICA IDENTITY DEFAULT"
            ),
            _ if needs_whole_rows && settings.is_stream() => fail!(
                "the log lacks the old values of {what}, which events have in their before_ columns; use {full}"
            ),
            _ if key.is_empty() => fail!(
                "the log cannot say which row of {what} changes; give it a primary key, or use {full}"
            ),
            _ if needs_whole_rows || member.identity != key => {
                fail!("the log cannot say which row of {what} changes; use {full}");
            }
            _ => {}
        }
    }
    Ok(())
}
