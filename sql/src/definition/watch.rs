//! Following the definitions, and claiming their partitions.

use deltabus::{Bus, Position, Writer, WriterOptions};

use super::{Bookkeeping, Definition, StatusTable, Stored, TargetState};
use crate::Result;
use crate::error::error;
use crate::relation::OWN_PARTITION;

/// Follows the definitions, for what runs them.
#[derive(Debug)]
pub(crate) struct DefinitionWatcher {
    bus: Bus,
    table: Bookkeeping,
}

impl DefinitionWatcher {
    pub(crate) fn attach(bus: &Bus) -> Result<Self> {
        let table = Bookkeeping::attach(bus, OWN_PARTITION, "definitions", &[Definition::TABLE])?;
        Ok(Self { bus: bus.clone(), table })
    }

    /// Every definition, as it is now.
    pub(crate) fn read(&mut self) -> Result<Vec<Definition>> {
        self.table.refresh()?;
        self.table.rows(Definition::TABLE).map_or(Ok(Vec::new()), Definition::read_all)
    }

    pub(crate) fn catch_up(&mut self) -> Result<()> {
        self.table.catch_up()
    }

    /// Takes the partition of a definition that is to run, and has not failed.
    pub(crate) fn claim(
        &mut self,
        definition: &Definition,
        options: &WriterOptions,
    ) -> Result<Writer> {
        let restart = format!("use RESTART {}", definition.kind().keywords());
        let stopped = || error!("{definition} is stopped; {restart}");
        if definition.target != TargetState::Running {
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
        self.table.position()
    }
}
