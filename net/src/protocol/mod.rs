//! Who leads, who is in sync and what is replicated, as state machines. They have no sockets, clock
//! or etcd: time is an argument, and requests are values. `simulation` runs them under failures.
//!
//! - **One value.** A [`Record`] in etcd has the term, the leader and the in-sync set. It changes only
//!   by compare-and-swap on its revision.
//! - **Replicated** is what every node of the set holds. The leader waits for a node from before it
//!   proposes it until etcd confirms its removal, so it waits for every node that any record has.
//! - **Entering.** A node is proposed only once it holds all that is replicated, and all that the
//!   leader had when its term began, which covers all earlier terms.
//! - **Fencing.** Only a node of the set stands for leader, and it stops following first. The old
//!   leader still waits for it, so it can replicate nothing more, whatever its clock says.
//! - **Forgetting.** A node that may have lost blocks has a new *incarnation*, which no set has.
//!
//! The lease only decides when to stand. No block depends on it.

mod election;
mod lineage;
mod quorum;
#[cfg(test)]
mod simulation;

use std::collections::BTreeMap;

pub(crate) use election::{Election, Identity, Request, Seen, Settings, Stance};
pub(crate) use lineage::{check_leader, common_block};
pub(crate) use quorum::Quorum;
use serde::{Deserialize, Serialize};

/// The time since some start, on one node's clock.
pub(crate) type Time = std::time::Duration;

/// A block for each partition. One that is absent is at 0.
pub(crate) type Positions = BTreeMap<String, u64>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) incarnation: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) bus: u64,
    pub(crate) from_ring: bool,
    pub(crate) term: u64,
    pub(crate) leader: String,
    pub(crate) address: String,
    /// The id of the leader's lease, which no other attempt to lead has.
    pub(crate) lease: u64,
    /// With the leader.
    pub(crate) in_sync: Vec<Member>,
}
