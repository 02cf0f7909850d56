//! Values that the partition `sql` keeps in a bookkeeping table, each as a row with a format version.

use deltabus::{Dynamic, Field, Record, Rows, Schema, TableOptions, Type, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlparser::ast::Ident;

use crate::Result;
use crate::database::Database;
use crate::error::{error, fail};

const VERSION: u32 = 1;

/// Fails unless `bytes` start with the version that this build has, and gives the rest.
pub(crate) fn after_version<'a>(bytes: &'a [u8], supported: u32, what: &str) -> Result<&'a [u8]> {
    match postcard::take_from_bytes::<u32>(bytes) {
        Ok((version, rest)) if version == supported => Ok(rest),
        Ok((version, _)) => fail!(
            "{what} has format version {version} and this build reads {supported}; upgrade deltabus"
        ),
        Err(cause) => fail!("{what} is damaged: {cause}"),
    }
}

fn read<T: Stored>(record: Record<'_>) -> Result<T> {
    let Some(Value::Binary(bytes)) = record.get("definition") else {
        fail!("{} is damaged", T::WHAT)
    };
    postcard::from_bytes(after_version(&bytes, VERSION, T::WHAT)?)
        .map_err(|cause| error!("{} is damaged: {cause}", T::WHAT))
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
        let bytes = postcard::to_stdvec(&(VERSION, self))
            .map_err(|cause| error!("cannot write {}: {cause}", Self::WHAT))?;
        let row = [self.key().into(), Value::Binary(bytes)];
        Ok(if is_kept {
            transaction.block().upsert(table, &row)
        } else {
            transaction.block().delete(table, &row[..1]).map(drop)
        }?)
    }
}
