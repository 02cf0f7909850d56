//! Creating a table stream.

use std::fmt;

use super::Offset;
use crate::history::{shards, shards_as_of};
use crate::writer::Relation;
use crate::{Error, Result, Schema, Table, TableOptions, TableStream, Timestamp, Writer};

/// What a table stream yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamMode {
    /// The net change to each key.
    Standard,
    /// Rows as they were inserted, whatever later blocks did to them.
    AppendOnly,
}

impl fmt::Display for StreamMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Standard { "STANDARD" } else { "APPEND_ONLY" })
    }
}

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

    /// Until it is first consumed, the rows that the table had at the start count as inserted then.
    pub fn show_initial_rows(self) -> Self {
        Self { initial: true, ..self }
    }

    /// Starts after the last block whose commit time is `time` or earlier.
    pub fn as_of(self, time: Timestamp) -> Self {
        Self { as_of: Some(time), ..self }
    }

    /// See [`TableOptions::property`].
    pub fn property(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { table: self.table.property(key, value), ..self }
    }
}

impl Writer {
    /// Creates a table stream on a table or an event stream of any partition, to be consumed in this
    /// one. If it is there already, on that table and in that mode, it keeps its offset.
    pub fn create_table_stream(
        &mut self,
        name: &str,
        table: &str,
        options: &StreamOptions,
    ) -> Result<TableStream> {
        self.bookkeeping_block(|writer| writer.stage_table_stream(name, table, options))
    }

    pub(crate) fn stage_table_stream(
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
            return invalid("a table stream needs an archive, and this bus is memory-only".into());
        }
        let shards = shards(directory, table, Some(&self.catalog))?;
        match shards.first() {
            None => return invalid(format!("there is no table {table} to put a stream on")),
            Some(shard) if shard.table.tracks().is_some() => {
                return invalid(format!("{table} is a table stream itself; name its table"));
            }
            Some(shard) if shard.table.is_event_stream() && options.initial => {
                return invalid(format!(
                    "{table} is an event stream, which keeps no rows to show; start at a time instead"
                ));
            }
            Some(_) => {}
        }
        let starts = match options.as_of {
            Some(time) if time > Timestamp::now() => {
                return invalid("a table stream cannot start in the future".into());
            }
            Some(time) => shards_as_of(shards, time)?,
            None => {
                let now = shards.into_iter().map(|shard| {
                    let position = shard
                        .partition
                        .positions()
                        .of(shard.partition.positions().published()?)?;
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
