//! A connection to the database, and the queries about the captured table.

use deltabus::{Stop, Value};
use deltabus_sql::Result;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::types::{kind_of, value_of};
use super::wire::Wire;
use crate::capture::{Column, Cursor, Database, EachRow, Settings, Table, format_value};
use crate::error::{fail, transient};

pub(crate) struct Postgres {
    pub(super) wire: Wire,
    /// The table's id, and its name as a query writes it.
    pub(super) id: String,
    pub(super) name: String,
    pub(super) is_partitioned: bool,
    /// False for a view, a foreign table and an unlogged one.
    pub(super) is_logged: bool,
    /// The first letter of the table's `REPLICA IDENTITY`.
    pub(super) identity: String,
    /// The table's columns and their types, as they were last read. See [`signature`].
    pub(super) signature: String,
}

/// A text that differs after any `ALTER TABLE` that adds, drops, renames or retypes a column.
pub(super) fn signature<'a>(columns: impl Iterator<Item = (&'a str, u32, i32)>) -> String {
    columns
        .map(|(name, id, modifier)| format!("{name} {id} {modifier}"))
        .collect::<Vec<_>>()
        .join(", ")
}

impl Postgres {
    pub(super) fn open(settings: &Settings, replicates: bool, stop: Stop) -> Result<Self> {
        let mut wire = Wire::connect(settings, replicates, stop)?;
        let schema = settings.tables[0].schema.as_deref().unwrap_or("public");
        let table = &settings.tables[0].name;
        let [schema_text, table_text] = [schema, table].map(escape_literal);
        let found = wire.rows(&format!(
            "SELECT c.oid, n.nspname, c.relname, c.relkind, c.relreplident, c.relkind IN ('r', 'p') AND c.relpersistence = 'p' FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
             WHERE n.nspname IN ({schema_text}, lower({schema_text})) AND c.relname IN ({table_text}, lower({table_text})) \
             AND c.relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY c.relname = {table_text}, n.nspname = {schema_text}"
        ))?;
        let Some([id, schema, table, kind, identity, is_logged]) = found.last().cloned() else {
            fail!("the database has no table {schema}.{table}; check 'table.name'");
        };
        let name = format!("{}.{}", escape_identifier(&schema), escape_identifier(&table));
        Ok(Self {
            wire,
            id,
            name,
            is_partitioned: kind == "p",
            is_logged: is_logged == "t",
            identity,
            signature: String::new(),
        })
    }
}

impl Database for Postgres {
    fn connect(settings: &Settings, stop: Stop) -> Result<Self> {
        Self::open(settings, false, stop)
    }

    /// Generated columns are left out, as they are from the log. A domain is its base type. A deferrable
    /// key is none, since rows may share it for a while; and so is one with a generated column.
    fn columns(&mut self, _: usize) -> Result<Vec<Column>> {
        let is_key = if self.identity == "i" { "indisreplident" } else { "indisprimary" };
        let rows: Vec<[String; 6]> = self.wire.rows(&format!(
            "SELECT attname, atttypid, atttypmod, coalesce(nullif(typbasetype, 0), atttypid), greatest(typtypmod, atttypmod), \
             EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND {is_key} AND indimmediate AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) \
             AND NOT EXISTS (SELECT FROM pg_attribute g WHERE g.attrelid = indrelid AND g.attgenerated <> '' AND g.attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))) \
             FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
             WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum",
            escape_literal(&self.id)
        ))?;
        if rows.is_empty() {
            return Err(transient!("the table {} is gone", self.name));
        }
        let typed =
            |id: &str, modifier: &str| (id.parse().unwrap_or(0), modifier.parse().unwrap_or(-1));
        self.signature = signature(rows.iter().map(|[name, id, modifier, ..]| {
            (name.as_str(), typed(id, modifier).0, typed(id, modifier).1)
        }));
        let column = |[name, _, _, id, modifier, is_key]: [String; 6]| {
            let (id, modifier) = typed(&id, &modifier);
            Column { name, kind: Ok(kind_of(id, modifier)), is_key: is_key == "t", id: None }
        };
        Ok(rows.into_iter().map(column).collect())
    }

    fn read(
        &mut self,
        table: &mut Table<'_>,
        cursor: Option<Cursor<'_>>,
        each: &mut EachRow<'_>,
    ) -> Result<()> {
        let columns = self.columns(0)?;
        let ordinals = table.adopt_present(&columns)?;
        let wanted = || {
            columns
                .iter()
                .zip(&ordinals)
                .filter_map(|(column, ordinal)| Some((column, (*ordinal)?)))
        };
        let (names, ordinals): (Vec<_>, Vec<_>) =
            wanted().map(|(column, ordinal)| (escape_identifier(&column.name), ordinal)).unzip();
        let mut sql = format!(
            "SELECT {} FROM {}{}",
            names.join(", "),
            if self.is_partitioned { "" } else { "ONLY " },
            self.name
        );
        if let Some((name, from)) = cursor {
            let kind = wanted()
                .find(|(column, _)| column.name == name)
                .map(|(_, ordinal)| table.kind(ordinal));
            let name = escape_identifier(name);
            sql.extend(from.zip(kind).map(|(from, kind)| {
                format!(" WHERE {name} >= {}", escape_literal(&format_value(from, kind)))
            }));
            sql += &format!(" ORDER BY {name} NULLS FIRST");
        }
        let width = table.blank().len();
        self.wire.for_each_row(&sql, &mut |texts| {
            let mut row = vec![Value::Null; width];
            for (&ordinal, text) in ordinals.iter().zip(texts) {
                row[ordinal] =
                    text.map_or(Ok(Value::Null), |text| value_in(table, ordinal, text))?;
            }
            each(table, row)
        })
    }
}

pub(super) fn value_in(table: &Table<'_>, ordinal: usize, text: &str) -> Result<Value> {
    value_of(text, table.kind(ordinal)).ok_or_else(|| table.misfit(ordinal, text))
}
