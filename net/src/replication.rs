use std::time::{Duration, Instant};

use deltabus::{Bus, Position, Wait, Waiter};
use deltabus_journal::Directory;

use crate::membership::{Duty, Membership};
use crate::{Error, NodeStatus, Result};

/// Tells how far a leader's blocks are replicated, in any thread or process on its host. It holds for
/// one term. Its calls enter the kernel, so they are not for the hot path.
///
/// ```
/// use std::time::Duration;
/// use deltabus::{Bus, Order, Side};
/// use deltabus_net::{Follower, Options, Replication, Server};
/// # let scratch = tempfile::tempdir()?;
/// # let (bus, copy) = (Bus::open(scratch.path().join("here"))?, Bus::open(scratch.path().join("there"))?);
///
/// let server = Server::start(&bus, "127.0.0.1:0", &Options::default().in_sync(["west"]))?;
/// let _west = Follower::start(&copy, &server.address().to_string(), &Options::default().name("west"))?;
/// let replication = Replication::of(&bus)?;
///
/// let mut writer = bus.writer("desk")?;
/// let orders = writer.table::<Order>("orders")?;
/// let position = writer.insert(orders, Order::new(7, 1, Side::BID, 100.into(), 5.into()))?;
/// replication.wait(position, Duration::from_secs(60))?;
/// assert_eq!(replication.block("desk")?, position.block());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Replication {
    directory: Directory,
    term: u64,
}

impl Replication {
    /// It fails unless a [`Server`](crate::Server) or a [`Node`](crate::Node) leads the bus now.
    pub fn of(bus: &Bus) -> Result<Self> {
        let directory = Directory::open_existing(bus.path())?;
        let replication =
            Self { term: Membership::of(&directory)?.ok_or(Error::NotLeading)?.term, directory };
        replication.check_leading().map(|()| replication)
    }

    pub(crate) fn in_term(directory: Directory, term: u64) -> Self {
        Self { directory, term }
    }

    /// The last block of a partition that every in-sync node holds.
    pub fn block(&self, partition: &str) -> Result<u64> {
        let block = self.directory.partition(partition)?.positions().replicated()?;
        // The term is stored before anything is rewound, so the block is one of this leader's.
        self.check_leading().map(|()| block)
    }

    /// Waits until `position` is replicated. It fails at once if too few nodes are in sync, or this one
    /// no longer leads. After any failure, the block may or may not survive.
    ///
    /// By default that takes a sync on every node, which the bus's sync interval paces.
    pub fn wait(&self, position: Position, timeout: Duration) -> Result<()> {
        // Only a follower rewinds, so if the position is here now it stays for as long as the term.
        self.check_leading()?;
        if !self.directory.partition(position.partition())?.positions().has(position)? {
            return Err(Error::Dropped { position });
        }
        let (started, mut waiter) = (Instant::now(), Waiter::new(Wait::Sleep));
        while self.block(position.partition())? < position.block() {
            match NodeStatus::read(&self.directory)? {
                Some(NodeStatus { available, needed, .. }) if available < needed => {
                    // The last acknowledgement may have come just before its follower left.
                    let is_late = self.block(position.partition())? >= position.block();
                    return if is_late {
                        Ok(())
                    } else {
                        Err(Error::TooFewInSync { available, needed })
                    };
                }
                _ if started.elapsed() >= timeout => return Err(Error::TimedOut { position }),
                _ => waiter.pause(),
            }
        }
        Ok(())
    }

    fn check_leading(&self) -> Result<()> {
        let leads = Duty::Leader.is_taken(&self.directory)?
            && Membership::of(&self.directory)?.is_some_and(|own| own.term == self.term);
        if leads { Ok(()) } else { Err(Error::NotLeading) }
    }
}
