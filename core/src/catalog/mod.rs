//! The tables and event streams that a partition has declared.
//!
//! Declarations are journaled. The writer also keeps a copy of them all beside the journal, stored
//! just before each is published, so that a reader can start anywhere without replaying, and so
//! that other partitions can see which names are taken.

mod declaration;
mod info;
// This builds on `Catalog`, below.
mod shards;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use deltabus_journal::Partition;
use deltabus_support::codec::{Decoder, Encoder};

pub(crate) use self::declaration::Declaration;
pub use self::declaration::StreamMode;
pub use self::info::TableInfo;
pub(crate) use self::shards::{Shard, find_shards, shards_as_of};
use crate::row::{BookKind, Layout};
use crate::{Error, Result};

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
            let block = input.number()?;
            let id = input.number()?;
            let declaration = Declaration::decode(input)?;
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

    /// Whether a table's capacity is small, or the stored catalog has the same declaration. The catalog has a
    /// checksum and the ring has none, so one wrong bit there would have replicas touch gigabytes.
    pub(crate) fn confirms_capacity(partition: &Partition, table: &TableInfo) -> bool {
        const SMALL_WORDS: usize = 1 << 17;
        table.declaration.capacity.saturating_mul(table.layout.words) <= SMALL_WORDS
            || Self::load(partition, table.block).is_ok_and(|stored| {
                stored.find(table.name()).is_some_and(|t| t.declaration == table.declaration)
            })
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
        let name = &declaration.name;
        let index = id as usize;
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
            let cause = format!("{name} has books, so it cannot have fields of varying length");
            return Err(Error::InvalidSchema { cause });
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
