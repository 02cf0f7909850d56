//! The records that a batch becomes.

use std::io::Write;

use deltabus::{Delta, Dynamic, Record, TableInfo};
use deltabus_format::{CONNECTOR, EnvelopeWriter};
use deltabus_sql::Result;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::sender::Sender;
use crate::error::fail;
use crate::kafka::format::Format;
use crate::kafka::key::{CONNECTOR_HEADER, Key, ROW_ID, SHARD, TRUNCATE, write_primitive};
use crate::kafka::topic::Topic;
use crate::runtime::SinkBatch;

/// Where a sink's records go, and how they are encoded.
pub(super) struct Destination {
    pub(super) topic: Topic,
    pub(super) format: Format,
    pub(super) key: Key,
}

/// Encodes records. It keeps its buffers from one batch to the next, so that a record needs no new memory.
pub(super) struct Records<'a> {
    destination: &'a Destination,
    /// How many partitions a table's keys are spread over.
    spread: Option<usize>,
    /// The writer of values, and the indexes of the key's columns, which no change of a schema moves.
    writer: Option<(EnvelopeWriter, Vec<usize>)>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Records<'a> {
    pub(super) fn new(destination: &'a Destination, spread: Option<usize>) -> Self {
        Self { destination, spread, writer: None, key: Vec::new(), value: Vec::new() }
    }

    pub(super) fn send(&mut self, batch: SinkBatch<'_>, sender: &mut Sender) -> Result<()> {
        let Self { destination, spread, writer, key, value } = self;
        let table = batch.table();
        let position = batch.position();
        let time = batch.time();
        let (writer, columns) = writer.get_or_insert_with(|| {
            (
                EnvelopeWriter::new(table, position, time),
                destination.key.indexes(table.schema().fields()),
            )
        });
        writer.move_to(table, position, time);
        // Keys are per shard, so two shards may have the same.
        let shard = (table.is_sharded() && !table.is_event_stream()).then(|| position.partition());
        if shard.is_some() && destination.key.is_primitive {
            fail!("a sharded table cannot have a primitive key, which names no shard");
        }
        let mut encoder = Encoder {
            destination,
            spread: *spread,
            sender,
            writer,
            table,
            columns,
            shard,
            key,
            value,
        };
        encoder.batch(batch).map_err(|cause| {
            if cause.is_transient() { cause } else { cause.within(format!("sending {position}")) }
        })
    }
}

/// The sending of one batch.
struct Encoder<'a> {
    destination: &'a Destination,
    spread: Option<usize>,
    sender: &'a mut Sender,
    writer: &'a mut EnvelopeWriter,
    table: &'a TableInfo,
    columns: &'a [usize],
    shard: Option<&'a str>,
    key: &'a mut Vec<u8>,
    value: &'a mut Vec<u8>,
}

impl Encoder<'_> {
    fn batch(&mut self, batch: SinkBatch<'_>) -> Result<()> {
        let rows = || batch.rows().into_iter().flat_map(|rows| rows.iter());
        if batch.block().is_none() {
            return rows().try_for_each(|row| self.first_row(row));
        }
        for (delta, order) in batch.deltas().zip(1..) {
            if let Some(row) = delta.new().or_else(|| delta.old()) {
                self.change(&delta, row, order)?;
                continue;
            }
            self.truncate(&delta, order)?;
            let earlier = batch.deltas().take(order - 1).filter_map(|delta| delta.new());
            for row in rows().chain(earlier) {
                let has_key = self.write_key(row);
                self.tombstone(has_key)?;
            }
        }
        Ok(())
    }

    fn first_row(&mut self, row: Record<'_>) -> Result<()> {
        let has_key = self.write_key(row);
        self.value.clear();
        match self.destination.format {
            Format::Debezium => self.writer.row(self.value, row),
            Format::Json => self.writer.rows().row(self.value, row),
        }
        self.record(has_key)
    }

    /// `row` is the new one, or else the old.
    fn change(&mut self, delta: &Delta<'_, Dynamic>, row: Record<'_>, order: usize) -> Result<()> {
        let has_key = self.write_key(row);
        let is_delete = delta.new().is_none();
        self.value.clear();
        match self.destination.format {
            Format::Debezium => self.writer.delta(self.value, delta, order),
            Format::Json if is_delete => return self.tombstone(has_key),
            Format::Json => self.writer.rows().row(self.value, row),
        }
        self.record(has_key)?;
        if is_delete { self.tombstone(has_key) } else { Ok(()) }
    }

    /// A compacted topic takes no record without a key. So the truncate has one, and its own tombstone.
    fn truncate(&mut self, delta: &Delta<'_, Dynamic>, order: usize) -> Result<()> {
        if self.destination.format == Format::Json {
            return Ok(());
        }
        let columns = self.destination.key.columns.iter().map(String::as_str);
        let others = [self.columns.is_empty().then_some(ROW_ID), self.shard.map(|_| SHARD)];
        let names: Vec<_> = columns.chain(others.into_iter().flatten()).collect();
        *self.key = format!("{{\"{TRUNCATE}\":{}", serde_json::Value::from(names)).into();
        self.end_key();
        self.value.clear();
        self.writer.delta(self.value, delta, order);
        self.record(true)?;
        self.tombstone(true)
    }

    /// Encodes the row's key, and tells whether the record has one.
    fn write_key(&mut self, row: Record<'_>) -> bool {
        self.key.clear();
        match (self.columns, row.id().filter(|_| !self.table.is_event_stream())) {
            (&[index], _) if self.destination.key.is_primitive => {
                let mut value = deltabus::Value::Null;
                row.read(index, &mut value);
                write_primitive(self.key, row.schema().fields()[index].kind(), &value);
                return value != deltabus::Value::Null;
            }
            ([], None) => return false,
            ([], Some(id)) => _ = write!(self.key, "{{\"{ROW_ID}\":{}", id.get()),
            (columns, _) => {
                self.key.push(b'{');
                self.writer.rows().members(self.key, row, columns);
            }
        }
        self.end_key();
        true
    }

    fn end_key(&mut self) {
        if let Some(shard) = self.shard {
            // A partition's name has nothing that needs escaping.
            for part in [",\"", SHARD, "\":\"", shard, "\""] {
                self.key.extend_from_slice(part.as_bytes());
            }
        }
        self.key.push(b'}');
    }

    /// The partition that Kafka's Java client would give the key, if the topic had never been widened.
    fn partition(&self) -> Option<i32> {
        let hash = || murmur2::murmur2(self.key, murmur2::KAFKA_SEED).cast_signed() & i32::MAX;
        self.spread.map(|count| hash() % count as i32)
    }

    fn record(&mut self, has_key: bool) -> Result<()> {
        let record = BaseRecord::to(&self.destination.topic.name).payload(&self.value[..]);
        self.sender.send(BaseRecord {
            key: has_key.then_some(&self.key[..]),
            partition: self.partition(),
            ..record
        })
    }

    fn tombstone(&mut self, has_key: bool) -> Result<()> {
        let mut record = BaseRecord::to(&self.destination.topic.name);
        record.partition = self.partition();
        record.key = has_key.then_some(&self.key[..]);
        if self.destination.format == Format::Debezium {
            let header = Header { key: CONNECTOR_HEADER, value: Some(CONNECTOR) };
            record.headers = Some(OwnedHeaders::new_with_capacity(1).insert(header));
        }
        self.sender.send(record)
    }
}
