//! A follower's partitions. They stay open from one connection to the next, and so do their rings.

use deltabus::{PartitionCopy, WriterOptions};
use deltabus_journal::Directory;

use crate::{Options, Result};

pub(super) struct Copies {
    directory: Directory,
    options: WriterOptions,
    pub(super) open: Vec<PartitionCopy>,
}

impl Copies {
    pub(super) fn new(directory: &Directory, options: &Options) -> Self {
        let options = WriterOptions::default().background_cores(options.cores.iter().copied());
        Self { directory: directory.clone(), options, open: Vec::new() }
    }

    /// Where the partition of this name is among those that are open.
    pub(super) fn find(&mut self, name: &str) -> Result<usize> {
        if let Some(index) =
            self.open.iter().position(|copy| copy.partition().name().as_str() == name)
        {
            return Ok(index);
        }
        self.open.push(PartitionCopy::open(&self.directory.partition(name)?, &self.options)?);
        Ok(self.open.len() - 1)
    }

    /// Takes every partition that the bus has. It fails while any has a local writer.
    pub(super) fn open_all(&mut self) -> Result<()> {
        self.directory
            .partitions()?
            .iter()
            .try_for_each(|partition| self.find(partition.name().as_str()).map(drop))
    }

    /// Ends each of these copies with the block beside it, all or none. Every copy keeps its place.
    pub(super) fn rewind(&mut self, rewinds: impl Iterator<Item = (usize, u64)>) -> Result<()> {
        let partitions: Vec<_> = self.open.iter().map(|copy| copy.partition().clone()).collect();
        let rewinds: Vec<_> =
            rewinds.map(|(copy, block)| (partitions[copy].clone(), block)).collect();
        // All are closed, since an archiver remembers how far its sources were durable.
        self.close()?;
        self.directory.decide_rewinds(&rewinds)?;
        partitions.iter().try_for_each(|partition| self.find(partition.name().as_str()).map(drop))
    }

    pub(super) fn close(&mut self) -> Result<()> {
        let closed: Vec<_> = self.open.drain(..).map(PartitionCopy::close).collect();
        Ok(closed.into_iter().collect::<deltabus::Result<()>>()?)
    }
}
