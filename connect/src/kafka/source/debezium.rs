//! Debezium's change events, and those of our own sink.

use std::panic::{AssertUnwindSafe, catch_unwind};

use deltabus::Value;
use deltabus_format::{CONNECTOR, Dialect, Object, Reading};
use rdkafka::Message;
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Headers};
use serde_json::value::RawValue;

use super::change::Change;
use super::rows::Rows;
use super::wrapper::Unwrapper;
use crate::kafka::key::{CONNECTOR_HEADER, SHARD, TRUNCATE};
use crate::runtime::SourceWriter;

type Result<T> = std::result::Result<T, String>;

pub(super) struct Debezium {
    rows: Rows,
    values: Unwrapper,
    placeholder: String,
}

fn object<'a>(parent: &Object<'a>, name: &str) -> Result<Option<Object<'a>>> {
    let parse = |raw: &'a RawValue| Object::parse(raw.get().as_bytes());
    parent.get(name).map(parse).transpose().map_err(|cause| format!("{name}: {cause}"))
}

fn word<'a>(parent: &Object<'a>, name: &str) -> Option<&'a str> {
    parent.get(name)?.get().strip_prefix('"')?.strip_suffix('"')
}

/// The names in the keys of the tombstones that follow a truncate of our own sink, if this is its key.
fn truncated_key(key: Option<&[u8]>) -> Option<Vec<String>> {
    serde_json::from_str(Object::parse(key?).ok()?.get(TRUNCATE)?.get()).ok()
}

impl Debezium {
    pub(super) fn new(rows: Rows, placeholder: String) -> Self {
        Self { rows, values: Unwrapper::default(), placeholder }
    }

    pub(super) fn decode(
        &mut self,
        record: &BorrowedMessage<'_>,
        partitions: usize,
        writer: &SourceWriter,
    ) -> Result<Change> {
        let rows = &self.rows;
        let key = record.key();
        let (payload, schema) = self.values.open(record.payload())?;
        let Some(envelope) = payload.object()? else { return tombstone(rows, record) };
        let source = object(&envelope, "source")?;
        let is_own = source.is_some_and(|source| word(&source, "connector") == Some(CONNECTOR));
        let reading = rows.reading(if is_own { Dialect::Own } else { Dialect::Debezium });
        let event = Event { rows, envelope, reading: reading.with_schema(schema), key };
        let placeholder = (!is_own).then_some(self.placeholder.as_str());

        let (old, mut new) = match word(&event.envelope, "op") {
            Some("c" | "r") => (None, event.after()?),
            Some("u" | "d" | "t") if rows.is_stream => {
                return Err("it changes or deletes rows, and a stream keeps none".into());
            }
            Some("u") => (event.before(placeholder)?, event.after()?),
            Some("d") => {
                let old = event.before(placeholder)?;
                let old =
                    old.map_or_else(|| rows.of_key(key, reading.dialect()), |old| Ok(Some(old)));
                return old?
                    .map(Change::Delete)
                    .ok_or("it deletes a row and has no key for it".into());
            }
            Some("t") => return truncate(rows, key, partitions),
            Some(other) => return Err(format!("its op is {other:?}, and not c, r, u, d or t")),
            None => return Err("it has no op, so it is no change event of Debezium's".into()),
        };
        if new.iter().any(|value| is_placeholder(value, placeholder)) {
            let kept = writer.get(old.as_ref().unwrap_or(&new));
            for (index, field) in rows.fields.iter().enumerate() {
                if is_placeholder(&new[index], placeholder) {
                    new[index] =
                        kept.as_ref().map(|kept| kept[index].clone()).ok_or_else(|| {
                            format!(
                                "{} is unavailable, and the table has no row to take it from",
                                field.name()
                            )
                        })?;
                }
            }
        }
        Ok(Change::Put { old, new })
    }
}

struct Event<'a> {
    rows: &'a Rows,
    envelope: Object<'a>,
    reading: Reading<'a>,
    key: Option<&'a [u8]>,
}

impl Event<'_> {
    fn row(&self, name: &'static str) -> Result<Option<Vec<Value>>> {
        let read = |row| self.rows.row(&row, self.reading.member(name), self.key);
        object(&self.envelope, name)?
            .map(read)
            .transpose()
            .map_err(|cause| format!("{name}: {cause}"))
    }

    fn after(&self) -> Result<Vec<Value>> {
        self.row("after")?.ok_or("it has no after".into())
    }

    /// The old row. Only its key is read if the table has one, since databases log no more than they must.
    fn before(&self, placeholder: Option<&str>) -> Result<Option<Vec<Value>>> {
        if self.rows.are_keyed() {
            let Some(before) = object(&self.envelope, "before")? else { return Ok(None) };
            let key = self.rows.key_in(&before, self.reading.member("before"));
            return key.map_err(|cause| format!("before: {cause}"));
        }
        let is_whole =
            |row: &Vec<Value>| !row.iter().any(|value| is_placeholder(value, placeholder));
        let lack = "a table without a key needs the whole row in before; declare a PRIMARY KEY";
        self.row("before")?.filter(is_whole).map(Some).ok_or(lack.into())
    }
}

fn is_placeholder(value: &Value, placeholder: Option<&str>) -> bool {
    match value {
        Value::Text(text) => placeholder == Some(text),
        Value::Binary(bytes) => placeholder.map(str::as_bytes) == Some(bytes),
        Value::Array(values) => matches!(&values[..], [only] if is_placeholder(only, placeholder)),
        _ => false,
    }
}

fn has_own_header(headers: &BorrowedHeaders) -> bool {
    let is_own = |index| {
        let header = headers.get(index);
        header.key == CONNECTOR_HEADER && header.value == Some(CONNECTOR.as_bytes())
    };
    // rdkafka panics at a name that is not UTF-8, which any producer may write.
    (0..headers.count())
        .any(|index| catch_unwind(AssertUnwindSafe(|| is_own(index))).unwrap_or(false))
}

/// Decodes a tombstone. It repeats a delete, but counts if it has a key, as the delete may be compacted away.
fn tombstone(rows: &Rows, record: &BorrowedMessage<'_>) -> Result<Change> {
    let is_own = record.headers().is_some_and(has_own_header);
    if !rows.are_keyed() || is_own && truncated_key(record.key()).is_some() {
        return Ok(Change::Nothing);
    }
    let dialect = if is_own { Dialect::Own } else { Dialect::Debezium };
    Ok(rows.of_key(record.key(), dialect)?.map_or(Change::Nothing, Change::Delete))
}

fn truncate(rows: &Rows, key: Option<&[u8]>, partitions: usize) -> Result<Change> {
    let names = truncated_key(key).unwrap_or_default();
    let has = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
    if rows.are_keyed() && rows.key_names().all(has) {
        // Each row has its tombstone, in order with that row's other records.
        Ok(Change::Nothing)
    } else if has(SHARD) || partitions > 1 && !names.is_empty() {
        Err(format!(
            "it truncates rows that only their keys tell; declare PRIMARY KEY ({})",
            names.join(", ")
        ))
    } else if partitions > 1 {
        Err("it is a truncate, which has no order against the records of the topic's other partitions".into())
    } else {
        Ok(Change::Truncate)
    }
}
