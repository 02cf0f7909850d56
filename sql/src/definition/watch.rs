use deltabus::{Bus, Position, ReaderOptions, Replica, Writer, WriterOptions};

use super::{Definition, StatusTable, Stored, Wanted};
use crate::Result;
use crate::error::error;
use crate::relation::OWN_PARTITION;

/// Follows the definitions, for what runs them.
#[derive(Debug)]
pub(crate) struct Watch {
    bus: Bus,
    replica: Replica,
}

impl Watch {
    pub(crate) fn attach(bus: &Bus) -> Result<Self> {
        let options =
            ReaderOptions::default().name("definitions").tables([Definition::TABLE]).frugal();
        Ok(Self { bus: bus.clone(), replica: bus.replica_with(OWN_PARTITION, &options)? })
    }

    /// All of them, as they are now.
    pub(crate) fn read(&mut self) -> Result<Vec<Definition>> {
        // Its next blocks may have been pruned.
        if self.replica.writer_state().and_then(|_| self.replica.catch_up()).is_err() {
            *self = Self::attach(&self.bus)?;
            self.replica.catch_up()?;
        }
        let table = self
            .replica
            .tables()
            .iter()
            .find(|table| table.name() == Definition::TABLE)
            .and_then(|table| table.table());
        table.map_or(Ok(Vec::new()), |table| Definition::read_all(self.replica.rows(table)))
    }

    /// Takes the partition of one that is to run, and has not failed.
    pub(crate) fn claim(
        &mut self,
        definition: &Definition,
        options: &WriterOptions,
    ) -> Result<Writer> {
        let restart = format!("use RESTART {}", definition.kind().keywords());
        let stopped = || error!("{definition} is stopped; {restart}");
        if definition.wanted != Wanted::Running {
            return Err(stopped());
        }
        let mut writer = self.bus.writer_with(&definition.partition, options)?;
        // Whoever stops it stores that first, and then looks for a writer.
        if !self.read()?.contains(definition) {
            return Err(stopped());
        }
        match StatusTable::open(&mut writer)?.read(&writer).failure_of(definition) {
            Some(cause) => Err(error!("{definition} has failed: {cause}; {restart}, or drop it")),
            None => Ok(writer),
        }
    }

    pub(crate) fn position(&self) -> Position {
        self.replica.position()
    }
}
