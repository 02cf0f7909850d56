//! A delta in the forms that change-capture tools read.

use deltabus::{Delta, Dynamic, Operation, Position, Record, TableInfo, Timestamp};
use serde_json::{Map, Value as Json};

use crate::row_writer::{RowWriter, write_json, write_whole};
use crate::value::record_to_json;

/// The `source.connector` of the envelopes that an [`EnvelopeWriter`] writes.
pub const CONNECTOR: &str = "deltabus";

/// Writes one table's deltas in Debezium's envelope, without its schema. A block is a transaction. Both
/// times are the commit time, so a delta always gives the same text.
#[derive(Debug)]
pub struct EnvelopeWriter {
    rows: RowWriter,
    /// What all envelopes of the block share: from `source` up to the count, from there up to the
    /// operation, and from there on up to the transaction.
    source: Vec<u8>,
    times: Vec<u8>,
    time: Vec<u8>,
    /// The position, in quotes.
    id: Vec<u8>,
}

impl EnvelopeWriter {
    /// A writer for the deltas that `table` has in the block at `position`.
    pub fn new(table: &TableInfo, position: Position, time: Timestamp) -> Self {
        let [source, times, own_time, id] = Default::default();
        let rows = RowWriter::new(table.schema());
        let mut writer = Self { rows, source, times, time: own_time, id };
        writer.move_to(table, position, time);
        writer
    }

    /// Goes on with another block or table.
    pub fn move_to(&mut self, table: &TableInfo, position: Position, at: Timestamp) {
        let Self { rows, source, times, time, id } = self;
        if !rows.is_for(table.schema()) {
            *rows = RowWriter::new(table.schema());
        }
        [&mut *source, times, time, id].into_iter().for_each(Vec::clear);

        // A partition's name has nothing that needs escaping.
        append(id, ["\"", position.partition(), ":"]);
        write_whole(id, position.epoch());
        id.push(b':');
        write_whole(id, position.block());
        id.push(b'"');

        append(source, [r#","source":{"connector":""#, CONNECTOR, r#"","name":""#]);
        append(source, [position.partition(), r#"","table":"#]);
        write_json(source, table.name());
        append(source, [r#","position":"#]);
        source.extend_from_slice(id);
        append(source, [r#","modifyCount":"#]);

        append(time, [r#","ts_ms":"#]);
        write_whole(time, at.as_nanos().div_euclid(1_000_000));
        times.extend_from_slice(time);
        append(times, [r#","ts_ns":"#]);
        write_whole(times, at.as_nanos());
        append(times, [r#"},"op":"#]);
        append(time, [r#","transaction":"#]);
    }

    /// The writer of the table's rows.
    pub fn rows(&mut self) -> &mut RowWriter {
        &mut self.rows
    }

    /// Appends a delta. `order` counts within the block, from 1.
    pub fn delta(&mut self, out: &mut Vec<u8>, delta: &Delta<'_, Dynamic>, order: usize) {
        let operation = match delta.operation() {
            _ if delta.is_truncate() => b't',
            Operation::Insert => b'c',
            Operation::Update => b'u',
            _ => b'd',
        };
        self.start(out, [delta.old(), delta.new()], Some(delta.modify_count()), operation);
        append(out, [r#"{"id":"#]);
        out.extend_from_slice(&self.id);
        append(out, [r#","total_order":"#]);
        write_whole(out, order);
        append(out, ["}}"]);
    }

    /// Appends a row that the table had at the position, as a snapshot's. It has no count and no transaction.
    pub fn row(&mut self, out: &mut Vec<u8>, row: Record<'_>) {
        self.start(out, [None, Some(row)], None, b'r');
        append(out, ["null}"]);
    }

    fn start(
        &mut self,
        out: &mut Vec<u8>,
        rows: [Option<Record<'_>>; 2],
        count: Option<u64>,
        operation: u8,
    ) {
        for (label, row) in [r#"{"before":"#, r#","after":"#].into_iter().zip(rows) {
            append(out, [label]);
            match row {
                Some(row) => self.rows.row(out, row),
                None => append(out, ["null"]),
            }
        }
        out.extend_from_slice(&self.source);
        write_json(out, &count);
        out.extend_from_slice(&self.times);
        out.extend_from_slice(&[b'"', operation, b'"']);
        out.extend_from_slice(&self.time);
    }
}

#[inline]
fn append<const N: usize>(out: &mut Vec<u8>, parts: [&str; N]) {
    parts.into_iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

/// One flat object: the operation, the new row, and the old row with `before_` on its keys. A key that an
/// earlier one has gets a `_` after it, so that no value is lost.
pub(crate) fn key_value(delta: &Delta<'_, Dynamic>) -> Json {
    let mut flat = Map::from_iter([("operation".into(), delta.operation().as_str().into())]);
    for (prefix, record) in [("", delta.new()), ("before_", delta.old())] {
        let Some(Json::Object(row)) = record.map(record_to_json) else { continue };
        for (name, value) in row {
            let mut key = format!("{prefix}{name}");
            while flat.contains_key(&key) {
                key.push('_');
            }
            flat.insert(key, value);
        }
    }
    flat.into()
}
