//! Keeps writers off a bus that is a copy, and its epochs apart from those of other copies.
//!
//! Whoever replicates the bus sets the fence. The journal only obeys it, and records losses in it.

use deltabus_support::codec::Encoder;

use crate::directory::Directory;
use crate::document::Format;
use crate::error::{Error, Result};
use crate::lock::{Locks, Role};
use crate::manifest::{EpochName, random_id};

const FILE: &str = "membership";
const FORMAT: Format = Format { magic: b"dbus.mem", version: 1 };
const REPORT_FILE: &str = "report";
const REPORT_FORMAT: Format = Format { magic: b"dbus.rep", version: 1 };
const LINEAGE_FILE: &str = "lineage";
const LINEAGE_FORMAT: Format = Format { magic: b"dbus.lin", version: 1 };
const STANDING_FILE: &str = "standing";
const STANDING_FORMAT: Format = Format { magic: b"dbus.std", version: 1 };
const AWAITING_FILE: &str = "awaiting";
const AWAITING_FORMAT: Format = Format { magic: b"dbus.awt", version: 1 };

const NOT_HELD: &str =
    "is in a cluster, and this node is not the leader; write on the node that is";

/// From term 2 on, the numbers of a term's epochs lie between the term times this and the next multiple.
const EPOCHS_PER_TERM: u64 = 1_000_000_000;
/// A term's first epoch is one of this many, which leaves room for the rest.
const FIRST_EPOCHS: u64 = 900_000_000;
/// Two epochs of one term that are further apart than this were not opened by the same leader.
const EPOCHS_PER_LEADER: u64 = 100_000;

/// No epoch that begins in `term` has a lower number.
pub(crate) fn first_epoch_of(term: u64) -> u64 {
    if term > 1 { term.saturating_mul(EPOCHS_PER_TERM) } else { 0 }
}

impl EpochName {
    /// The epoch with the random `id` that a writer begins in `term`, where the highest so far is `last`.
    ///
    /// No position may mean two blocks. An old leader may have opened epochs that its successor never
    /// heard of, so each term has numbers of its own. Two copies that know nothing of each other may
    /// both be promoted to the same term, so each starts at a random one of those.
    pub fn after(last: u64, term: u64, id: u64) -> Self {
        let floor = first_epoch_of(term);
        let before = if last < floor { floor.saturating_add(id % FIRST_EPOCHS) } else { last };
        Self { number: before.saturating_add(1), id }
    }

    /// Whether one leader has begun both epochs, as far as their numbers show.
    pub fn has_leader_of(self, other: Self) -> bool {
        self.number.abs_diff(other.number) <= EPOCHS_PER_LEADER
    }
}

/// The term in which another leader has begun the epoch `other`, if a history with the `own` epochs has
/// that term too.
pub(crate) fn split_term(own: impl Iterator<Item = u64>, other: u64) -> Option<u64> {
    let term = other / EPOCHS_PER_TERM;
    let same_term = own.filter(|own| term > 1 && own / EPOCHS_PER_TERM == term);
    (same_term.map(|own| own.abs_diff(other)).min()? > EPOCHS_PER_LEADER).then_some(term)
}

