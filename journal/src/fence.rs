//! Keeps writers off a bus that is a copy, and its epochs apart from those of other copies.
//!
//! Whoever replicates the bus sets the fence. The journal only obeys it, and records losses in it.

use deltabus_support::codec::Encoder;

use crate::directory::Directory;
use crate::document::Format;
use crate::error::{Error, Result};
use crate::lock::{Locks, Role};
use crate::manifest::random_id;

const FILE: &str = "membership";
const FORMAT: Format = Format { magic: b"dbus.mem", version: 1 };
const REPORT_FILE: &str = "report";
const REPORT_FORMAT: Format = Format { magic: b"dbus.rep", version: 1 };

/// When a [`Fence`] lets writers open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Always.
    Open,
    /// Never. Only [`Partition::claim_copy`](crate::Partition::claim_copy) gets past.
    Closed,
    /// While a live process holds the lock [`Fence::HOLDER`].
    WhileHeld {
        /// A bit that is stored for the holder. The journal never looks at it.
        flag: bool,
    },
}

/// Each is stored as its index.
const ACCESSES: [Access; 4] = [
    Access::Open,
    Access::Closed,
    Access::WhileHeld { flag: false },
    Access::WhileHeld { flag: true },
];

/// What a [`Fence`] stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FenceState {
    /// An id that all copies of the bus share, once they have agreed on one.
    pub bus: Option<u64>,
    /// When writers may open.
    pub access: Access,
    /// The fencing token. Epochs that begin in a higher term have higher numbers, on any copy.
    pub term: u64,
    /// A random number that changes whenever durable blocks may have been lost.
    pub durable_id: u64,
    /// A random number that changes whenever published blocks may have been lost.
    pub published_id: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loss {
    Published,
    Durable,
}

/// One of a [`Fence`]'s locks, until it is dropped or its process dies.
#[derive(Debug)]
pub struct FenceLock {
    _locks: Locks,
}

/// Decides whether writers may open on a bus. It is open until it is first [changed](Self::change).
#[derive(Clone, Copy, Debug)]
pub struct Fence<'d>(pub(crate) &'d Directory);

impl Fence<'_> {
    /// The lock that opens a fence whose access is [`Access::WhileHeld`].
    pub const HOLDER: u8 = 1;

    /// What is stored, unless the fence has never been changed.
    ///
    /// # Errors
    /// If the fence's file cannot be read.
    pub fn state(self) -> Result<Option<FenceState>> {
        FORMAT.read(&self.0.folder().join(FILE), |input| {
            Some(FenceState {
                bus: input.optional()?,
                access: *ACCESSES.get(input.number::<usize>()?)?,
                term: input.number()?,
                durable_id: input.number()?,
                published_id: input.number()?,
            })
        })
    }

    /// Changes the state durably, and gives the new one. A fence starts open, in term 0.
    ///
    /// # Errors
    /// If the fence's file cannot be read or replaced.
    pub fn change(self, change: impl FnOnce(&mut FenceState)) -> Result<FenceState> {
        let _lock = self.0.lock()?;
        let old = self.state()?;
        let mut new = old.unwrap_or(FenceState {
            bus: None,
            access: Access::Open,
            term: 0,
            durable_id: random_id()?,
            published_id: random_id()?,
        });
        change(&mut new);
        if old != Some(new) {
            let access = ACCESSES.iter().position(|&access| access == new.access);
            let mut out = Encoder::default();
            out.optional(new.bus)
                .number(access.expect("all are listed") as u64)
                .number(new.term)
                .number(new.durable_id)
                .number(new.published_id);
            self.0.folder().replace_file(FILE, &FORMAT.seal(&out.finish()))?;
        }
        Ok(new)
    }

    /// Call this before blocks go that another host may have been told are here.
    pub(crate) fn note_loss(self, loss: Loss) -> Result<()> {
        if self.state()?.is_some() {
            let id = random_id()?;
            self.change(|state| {
                state.published_id = id;
                if loss == Loss::Durable {
                    state.durable_id = id;
                }
            })?;
        }
        Ok(())
    }

    /// Checks that a writer may open now.
    ///
    /// # Errors
    /// [`Error::NotLeader`] if it may not.
    pub fn check_open(self) -> Result<()> {
        let remedy = match self.state()?.map(|state| state.access) {
            Some(Access::Closed) => {
                "is a follower's copy; write on its leader, or run `deltabus promote` on it"
            }
            Some(Access::WhileHeld { .. }) if !self.is_locked(Self::HOLDER)? => {
                "is in a cluster, and this node is not the leader; write on the node that is"
            }
            _ => return Ok(()),
        };
        Err(Error::NotLeader { path: self.0.path().into(), remedy })
    }

    /// Takes the lock with this number, unless it is held. Only [`HOLDER`](Self::HOLDER) means anything
    /// to the journal; the others are for the processes that set the fence.
    ///
    /// # Errors
    /// If the bus's lock file cannot be opened for writing.
    pub fn try_lock(self, number: u8) -> Result<Option<FenceLock>> {
        let locks = Locks::open(self.0.folder())?;
        Ok(locks.try_take(Role::Numbered(number))?.then_some(FenceLock { _locks: locks }))
    }

    /// Whether a live process holds the lock with this number.
    ///
    /// # Errors
    /// If the bus's lock file cannot be read.
    pub fn is_locked(self, number: u8) -> Result<bool> {
        let locks = Locks::observe(self.0.folder())?;
        locks.map_or(Ok(false), |locks| locks.is_held(Role::Numbered(number)))
    }

    /// Leaves bytes for other processes to read. They are not synced.
    ///
    /// # Errors
    /// If the report's file cannot be written.
    pub fn store_report(self, report: &[u8]) -> Result<()> {
        REPORT_FORMAT.write_note(&self.0.folder().open_file(REPORT_FILE)?, report)
    }

    /// The bytes that were last [stored](Self::store_report), unless they are torn.
    ///
    /// # Errors
    /// If the report's file cannot be read.
    pub fn report(self) -> Result<Option<Vec<u8>>> {
        let path = self.0.folder().join(REPORT_FILE);
        REPORT_FORMAT.read_note(&path, |input| Some(input.rest().to_vec()))
    }
}
