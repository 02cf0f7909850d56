//! What a bus is among its copies on other hosts, and so who may write to it.

use crate::document::Format;
use crate::lock::{Locks, Role as Held};
use crate::manifest::random_id;
use crate::{Directory, Error, Result};
use deltabus_support::codec::{Decoder, Encoder};

const FILE: &str = "membership";
const FORMAT: Format = Format { magic: b"dbus.mem", version: 1 };
const REPORT_FILE: &str = "report";
const REPORT_FORMAT: Format = Format { magic: b"dbus.rep", version: 1 };

/// Who may write to a bus. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Anyone.
    Primary = 0,
    /// Nobody: it is a copy.
    Follower = 1,
    /// Anyone, while its node leads the cluster.
    Member = 2,
    /// The same, and it may found the cluster, since it has not been in one.
    Founder = 3,
}

const ROLES: [Role; 4] = [Role::Primary, Role::Follower, Role::Member, Role::Founder];

/// What a bus stores once it has been served or has followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// The same on all copies of a bus. An empty one has none until it has met its leader.
    pub bus: Option<u64>,
    /// Who may write.
    pub role: Role,
    /// The highest term that it has led or followed. Each new leader has a higher one.
    pub term: u64,
    /// It changes whenever durable blocks may have been lost.
    pub durable_id: u64,
    /// It changes whenever published blocks may have been lost.
    pub published_id: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loss {
    Published,
    Durable,
}

/// What one process at a time does for a bus. Each number is a byte of the bus's lock file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Duty {
    /// Serves it, follows into it or is its node.
    Node = 0,
    /// Leads it.
    Leader = 1,
    /// Asks its follower to stop.
    Promoter = 2,
}

/// A duty, until it is dropped or its process dies.
#[derive(Debug)]
pub struct DutyLock {
    _locks: Locks,
}

impl Directory {
    /// None if the bus has had nothing to do with other hosts.
    pub fn membership(&self) -> Result<Option<Membership>> {
        FORMAT.read(&self.folder().join(FILE), |input| {
            let (bus, role) = (input.optional()?, *ROLES.get(input.number::<usize>()?)?);
            Some(Membership {
                bus,
                role,
                term: input.number()?,
                durable_id: input.number()?,
                published_id: input.number()?,
            })
        })
    }

    /// Changes the membership, durably. A bus that has none starts as a primary in term 0.
    pub fn change_membership(&self, change: impl FnOnce(&mut Membership)) -> Result<Membership> {
        let (_lock, old) = (self.lock()?, self.membership()?);
        let blank = Membership {
            bus: None,
            role: Role::Primary,
            term: 0,
            durable_id: random_id()?,
            published_id: random_id()?,
        };
        let mut new = old.unwrap_or(blank);
        change(&mut new);
        if old != Some(new) {
            let mut out = Encoder::default();
            out.optional(new.bus)
                .number(new.role as u64)
                .number(new.term)
                .number(new.durable_id)
                .number(new.published_id);
            self.folder().replace_file(FILE, &FORMAT.seal(&out.finish()))?;
        }
        Ok(new)
    }

    /// Call it before blocks go that a leader may have been told are here.
    pub(crate) fn note_loss(&self, loss: Loss) -> Result<()> {
        if self.membership()?.is_some() {
            let id = random_id()?;
            self.change_membership(|membership| {
                membership.published_id = id;
                if loss == Loss::Durable {
                    membership.durable_id = id;
                }
            })?;
        }
        Ok(())
    }

    /// Fails if no writer may open here, because the bus is a copy or its node does not lead.
    pub fn check_writable(&self) -> Result<()> {
        let remedy = match self.membership()?.map(|membership| membership.role) {
            Some(Role::Follower) => {
                "is a follower's copy; write on its leader, or run `deltabus promote` on it"
            }
            Some(Role::Member | Role::Founder) if !self.has(Duty::Leader)? => {
                "is in a cluster, and this node is not the leader; write on the node that is"
            }
            _ => return Ok(()),
        };
        Err(Error::NotLeader { path: self.path().into(), remedy })
    }

    /// Takes a duty, unless another has it.
    pub fn try_take(&self, duty: Duty) -> Result<Option<DutyLock>> {
        let locks = Locks::open(self.folder())?;
        Ok(locks.try_take(Held::Duty(duty))?.then_some(DutyLock { _locks: locks }))
    }

    /// Whether a live process has the duty.
    pub fn has(&self, duty: Duty) -> Result<bool> {
        Locks::observe(self.folder())?.map_or(Ok(false), |locks| locks.is_held(Held::Duty(duty)))
    }

    /// Leaves what the bus's node has to say of itself, for other processes. It is not synced.
    pub fn store_report(&self, report: Encoder) -> Result<()> {
        REPORT_FORMAT.write_note(&self.folder().open_file(REPORT_FILE)?, &report.finish())
    }

    /// Decodes the last report.
    pub fn report<T>(&self, decode: impl Fn(&mut Decoder<'_>) -> Option<T>) -> Result<Option<T>> {
        REPORT_FORMAT.read_note(&self.folder().join(REPORT_FILE), decode)
    }
}
