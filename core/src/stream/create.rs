//! Creating a table stream.

use super::Offset;
use crate::catalog::{find_shards, shards_as_of};
use crate::writer::Relation;
use crate::{
    Error, Result, Schema, StreamMode, Table, TableOptions, TableStream, Timestamp, Transaction,
    Writer,
};

/// How a table stream is created.
#[derive(Clone, Debug)]
pub struct StreamOptions {
    mode: StreamMode,
    initial: bool,
    as_of: Option<Timestamp>,
    table: TableOptions,
}

impl StreamOptions {
    /// A stream of the changes from now on.
    pub fn new(mode: StreamMode) -> Self {
        Self { mode, initial: false, as_of: None, table: TableOptions::default().capacity(0) }
    }

    /// Makes the stream also yield the rows that the table had at its start, as inserts, until it is
    /// first consumed.
    pub fn show_initial_rows(self) -> Self {
        Self { initial: true, ..self }
    }

    /// Starts after the last block whose commit time is `time` or earlier.
    pub fn as_of(self, time: Timestamp) -> Self {
        Self { as_of: Some(time), ..self }
    }

    /// Sets a property, which is journaled for tools to read.
    pub fn property(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { table: self.table.property(key, value), ..self }
    }
}

impl Transaction {
    /// Creates a table stream in the open block, as [`Writer::create_table_stream`] does.
    ///
    /// # Errors
    /// As for [`Writer::create_table_stream`].
    pub fn create_table_stream(
        &mut self,
        name: &str,
        table: &str,
        options: &StreamOptions,
    ) -> Result<TableStream> {
        self.step(|writer| writer.stage_table_stream(name, table, options))
    }
}

impl Writer {
    /// Creates a table stream on a table or an event stream of any partition, to be consumed in this
    /// one. If it is there already, on that table and in that mode, it keeps its offset.
    ///
    /// # Errors
    /// [`Error::MemoryOnly`], [`Error::NoSuchTable`], those of
    /// [`Bus::positions_as_of`](crate::Bus::positions_as_of) for a start at a time, and those of
    /// [`table`](Self::table) for the name.
    pub fn create_table_stream(
        &mut self,
        name: &str,
        table: &str,
        options: &StreamOptions,
    ) -> Result<TableStream> {
        self.bookkeeping_block(|writer| writer.stage_table_stream(name, table, options))
    }

    fn stage_table_stream(
        &mut self,
        name: &str,
        table: &str,
        options: &StreamOptions,
    ) -> Result<TableStream> {
        let offsets = match self.catalog.find(name) {
            Some(_) => Vec::new(),
            None => self.first_offsets(table, options)?,
        };
        let relation = Relation::TableStream(table, options.mode);
        let stream =
            Table::new(self.stage(name, &Schema::of::<Offset>()?, relation, &options.table)?);
        offsets.into_iter().try_for_each(|offset| self.open_block().move_offset(stream, offset))?;
        self.table_stream(name)
    }

    fn first_offsets(&self, table: &str, options: &StreamOptions) -> Result<Vec<Offset>> {
        let invalid = |message: String| Err(Error::Invalid(message));
        let directory = self.partition().directory();
        if !directory.config().archive {
            return Err(Error::MemoryOnly {
                bus: directory.path().into(),
                action: "a table stream",
            });
        }
        let shards = find_shards(directory, table, Some(&self.catalog))?;
        if shards[0].table.tracks().is_some() {
            return invalid(format!("{table} is a table stream itself; name its table"));
        } else if shards[0].table.is_event_stream() && options.initial {
            return invalid(format!(
                "{table} is an event stream, which keeps no rows to show; start at a time instead"
            ));
        }
        let starts = match options.as_of {
            Some(time) if time > Timestamp::now() => {
                return invalid("a table stream cannot start in the future".into());
            }
            Some(time) => shards_as_of(shards, time)?,
            None => {
                let now = shards.into_iter().map(|shard| {
                    let positions = shard.partition.positions();
                    let position = positions.of(positions.published()?)?;
                    Ok((shard, position))
                });
                now.collect::<Result<_>>()?
            }
        };
        Ok(starts
            .iter()
            .map(|(shard, at)| Offset::new(*at, &shard.table, options.initial))
            .collect())
    }
}
