//! Reading one table by its name, whatever its rows are and however many shards it has.

use std::sync::Arc;

use crate::{
    Block, Bus, Delta, Dynamic, Error, Reader, ReaderOptions, Record, Result, Start, TableInfo,
    Timestamp,
};

/// Reads the deltas of one table or event stream, with its shards merged by commit time.
///
/// ```
/// use deltabus::{Bus, Field, Schema, Start, TableOptions, Type};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
/// # let mut writer = bus.writer("reference")?;
/// # let schema = Schema::new([Field::new("name", Type::Text).key()])?;
/// # let desks = writer.dynamic_table("desks", &schema, &TableOptions::default())?;
/// # writer.insert(desks, &["rates".into()])?;
///
/// let (mut reader, mut names) = (bus.table_reader("desks", Start::Oldest)?, Vec::new());
/// while let Some((_block, deltas)) = reader.read()? {
///     names.extend(deltas.filter_map(|delta| delta.new()?.get("name")));
/// }
/// assert_eq!(names, ["rates".into()]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct TableReader {
    bus: Bus,
    table: Arc<TableInfo>,
    shards: Vec<Shard>,
    /// The one partition that its start has selected, if it has.
    only: Option<String>,
    /// A start in the future has earlier blocks after it.
    earliest: Option<Timestamp>,
}

#[derive(Debug)]
struct Shard {
    reader: Reader,
    id: u32,
    /// The last block to read.
    end: u64,
}

impl Bus {
    /// The table or event stream of this name: of its shards, the one with the most fields.
    pub fn table(&self, name: &str) -> Result<Arc<TableInfo>> {
        let shards: Vec<_> = self
            .owners(name)?
            .iter()
            .map(|partition| self.shard(partition, name))
            .collect::<Result<_>>()?;
        Ok(shards
            .into_iter()
            .max_by_key(|shard| shard.schema().fields().len())
            .expect("it has an owner"))
    }

    fn shard(&self, partition: &str, name: &str) -> Result<Arc<TableInfo>> {
        self.tables(partition)?
            .into_iter()
            .find(|table| table.name() == name)
            .ok_or_else(|| dropped(name))
    }

    /// Attaches to each shard of a table, to read what is published now. A start at a position selects its
    /// partition alone.
    pub fn table_reader(&self, name: &str, start: Start) -> Result<TableReader> {
        let only = match start {
            Start::At(position) | Start::After(position) => Some(position.partition().to_owned()),
            _ => None,
        };
        let earliest = if let Start::Time(time) = start { Some(time) } else { None };
        let mut reader = TableReader {
            bus: self.clone(),
            table: self.table(name)?,
            shards: Vec::new(),
            only,
            earliest,
        };
        reader.attach(start)?;
        match &reader.only {
            Some(partition) if reader.shards.is_empty() => Err(Error::Invalid(format!(
                "table {name} has no partition {partition}; check the position"
            ))),
            _ => Ok(reader),
        }
    }

    /// Shows `each` the rows that a table has now, or had at a time. Those of an event stream are its
    /// events until then that are kept. A table is loaded one shard at a time.
    pub fn scan<E: From<Error>>(
        &self,
        name: &str,
        time: Option<Timestamp>,
        mut each: impl FnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let then = time.map(|time| self.positions_as_of(name, time)).transpose()?;
        if self.table(name)?.is_event_stream() {
            let mut reader = self.table_reader(name, Start::Oldest)?;
            while let Some((_, deltas)) =
                reader.read()?.filter(|(block, _)| time.is_none_or(|time| block.time() <= time))
            {
                deltas.filter_map(|delta| delta.new()).try_for_each(&mut each)?;
            }
            return Ok(());
        }
        let starts: Vec<_> = match then {
            Some(positions) => positions
                .into_iter()
                .map(|at| (at.partition().to_owned(), Start::After(at)))
                .collect(),
            None => {
                self.owners(name)?.into_iter().map(|partition| (partition, Start::Now)).collect()
            }
        };
        for (partition, start) in starts {
            let replica = self.replica_with(
                &partition,
                &ReaderOptions::default().name("scan").tables([name]).start(start).frugal(),
            )?;
            let table = replica
                .tables()
                .iter()
                .find(|table| table.name() == name)
                .and_then(|table| table.table());
            table
                .into_iter()
                .flat_map(|table| replica.rows(table).iter())
                .try_for_each(&mut each)?;
        }
        Ok(())
    }
}

fn dropped(name: &str) -> Error {
    Error::Invalid(format!("table {name} has been dropped"))
}

impl TableReader {
    /// The table, as it was when the reader attached.
    pub fn table(&self) -> &Arc<TableInfo> {
        &self.table
    }

    fn attach(&mut self, start: Start) -> Result<()> {
        let name = self.table.name();
        for partition in self.bus.owners(name)? {
            let is_new =
                self.shards.iter().all(|shard| shard.reader.position().partition() != partition);
            if is_new && self.only.as_ref().is_none_or(|only| *only == partition) {
                let reader = self.bus.reader(
                    &partition,
                    &ReaderOptions::default().name("deltas").tables([name]).start(start),
                )?;
                self.shards.push(Shard {
                    id: self.bus.shard(&partition, name)?.id(),
                    end: reader.published()?,
                    reader,
                });
            }
        }
        Ok(())
    }

    /// The next block of any shard, with its deltas to the table, which may be none.
    #[inline]
    pub fn read(
        &mut self,
    ) -> Result<Option<(Block<'_>, impl Iterator<Item = Delta<'_, Dynamic>>)>> {
        let (mut next, is_merging) = (None, self.shards.len() > 1);
        for (index, Shard { reader, end, .. }) in self.shards.iter_mut().enumerate() {
            if reader.position().block() < *end {
                let time =
                    if is_merging { reader.next_time()? } else { Some(Timestamp::default()) };
                next = next.into_iter().chain(time.map(|time| (time, index))).min();
            }
        }
        let Some((_, index)) = next else { return Ok(None) };
        let (id, earliest) = (self.shards[index].id, self.earliest);
        Ok(self.shards[index].reader.read()?.map(|block| {
            let is_due = earliest.is_none_or(|earliest| block.time() >= earliest);
            (
                block,
                block
                    .selected(move |table| table == id && is_due)
                    .map(|(entry, table)| Delta::of(entry, table)),
            )
        }))
    }

    /// Has it go on with blocks as they are published, and with the shards that are new. It fails once the
    /// table has been dropped. This makes system calls, so call it now and then, when there is nothing to read.
    pub fn follow(&mut self) -> Result<()> {
        for Shard { reader, id, .. } in &mut self.shards {
            reader.writer_state()?;
            let is_there = self
                .bus
                .tables(reader.position().partition())?
                .iter()
                .any(|table| table.id() == *id);
            if !is_there && reader.position().block() >= reader.published()? {
                return Err(dropped(self.table.name()));
            }
        }
        match self.attach(Start::Oldest) {
            // Its last blocks are still to be read.
            Err(Error::NoSuchTable { .. }) => {}
            attached => attached?,
        }
        self.shards.iter_mut().for_each(|shard| shard.end = u64::MAX);
        Ok(())
    }
}
