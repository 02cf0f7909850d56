//! Makes a writer of a claim and a replica that has every block.

use deltabus_journal::{Claim, Partition};

use super::clock::Clock;
use super::coalesce::Coalescer;
use super::draft::Draft;
use super::listeners::Listeners;
use crate::catalog::Catalog;
use crate::history::{Housekeeper, Shadow};
use crate::progress::Watch;
use crate::storage::{MAX_CELLS, Prefetcher};
use crate::{JournalError, ReaderOptions, Replica, Result, WhenDiskFails, Writer, WriterOptions};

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
        replica: Replica,
        options: &WriterOptions,
        watch: &Watch,
    ) -> Result<Self> {
        let partition = claim.partition().clone();
        let (position, last) = (replica.position(), claim.last_block());
        if position.block() != last {
            let cause = format!("a standby is there, and the partition ends with block {last}");
            return Err(JournalError::UnknownPosition { position, cause }.into());
        }
        if !replica.tables.is_empty() {
            claim.continue_history(replica.time().as_nanos());
        }
        let (catalog, mut tables) = replica.into_parts();
        for table in &mut tables {
            (table.published_count, table.limit) = (table.count, MAX_CELLS);
            table.store.thaw();
        }
        // The stored copy is ahead if a writer died before it could publish a declaration.
        if Catalog::load(&partition, u64::MAX).ok().as_ref() != Some(&catalog) {
            claim.store_catalog(&catalog.encode().finish())?;
        }
        let config = partition.config();
        let cores = &options.background_cores;
        if config.archive && config.when_disk_fails == WhenDiskFails::Publish {
            claim.set_shadow(Box::new(Shadow::start(&partition, cores, watch)?));
        }
        let housekeeper = config.archive.then(|| Housekeeper::start(&partition, cores));
        Ok(Self {
            housekeeper: housekeeper.transpose()?,
            journal: claim.begin(&options.journal())?,
            draft: Draft::new(tables, partition.name(), catalog.partition_tag),
            coalescer: Coalescer::new(),
            listeners: Listeners::default(),
            prefetcher: Prefetcher::default(),
            catalog,
            undeclared: None,
            time: None,
            clock: Clock::default(),
        })
    }
}
