//! The tables and event streams that a partition has declared.
//!
//! Declarations are journaled. The writer also keeps a copy of them all beside the journal, stored
//! just before each is published, so that a reader can start anywhere without replaying, and so
//! that other partitions can see which names are taken.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use deltabus_journal::Partition;
use deltabus_support::codec::{Decoder, Encoder};

use crate::book::BookKind;
use crate::declaration::Declaration;
use crate::row::Layout;
use crate::table::Handle;
use crate::{
    Dynamic, Error, EventStream, Result, RowType, Schema, StreamMode, Table, Timestamp, Value,
};

/// A table, an event stream or a table stream, as it was declared.
#[derive(Debug)]
pub struct TableInfo {
    pub(crate) id: u32,
    /// Hashes of the partition's name and of the table's, to catch a misplaced handle. Once the
    /// table is dropped, no handle matches.
    pub(crate) tag: u64,
    /// The block that holds the declaration, and the one that holds its first.
    pub(crate) block: u64,
    pub(crate) since: u64,
    pub(crate) declaration: Declaration,
    pub(crate) layout: Layout,
}

impl TableInfo {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    /// Its fields.
    pub fn schema(&self) -> &Schema {
        &self.declaration.schema
    }

    /// Whether it is an event stream, not a table.
    pub fn is_event_stream(&self) -> bool {
        !self.declaration.kept
    }

    /// Whether other partitions may have a shard of it.
    pub fn is_sharded(&self) -> bool {
        self.declaration.sharded
    }

    /// Whether it holds a program's own notes, such as a feed's place in its file or the offset of
    /// a table stream. Tools show such a table only when asked to. A name that starts with `_` makes one.
    pub fn is_bookkeeping(&self) -> bool {
        self.name().starts_with('_') || self.tracks().is_some()
    }

    /// If it is a table stream, the table that it is on and its mode.
    pub fn tracks(&self) -> Option<(&str, StreamMode)> {
        self.declaration.tracks.as_ref().map(|(table, mode)| (table.as_str(), *mode))
    }

    /// Its number in its partition. A table that takes the name of a dropped one has a new number.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// When it was first declared, by the host's clock.
    pub fn created(&self) -> Timestamp {
        self.declaration.created
    }

    /// See [`TableOptions::retention_days`](crate::TableOptions::retention_days).
    pub fn retention_days(&self) -> Option<u32> {
        self.declaration.retention_days
    }

