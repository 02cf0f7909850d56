//! How files are fed, and to which partitions.

use deltabus::{Bus, PinnedOptions, Wait};

use crate::{Error, Result};

const PARTITION_PREFIX: &str = "feed-";

/// How files are fed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplayOptions {
    /// Feeds only this instrument.
    pub symbol: Option<String>,
    /// Stops at the first end of a block after this many messages that the bus did not have.
    pub limit: Option<u64>,
    /// The most messages a second.
    pub rate: Option<f64>,
    /// How many times faster than the messages' own times to go.
    pub speed: Option<f64>,
    /// How many partitions share the instruments. The default is as many as the bus has, or one for
    /// each of `cores`, or one.
    pub partitions: Option<usize>,
    /// The cores of the writers, in turn. With none they are not pinned.
    pub cores: Vec<usize>,
    /// Waits as a hot standby while another feed has the bus, and then goes on where that stopped.
    pub standby: bool,
    /// Stops before the first block with an unknown order, a duplicate, an over-fill or a gap. Other
    /// partitions may have got further by then.
    pub strict: bool,
}

impl ReplayOptions {
    /// How many partitions a new bus would get.
    pub(super) fn new_partitions(&self) -> usize {
        self.partitions.unwrap_or(self.cores.len().max(1))
    }

    /// How many partitions are fed on this bus.
    pub(super) fn partitions_on(&self, bus: &Bus) -> Result<usize> {
        let index = |name: &String| name.strip_prefix(PARTITION_PREFIX)?.parse::<u16>().ok();
        let last = bus.partitions()?.iter().filter_map(index).max();
        let existing = last.map_or(0, |last| usize::from(last) + 1);
        if self.partitions.is_some_and(|wanted| wanted < existing) {
            return Err(Error::TooFewPartitions { existing });
        }
        let count = self.new_partitions().max(existing);
        if count > existing.max(1) {
            bus.config().check_shared_memory(count - existing).map_err(deltabus::Error::from)?;
        }
        Ok(count)
    }

    pub(super) fn pinning(&self, shard: usize) -> PinnedOptions {
        let options = PinnedOptions::default();
        match self.cores.iter().cycle().nth(shard) {
            Some(&core) => options.core(core),
            None => options.wait(Wait::Sleep),
        }
    }
}

pub(super) fn partition_name(shard: usize) -> String {
    format!("{PARTITION_PREFIX}{shard}")
}
