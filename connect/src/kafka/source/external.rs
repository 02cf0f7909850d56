//! An external table, whose rows are records as they are.

use deltabus::{Field, Timestamp, Type, Value};
use deltabus_sql::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::error::fail;
use crate::kafka::key::read_primitive;

const KEY: &str = "key_column";
const VALUE: &str = "value_column";
const TOPIC: &str = "__topic";
const PARTITION: &str = "__partition";
const OFFSET: &str = "__offset";
const TIME: &str = "__timestamp";

pub(super) struct External {
    declared: Vec<Field>,
}

fn is(field: &Field, name: &str) -> bool {
    field.name().eq_ignore_ascii_case(name)
}

fn own_fields() -> [Field; 4] {
    [
        Field::new(TOPIC, Type::Text),
        Field::new(PARTITION, Type::Int(4)),
        Field::new(OFFSET, Type::Int(8)),
        Field::new(TIME, Type::Timestamp).nullable(),
    ]
}

impl External {
    /// `fields` are those that were declared, or all that the table was made with.
    pub(super) fn of(fields: &[Field]) -> Result<Self> {
        let declared = fields.strip_suffix(&own_fields()).unwrap_or(fields);
        let is_allowed = |field: &Field| {
            (is(field, KEY) || is(field, VALUE))
                && matches!(field.kind(), Type::Binary | Type::Text)
                && !field.is_key()
        };
        if !declared.iter().all(is_allowed) || !declared.iter().any(|field| is(field, VALUE)) {
            fail!(
                "an external table on Kafka has {VALUE} and perhaps {KEY}, each binary or text, and no other column or key"
            );
        }
        Ok(Self { declared: declared.into() })
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        [&self.declared[..], &own_fields()].concat()
    }

    pub(super) fn row(&self, record: &BorrowedMessage<'_>) -> Result<Vec<Value>, String> {
        let mut row = Vec::with_capacity(6);
        for field in &self.declared {
            let value = match if is(field, KEY) { record.key() } else { record.payload() } {
                Some(bytes) => read_primitive(field, bytes),
                None if field.is_nullable() => Ok(Value::Null),
                None => Err("it cannot be null".into()),
            };
            row.push(value.map_err(|cause| format!("{}: {cause}", field.name()))?);
        }
        let nanos = record.timestamp().to_millis().and_then(|time| time.checked_mul(1_000_000));
        row.extend([
            record.topic().into(),
            record.partition().into(),
            record.offset().into(),
            nanos.map(Timestamp::from_nanos).into(),
        ]);
        Ok(row)
    }
}

/// A condition that holds from these offsets on, and for all of any later partition. Its depth does not
/// grow with their number, as that of a chain of `OR` would.
pub(super) fn rows_from(starts: &[(String, Vec<i64>)]) -> String {
    let topic = |(name, offsets): &(String, Vec<i64>)| {
        let partition = |(index, offset)| format!("WHEN {index} THEN {offset} ");
        let partitions: String = offsets.iter().enumerate().map(partition).collect();
        let name = name.replace('\'', "''");
        format!("WHEN '{name}' THEN CASE {PARTITION} {partitions}ELSE 0 END ")
    };
    format!("{OFFSET} >= CASE {TOPIC} {}ELSE 0 END", starts.iter().map(topic).collect::<String>())
}
