//! How a bus stands among its copies, seen from any process on its host.

use deltabus::Bus;
use deltabus_journal::Directory;
use deltabus_support::codec::{Decoder, Encoder};

use crate::Result;
use crate::membership::{Duty, Membership, Role};

/// What a bus is at the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeRole {
    /// Writers may open it.
    #[default]
    Leader,
    /// It is a copy.
    Follower,
}

/// A bus among its copies. All but its role and term is empty unless its node is running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Whether it is written to or copies.
    pub role: NodeRole,
    /// The highest term that it has led or followed.
    pub term: u64,
    /// Whether a process serves it, follows into it or is its node.
    pub is_running: bool,
    /// That node's name.
    pub name: String,
    /// The address of the leader that a follower is connected to.
    pub leader: Option<String>,
    /// How many of that leader's blocks a follower lacks.
    pub lag: u64,
    /// The nodes that hold all that is replicated, leader included.
    pub in_sync: Vec<String>,
    /// On a leader, how many of those are there.
    pub available: usize,
    /// On a leader, how many must be for anything to be replicated.
    pub needed: usize,
    /// A leader's followers.
    pub followers: Vec<FollowerStatus>,
}

/// A follower, as its leader knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FollowerStatus {
    /// Its name.
    pub name: String,
    /// Whether it is connected.
    pub is_connected: bool,
    /// How many published blocks it does not hold, over all partitions.
    pub lag: u64,
}

impl NodeStatus {
    /// None if the bus has never been served and has never followed. Looking changes nothing.
    pub fn of(bus: &Bus) -> Result<Option<Self>> {
        Self::read(&Directory::open_existing(bus.path())?)
    }

    pub(crate) fn read(directory: &Directory) -> Result<Option<Self>> {
        let Some(membership) = Membership::of(directory)? else { return Ok(None) };
        let is_running = Duty::Node.is_taken(directory)?;
        let leads = membership.role == Role::Primary || Duty::Leader.is_taken(directory)?;
        let role = if leads { NodeRole::Leader } else { NodeRole::Follower };
        let report = directory.fence().report()?.filter(|_| is_running);
        let report =
            report.and_then(|bytes| Self::decode(&mut Decoder::new(&bytes))).unwrap_or_default();
        Ok(Some(Self { role, term: membership.term, is_running, ..report }))
    }

    /// Leaves it for other processes, unless it is the same as the `last`. That can only fail with
    /// the disk, which others report.
    pub(crate) fn publish(self, directory: &Directory, last: &mut Option<Self>) {
        if last.as_ref() == Some(&self) {
            return;
        }
        let mut out = Encoder::default();
        out.bytes(self.name.as_bytes())
            .bytes(self.leader.as_deref().unwrap_or_default().as_bytes());
        out.number(self.lag)
            .number(self.available as u64)
            .number(self.needed as u64)
            .number(self.in_sync.len() as u64);
        self.in_sync.iter().for_each(|name| _ = out.bytes(name.as_bytes()));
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
