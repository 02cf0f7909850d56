//! What the server's catalog says of a captured table. None of these queries waits for a lock.

use deltabus_sql::Result;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::fields::number;
use super::types::kind_of;
use super::wire::Wire;
use crate::capture::{Captured, Column};
use crate::error::{fail, transient};

/// A condition on `pg_index` and `pg_attribute` that holds for the columns of the index's key.
const IS_IN_INDEX: &str =
    "attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])";

pub(super) struct Relation {
    pub(super) id: u32,
    /// Its name as a query writes it.
    pub(super) name: String,
    pub(super) is_partitioned: bool,
}

/// A column, which may have been dropped.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Attribute {
    /// It is never used again in its table, and the log's rows have their columns in its order.
    pub(super) number: u16,
    pub(super) name: String,
    /// The id of its type, and that type's modifier.
    pub(super) declared: (u32, i32),
    /// The same of the type under any domains.
    pub(super) base: (u32, i32),
    pub(super) is_generated: bool,
    pub(super) is_dropped: bool,
    pub(super) is_key: bool,
}

/// A table, or a partition of it at any depth.
pub(super) struct Member {
    pub(super) id: u32,
    pub(super) name: String,
    pub(super) is_logged: bool,
    /// Whether it has `REPLICA IDENTITY FULL`.
    pub(super) logs_whole_rows: bool,
    /// Otherwise the columns by which the log tells its rows apart, if any. They are sorted.
    pub(super) identity: Vec<String>,
    /// A column of it that is computed when it is read.
    pub(super) virtual_column: Option<String>,
}

impl Relation {
    pub(super) fn find(wire: &mut Wire, captured: &Captured) -> Result<Self> {
        let schema = captured.schema.as_deref().unwrap_or("public");
        let table = &captured.name;
        let [schema_text, table_text] = [schema, table].map(escape_literal);
        let mut found = wire.rows(&format!(
            "SELECT c.oid, n.nspname, c.relname, c.relkind FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
             WHERE n.nspname IN ({schema_text}, lower({schema_text})) AND c.relname IN ({table_text}, lower({table_text})) \
             AND c.relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY c.relname = {table_text}, n.nspname = {schema_text}"
        ))?;
        let Some([id, schema, table, kind]) = found.pop() else {
            fail!("the database has no table {schema}.{table}; check its name");
        };
        let name = format!("{}.{}", escape_identifier(&schema), escape_identifier(&table));
        Ok(Self { id: number(&id)?, name, is_partitioned: kind == "p" })
    }

    /// The table with its partitions and without any that inherit from it, as a statement names that.
    pub(super) fn own_rows(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.name)
    }

    /// The recursive query `tree(id)`, of the table and all that inherit from it or are its partitions.
    pub(super) fn tree(&self) -> String {
        format!(
            "tree(id) AS (SELECT {}::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = id)",
            self.id
        )
    }

    /// A deferrable key is none, since rows may share it for a while; and so is one with a generated column.
    pub(super) fn attributes(&self, wire: &mut Wire) -> Result<Vec<Attribute>> {
        let id = self.id;
        let rows = wire.rows(&format!(
            "WITH RECURSIVE base(number, id, modifier) AS (SELECT attnum, atttypid, atttypmod FROM pg_attribute WHERE attrelid = {id}::oid AND attnum > 0 \
             UNION ALL SELECT number, typbasetype, greatest(modifier, typtypmod) FROM base JOIN pg_type t ON t.oid = id WHERE typtype = 'd'), \
             key AS (SELECT attnum, attgenerated FROM pg_class c JOIN pg_index ON indrelid = c.oid JOIN pg_attribute ON {IS_IN_INDEX} \
             WHERE c.oid = {id}::oid AND indimmediate AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END) \
             SELECT attnum, attname, atttypid, atttypmod, id, modifier, attgenerated <> '', attisdropped, \
             attnum IN (SELECT attnum FROM key) AND NOT EXISTS (SELECT FROM key WHERE attgenerated <> '') \
             FROM pg_attribute JOIN base ON number = attnum WHERE attrelid = {id}::oid \
             AND NOT EXISTS (SELECT FROM pg_type t WHERE t.oid = id AND typtype = 'd') ORDER BY attnum"
        ))?;
        if rows.is_empty() {
            return Err(transient!("the table {} is gone", self.name));
        }
        let attribute = |row: [String; 9]| {
            Ok(Attribute {
                number: number(&row[0])?,
                name: row[1].clone(),
                declared: (number(&row[2])?, number(&row[3])?),
                base: (number(&row[4])?, number(&row[5])?),
                is_generated: row[6] == "t",
                is_dropped: row[7] == "t",
                is_key: row[8] == "t",
            })
        };
        rows.into_iter().map(attribute).collect()
    }

    pub(super) fn column(&self, attribute: &Attribute) -> Column {
        Column {
            name: attribute.name.clone(),
            kind: Ok(kind_of(attribute.base.0, attribute.base.1)),
            is_key: attribute.is_key,
            id: Some(u64::from(self.id) << 16 | u64::from(attribute.number)),
        }
    }

    /// The columns that are captured. Generated ones are left out, as most servers' logs have to.
    pub(super) fn columns(&self, wire: &mut Wire) -> Result<Vec<Column>> {
        let heirs = format!(
            "SELECT inhrelid::regclass FROM pg_inherits WHERE inhparent = {}::oid",
            self.id
        );
        if !self.is_partitioned
            && let Some([heir]) = wire.rows(&heirs)?.pop()
        {
            fail!(
                "{heir} inherits from {}, whose key does not cover the rows there; make it a partition, or use ALTER TABLE {heir} NO INHERIT {0}",
                self.name
            );
        }
        let mut attributes = self.attributes(wire)?;
        attributes.retain(|attribute| !attribute.is_dropped && !attribute.is_generated);
        Ok(attributes.iter().map(|attribute| self.column(attribute)).collect())
    }

    /// The table itself, and then the partitions that have its rows.
    pub(super) fn members(&self, wire: &mut Wire) -> Result<Vec<Member>> {
        let rows = wire.rows(&format!(
            "WITH RECURSIVE {} SELECT c.oid, c.oid::regclass, relkind = 'p' OR relkind = 'r' AND relpersistence = 'p', relreplident = 'f', \
             (SELECT min(attname::text) FROM pg_attribute v WHERE v.attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped), attname \
             FROM tree JOIN pg_class c ON c.oid = id LEFT JOIN pg_index ON indrelid = c.oid AND indimmediate AND indisvalid \
             AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident) LEFT JOIN pg_attribute ON {IS_IN_INDEX} \
             WHERE c.oid = {id}::oid OR relkind <> 'p' ORDER BY c.oid <> {id}::oid, c.oid",
            self.tree(),
            id = self.id
        ))?;
        let member = |rows: &[[String; 6]]| {
            let [id, name, is_logged, logs_whole_rows, virtual_column, _] = rows[0].clone();
            let mut identity: Vec<_> =
                rows.iter().map(|row| row[5].clone()).filter(|name| !name.is_empty()).collect();
            identity.sort();
            Ok(Member {
                id: number(&id)?,
                name,
                is_logged: is_logged == "t",
                logs_whole_rows: logs_whole_rows == "t",
                identity,
                virtual_column: Some(virtual_column).filter(|name| !name.is_empty()),
            })
        };
        rows.chunk_by(|a, b| a[0] == b[0]).map(member).collect()
    }
}
