//! The start and the end of a writer's epoch. A writer is made of a claim and a replica that has
//! every block.

use deltabus_journal::{Claim, Partition};

use super::coalesce::Coalescer;
use super::draft::Draft;
use super::handover::Handover;
use super::listeners::Listeners;
use super::time::CommitTime;
use crate::progress::Watch;
use crate::snapshot::{Image, RowCopy};
use crate::storage::MAX_CELLS;
use crate::table::Prefetcher;
use crate::upkeep::{Housekeeper, Shadow};
use crate::{
    Error, JournalError, ReaderOptions, Replica, Result, WhenDiskFails, Writer, WriterOptions,
};

impl Writer {
    pub(crate) fn open(
        partition: &Partition,
        options: &WriterOptions,
        watch: &Watch,
    ) -> Result<Self> {
        let claim = partition.claim()?;
        let reading = ReaderOptions { watch: watch.clone(), ..ReaderOptions::default() };
        let replica = if partition.config().archive {
            Replica::restore(partition, &reading, claim.last_block())?
        } else {
            Replica::empty(partition, &reading)?
        };
        Self::succeed(claim, replica, options, watch)
    }

    pub(super) fn succeed(
        mut claim: Claim,
        mut replica: Replica,
        options: &WriterOptions,
        watch: &Watch,
    ) -> Result<Self> {
        let partition = claim.partition().clone();
        let position = replica.position();
        let last = claim.last_block();
        if position.block() != last {
            let cause = format!("a standby is there, and the partition ends with block {last}");
            return Err(JournalError::UnknownPosition { position, cause }.into());
        }
        if !replica.tables.is_empty() {
            claim.continue_history(replica.time().as_nanos());
        }
        let outlets = replica.take_outlets();
        let Image { catalog, mut tables, .. } = replica.into_image();
        for table in tables.iter_mut() {
            table.published_count = table.count;
            table.limit = MAX_CELLS;
        }
        let handover = Handover::take(&partition, &mut tables)?;
        catalog.reconcile(&claim, last)?;
        let config = partition.config();
        let cores = &options.background_cores;
        if config.archive && config.when_disk_fails == WhenDiskFails::Publish {
            claim.set_shadow(Box::new(Shadow::start(&partition, cores, watch)?));
        }
        let housekeeper = config.archive.then(|| Housekeeper::start(&partition, cores));
        let housekeeper = housekeeper.transpose()?;
        let journal = claim.begin(&options.journal())?;
        let time = CommitTime::new(options.is_time_simulated);
        time.warn_if_ahead(&journal);
        let mut draft = Draft::new(tables, partition.name(), catalog.partition_tag);
        draft.handover = Some(handover);
        Ok(Self {
            housekeeper,
            background_cores: cores.clone(),
            journal,
            draft,
            coalescer: Coalescer::new(),
            listeners: Listeners::default(),
            is_unobserved: outlets.is_none(),
            outlets,
            prefetcher: Prefetcher::default(),
            catalog,
            declaration_undo: None,
            is_stored_ahead: false,
            time,
        })
    }

    /// The number of the last block of an epoch, such as that of a writer that died. It is `None` if
    /// the epoch has no block, or has been pruned and is in no [`EPOCH_FIELD`](crate::EPOCH_FIELD).
    ///
    /// # Errors
    /// If the partition's manifest cannot be read.
    pub fn last_block_of_epoch(&self, epoch: u64) -> Result<Option<u64>> {
        let epochs = self.partition().positions().epochs()?;
        Ok(epochs.into_iter().rfind(|(name, _)| name.number == epoch).map(|(_, block)| block))
    }

    /// Lets a snapshot that is due be made from the writer's own rows, which this then copies.
    ///
    /// Otherwise a background thread replays the archive for each, and under a long burst falls behind.
    /// With offers, snapshots are evenly spaced however fast the writer is.
    /// Call this every few milliseconds while throughput matters more than a pause, as when loading
    /// history. It takes a lock, and a copy takes about 10 ms for each million rows.
    pub fn offer_snapshot(&mut self) {
        let copy = || RowCopy::of(self.position(), self.time(), &self.catalog, &self.draft.tables);
        self.housekeeper.iter().for_each(|housekeeper| housekeeper.offer(&self.draft.tables, copy));
    }

    /// Why the last automatic snapshot or pruning failed, if it did. No change is lost by that, and
    /// it is tried again. This takes a lock.
    pub fn housekeeping_error(&self) -> Option<Error> {
        self.housekeeper.as_ref()?.failure()
    }

    /// Checks that the writer still has its bus, as each change does. It costs one load. A writer in a cluster calls it
    /// while it is idle, since a node that has lost the lead cannot follow until its writers are dropped.
    ///
    /// # Errors
    /// [`Moved`](crate::JournalError::Moved) within a second after the bus was moved or deleted, and
    /// [`NotLeader`](crate::JournalError::NotLeader) within a second after its node has died or lost the lead.
    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        Ok(self.journal.check_writable()?)
    }

    /// Makes every block durable and gives up the partition, leaving nothing in shared memory. Then
    /// it finishes any snapshot or pruning that is due, which dropping the writer does not wait for.
    ///
    /// # Errors
    /// If the last blocks could not be made durable.
    pub fn close(self) -> Result<()> {
        self.finish().map(drop)
    }

    /// Closes the partition, and gives its tables as the journal has them.
    pub(super) fn finish(mut self) -> Result<Image> {
        let position = self.position();
        let time = self.time();
        let partition = self.partition().clone();
        self.draft.hand_over();
        self.journal.close()?;
        let mut tables = std::mem::take(&mut self.draft.tables);
        tables.iter_mut().for_each(|table| table.count = table.published_count);
        let image = Image { position, time, catalog: self.catalog, tables };
        self.housekeeper.into_iter().for_each(|housekeeper| housekeeper.finish(&partition, &image));
        Ok(image)
    }
}
