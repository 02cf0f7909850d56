//! Gives a new replica its tables: the newest sound snapshot that is early enough, and the blocks
//! after it.

use std::sync::Arc;

use deltabus_journal::{Partition, SnapshotInfo};

use crate::catalog::Catalog;
use crate::progress::Watch;
use crate::snapshot::{self, Image};
use crate::table::TableState;
use crate::{
    Error, JournalError, Position, Reader, ReaderOptions, Replica, Result, Start, TableInfo,
};

/// The blocks between two reports of progress.
const STRIDE: u64 = 1 << 14;

impl Replica {
    /// Attaches to the history as it is after any rewind or pruning that comes in between.
    pub(crate) fn attach(partition: &Partition, options: &ReaderOptions) -> Result<Self> {
        let start = options.start.unwrap_or(Start::Snapshot);
        let is_earliest = matches!(start, Start::Oldest | Start::Snapshot);
        let starts_empty = start == Start::Beginning || is_earliest && !partition.config().archive;
        if starts_empty && !options.journal.resumes() {
            return Self::empty(partition, options);
        }
        let resumes = options.journal.resumes();
        let mut history = partition.watch_history();
        loop {
            let outcome = Self::attach_at(partition, options, start);
            let is_in_doubt = match &outcome {
                // A named reader has stored its position, and is told once if that is dropped.
                Ok(_) | Err(Error::Journal(JournalError::Rewound { .. })) if resumes => false,
                Ok(replica) => {
                    let position = replica.position();
                    position.block() > 0 && !partition.positions().has(position)?
                }
                Err(error) => !matches!(error, Error::Interrupted),
            };
            if !is_in_doubt || !history.has_changed() {
                return outcome;
            }
        }
    }

    /// The replica's own reader comes last, so that a gating one holds nobody up meanwhile.
    fn attach_at(partition: &Partition, options: &ReaderOptions, start: Start) -> Result<Self> {
        let pruned = partition.positions().pruned()?;
        let snapshots = partition.snapshots().list()?;
        // A full disk is pruned without a snapshot at the cut, and tables begin at the next.
        let start = match snapshots.iter().find(|snapshot| snapshot.block >= pruned) {
            Some(oldest) if start == Start::Oldest && pruned > 0 => {
                Start::After(partition.positions().of(oldest.block)?)
            }
            _ => start,
        };
        let scout = |start| {
            Ok::<_, Error>(partition.reader(&options.journal.scout().start(start))?.position())
        };
        let mut position = scout(start)?;
        if let Some(start) = options.safe_start(partition, position)? {
            position = scout(start)?;
        }
        if position.epoch() == 0 {
            return Self::empty(partition, options);
        }
        let plain = ReaderOptions { journal: Default::default(), only: None, ..options.clone() };
        let mut replica = Self::restore(partition, &plain, position.block())?;
        let journal = partition.reader(&options.journal.clone().start(Start::After(position)))?;
        if journal.position().block() != position.block() {
            return Err(Error::Invalid("another reader of this name has just moved it".into()));
        }
        replica.reader.go_on_with(journal, options);
        Ok(replica)
    }

    /// A replica as of the end of `block`.
    pub(crate) fn restore(
        partition: &Partition,
        options: &ReaderOptions,
        block: u64,
    ) -> Result<Self> {
        let mut history = partition.watch_history();
        loop {
            match Self::try_restore(partition, options, block) {
                Err(Error::Journal(_)) if history.has_changed() => {}
                outcome => return outcome,
            }
        }
    }

    fn try_restore(partition: &Partition, options: &ReaderOptions, block: u64) -> Result<Self> {
        if let Some(replica) = Self::without_rows(partition, options, block)? {
            return Ok(replica);
        }
        let snapshots = partition.snapshots().list()?;
        let mut damage = None;
        let earlier = snapshots.iter().rev().filter(|snapshot| snapshot.block <= block);
        let mut bases = earlier.map(|snapshot| Self::from_snapshot(partition, options, snapshot));
        let base = bases.find(|base| match base {
            Err(error @ Error::Journal(_)) => {
                tracing::warn!(partition = %partition.name(), cause = %error, "passed over a snapshot");
                damage.get_or_insert(error.clone());
                false
            }
            _ => true,
        });
        let restored =
            base.unwrap_or_else(|| Self::empty(partition, options)).and_then(|mut base| {
                base.roll_to(block, &options.watch)?;
                Ok(base)
            });
        match (restored, damage) {
            // The blocks would not be needed if the snapshot were sound.
            (Err(Error::Journal(JournalError::Gone { .. })), Some(damage)) => Err(damage),
            (restored, _) => restored,
        }
    }

    /// A replica that selects no table there is by `block` has nothing to restore. It reads that one
    /// block, for its time.
    fn without_rows(
        partition: &Partition,
        options: &ReaderOptions,
        block: u64,
    ) -> Result<Option<Self>> {
        let selection = &options.selection;
        if selection.is_everything()
            || partition.positions().gaps()?.iter().any(|&(_, last)| last >= block)
            || block < 2
        {
            return Ok(None);
        }
        let has_rows =
            |table: &Arc<TableInfo>| table.declaration.kept && selection.has_table(table.name());
        if Catalog::load(partition, block)?.tables.iter().any(has_rows) {
            return Ok(None);
        }
        let start = Start::After(partition.positions().of(block - 1)?);
        let reader = Reader::attach(partition, &options.clone().start(start))?;
        let empty = |info: &Arc<TableInfo>| TableState::declared(None, Arc::clone(info));
        let tables = reader.catalog.tables.iter().map(empty).collect();
        let mut replica = Self::new(reader, tables, options);
        replica.roll_to(block, &options.watch).map(|_| Some(replica))
    }

    /// A replica before the first block.
    pub(crate) fn empty(partition: &Partition, options: &ReaderOptions) -> Result<Self> {
        let reader = Reader::attach(partition, &options.clone().start(Start::Beginning))?;
        Ok(Self::new(reader, Default::default(), options))
    }

    fn from_snapshot(
        partition: &Partition,
        options: &ReaderOptions,
        snapshot: &SnapshotInfo,
    ) -> Result<Self> {
        let image = snapshot::read(partition, snapshot, options)?;
        let journal = options.journal.clone().start(Start::After(image.position));
        Ok(Self::of(image, partition.reader(&journal)?, options))
    }

    /// `journal` is at the image's position.
    pub(crate) fn of(
        image: Image,
        journal: deltabus_journal::Reader,
        options: &ReaderOptions,
    ) -> Self {
        Self::new(Reader::new(journal, image.catalog, options, image.time), image.tables, options)
    }

    /// Applies every block up to `block`, which is published.
    pub(crate) fn roll_to(&mut self, block: u64, watch: &Watch) -> Result<Position> {
        while let behind @ 1.. = block.saturating_sub(self.position().block()) {
            if self.poll_up_to(behind.min(STRIDE) as usize, |_| {})? == 0 {
                let cause = format!("the history ends there, before block {block}");
                return Err(
                    JournalError::UnknownPosition { position: self.position(), cause }.into()
                );
            }
            watch.report(self.position(), block)?;
        }
        Ok(self.position())
    }
}
