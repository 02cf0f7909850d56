//! Values that the partition `sql` keeps in a bookkeeping table, each as a row with a format version.

use deltabus::{Dynamic, Field, Record, Rows, Schema, TableOptions, Type, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlparser::ast::Ident;

use crate::Result;
use crate::database::Database;
use crate::error::fail;
use crate::versioned::{decode, encode};

/// The version of definitions and connections alike, since a definition has a copy of its connection.
const VERSION: u32 = 1;

fn read<T: Stored>(record: Record<'_>) -> Result<T> {
    let Some(Value::Binary(bytes)) = record.get("definition") else {
        fail!("{} is damaged", T::WHAT)
    };
    decode(&bytes, VERSION, T::WHAT)
}

pub(crate) trait Stored: Serialize + DeserializeOwned {
    const TABLE: &str;
    /// What messages call one.
    const WHAT: &str;

    fn key(&self) -> &str;

    /// In the order of their keys.
    fn read_all(rows: Rows<'_, Dynamic>) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = rows.iter().map(read).collect::<Result<_>>()?;
        all.sort_by(|a, b| a.key().cmp(b.key()));
        Ok(all)
    }

    fn all(database: &mut Database) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        if let Some(table) = database.find(&Ident::with_quote('"', Self::TABLE), false)? {
            database
                .with_rows(&table.shards[0], |rows| Self::read_all(rows).map(|read| all = read))?;
        }
        Ok(all)
    }

    /// Writes it in the open block, or removes it.
    fn store(&self, database: &mut Database, is_kept: bool) -> Result<()> {
        let schema = Schema::new([
            Field::new("key", Type::Text).key(),
            Field::new("definition", Type::Binary),
        ])?;
        let transaction = database.writer()?;
        let table = transaction.dynamic_table(
            Self::TABLE,
            &schema,
            &TableOptions::default().capacity(0),
        )?;
        let row = [self.key().into(), Value::Binary(encode(self, VERSION, Self::WHAT)?)];
        Ok(if is_kept {
            transaction.block().upsert(table, &row)
        } else {
            transaction.block().delete(table, &row[..1]).map(drop)
        }?)
    }
}
