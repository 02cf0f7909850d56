//! Keeps a block from a follower until that has been sent what the block needs. The follower takes
//! messages in order, so it never has the one without the other.

use std::time::{Duration, Instant};

use deltabus_journal::{Dependency, Partition};

use crate::Result;

/// A dependency is nearly always sent within a round, so only one that is not gets looked up on disk.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// For each lane, the hash of its name and the last block that the follower has or has been sent.
#[derive(Default)]
pub(super) struct Sent(pub(super) Vec<(u64, u64)>);

impl Sent {
    #[inline]
    pub(super) fn has(&self, partition_hash: u64, block: u64) -> bool {
        self.0.iter().any(|&(hash, sent)| hash == partition_hash && block <= sent)
    }
}

/// Decides when one lane's blocks may go.
pub(super) struct Order {
    partition: Partition,
    own_hash: u64,
    /// The block that is held back, and when to look whether its dependency is lost.
    held: Option<(u64, Instant)>,
    /// Lost needs come in runs, so after one the next is looked up at once.
    was_lost: bool,
}

impl Order {
    pub(super) fn new(partition: &Partition) -> Self {
        let own_hash = partition.name().stable_hash();
        Self { partition: partition.clone(), own_hash, held: None, was_lost: false }
    }

    /// Whether each dependency of `block` has been sent, or never can be.
    #[inline]
    pub(super) fn allows(
        &mut self,
        block: u64,
        payload: &[u64],
        sent: &Sent,
        now: Instant,
    ) -> Result<bool> {
        let own_hash = self.own_hash;
        let mut unsent = Dependency::all_in(payload).filter(|dependency| {
            !sent.has(dependency.partition_hash(), dependency.block())
                && dependency.partition_hash() != own_hash
        });
        match unsent.next() {
            None => Ok(true),
            Some(first) => self.are_lost(block, std::iter::once(first).chain(unsent), now),
        }
    }

    fn are_lost(
        &mut self,
        block: u64,
        needs: impl Iterator<Item = Dependency>,
        now: Instant,
    ) -> Result<bool> {
        let held = self.held.filter(|held| held.0 == block);
        let look_at = held.map_or(now + LOOK_INTERVAL, |held| held.1);
        if !std::mem::take(&mut self.was_lost) && now < look_at {
            self.held = Some((block, look_at));
            return Ok(false);
        }
        self.held = Some((block, now + LOOK_INTERVAL));
        for dependency in needs {
            if !dependency.is_lost(self.partition.directory())? {
                return Ok(false);
            }
        }
        self.was_lost = true;
        Ok(true)
    }
}

/// What must be sent before a snapshot of `partition`, which has been opened: for each partition
/// upstream, the hash of its name and a block. A snapshot's needs are durable, so that bounds them.
pub(super) fn before_snapshot(partition: &Partition) -> Result<Vec<(u64, u64)>> {
    let durable =
        |source: &Partition| Ok((source.name().stable_hash(), source.positions().durable()?));
    let mut goals: Vec<_> =
        partition.upstream().acyclic()?.iter().map(durable).collect::<Result<_>>()?;
    // One may have come to dependency this partition meanwhile, and then each would wait for the other.
    let upstream = partition.upstream().acyclic()?;
    goals.retain(|goal| upstream.iter().any(|source| source.name().stable_hash() == goal.0));
    Ok(goals)
}
