//! Values that the partition `sql` keeps in a bookkeeping table, each as a row with a format version.

use deltabus::{Dynamic, Record, Rows, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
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

    /// The row that stores the value: its key, and its bytes.
    fn to_row(&self) -> Result<[Value; 2]> {
        Ok([self.key().into(), Value::Binary(encode(self, VERSION, Self::WHAT)?)])
    }
}
