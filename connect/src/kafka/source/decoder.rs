//! What a record does to the relation. That is worked out in full first, so a bad one does nothing.

use deltabus::Value;
use deltabus_format::Dialect;
use deltabus_sql::Feed;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::debezium::Debezium;
use super::external::External;
use super::rows::Rows;
use super::wrapper::Unwrapper;

pub(super) enum Change {
    Nothing,
    Put { old: Option<Vec<Value>>, new: Vec<Value> },
    Delete(Vec<Value>),
    Truncate,
}

impl Change {
    /// A row that is to go may be missing: the source may have started after its record.
    pub(super) fn apply(self, feed: &mut Feed) -> deltabus_sql::Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Put { old, new } => feed.put(old.as_deref(), &new).map(drop),
            Self::Delete(old) => feed.delete(&old).map(drop),
            Self::Truncate => feed.truncate(),
        }
    }
}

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
        feed: &Feed,
    ) -> Result<Change, String> {
        match self {
            Self::External(table) => Ok(Change::Put { old: None, new: table.row(record)? }),
            Self::Json(rows, values) => plain(rows, values, record),
            Self::Debezium(debezium) => debezium.decode(record, partitions, feed),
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
