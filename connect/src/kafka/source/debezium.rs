//! Debezium's change events, and those of our own sink.

use std::panic::{AssertUnwindSafe, catch_unwind};

use deltabus::{Field, Type, Value};
use deltabus_format::{CONNECTOR, Dialect, Object, Reading};
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use serde_json::value::RawValue;

use super::change::{Change, Surroundings, removed_at};
use super::placeholder::Placeholder;
use super::rows::Rows;
use super::wrapper::Unwrapper;
use crate::kafka::key::{CONNECTOR_HEADER, SHARD, TRUNCATE};
use crate::runtime::SourceWriter;

type Result<T> = std::result::Result<T, String>;

pub(super) struct Debezium {
    rows: Rows,
    values: Unwrapper,
    placeholder: Placeholder,
    /// The row that the last change of a key has deleted, and that event's `source`.
    moved: Option<(Vec<Value>, String)>,
}

/// The headers of the delete and of the insert that a change of a key is sent as.
const NEW_KEY: &str = "__debezium.newkey";
const OLD_KEY: &str = "__debezium.oldkey";
/// PostgreSQL moves a row's largest values out of it until 2 kB are left, and so hardly an array of fewer elements.
const LARGE_ARRAY: usize = 16;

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
    pub(super) fn new(rows: Rows, placeholder: Placeholder) -> Self {
        Self { rows, values: Unwrapper::default(), placeholder, moved: None }
    }

    pub(super) fn decode(
        &mut self,
        record: &BorrowedMessage<'_>,
        surroundings: Surroundings,
        writer: &SourceWriter,
    ) -> Result<Change> {
        let rows = &self.rows;
        let key = record.key();
        let Some(event) = Event::of(record, rows, &mut self.values, &self.placeholder)? else {
            return tombstone(rows, record);
        };
        let source = event.envelope.get("source").map_or("", RawValue::get);
        let (old, (mut new, unavailable)) = match word(&event.envelope, "op") {
            Some("c" | "r") => (None, event.after()?),
            Some("u" | "d" | "t") if rows.is_stream => {
                return Err("it changes or deletes rows, and a stream keeps none".into());
            }
            Some("u") => (event.before()?, event.after()?),
            Some("d") => {
                let old = event.before()?;
                let old = old
                    .map_or_else(|| rows.of_key(key, event.reading.dialect()), |old| Ok(Some(old)));
                let old = old?.ok_or("it deletes a row and has no key for it")?;
                if has_header(record, NEW_KEY, None) {
                    self.moved = writer.get(&old).map(|row| (row, source.into()));
                }
                return Ok(event.removal(Change::Delete(old)));
            }
            Some("t") => {
                return truncate(rows, key, surroundings.partitions)
                    .map(|change| event.removal(change));
            }
            Some(other) => return Err(format!("its op is {other:?}, and not c, r, u, d or t")),
            None => return Err("it has no op, so it is no change event of Debezium's".into()),
        };
        let moved =
            self.moved.take_if(|(_, own)| own == source && has_header(record, OLD_KEY, None));
        let kept = || {
            moved
                .as_ref()
                .map(|(row, _)| row.clone())
                .or_else(|| writer.get(old.as_ref().unwrap_or(&new)))
        };
        let is_change = word(&event.envelope, "op") == Some("u") || moved.is_some();
        if is_change && let Some(field) = event.doubtful_null(&new, &unavailable, kept) {
            return Err(format!(
                "{} has become null, which is also what Debezium sends for a large array that is unchanged; set REPLICA IDENTITY FULL",
                field.name()
            ));
        } else if let Some(&first) = unavailable.first() {
            let lack = |why| {
                let name = rows.fields[first].name();
                format!(
                    "{name} is unavailable, and {why}; have the database log whole rows, as with REPLICA IDENTITY FULL"
                )
            };
            if surroundings.may_follow_hidden_change {
                return Err(lack("its last value may have been compacted away"));
            }
            let is_repeat = || event.time_ms().is_some_and(|own| Some(own) <= removed_at(writer));
            let kept = match kept() {
                // A connector that has restarted repeats the changes of rows that it has deleted since.
                None if word(&event.envelope, "op") == Some("u") && is_repeat() => {
                    return Ok(Change::Nothing);
                }
                kept => kept.ok_or_else(|| lack("the table has no row to take it from"))?,
            };
            unavailable.into_iter().for_each(|index| new[index].clone_from(&kept[index]));
        }
        Ok(Change::Put { old, new })
    }

    /// The keys that the record has, in its own key and in its new row.
    pub(super) fn keys(&mut self, record: &BorrowedMessage<'_>) -> Vec<Vec<Value>> {
        let rows = &self.rows;
        let event = Event::of(record, rows, &mut self.values, &self.placeholder).ok().flatten();
        let dialect =
            event.as_ref().map_or(dialect_of_tombstone(record), |event| event.reading.dialect());
        let of_value = event.and_then(|event| {
            rows.key_in(&object(&event.envelope, "after").ok()??, event.reading.member("after"))
                .ok()?
        });
        of_value.into_iter().chain(rows.of_key(record.key(), dialect).ok().flatten()).collect()
    }
}

/// A row, and the columns whose values are unavailable.
type Row = (Vec<Value>, Vec<usize>);

struct Event<'a> {
    rows: &'a Rows,
    envelope: Object<'a>,
    reading: Reading<'a>,
    key: Option<&'a [u8]>,
    /// Our own sink has none.
    placeholder: Option<&'a Placeholder>,
}

