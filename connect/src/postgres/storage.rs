//! Noticing what changes a table's rows and is not in the log: a rewrite, a new key, a column that comes or
//! goes, an enum's label, another table under its name, and a partition that is truncated, attached, detached
//! or dropped.

use deltabus_sql::Result;
use postgres_protocol::escape::escape_literal;

use super::Postgres;
use super::lsn::Lsn;
use crate::error::transient;

/// The note with the tables' [`fingerprint`] at the last snapshot.
pub(super) const STORAGE: &str = "storage";

/// Where the log ends now.
pub(super) fn end_of_log(database: &mut Postgres) -> Result<Lsn> {
    let [end] = database.wire.row(
        "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END",
    )?;
    end.parse()
}

/// A text that differs after any such change. For partitions and labels it has the transactions that wrote
/// the catalog's rows, so it also differs after one that was put back. This takes no lock, so it never waits
/// for an `ALTER TABLE`.
pub(super) fn fingerprint(database: &mut Postgres) -> Result<String> {
    let mut all = Vec::new();
    for relation in &database.relations {
        let [is_same_table, own] = database.wire.row(&format!(
            "WITH RECURSIVE {tree}, \
             types(id) AS (SELECT reltype FROM pg_class WHERE oid = {id}::oid UNION SELECT part FROM types JOIN pg_type t ON t.oid = id, LATERAL ( \
             VALUES (typbasetype), (typelem) UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 \
             UNION ALL SELECT rngsubtype FROM pg_range r WHERE typtype IN ('r', 'm') AND t.oid IN (rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid)) parts(part)) \
             SELECT to_regclass({name})::oid = {id}::oid, md5(concat_ws('/', \
             (SELECT string_agg(concat_ws(':', c.oid, relfilenode, relreplident, i.xmin), ' ' ORDER BY c.oid, inhparent) FROM tree JOIN pg_class c ON c.oid = id LEFT JOIN pg_inherits i ON inhrelid = id), \
             (SELECT string_agg(concat_ws(':', indrelid, indkey, indisreplident), ' ' ORDER BY indrelid, indisprimary) FROM tree JOIN pg_index ON indrelid = id WHERE indisprimary OR indisreplident), \
             (SELECT string_agg(concat_ws(':', attnum, quote_ident(attname), atttypid, atttypmod, attgenerated), ' ' ORDER BY id, attnum) FROM types JOIN pg_type t ON t.oid = id JOIN pg_attribute ON attrelid = typrelid WHERE attnum > 0), \
             (SELECT string_agg(concat_ws(':', e.oid, e.xmin), ' ' ORDER BY e.oid) FROM types JOIN pg_enum e ON enumtypid = id)))",
            tree = relation.tree(),
            id = relation.id,
            name = escape_literal(&relation.name),
        ))?;
        if is_same_table != "t" {
            return Err(transient!("the table {} was dropped or renamed", relation.name));
        }
        all.push(own);
    }
    Ok(all.join(" "))
}
