//! The role and the lag of a bus, for any process on its host.

use deltabus::Bus;
use deltabus_journal::Directory;
use deltabus_support::codec::{Decoder, Encoder};

use crate::Result;
use crate::membership::{BusLock, BusRole, Membership};
use crate::wire::encode_names;

/// Whether a bus is written to or is a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeRole {
    /// Writers may open on the bus.
    #[default]
    Leader,
    /// The bus is a copy, and refuses writers.
    Follower,
}

/// A bus among its copies. Only the role and the term are known unless its node is running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Whether the bus leads or follows.
    pub role: NodeRole,
    /// The highest term that the bus has led or followed.
    pub term: u64,
    /// Whether a process serves the bus, follows into it or is its node.
    pub is_running: bool,
    /// The name of the running node.
    pub name: String,
    /// The address of the leader that a follower is connected to.
    pub leader: Option<String>,
    /// How many of its leader's blocks a follower lacks.
    pub lag: u64,
    /// The nodes that hold all that is replicated, leader included.
    pub in_sync: Vec<String>,
    /// On a leader, how many nodes of the in-sync set are available.
    pub available: usize,
    /// On a leader, how many nodes must be available for anything to be replicated.
    pub needed: usize,
    /// A leader's followers.
    pub followers: Vec<FollowerStatus>,
}

/// A follower, as its leader knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// The follower's name.
    pub name: String,
    /// Whether the follower is connected.
    pub is_connected: bool,
    /// How many published blocks the follower does not hold, over all partitions.
    pub lag: u64,
}

impl NodeStatus {
    /// Reads the status of a bus, which has none until it has been served or has followed.
    ///
    /// # Errors
    /// [`Error::Bus`](crate::Error::Bus) if the bus's files cannot be read.
    pub fn of(bus: &Bus) -> Result<Option<Self>> {
        Self::read(&Directory::open_existing(bus.path())?)
    }

    pub(crate) fn read(directory: &Directory) -> Result<Option<Self>> {
        let Some(membership) = Membership::of(directory)? else { return Ok(None) };
        let is_running = BusLock::Node.is_taken(directory)?;
        let leads = membership.role == BusRole::Primary || BusLock::Leader.is_taken(directory)?;
        let role = if leads { NodeRole::Leader } else { NodeRole::Follower };
        let report = directory.fence().report()?.filter(|_| is_running);
        let report =
            report.and_then(|bytes| Self::decode(&mut Decoder::new(&bytes))).unwrap_or_default();
        Ok(Some(Self { role, term: membership.term, is_running, ..report }))
    }

    /// The status of a running node that neither leads nor is connected to a leader.
    pub(crate) fn idle(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Stores the status for other processes, unless it equals the `last` one. A failure is the
    /// disk's, which the journal reports.
    pub(crate) fn publish(self, directory: &Directory, last: &mut Option<Self>) {
        if last.as_ref() == Some(&self) {
            return;
        }
        let mut out = Encoder::default();
        out.bytes(self.name.as_bytes());
        out.bytes(self.leader.as_deref().unwrap_or_default().as_bytes());
        out.number(self.lag).number(self.available as u64).number(self.needed as u64);
        encode_names(self.in_sync.iter().map(String::as_str), &mut out);
        out.number(self.followers.len() as u64);
        for FollowerStatus { name, is_connected, lag } in &self.followers {
            out.bytes(name.as_bytes()).number((*is_connected).into()).number(*lag);
        }
        *last = directory.fence().store_report(&out.finish()).ok().map(|()| self);
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let follower = |input: &mut Decoder<'_>| {
            Some(FollowerStatus {
                name: input.text()?.into(),
                is_connected: input.flag()?,
                lag: input.number()?,
            })
        };
        Some(Self {
            name: input.text()?.into(),
            leader: Some(input.text()?.to_owned()).filter(|leader| !leader.is_empty()),
            lag: input.number()?,
            available: input.number()?,
            needed: input.number()?,
            in_sync: input.list(|input| input.text().map(String::from))?,
            followers: input.list(follower)?,
            ..Self::default()
        })
    }
}
