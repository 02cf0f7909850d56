use deltabus_journal::{Partition, Safety};

use super::Selection;
use crate::progress::Watch;
use crate::{Error, Position, Result, Start, Timestamp};

/// How a [`Reader`](crate::Reader) or a [`Replica`](crate::Replica) attaches.
#[derive(Clone, Debug, Default)]
pub struct ReaderOptions {
    pub(crate) journal: deltabus_journal::ReaderOptions,
    pub(crate) start: Option<Start>,
    pub(crate) selection: Selection,
    pub(crate) frugal: bool,
    pub(crate) only: Option<Safety>,
    pub(crate) watch: Watch,
}

impl ReaderOptions {
    /// Sees a block only once it is durable.
    pub fn durable_only(self) -> Self {
        Self { only: Some(Safety::Durable), ..self }
    }

    /// Sees a block only once it is replicated, so that no failover rewinds it.
    pub fn replicated_only(self) -> Self {
        Self { only: Some(Safety::Replicated), ..self }
    }

    /// Where to begin. By default a reader begins with the first block, and a replica with the newest
    /// snapshot. A replica begins with its tables as they were just before its first block.
    pub fn start(self, start: Start) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Begins after the last block whose commit time is `time` or earlier. So a replica that is not
    /// polled holds the tables as of that time.
    pub fn as_of(self, time: Timestamp) -> Self {
        self.start(Start::Time(Timestamp::from_nanos(time.as_nanos().saturating_add(1))))
    }

    /// Makes a named reader, which begins after the position that it last
    /// [stored](crate::Reader::store_position), and at its start only the first time. The blocks
    /// that it has not read are kept for it, until it is [forgotten](crate::Bus::forget_reader).
    pub fn resume(self, name: impl Into<String>) -> Self {
        Self { journal: self.journal.resume(name), ..self }
    }

    /// Makes the writer, and its successors, wait rather than lap this reader. That holds from when
    /// the reader has caught up with the ring until it is dropped or its process dies.
    pub fn gating(self) -> Self {
        Self { journal: self.journal.gating(), ..self }
    }

    /// The name that `status` shows, of up to 64 bytes.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { journal: self.journal.name(name), ..self }
    }

    /// Skips every table and event stream but these.
    pub fn tables(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selection.tables = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Skips the rows of every instrument but these. That concerns every table and event stream with
    /// an integer field `instrument`. An update that changes it can bring a row in, and is then seen as an
    /// insert, or take one out, as a delete. Rows of no instrument, such as an account's limits, are all read.
    ///
    /// Asking for a handle fails with [`Error::NoInstrument`] if the table's `instrument` is not an integer,
    /// or if none of the [`tables`](Self::tables) has such a field.
    pub fn instruments(mut self, instruments: impl IntoIterator<Item = u32>) -> Self {
        let mut instruments: Vec<_> = instruments.into_iter().collect();
        instruments.sort_unstable();
        self.selection.instruments = Some(instruments);
        self
    }

    /// Lets a replica's tables grow as needed, instead of reserving what the writer does. A replica
    /// that selects instruments always does so.
    pub fn frugal(self) -> Self {
        Self { frugal: true, ..self }
    }

    /// Where to start instead, if the reader may not see `position` yet.
    pub(crate) fn safe_start(
        &self,
        partition: &Partition,
        position: Position,
    ) -> Result<Option<Start>> {
        let positions = partition.positions();
        let limit = self.only.map_or(Ok(u64::MAX), |only| positions.safe(only))?;
        if limit >= position.block() {
            return Ok(None);
        } else if limit < positions.pruned()? {
            return Err(Error::NotYetSafe { partition: partition.name().to_string() });
        }
        Ok(Some(Start::After(positions.of(limit)?)))
    }

    /// Whether a replica reserves what the writer does.
    pub(crate) fn reserves(&self) -> bool {
        !self.frugal && self.selection.instruments.is_none()
    }
}
