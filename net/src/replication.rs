use std::time::{Duration, Instant};

use deltabus::{Bus, Position, Wait, Waiter};
use deltabus_journal::Directory;

use crate::membership::{BusLock, Membership};
use crate::{Error, NodeStatus, Result};

/// Tells how far a leader's blocks are replicated, in any thread or process on its host. It holds for
/// one term. Its calls enter the kernel, so they are not for the hot path.
///
/// The [crate's example](crate) shows a writer that waits for its block.
#[derive(Clone, Debug)]
pub struct Replication {
    directory: Directory,
    term: u64,
}

impl Replication {
    /// Watches the replication of `bus` in its present term.
    ///
    /// # Errors
    /// [`Error::NotLeading`] unless a [`Server`](crate::Server) or a [`Node`](crate::Node) leads the bus.
    pub fn of(bus: &Bus) -> Result<Self> {
        let directory = Directory::open_existing(bus.path())?;
        let term = Membership::of(&directory)?.ok_or(Error::NotLeading)?.term;
        let replication = Self { directory, term };
        replication.check_leading().map(|()| replication)
    }

    pub(crate) fn in_term(directory: Directory, term: u64) -> Self {
        Self { directory, term }
    }

    /// The last block of a partition that every in-sync node holds.
    ///
    /// # Errors
    /// [`Error::NotLeading`] once the term is over.
    pub fn block(&self, partition: &str) -> Result<u64> {
        let block = self.directory.partition(partition)?.positions().replicated()?;
        // The term is stored before anything is rewound, so the block is one of this leader's.
        self.check_leading().map(|()| block)
    }

    /// Waits until `position` is replicated. By default that takes a sync on every node, which the
    /// bus's sync interval paces.
    ///
    /// # Errors
    /// [`Error::TooFewInSync`], [`Error::NotLeading`] and [`Error::Dropped`] come at once, and
    /// [`Error::TimedOut`] after `timeout`. Except when dropped, the block may or may not survive.
    pub fn wait(&self, position: Position, timeout: Duration) -> Result<()> {
        // Only a follower rewinds, so if the position is here now it stays for as long as the term.
        self.check_leading()?;
        if !self.directory.partition(position.partition())?.positions().has(position)? {
            return Err(Error::Dropped { position });
        }
        let started = Instant::now();
        let mut waiter = Waiter::new(Wait::Sleep);
        while self.block(position.partition())? < position.block() {
            match NodeStatus::read(&self.directory)? {
                Some(NodeStatus { available, needed, .. }) if available < needed => {
                    // The last acknowledgement may have come just before its follower left.
                    if self.block(position.partition())? < position.block() {
                        return Err(Error::TooFewInSync { available, needed });
                    }
                    break;
                }
                _ if started.elapsed() >= timeout => return Err(Error::TimedOut { position }),
                _ => waiter.pause(),
            }
        }
        Ok(())
    }

    fn check_leading(&self) -> Result<()> {
        let leads = BusLock::Leader.is_taken(&self.directory)?
            && Membership::of(&self.directory)?.is_some_and(|own| own.term == self.term);
        if leads { Ok(()) } else { Err(Error::NotLeading) }
    }
}
