//! Checksums that tell a file which has been fed before from another that merely starts alike.
//!
//! The results are stored, so none of the arithmetic here may ever change.

use deltabus::{Decimal, Side, Timestamp};

use crate::TradingState;
use crate::message::{Action, Message, Role};

const COUNT_SHIFT: u32 = 24;
/// The width of a checksum in version 2 of the bookmarks. Version 1 has all 24 bits.
pub(crate) const CHECKSUM_BITS: u32 = 20;

/// Adds a word to a running hash.
#[inline(always)]
pub(crate) fn fold(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Hashes bytes one at a time.
pub(crate) fn hash_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash, &byte| fold(hash, byte.into()))
}

/// The first messages of a file, as their count and a checksum in one word. A longer prefix is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Prefix(pub(crate) u64);

impl Prefix {
    #[inline(always)]
    pub(crate) fn new(messages: u64, checksum: u64) -> Self {
        Self(messages << COUNT_SHIFT | checksum)
    }

    #[inline(always)]
    pub(crate) fn messages(self) -> u64 {
        self.0 >> COUNT_SHIFT
    }

    #[inline(always)]
    pub(crate) fn checksum(self) -> u64 {
        self.0 & ((1 << COUNT_SHIFT) - 1)
    }
}

/// Counts and hashes a file's messages as they are read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PrefixHasher {
    pub(crate) messages: u64,
    /// The hash of version 1, which mostly covers ids and sizes, and the hash of all other fields.
    first: u64,
    rest: u64,
    /// How many instruments have had their names hashed.
    named: usize,
    /// Times are hashed as distances from this one, so that they do not depend on the file's date.
    pub(crate) first_time: Timestamp,
}

impl PrefixHasher {
    pub(crate) fn new(first_time: Timestamp) -> Self {
        Self { messages: 0, first: 0, rest: 0, named: 0, first_time }
    }

    /// Adds a message that may be its instrument's first, which also adds the instrument's hash among `names`.
    #[inline]
    pub(crate) fn add_with_name(&mut self, message: &Message, names: &[u64]) {
        if message.instrument as usize == self.named
            && message.role != Role::Derived
            && let Some(&name) = names.get(self.named)
        {
            self.rest = fold(self.rest, name);
            self.named += 1;
        }
        self.add(message);
    }

    /// Adds a message that is not its instrument's first.
    #[inline(always)]
    pub(crate) fn add(&mut self, message: &Message) {
        if message.role == Role::Derived {
            return;
        }
        let (first, rest) = words(&message.action);
        let elapsed = message.time.as_nanos().wrapping_sub(self.first_time.as_nanos()) as u64;
        self.messages += 1;
        self.first = fold(self.first, first);
        self.rest = fold(fold(self.rest, rest), elapsed ^ u64::from(message.instrument) << 44);
    }

    #[inline(always)]
    pub(crate) fn prefix(&self) -> Prefix {
        Prefix::new(self.messages, (self.first ^ self.rest) >> (64 - CHECKSUM_BITS))
    }

    /// The prefix as a bookmark of version 1 has it.
    #[inline]
    pub(crate) fn prefix_of_version_1(&self) -> Prefix {
        Prefix::new(self.messages, self.first >> (64 - COUNT_SHIFT))
    }
}

/// The word of an action that version 1 hashes, and a word of its kind and its other fields.
#[inline(always)]
fn words(action: &Action) -> (u64, u64) {
    let word = bytemuck::cast::<Decimal, u64>;
    let byte = |side: Side| u64::from(bytemuck::cast::<Side, u8>(side));
    let order = |id: u64, size| id.rotate_left(32) ^ word(size);
    let (kind, first, rest): (u64, _, _) = match *action {
        Action::Add { id, side, price, size } => {
            (1, order(id, size), word(price) ^ byte(side) << 52)
        }
        Action::Modify { id, side, price, size } => {
            (2, order(id, size), word(price) ^ byte(side) << 52)
        }
        Action::Reduce { id, size } => (3, order(id, size), 0),
        Action::Execute { id, size, price, aggressor, trade } => {
            (4, order(id, size), fold(price.map_or(1, word) ^ byte(aggressor) << 52, trade))
        }
        Action::Delete { id } => (5, id, 0),
        Action::Replace { id, new_id, price, size } => (6, order(id, size), order(new_id, price)),
        Action::Level { side, price, size } => (7, order(word(price), size), byte(side)),
        Action::Trade { kind, price, size, aggressor, trade } => {
            let codes = byte(aggressor) << 8 | u64::from(bytemuck::cast::<_, u8>(kind));
            (8, word(price), fold(fold(codes, word(size)), trade))
        }
        Action::Clear => (9, 0, 0),
        Action::List { round_lot } => (10, 0, round_lot.into()),
        Action::State(state) => (11, 0, bytemuck::cast::<_, u8>(state).into()),
        Action::Restart => (12, 0, 0),
        Action::Gap { first, last } => (13, 0, fold(first, last)),
        Action::Stale => (14, 0, 0),
        Action::OperationalHalt(is_halted) => {
            let state = if is_halted { TradingState::HALTED } else { TradingState::TRADING };
            (11, 0, bytemuck::cast::<_, u8>(state).into())
        }
        Action::Quote { digest } => (15, digest, 0),
        // Buses have stored a top-of-book record as one that is skipped. The others are always derived.
        Action::Skip(_)
        | Action::Best { .. }
        | Action::Total { .. }
        | Action::Whole { .. }
        | Action::Unannounced
        | Action::Inherit { .. }
        | Action::Superseded(_)
        | Action::Begin { .. } => (0, 0, 0),
    };
    (first, rest ^ kind << 60)
}
