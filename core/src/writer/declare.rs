//! Creating tables and event streams, and giving them more fields.

use std::sync::Arc;

use deltabus_journal::codec::Encoder;

use super::Writer;
use crate::catalog::{Catalog, Declaration};
use crate::entry::{Entry, Kind};
use crate::storage::{MAX_CELLS, TableState};
use crate::table::Handle;
use crate::{Dynamic, Error, EventStream, Result, Row, Schema, Table, TableOptions};

const MAX_NAME_BYTES: usize = 255;
const DEFAULT_CAPACITY: usize = 1 << 10;

impl Writer {
    /// A handle of the table of this name, which is created if need be.
    ///
    /// If `R` has more fields at its end than the journal's rows, the table gains them. If it has
    /// fewer, this writer keeps the others as they are. Any other difference is an error.
    pub fn table<R: Row>(&mut self, name: &str) -> Result<Table<R>> {
        self.table_with(name, &TableOptions::default())
    }

    /// The same, with options.
    pub fn table_with<R: Row>(&mut self, name: &str, options: &TableOptions) -> Result<Table<R>> {
        self.declare(name, &Schema::of::<R>()?, true, options).map(Table::new)
    }

    /// The same, for a schema that is known only at run time.
    pub fn dynamic_table(
        &mut self,
        name: &str,
        schema: &Schema,
        options: &TableOptions,
    ) -> Result<Table<Dynamic>> {
        self.declare(name, schema, true, options).map(Table::new)
    }

    /// A handle of the event stream of this name, which is created if need be.
    pub fn event_stream<R: Row>(&mut self, name: &str) -> Result<EventStream<R>> {
        self.event_stream_with(name, &TableOptions::default())
    }

    /// The same, with options. An event stream has no capacity.
    pub fn event_stream_with<R: Row>(
        &mut self,
        name: &str,
        options: &TableOptions,
    ) -> Result<EventStream<R>> {
        self.declare(name, &Schema::of::<R>()?, false, options).map(EventStream::new)
    }

    /// The same, for a schema that is known only at run time.
    pub fn dynamic_event_stream(
        &mut self,
        name: &str,
        schema: &Schema,
        options: &TableOptions,
    ) -> Result<EventStream<Dynamic>> {
        self.declare(name, schema, false, options).map(EventStream::new)
    }

    fn declare(
        &mut self,
        name: &str,
        schema: &Schema,
        kept: bool,
        options: &TableOptions,
    ) -> Result<Handle> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Error::Invalid(format!(
                "{name:?} cannot name a table; use 1 to {MAX_NAME_BYTES} bytes and no control characters"
            )));
        }
        let existing = self.catalog.find(name).cloned();
        let usual = if existing.is_some() { 0 } else { DEFAULT_CAPACITY };
        let capacity = if kept { options.capacity.unwrap_or(usual) } else { 0 };
        let mut wanted = Declaration {
            name: name.into(),
            schema: schema.clone(),
            kept,
            sharded: options.sharded,
            capacity,
        };
        if let Some(existing) = &existing {
            existing.check_schema(schema, kept)?;
            let stored = &existing.declaration;
            if stored.schema.fields().len() > schema.fields().len() {
                wanted.schema = stored.schema.clone();
            }
            wanted.sharded |= stored.sharded;
            wanted.capacity = capacity.max(stored.capacity);
        }
        let out_of_memory = || Error::OutOfMemory { table: name.into(), capacity };
        let reserve = |table: &mut TableState| {
            table.reserve(capacity, !options.fixed).ok_or_else(out_of_memory)
        };

        let id = existing.as_ref().map_or(self.catalog.tables.len() as u32, |table| table.id);
        if existing.is_some_and(|table| table.declaration == wanted) {
            reserve(&mut self.draft.tables[id as usize])?;
        } else {
            // All that can fail comes before the block, so that a failure changes nothing.
            let mut catalog = self.catalog.clone();
            let info = Arc::clone(catalog.declare(id, self.position().block() + 1, wanted)?);
            let mut table = TableState::declared(self.draft.tables.get(id as usize), info);
            reserve(&mut table)?;
            table.reserve_on_trust(table.info.declaration.capacity);
            self.publish_declaration(&catalog, id)?;
            self.catalog = catalog;
            table.take_place_in(&mut self.draft.tables);
        }
        if options.capacity.is_some() {
            self.draft.tables[id as usize].limit = if options.fixed { capacity } else { MAX_CELLS };
        }
        Ok(Handle::new(&self.catalog.tables[id as usize], schema.fields().len()))
    }

    fn publish_declaration(&mut self, catalog: &Catalog, id: u32) -> Result<()> {
        let declaration = &catalog.tables[id as usize].declaration;
        let mut encoder = Encoder::default();
        declaration.encode(&mut encoder);
        let (new, mut payload) = (encoder.into_words(), Vec::new());
        Entry { kind: Kind::Declare, table: id, count: 0, old: &[], new: &new }.write(&mut payload);

        self.journal.reserve(payload.len())?;
        let claim = self.journal.claim();
        let lock = claim.partition().directory().lock()?;
        self.check_name_is_free(declaration)?;
        claim.store_catalog(catalog.encode()).inspect_err(|_| {
            // The new copy may be in place though it could not be synced.
            let _ = claim.store_catalog(self.catalog.encode());
        })?;
        drop(lock);
        // The earliest time is raised to that of the previous block.
        Ok(self.journal.append(i64::MIN, &payload)?)
    }

    fn check_name_is_free(&self, wanted: &Declaration) -> Result<()> {
        let own = self.journal.claim().partition();
        for partition in own.directory().partitions()?.iter().filter(|p| p.name() != own.name()) {
            match Catalog::load(partition, u64::MAX)?.find(&wanted.name) {
                None => {}
                Some(shard) if shard.is_sharded() && wanted.sharded => {
                    shard.check_schema(&wanted.schema, wanted.kept)?;
                }
                Some(_) => {
                    let (table, owner) = (wanted.name.clone(), partition.name().to_string());
                    return Err(Error::TableOwned { table, owner });
                }
            }
        }
        Ok(())
    }
}
