use deltabus::{Bus, Position, ReaderOptions, Replica};

use super::definition::{Definition, TABLE};
use crate::Result;
use crate::relation::OWN_PARTITION;

/// Follows the definitions, for what runs them.
#[derive(Debug)]
pub(super) struct Watch {
    bus: Bus,
    replica: Replica,
}

impl Watch {
    pub(super) fn attach(bus: &Bus) -> Result<Self> {
        let options = ReaderOptions::default().name("applications").tables([TABLE]).frugal();
        Ok(Self { bus: bus.clone(), replica: bus.replica_with(OWN_PARTITION, &options)? })
    }

    /// All of them, as they are now.
    pub(super) fn read(&mut self) -> Result<Vec<Definition>> {
        // Its next blocks may have been pruned.
        if self.replica.writer_state().and_then(|_| self.replica.catch_up()).is_err() {
            *self = Self::attach(&self.bus)?;
            self.replica.catch_up()?;
        }
        let table = self
            .replica
            .tables()
            .iter()
            .find(|table| table.name() == TABLE)
            .and_then(|table| table.table());
        table.map_or(Ok(Vec::new()), |table| Definition::read_all(self.replica.rows(table)))
    }

    pub(super) fn position(&self) -> Position {
        self.replica.position()
    }
}
