//! What a bus is among its copies on other hosts. The journal's fence stores it, and enforces it.

use deltabus_journal::{Access, Directory, Fence, FenceLock, FenceState};

use crate::error::Result;

/// Who may write to a bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Anyone.
    Primary,
    /// Nobody: it is a copy.
    Follower,
    /// Anyone, while its node leads the cluster.
    Member,
    /// A member that may found the cluster, since it has not been in one.
    Founder,
}

/// What a bus stores once it has been served or has followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    /// An id that all copies of a bus share. An empty bus has none until it has met its leader.
    pub(crate) bus: Option<u64>,
    pub(crate) role: Role,
    /// The highest term that the bus has led or followed. Each new leader has a higher one.
    pub(crate) term: u64,
    /// The journal changes these whenever durable or published blocks may have been lost.
    pub(crate) durable_id: u64,
    pub(crate) published_id: u64,
}

impl From<FenceState> for Membership {
    fn from(FenceState { bus, access, term, durable_id, published_id }: FenceState) -> Self {
        let role = match access {
            Access::Open => Role::Primary,
            Access::Closed => Role::Follower,
            Access::WhileHeld { flag: false } => Role::Member,
            Access::WhileHeld { flag: true } => Role::Founder,
        };
        Self { bus, role, term, durable_id, published_id }
    }
}

impl Membership {
    /// None if the bus has had nothing to do with other hosts.
    pub(crate) fn of(directory: &Directory) -> Result<Option<Self>> {
        Ok(directory.fence().state()?.map(Self::from))
    }

    /// Changes the id, the role or the term, durably. A bus starts as a primary in term 0.
    pub(crate) fn change(directory: &Directory, change: impl FnOnce(&mut Self)) -> Result<Self> {
        let changed = directory.fence().change(|state| {
            let mut own = Self::from(*state);
            change(&mut own);
            let access = match own.role {
                Role::Primary => Access::Open,
                Role::Follower => Access::Closed,
                Role::Member => Access::WhileHeld { flag: false },
                Role::Founder => Access::WhileHeld { flag: true },
            };
            *state = FenceState { bus: own.bus, access, term: own.term, ..*state };
        });
        Ok(changed?.into())
    }
}

/// What one process at a time does for a bus. Each is the number of one of the fence's locks.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum Duty {
    /// Serves the bus, follows into it or is its node.
    Node = 0,
    /// Leads the bus, and so lets writers open on a member.
    Leader = Fence::HOLDER,
    /// Asks the bus's follower to stop.
    Promoter = 2,
}

impl Duty {
    pub(crate) fn try_take(self, directory: &Directory) -> Result<Option<FenceLock>> {
        Ok(directory.fence().try_lock(self as u8)?)
    }

    /// Whether a live process has the duty.
    pub(crate) fn is_taken(self, directory: &Directory) -> Result<bool> {
        Ok(directory.fence().is_locked(self as u8)?)
    }
}
