//! Following the definitions, and claiming their partitions.

use deltabus::{Bus, Position, Writer, WriterOptions};

use super::{Bookkeeping, Definition, Status, Stored, TargetState};
use crate::error::error;
use crate::relation::OWN_PARTITION;
use crate::{Error, Result};

/// Follows the definitions, for what runs them.
#[derive(Debug)]
pub(crate) struct DefinitionWatcher {
    bus: Bus,
    table: Bookkeeping,
    /// The definitions, and the position that they were decoded at.
    decoded: (Vec<Definition>, Option<Position>),
}

impl DefinitionWatcher {
    pub(crate) fn attach(bus: &Bus) -> Result<Self> {
        let table = Bookkeeping::attach(bus, OWN_PARTITION, "definitions", &[Definition::TABLE])?;
        Ok(Self { bus: bus.clone(), table, decoded: (Vec::new(), None) })
    }

    /// Every definition, as it is now.
    pub(crate) fn read(&mut self) -> Result<Vec<Definition>> {
        self.current().map(<[_]>::to_vec)
    }

    /// Every definition, as it is now. They are decoded only if the partition has had a block.
    pub(crate) fn current(&mut self) -> Result<&[Definition]> {
        self.table.refresh()?;
        let position = Some(self.position());
        if self.decoded.1 != position {
            let rows = self.table.rows(Definition::TABLE);
            self.decoded = (rows.map_or(Ok(Vec::new()), Definition::read_all)?, position);
        }
        Ok(&self.decoded.0)
    }

    /// Whether the definition is still as it was.
    pub(crate) fn has(&mut self, definition: &Definition) -> Result<bool> {
        Ok(self.current()?.contains(definition))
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
        if self.current()?.iter().any(|old| definition.replaces(old)) {
            return Err(Error::transient(format!(
                "{definition} waits until what it replaces is dropped"
            )));
        }
        let writer = self.bus.writer_with(&definition.partition, options)?;
        // Whoever stops it stores that first, and then looks for a writer.
        if !self.has(definition)? {
            return Err(stopped());
        }
        match Status::of(&writer).failure_of(definition) {
            Some(cause) => Err(error!("{definition} has failed: {cause}; {restart}, or drop it")),
            None => Ok(writer),
        }
    }

    pub(crate) fn position(&self) -> Position {
        self.table.position()
    }
}
