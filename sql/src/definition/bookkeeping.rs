//! A copy of a partition's bookkeeping tables, and of no other rows.

use deltabus::{Bus, Dynamic, Position, ReaderOptions, Replica, Rows, WriterState};

use crate::Result;

#[derive(Debug)]
pub(crate) struct Bookkeeping {
    bus: Bus,
    partition: String,
    options: ReaderOptions,
    replica: Replica,
}

impl Bookkeeping {
    /// The `tables` as they are now. `reader` is the name that `status` shows.
    pub(crate) fn attach(
        bus: &Bus,
        partition: &str,
        reader: &str,
        tables: &[&str],
    ) -> Result<Self> {
        let options = ReaderOptions::default().name(reader).tables(tables.iter().copied()).frugal();
        let mut replica = bus.replica_with(partition, &options)?;
        replica.catch_up()?;
        Ok(Self { bus: bus.clone(), partition: partition.into(), options, replica })
    }

    /// Applies what is published. While the partition has a writer, it makes no system call.
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        Ok(self.replica.catch_up().map(drop)?)
    }

    /// Looks for a new writer, applies what is published, and attaches again if it cannot go on.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        // Its next blocks may have been pruned.
        if self.replica.writer_state().and_then(|_| self.replica.catch_up()).is_err() {
            self.replica = self.bus.replica_with(&self.partition, &self.options)?;
            self.catch_up()?;
        }
        Ok(())
    }

    /// A table's rows, or `None` if the table is not there yet.
    pub(crate) fn rows(&self, table: &str) -> Option<Rows<'_, Dynamic>> {
        let info = self.replica.tables().iter().find(|info| info.name() == table)?;
        Some(self.replica.rows(info.table()?))
    }

    /// Whether the partition has a live writer. This makes system calls.
    pub(crate) fn has_writer(&mut self) -> Result<bool> {
        Ok(self.replica.writer_state()? == WriterState::Live)
    }

    pub(crate) fn position(&self) -> Position {
        self.replica.position()
    }
}
