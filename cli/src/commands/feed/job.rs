//! What a feed runs, whether it reads files or the wire.

use std::ops::ControlFlow;

use deltabus::{Bus, JournalError};
use deltabus_feeds::{Error, LiveFeed, Progress, Replay, Result, Statistics, Summary};

pub(super) enum Job {
    Files(Box<Replay>),
    /// With the name of its partition.
    Live(Box<LiveFeed>, String),
}

impl Job {
    /// How many partitions a new bus would get.
    pub(super) fn partitions(&self) -> usize {
        match self {
            Self::Files(replay) => replay.partitions(),
            Self::Live(..) => 1,
        }
    }

    pub(super) fn run(
        &mut self,
        bus: &Bus,
        watch: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<()> {
        match self {
            Self::Files(replay) => replay.run(bus, watch),
            Self::Live(feed, _) => feed.run(bus, watch),
        }
    }

    pub(super) fn summary(&self) -> &Summary {
        match self {
            Self::Files(replay) => replay.summary(),
            Self::Live(feed, _) => feed.summary(),
        }
    }

    /// Those of a live feed's lines, with its partition.
    pub(super) fn statistics(&self) -> Option<(Statistics, String)> {
        let Self::Live(feed, partition) = self else { return None };
        Some((feed.statistics()?.clone(), partition.clone()))
    }
}

/// Whether a failover has taken the bus from under a job, or changed its history. A new job can then stand by.
pub(super) fn is_overtaken(error: &Error) -> bool {
    matches!(error, Error::Bus(deltabus::Error::Journal(error))
        if error.is_history_changed() || matches!(error, JournalError::NotLeader { .. }))
}