/// When a [`Fence`] lets writers open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Always.
    Open,
    /// Never. Only [`Partition::claim_copy`](crate::Partition::claim_copy) gets past.
    Closed,
    /// While a live process holds the lock [`Fence::HOLDER`]. Within a second after that, open writers refuse blocks too.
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
    /// The lock that closes a fence, whatever its access. It stores nothing, and ends with its process.
    pub const BARRIER: u8 = 3;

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
        // Whoever closes the fence for good does so behind the barrier, so that is looked at first.
        let is_barred = self.is_locked(Self::BARRIER)?;
        let remedy = match self.state()?.map(|state| state.access) {
            Some(Access::Closed) => {
                "is a follower's copy; write on its leader, or run `deltabus promote` on it"
            }
            Some(access) if self.lacks_holder(&access)? => NOT_HELD,
            _ if is_barred => {
                "is about to become a follower's copy; write on its leader, or stop its `follow`"
            }
            _ => return Ok(()),
        };
        Err(Error::NotLeader { path: self.0.path().into(), remedy })
    }

    /// Why an open writer must stop, if the fence has lost its holder. One that cannot be read stops nobody.
    pub(crate) fn deposal(self) -> Option<Error> {
        let is_lost = self.lacks_holder(&self.state().ok()??.access).ok()?;
        is_lost.then(|| Error::NotLeader { path: self.0.path().into(), remedy: NOT_HELD })
    }

    fn lacks_holder(self, access: &Access) -> Result<bool> {
        Ok(matches!(access, Access::WhileHeld { .. }) && !self.is_locked(Self::HOLDER)?)
    }

    /// Whether a block is safe only once it is replicated: on a fence that needs a holder, and in a term that
    /// [awaits followers](Self::set_awaits_followers).
    ///
    /// # Errors
    /// If the fence's files cannot be read.
    pub fn is_replicated(self) -> Result<bool> {
        let Some(FenceState { access, term, .. }) = self.state()? else { return Ok(false) };
        Ok(matches!(access, Access::WhileHeld { .. }) || self.awaiting_term()? == Some(term))
    }

    /// Stores, durably, whether the leader of this term waits for followers.
    ///
    /// # Errors
    /// If the file for that cannot be read or replaced.
    pub fn set_awaits_followers(self, term: u64, awaits: bool) -> Result<()> {
        if awaits == (self.awaiting_term()? == Some(term)) {
            return Ok(());
        }
        let mut out = Encoder::default();
        out.optional(awaits.then_some(term));
        self.0.folder().replace_file(AWAITING_FILE, &AWAITING_FORMAT.seal(&out.finish())).map(drop)
    }

    fn awaiting_term(self) -> Result<Option<u64>> {
        let path = self.0.folder().join(AWAITING_FILE);
        Ok(AWAITING_FORMAT.read(&path, |input| input.optional())?.flatten())
    }

    /// Takes the lock with this number, unless it is held. Only [`HOLDER`](Self::HOLDER) and
    /// [`BARRIER`](Self::BARRIER) mean anything to the journal; the others are for those who set the fence.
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

    /// Stores, durably, the bytes that say which promotions the bus's history has been through.
    ///
    /// # Errors
    /// If the lineage's file cannot be replaced.
    pub fn store_lineage(self, lineage: &[u8]) -> Result<()> {
        self.0.folder().replace_file(LINEAGE_FILE, &LINEAGE_FORMAT.seal(lineage)).map(drop)
    }

    /// Decodes the bytes that were last given to [`store_lineage`](Self::store_lineage), if any.
    ///
    /// # Errors
    /// [`Error::Damaged`] if their checksum is wrong, or `decode` gives `None`.
    pub fn lineage<T>(self, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<Option<T>> {
        LINEAGE_FORMAT.read(&self.0.folder().join(LINEAGE_FILE), |input| decode(input.rest()))
    }

    /// Rewrites the bytes that say how the bus stands in its in-sync set, and syncs them if asked to.
    ///
    /// # Errors
    /// If the standing's file cannot be written.
    pub fn store_standing(self, standing: &[u8], syncs: bool) -> Result<()> {
        let file = self.0.folder().open_file(STANDING_FILE)?;
        STANDING_FORMAT.write_note(&file, standing)?;
        if syncs { file.sync().and_then(|()| self.0.folder().sync()) } else { Ok(()) }
    }

    /// The bytes that were last given to [`store_standing`](Self::store_standing), if any. Torn ones
    /// come back empty.
    ///
    /// # Errors
    /// If the standing's file cannot be read.
    pub fn standing(self) -> Result<Option<Vec<u8>>> {
        let path = self.0.folder().join(STANDING_FILE);
        let standing = STANDING_FORMAT.read_note(&path, |input| Some(input.rest().to_vec()))?;
        Ok(standing.or_else(|| path.exists().then(Vec::new)))
    }
}
