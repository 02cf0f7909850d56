//! From a record to a [`Change`]. A record is decoded in full before it is applied, so a bad one does nothing.

use deltabus_format::Dialect;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::change::Change;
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

    /// An error says what is wrong with the record, whose topic has this many `partitions`.
    pub(super) fn decode(
        &mut self,
        record: &BorrowedMessage<'_>,
        partitions: usize,
        writer: &SourceWriter,
    ) -> Result<Change, String> {
        match self {
            Self::External(table) => Ok(Change::Put { old: None, new: table.row(record)? }),
            Self::Json(rows, values) => plain(rows, values, record),
            Self::Debezium(debezium) => debezium.decode(record, partitions, writer),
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
            Ok(Change::Put { old: None, new: rows.row(&object, reading, record.key())? })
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
