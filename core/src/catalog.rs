//! The tables and event streams that a partition has declared.
//!
//! Declarations are journaled. The writer also keeps a copy of them all beside the journal, stored
//! just before each is published, so that a reader can start anywhere without replaying, and so
//! that other partitions can see which names are taken.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use deltabus_journal::Partition;
use deltabus_journal::codec::{Decoder, Encoder};

use crate::book::BookKind;
use crate::row::Layout;
use crate::{Dynamic, Error, Result, RowType, Schema, Value};

/// A table or an event stream, as it was declared.
#[derive(Debug)]
pub struct TableInfo {
    pub(crate) id: u32,
    /// Hashes of the partition's name and of the table's, to catch a misplaced handle.
    pub(crate) tag: u64,
    /// The block that holds the declaration.
    pub(crate) block: u64,
    pub(crate) declaration: Declaration,
    pub(crate) layout: Layout,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Declaration {
    pub(crate) name: String,
    pub(crate) schema: Schema,
    /// Whether it is a table, not an event stream.
    pub(crate) kept: bool,
    pub(crate) sharded: bool,
    pub(crate) capacity: usize,
}

impl Declaration {
    pub(crate) fn encode(&self, out: &mut Encoder) {
        out.bytes(self.name.as_bytes()).number(self.kept.into()).number(self.sharded.into());
        self.schema.encode(out.number(self.capacity as u64));
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        Some(Self {
            name: input.text()?.to_owned(),
            kept: input.flag()?,
            sharded: input.flag()?,
            capacity: input.number()?,
            schema: Schema::decode(input)?,
        })
    }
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

    /// Whether it holds a program's own notes, such as a feed's place in its file. The name of such
    /// a table starts with `_`, and tools show it only when asked to.
    pub fn is_bookkeeping(&self) -> bool {
        self.name().starts_with('_')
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
    /// The present declarations, by id.
    pub(crate) tables: Vec<Arc<TableInfo>>,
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
        Self { partition_tag, tables: Vec::new(), history: Vec::new() }
    }

    /// The stored copy, as of the end of `block`.
    pub(crate) fn load(partition: &Partition, block: u64) -> Result<Self> {
        let catalog = partition.catalog(|input| Self::decode(partition, input, block))?;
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

    pub(crate) fn find(&self, name: &str) -> Option<&Arc<TableInfo>> {
        self.tables.iter().find(|table| table.name() == name)
    }

    /// Adds a table, or changes the one with this id.
    pub(crate) fn declare(
        &mut self,
        id: u32,
        block: u64,
        declaration: Declaration,
    ) -> Result<&Arc<TableInfo>> {
        let (name, index) = (&declaration.name, id as usize);
        match self.find(name) {
            None if index == self.tables.len() => {}
            Some(old)
                if old.id == id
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
        let tag = self.partition_tag | hash(name) >> 32;
        let table = Arc::new(TableInfo { id, tag, block, declaration, layout });
        self.history.push(Arc::clone(&table));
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
