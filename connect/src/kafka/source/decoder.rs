//! From a record to a [`Change`]. A record is decoded in full before it is applied, so a bad one does nothing.

use deltabus::Value;
use deltabus_format::Dialect;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::change::{Change, Surroundings};
use super::debezium::Debezium;
use super::external::External;
use super::rows::Rows;
use super::wrapper::Unwrapper;
use crate::runtime::SourceWriter;

pub(super) enum Decoder {
    External(External),
    Json(Rows, Unwrapper),
    Debezium(Debezium),
}

impl Decoder {
    pub(super) fn json(rows: Rows) -> Self {
        let values = Unwrapper::for_columns(rows.fields.iter().map(|field| field.name()));
        Self::Json(rows, values)
    }

    /// An error says what is wrong with the record.
    pub(super) fn decode(
        &mut self,
        record: &BorrowedMessage<'_>,
        surroundings: Surroundings,
        writer: &SourceWriter,
    ) -> Result<Change, String> {
        match self {
            Self::External(table) => Ok(Change::Put { old: None, new: table.row(record)? }),
            Self::Json(rows, values) => plain(rows, values, record),
            Self::Debezium(debezium) => debezium.decode(record, surroundings, writer),
        }
    }

    /// The key of each row that the record may be about, as a row, even if the record is bad.
    pub(super) fn keys(&mut self, record: &BorrowedMessage<'_>) -> Vec<Vec<Value>> {
        match self {
            Self::External(_) => Vec::new(),
            Self::Json(rows, values) => {
                let of_value = values.open(record.payload()).ok().and_then(|(payload, schema)| {
                    let reading = rows.reading(Dialect::Plain).with_schema(schema);
                    rows.key_in(&payload.object().ok()??, reading).ok()?
                });
                let of_key = rows.of_key(record.key(), Dialect::Plain).ok().flatten();
                of_value.into_iter().chain(of_key).collect()
            }
            Self::Debezium(debezium) => debezium.keys(record),
        }
    }
}

fn plain(
    rows: &Rows,
    values: &mut Unwrapper,
    record: &BorrowedMessage<'_>,
) -> Result<Change, String> {
    let (payload, schema) = values.open(record.payload())?;
    match payload.object()? {
        Some(object) => {
            let reading = rows.reading(Dialect::Plain).with_schema(schema);
            Ok(Change::Put { old: None, new: rows.row(&object, reading, record.key(), &[])? })
        }
        None if rows.are_keyed() => {
            rows.of_key(record.key(), Dialect::Plain)?.map(Change::Delete).ok_or_else(|| {
                let names = rows.key_names().collect::<Vec<_>>().join(", ");
                format!("it is a tombstone whose key does not have {names}")
            })
        }
        None => Err("it is a tombstone, which only a changelog or a table with a key takes".into()),
    }
}
