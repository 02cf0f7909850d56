//! Noticing what changes a table's rows and is not in the log: a rewrite, a new key, another table under its
//! name, and a partition that is truncated, attached, detached or dropped.

use deltabus_sql::Result;
use postgres_protocol::escape::escape_literal;

use super::Postgres;
use super::lsn::Lsn;
use crate::capture::Table;
use crate::error::transient;

/// The note with the table's files and key at the last snapshot.
const STORAGE: &str = "storage";

pub(super) struct Storage {
    files_and_key: String,
    /// Where the log ended when it was looked at.
    pub(super) end: Lsn,
}

impl Storage {
    /// Looks at the table's files. This takes no lock, so it never waits for an `ALTER TABLE`.
    pub(super) fn of(database: &mut Postgres) -> Result<Self> {
        let [is_same_table, files, key, end] = database.wire.row(&format!(
            "WITH RECURSIVE tree(id) AS (SELECT {id}::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id JOIN pg_class c ON c.oid = inhrelid WHERE relispartition) \
             SELECT to_regclass({name})::oid = {id}::oid, \
             (SELECT md5(string_agg(format('%s:%s', oid, relfilenode), ' ' ORDER BY oid)) FROM pg_class JOIN tree ON oid = id), \
             (SELECT indkey FROM pg_index WHERE indrelid = {id}::oid AND indisprimary), \
             CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END",
            id = escape_literal(&database.id),
            name = escape_literal(&database.name),
        ))?;
        if is_same_table != "t" {
            let name = &database.name;
            return Err(transient!("the table {name} was dropped or renamed"));
        }
        Ok(Self { files_and_key: format!("{files} {key}"), end: end.parse()? })
    }

    pub(super) fn store(&self, table: &mut Table<'_>) {
        table.writer.set_note(STORAGE, &self.files_and_key);
    }

    /// Makes a snapshot due if it is not as it was at the last.
    pub(super) fn check(&self, table: &mut Table<'_>) {
        if table.writer.note(STORAGE) != Some(&self.files_and_key) {
            table.set_snapshot_due(true);
        }
    }
}