    /// See [`TableOptions::property`](crate::TableOptions::property).
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.declaration.properties
    }

    /// A handle of it, unless it is an event stream.
    pub fn table(&self) -> Option<Table<Dynamic>> {
        self.declaration.kept.then(|| Table::new(Handle::new(self, self.schema().fields().len())))
    }

    /// A handle of it, if it is an event stream.
    pub fn event_stream(&self) -> Option<EventStream<Dynamic>> {
        let handle = Handle::new(self, self.schema().fields().len());
        self.is_event_stream().then(|| EventStream::new(handle))
    }

    /// Checks that rows of `schema` can stand for this table's, as a table or as an event stream.
    pub(crate) fn check_schema(&self, schema: &Schema, kept: bool) -> Result<()> {
        let name = self.name();
        if kept != self.declaration.kept {
            let (is, not) =
                if kept { ("an event stream", "a table") } else { ("a table", "an event stream") };
            return Err(Error::Invalid(format!("{name} is {is}, not {not}")));
        }
        let wrong = |cause| Error::WrongRowType { table: name.into(), cause };
        schema.check_compatible(self.schema()).map_err(wrong)?;
        if ![BookKind::None, self.layout.book].contains(&Layout::new(schema.clone(), kept).book) {
            return Err(wrong("it has books, and the journal's rows have none".into()));
        }
        Ok(())
    }

    /// Whether its capacity is small, or the stored catalog has the same declaration. That has a
    /// checksum and the ring has none, so one wrong bit there would have replicas touch gigabytes.
    pub(crate) fn has_credible_capacity(&self, partition: &Partition) -> bool {
        const SMALL_WORDS: usize = 1 << 17;
        self.declaration.capacity.saturating_mul(self.layout.words) <= SMALL_WORDS
            || Catalog::load(partition, self.block).is_ok_and(|stored| {
                stored.find(self.name()).is_some_and(|t| t.declaration == self.declaration)
            })
    }

    /// The key of `row`, for a message.
    pub(crate) fn describe_key(&self, mut row: Vec<u64>) -> String {
        row.resize(row.len().max(self.layout.words), 0);
        Value::Struct(Dynamic::decode(&row, &self.layout).key()).to_string()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Catalog {
    pub(crate) partition_tag: u64,
    /// The latest declarations, by id.
    pub(crate) tables: Vec<Arc<TableInfo>>,
    live: Vec<Arc<TableInfo>>,
    /// Every declaration, in the order of the journal.
    history: Vec<Arc<TableInfo>>,
}

fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

impl Catalog {
    pub(crate) fn new(partition: &Partition) -> Self {
        let partition_tag = hash(partition.name().as_str()) << 32;
        Self { partition_tag, tables: Vec::new(), live: Vec::new(), history: Vec::new() }
    }

    /// The stored copy, as of the end of `block`.
    pub(crate) fn load(partition: &Partition, block: u64) -> Result<Self> {
        let catalog =
            partition.catalog(|bytes| Self::decode(partition, &mut Decoder::new(bytes), block))?;
        Ok(catalog.unwrap_or_else(|| Self::new(partition)))
    }

    pub(crate) fn decode(
        partition: &Partition,
        input: &mut Decoder<'_>,
        up_to: u64,
    ) -> Option<Self> {
        let mut catalog = Self::new(partition);
        input.list(|input| {
            let (block, id, declaration) =
                (input.number()?, input.number()?, Declaration::decode(input)?);
            if block <= up_to {
                catalog.declare(id, block, declaration).ok()?;
            }
            Some(())
        })?;
        Some(catalog)
    }

    pub(crate) fn encode(&self) -> Encoder {
        let mut out = Encoder::default();
        out.number(self.history.len() as u64);
        for table in &self.history {
            table.declaration.encode(out.number(table.block).number(table.id.into()));
        }
        out
    }

    /// The tables that are not dropped, in order.
    pub(crate) fn live(&self) -> &[Arc<TableInfo>] {
        &self.live
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Arc<TableInfo>> {
        self.live.iter().find(|table| table.name() == name)
    }

    /// Whether it has declarations that `other`, of the same history, lacks.
    pub(crate) fn is_ahead_of(&self, other: &Self) -> bool {
        self.history.len() > other.history.len()
    }

    /// The error for a name that it lacks.
    pub(crate) fn no_such_table(&self, table: &str, partition: &Partition) -> Error {
        let known = self.live.iter().map(|table| table.name().to_owned()).collect();
        Error::NoSuchTable {
            table: table.into(),
            place: format!("partition {}", partition.name()),
            known,
        }
    }

    /// Adds a table, or changes or drops the one with this id.
    pub(crate) fn declare(
        &mut self,
        id: u32,
        block: u64,
        declaration: Declaration,
    ) -> Result<&Arc<TableInfo>> {
        let (name, index) = (&declaration.name, id as usize);
        match self.find(name) {
            None if index == self.tables.len() && !declaration.dropped => {}
            Some(old)
                if old.id == id
                    && old.declaration.tracks == declaration.tracks
                    && old.schema().fields().len() <= declaration.schema.fields().len() =>
            {
                old.check_schema(&declaration.schema, declaration.kept)?;
            }
            _ => return Err(Error::Invalid(format!("table {name} is declared out of turn"))),
        }
        let layout = Layout::new(declaration.schema.clone(), declaration.kept);
        if layout.book != BookKind::None && layout.variable {
            return Err(Error::Invalid(format!(
                "{name} has books, so it cannot have fields of varying length"
            )));
        }
        let tag = self.partition_tag | if declaration.dropped { 0 } else { hash(name) >> 32 | 1 };
        let since = self.tables.get(index).map_or(block, |old| old.since);
        let table = Arc::new(TableInfo { id, tag, block, since, declaration, layout });
        self.history.push(Arc::clone(&table));
        match self.live.binary_search_by_key(&id, |live| live.id) {
            Ok(at) if table.declaration.dropped => _ = self.live.remove(at),
            Ok(at) => self.live[at] = Arc::clone(&table),
            Err(_) => self.live.push(Arc::clone(&table)),
        }
        match self.tables.get_mut(index) {
            Some(old) => *old = table,
            None => self.tables.push(table),
        }
        Ok(&self.tables[index])
    }
}

impl PartialEq for Catalog {
    fn eq(&self, other: &Self) -> bool {
        self.encode().finish() == other.encode().finish()
    }
}
