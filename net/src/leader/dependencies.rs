//! Holds a block back until its dependencies have been sent. A follower takes messages in order, so it
//! never has a block without them.

use std::time::{Duration, Instant};

use deltabus_journal::{Dependency, Partition};

use crate::Result;

/// A dependency is nearly always sent within a round, so only one that is not gets looked up on disk.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(20);

/// A block, with its partition named as in a [`Dependency`].
#[derive(Clone, Copy)]
pub(super) struct BlockId {
    pub(super) partition_hash: u64,
    pub(super) block: u64,
}

impl BlockId {
    /// Whether the follower has this block, given the last one that it was `sent` of each partition.
    #[inline]
    pub(super) fn is_within(self, sent: &[Self]) -> bool {
        sent.iter()
            .any(|last| last.partition_hash == self.partition_hash && self.block <= last.block)
    }
}

/// Decides when one partition's blocks may be sent.
pub(super) struct DependencyGate {
    partition: Partition,
    own_hash: u64,
    /// The block that is held back, and when to look up whether its dependencies are lost.
    held_back: Option<(u64, Instant)>,
    /// Lost dependencies come in runs, so after one the next is looked up at once.
    was_lost: bool,
}

impl DependencyGate {
    pub(super) fn new(partition: &Partition) -> Self {
        let own_hash = partition.name().stable_hash();
        Self { partition: partition.clone(), own_hash, held_back: None, was_lost: false }
    }

    /// Whether each dependency of `block` has been sent, or never can be.
    #[inline]
    pub(super) fn allows(
        &mut self,
        block: u64,
        payload: &[u64],
        sent: &[BlockId],
        now: Instant,
    ) -> Result<bool> {
        let own_hash = self.own_hash;
        let mut unsent = Dependency::all_in(payload).filter(|dependency| {
            let id =
                BlockId { partition_hash: dependency.partition_hash(), block: dependency.block() };
            !id.is_within(sent) && id.partition_hash != own_hash
        });
        match unsent.next() {
            None => Ok(true),
            Some(first) => self.are_lost(block, std::iter::once(first).chain(unsent), now),
        }
    }

    fn are_lost(
        &mut self,
        block: u64,
        dependencies: impl Iterator<Item = Dependency>,
        now: Instant,
    ) -> Result<bool> {
        let lookup_at = match self.held_back {
            Some((held_back, lookup_at)) if held_back == block => lookup_at,
            _ => now + LOOKUP_INTERVAL,
        };
        if !std::mem::take(&mut self.was_lost) && now < lookup_at {
            self.held_back = Some((block, lookup_at));
            return Ok(false);
        }
        self.held_back = Some((block, now + LOOKUP_INTERVAL));
        for dependency in dependencies {
            if !dependency.is_lost(self.partition.directory())? {
                return Ok(false);
            }
        }
        self.was_lost = true;
        Ok(true)
    }
}

/// The blocks to send before a snapshot of `partition`, which has already been opened. All that a
/// snapshot depends on is durable, so the last durable block of each upstream partition is enough.
pub(super) fn of_snapshot(partition: &Partition) -> Result<Vec<BlockId>> {
    let mut blocks = Vec::new();
    for upstream in partition.upstream().acyclic()? {
        let block = upstream.positions().durable()?;
        blocks.push(BlockId { partition_hash: upstream.name().stable_hash(), block });
    }
    // One may have come to depend on this partition meanwhile, and then each would wait for the other.
    let still = partition.upstream().acyclic()?;
    blocks.retain(|id| still.iter().any(|other| other.name().stable_hash() == id.partition_hash));
    Ok(blocks)
}
