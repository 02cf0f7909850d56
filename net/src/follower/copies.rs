//! A follower's partitions. They stay open from one connection to the next, and so do their rings.

use deltabus::{PartitionCopy, WriterOptions};
use deltabus_journal::{Directory, Partition};

use crate::{Options, Result};

pub(super) struct PartitionCopies {
    directory: Directory,
    options: WriterOptions,
    pub(super) open: Vec<PartitionCopy>,
}

impl PartitionCopies {
    pub(super) fn new(directory: &Directory, options: &Options) -> Self {
        let options = WriterOptions::default().background_cores(options.cores.iter().copied());
        Self { directory: directory.clone(), options, open: Vec::new() }
    }

    /// Opens a partition unless it is open, and gives its index among the open ones.
    pub(super) fn open(&mut self, partition: &Partition) -> Result<usize> {
        let known = self.open.iter().position(|copy| copy.partition().name() == partition.name());
        if known.is_none() {
            self.open.push(PartitionCopy::open(partition, &self.options)?);
        }
        Ok(known.unwrap_or(self.open.len() - 1))
    }

    /// Opens every partition that the bus has. It fails while any has a local writer.
    pub(super) fn open_all(&mut self) -> Result<()> {
        self.directory.partitions()?.iter().try_for_each(|partition| self.open(partition).map(drop))
    }

    /// Ends each partition at the block beside it, all or none. Every copy keeps its index.
    pub(super) fn rewind(&mut self, rewinds: &[(Partition, u64)]) -> Result<()> {
        let partitions: Vec<_> = self.open.iter().map(|copy| copy.partition().clone()).collect();
        // All are closed, since an archiver remembers how far its upstream partitions were durable.
        self.close()?;
        self.directory.decide_rewinds(rewinds)?;
        partitions.iter().try_for_each(|partition| self.open(partition).map(drop))
    }

    /// Closes every copy, even after one has failed, and gives the first error.
    pub(super) fn close(&mut self) -> Result<()> {
        let closed: Vec<_> = self.open.drain(..).map(PartitionCopy::close).collect();
        Ok(closed.into_iter().collect::<deltabus::Result<()>>()?)
    }
}
