//! The publication, which has the name of the source's slot, and says what the log is to send.

use deltabus_sql::Result;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Postgres;
use super::catalog::Relation;
use super::wire::Wire;
use crate::capture::{Operation, Settings};
use crate::error::fail;

/// The note with the publication's [`fingerprint`] at the last snapshot, or when an event stream began.
pub(super) const PUBLICATION: &str = "publication";
/// What the comment of a publication that a source has made starts with. The source's mark follows.
const COMMENT: &str = "deltabus source ";
const PUBLISHES_SCHEMAS: u32 = 150_000;
const PUBLISHES_GENERATED_COLUMNS: u32 = 180_000;

/// What the source needs published, as `CREATE PUBLICATION` names it.
fn operations(settings: &Settings) -> Vec<&'static str> {
    let truncate = settings.operations.contains(&Operation::Delete).then_some("truncate");
    settings.operations.iter().map(|operation| operation.name()).chain(truncate).collect()
}

/// The mark of the source that has made the publication, if there is one. It is empty if none has left one.
pub(super) fn mark(wire: &mut Wire, name: &str) -> Result<Option<String>> {
    let mut found = wire.rows(&format!(
        "SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = {}",
        escape_literal(name)
    ))?;
    Ok(found.pop().map(|[comment]| comment.strip_prefix(COMMENT).unwrap_or_default().into()))
}

/// The statements that make the publication, in place of any of its name.
pub(super) fn statements(database: &Postgres, settings: &Settings, mark: &str) -> String {
    let name = escape_identifier(&settings.slot.0);
    let tables: Vec<_> = database.relations.iter().map(Relation::own_rows).collect();
    // Such a server refuses updates while a generated column of the replica identity is not published.
    let generated = if database.version >= PUBLISHES_GENERATED_COLUMNS {
        ", publish_generated_columns = stored"
    } else {
        ""
    };
    format!(
        "DROP PUBLICATION IF EXISTS {name}; \
         CREATE PUBLICATION {name} FOR TABLE {} WITH (publish = '{}', publish_via_partition_root = true{generated}); \
         COMMENT ON PUBLICATION {name} IS {}",
        tables.join(", "),
        operations(settings).join(", "),
        escape_literal(&format!("{COMMENT}{mark}"))
    )
}

/// The name of a table that the publication lacks, if any. It is an error if it has only part of one.
pub(super) fn missing_table(
    database: &mut Postgres,
    settings: &Settings,
) -> Result<Option<String>> {
    let name = &settings.slot.0;
    let operations = operations(settings);
    for Relation { id, name: table, .. } in &database.relations {
        let found = database.wire.rows(&format!(
            "SELECT EXISTS (SELECT FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON relnamespace = n.oid AND relname = tablename \
             WHERE t.pubname = p.pubname AND c.oid = {id}::oid), pub{}, \
             EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = {id}::oid AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL) \
             FROM pg_publication p WHERE pubname = {}",
            operations.join(" AND pub"),
            escape_literal(name)
        ))?;
        match found.last().map(|flags: &[String; 3]| flags.each_ref().map(|flag| flag == "t")) {
            None | Some([false, ..]) => return Ok(Some(table.clone())),
            Some([_, false, _]) => fail!(
                "the publication {name} leaves operations out; it needs publish = '{}'",
                operations.join(", ")
            ),
            Some([.., true]) => fail!(
                "the publication {name} selects rows or columns of {table}; it needs the whole table"
            ),
            Some(_) => {}
        }
    }
    Ok(None)
}

/// A text that differs after any change to what is published of the source's tables. It has the transactions
/// that wrote the catalog's rows, so it also differs after a change that was put back.
pub(super) fn fingerprint(database: &mut Postgres, settings: &Settings) -> Result<String> {
    let ids: Vec<_> = database.relations.iter().map(|relation| relation.id.to_string()).collect();
    let schemas = if database.version >= PUBLISHES_SCHEMAS {
        "(SELECT string_agg(format('%s:%s', n.oid, d.xmin), ' ' ORDER BY n.oid, objid) FROM pg_publication_namespace n JOIN pg_depend d ON refobjid = pnnspid \
         WHERE pnpubid = p.oid AND refclassid = 'pg_namespace'::regclass AND classid = 'pg_class'::regclass AND objid IN (TABLE line))"
    } else {
        "NULL"
    };
    let mut found = database.wire.rows(&format!(
        "WITH RECURSIVE line(id) AS (SELECT unnest('{{{ids}}}'::oid[]) UNION SELECT inhparent FROM line JOIN pg_inherits ON inhrelid = id) \
         SELECT md5(concat_ws(' ', '{ids}', p.oid, p.xmin, {schemas}, \
         (SELECT string_agg(format('%s:%s', r.oid, r.xmin), ' ' ORDER BY r.oid) FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid IN (TABLE line)))) \
         FROM pg_publication p WHERE pubname = {}",
        escape_literal(&settings.slot.0),
        ids = ids.join(",")
    ))?;
    Ok(found.pop().map_or("none".into(), |[fingerprint]| fingerprint))
}
