//! The tables in which a live feed says how far it has got. `docs/formats.md` describes them.

use bytemuck::{Pod, Zeroable};
use deltabus::{Flag, Nullable, Row, Table, TableOptions, Text, Timestamp, Writer};

use crate::{Instrument, Result};

pub(crate) const SESSION: &str = "_feed_session";

pub(crate) type SessionName = Text<16>;

/// How a session's books stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    /// They have every message that is known of.
    Whole,
    /// They are stale until a gap closes, or the source is heard again.
    Behind,
    /// They are stale until a snapshot has replaced them.
    Incomplete,
}

/// The one row of `_feed_session`, which seldom changes.
#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SessionRow {
    /// Empty until it is known, as while a snapshot comes first.
    #[row(key)]
    pub(crate) name: SessionName,
    /// Empty if each instrument has its own.
    pub(crate) venue: Text<20>,
    /// The one symbol that is fed, if any.
    pub(crate) symbol: Text<72>,
    pub(crate) day: Nullable<Timestamp>,
    /// That of ITCH's decoder.
    pub(crate) phase: u8,
    behind: Flag,
    incomplete: Flag,
    pub(crate) ended: Flag,
}

impl SessionRow {
    #[inline]
    pub(crate) fn condition(&self) -> Condition {
        match (self.incomplete.get(), self.behind.get()) {
            (true, _) => Condition::Incomplete,
            (_, true) => Condition::Behind,
            _ => Condition::Whole,
        }
    }

    pub(crate) fn set_condition(&mut self, condition: Condition) {
        self.behind = (condition == Condition::Behind).into();
        self.incomplete = (condition == Condition::Incomplete).into();
    }

    /// Whether the session may have messages about the instrument.
    pub(crate) fn covers(&self, row: &Instrument) -> bool {
        let is_of_venue = match self.venue.as_str() {
            "" => row.day.get().is_none(),
            _ => row.venue == self.venue,
        };
        is_of_venue && self.selects(row.symbol.as_str())
    }

    pub(crate) fn selects(&self, symbol: &str) -> bool {
        ["", symbol].contains(&self.symbol.as_str())
    }
}

/// The one row of `_feed_sequence`, which every block of a message changes.
#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SequenceRow {
    #[row(key)]
    pub(crate) session: SessionName,
    /// The sequence number of the first message that the partition lacks.
    pub(crate) next: u64,
}

/// A row of `_feed_stale`: a book that stays stale when its session is no longer behind.
#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct StaleRow {
    #[row(key)]
    pub(crate) instrument: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tables {
    pub(crate) session: Table<SessionRow>,
    pub(crate) sequence: Table<SequenceRow>,
    pub(crate) stale: Table<StaleRow>,
}

impl Tables {
    pub(crate) fn declare(writer: &mut Writer) -> Result<Self> {
        let sharded = TableOptions::default().sharded();
        Ok(Self {
            session: writer.table_with(SESSION, &sharded)?,
            sequence: writer.table_with("_feed_sequence", &sharded)?,
            stale: writer.table_with("_feed_stale", &sharded)?,
        })
    }
}
