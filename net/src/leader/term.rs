//! Connects a leader's tracker to its bus: its own positions go in, and what is replicated comes out.

use std::time::Duration;

use deltabus_journal::FenceLock;

use crate::context::NodeContext;
use crate::log::log;
use crate::membership::BusLock;
use crate::protocol::LastBlocks;
use crate::{Acknowledge, NodeStatus, Result};

/// A node's time as the leader. The bus counts as led until this is dropped.
#[derive(Debug, Default)]
pub(crate) struct LeaderTerm {
    pub(crate) number: u64,
    name: String,
    /// The replicated blocks and the status that were last stored in the bus.
    replicated: LastBlocks,
    status: Option<NodeStatus>,
    /// Whether a follower may hold a block that only this node's own disk keeps from being replicated.
    awaits_disk: bool,
    /// Why the last update failed.
    failure: Option<String>,
    _lock: Option<FenceLock>,
}

impl LeaderTerm {
    /// Begins to lead in a term that the bus has already stored.
    pub(crate) fn begin(context: &NodeContext, number: u64) -> Result<Self> {
        let mut term = Self { number, name: context.stored_state()?.id.name, ..Self::default() };
        // Whoever sees the lock must find this term's status.
        term.try_update(context)?;
        term._lock = Some(BusLock::Leader.take(&context.directory)?);
        Ok(term)
    }

    /// How long the next update can wait, unless a follower acknowledges something.
    pub(crate) fn update_interval(&self) -> Duration {
        Duration::from_millis(if self.awaits_disk { 1 } else { 20 })
    }

    pub(crate) fn update(&mut self, context: &NodeContext) {
        let failure = self.try_update(context).err().map(|error| error.to_string());
        if let Some(cause) = failure.as_ref().filter(|_| failure != self.failure) {
            log!(context.options, warn, "the replicated position stands still", cause = cause);
        }
        self.failure = failure;
    }

    fn try_update(&mut self, context: &NodeContext) -> Result<()> {
        let partitions = context.directory.partitions()?;
        let from_ring = context.options.acknowledge == Acknowledge::Ring;
        let mut published = LastBlocks::new();
        let mut held = LastBlocks::new();
        for partition in &partitions {
            let durable = partition.positions().durable()?;
            let last = partition.positions().published()?;
            held.insert(partition.name().to_string(), if from_ring { last } else { durable });
            published.insert(partition.name().to_string(), last);
        }
        let is_ahead_of_disk = held != published;
        let tracked = context.with_tracker(self.number, |tracker, now| {
            tracker.observe(now, published, held.clone());
            let status = NodeStatus {
                in_sync: tracker.in_sync(),
                available: tracker.available(now),
                needed: tracker.needed(),
                followers: tracker.followers().collect(),
                ..NodeStatus::idle(self.name.clone())
            };
            (tracker.replicated().clone(), status)
        });
        let Some((replicated, status)) = tracked else { return Ok(()) };
        self.awaits_disk = is_ahead_of_disk && replicated == held;
        for partition in &partitions {
            let name = partition.name().to_string();
            if let Some(&block) = replicated.get(&name)
                && self.replicated.get(&name) != Some(&block)
            {
                partition.positions().store_replicated(block)?;
                self.replicated.insert(name, block);
            }
        }
        if self.status.as_ref().is_some_and(|last| last.in_sync != status.in_sync) {
            let in_sync = status.in_sync.join(",");
            log!(
                context.options,
                info,
                "the in-sync set has changed",
                term = self.number,
                in_sync = in_sync
            );
        }
        status.publish(&context.directory, &mut self.status);
        Ok(())
    }
}