impl<'a> Event<'a> {
    /// A tombstone is none.
    fn of(
        record: &'a BorrowedMessage<'_>,
        rows: &'a Rows,
        values: &'a mut Unwrapper,
        placeholder: &'a Placeholder,
    ) -> Result<Option<Self>> {
        let (payload, schema) = values.open(record.payload())?;
        let Some(envelope) = payload.object()? else { return Ok(None) };
        let source = object(&envelope, "source")?;
        let is_own = source.is_some_and(|source| word(&source, "connector") == Some(CONNECTOR));
        let reading = rows.reading(if is_own { Dialect::Own } else { Dialect::Debezium });
        Ok(Some(Self {
            rows,
            envelope,
            reading: reading.with_schema(schema),
            key: record.key(),
            placeholder: (!is_own).then_some(placeholder),
        }))
    }

    fn row(&self, name: &'static str) -> Result<Option<Row>> {
        let reading = self.reading.member(name);
        let read = |row| {
            let unavailable = self
                .placeholder
                .map(|placeholder| self.rows.unavailable(&row, reading, placeholder));
            let unavailable = unavailable.unwrap_or_default();
            self.rows.row(&row, reading, self.key, &unavailable).map(|row| (row, unavailable))
        };
        object(&self.envelope, name)?
            .map(read)
            .transpose()
            .map_err(|cause| format!("{name}: {cause}"))
    }

    /// When the database made the change. Our own sink repeats nothing, so its events need no time.
    fn time_ms(&self) -> Option<i64> {
        self.placeholder?;
        object(&self.envelope, "source").ok()??.get("ts_ms")?.get().parse().ok()
    }

    fn removal(&self, change: Change) -> Change {
        match self.time_ms() {
            Some(at_ms) => Change::Removal(change.into(), at_ms),
            None => change,
        }
    }

    fn after(&self) -> Result<Row> {
        self.row("after")?.ok_or("it has no after".into())
    }

    /// A column whose null may stand for an unchanged value. PostgreSQL's connector has no placeholder for
    /// arrays of most types, and needs one unless the log has the whole old row.
    fn doubtful_null(
        &self,
        new: &[Value],
        unavailable: &[usize],
        kept: impl FnOnce() -> Option<Vec<Value>>,
    ) -> Option<&'a Field> {
        let fields = &self.rows.fields;
        let lacks_placeholder = |kind: &Type| matches!(kind, Type::Array(element) if !matches!(element.kind(), Type::Int(4 | 8) | Type::Text | Type::Binary | Type::Date));
        let is_null = |index: &usize| {
            new[*index] == Value::Null
                && lacks_placeholder(fields[*index].kind())
                && !unavailable.contains(index)
        };
        let mut nulls = (0..fields.len()).filter(is_null).peekable();
        nulls.peek()?;
        object(&self.envelope, "source")
            .ok()?
            .filter(|source| word(source, "connector") == Some("postgresql"))?;
        let before = object(&self.envelope, "before").ok()?;
        let is_logged = |field| {
            let found = before.as_ref().and_then(|before| before.find(field, fields).ok()?);
            found.is_some_and(|(_, raw)| raw.get() != "null")
        };
        let kept = kept()?;
        let was_large =
            |index: usize| matches!(&kept[index], Value::Array(all) if all.len() >= LARGE_ARRAY);
        nulls
            .find(|&index| was_large(index) && !is_logged(&fields[index]))
            .map(|index| &fields[index])
    }

    /// The old row. Only its key is read if the table has one, since databases log no more than they must.
    fn before(&self) -> Result<Option<Vec<Value>>> {
        if self.rows.are_keyed() {
            let Some(before) = object(&self.envelope, "before")? else { return Ok(None) };
            let key = self.rows.key_in(&before, self.reading.member("before"));
            return key.map_err(|cause| format!("before: {cause}"));
        }
        let lack = "a table without a key needs the whole row in before; declare a PRIMARY KEY";
        let whole = self.row("before")?.filter(|(_, unavailable)| unavailable.is_empty());
        whole.map(|(row, _)| Some(row)).ok_or(lack.into())
    }
}

/// Whether the record has a header of this name, and with this value if one is given.
fn has_header(record: &BorrowedMessage<'_>, name: &str, value: Option<&str>) -> bool {
    let Some(headers) = record.headers() else { return false };
    let is_it = |index| {
        let header = headers.get(index);
        header.key == name && value.is_none_or(|value| header.value == Some(value.as_bytes()))
    };
    // rdkafka panics at a name that is not UTF-8, which any producer may write.
    (0..headers.count())
        .any(|index| catch_unwind(AssertUnwindSafe(|| is_it(index))).unwrap_or(false))
}

fn dialect_of_tombstone(record: &BorrowedMessage<'_>) -> Dialect {
    if has_header(record, CONNECTOR_HEADER, Some(CONNECTOR)) {
        Dialect::Own
    } else {
        Dialect::Debezium
    }
}

/// Decodes a tombstone. It repeats a delete, but counts if it has a key, as the delete may be compacted away.
fn tombstone(rows: &Rows, record: &BorrowedMessage<'_>) -> Result<Change> {
    let dialect = dialect_of_tombstone(record);
    if !rows.are_keyed() || dialect == Dialect::Own && truncated_key(record.key()).is_some() {
        return Ok(Change::Nothing);
    }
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
