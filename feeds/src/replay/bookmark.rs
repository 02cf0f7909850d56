//! A feed's place in its files, which is journaled in the same blocks as the rows that it led to.
//!
//! There is a [`Bookmark`] for each file and instrument. So it lies in that instrument's partition, and a
//! file can be fed for one symbol and later for all. It names the [`Run`] that last took the instrument on,
//! and that row has the place.
//!
//! Most blocks do not write a place, since their commit time tells it. A file's *clock* is the latest time
//! that it has had so far. While a run is *open*, the partition also has every block of the file whose
//! clock is no later than the commit time of the run's last block. A block for which that would not hold
//! writes its place and closes the run: one with the same time as the next, one whose time is raised, and
//! the last of each batch. A feed that finds a run open, after a kill, stores that commit time in it with
//! its own first block. So the journal has the same blocks as without the kill.
//!
//! The property `feed.version` of the bookmarks' table has the format's version. Without it, that is 1.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use deltabus::{Row, Rows, Schema, Table, TableInfo, TableOptions, Timestamp, Writer};

use crate::{Error, Message, Result};

pub(super) const TABLE: &str = "_bookmarks";
pub(super) const RUNS_TABLE: &str = "_feed_runs";
const VERSION_PROPERTY: &str = "feed.version";
const VERSION: u32 = 2;
const CHECK_BITS: u32 = 24;
const FILE_BITS: u32 = 24;

/// Refuses a partition with these `tables` if its bookmarks have a later format. They would match
/// no file, and every message would be applied again.
pub(super) fn check_version(tables: &[Arc<TableInfo>]) -> Result<()> {
    let table = tables.iter().rfind(|table| table.name() == TABLE);
    match table.and_then(|table| table.properties().get(VERSION_PROPERTY)) {
        Some(found) if !found.parse().is_ok_and(|found: u32| found <= VERSION) => {
            Err(Error::Invalid(format!(
                "the table {TABLE} has format version {found} and this build reads {VERSION}; upgrade deltabus"
            )))
        }
        _ => Ok(()),
    }
}

/// Adds a word to a running hash. Its results are stored, so it must never change.
pub(crate) fn fold(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// How far the bus has one instrument of one file.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Bookmark {
    /// A hash of the start of the file, of its day and of the instrument.
    #[row(key)]
    pub(super) key: u64,
    /// The [`Place`] after the block that wrote this row.
    pub(super) place: u64,
    /// The run that has gone on from there, or 0 if there is none.
    pub(super) run: u64,
    /// The time of the file's first block, as the run saw it. A copy with no date has other times.
    pub(super) origin: Timestamp,
}

impl Bookmark {
    pub(super) fn key(fingerprint: u64, day: Option<Timestamp>, instrument: u32) -> u64 {
        fold(fold(fingerprint, day.unwrap_or_default().as_nanos() as u64), instrument.into())
    }
}

/// How far one writer got in one file.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Run {
    /// See [`Run::id`].
    #[row(key)]
    pub(super) id: u64,
    /// The [`Place`] after the block that wrote this row.
    pub(super) place: u64,
    /// It also has the blocks up to this time on the file's clock. See [`OPEN`] and [`CLOSED`].
    pub(super) until: Timestamp,
}

/// Stands for the commit time of the last block of the run's epoch.
pub(super) const OPEN: Timestamp = Timestamp::from_nanos(i64::MAX);
/// The run has nothing past its place.
pub(super) const CLOSED: Timestamp = Timestamp::from_nanos(i64::MIN);

impl Run {
    /// The writer's epoch, and which of its files it is.
    pub(super) fn id(epoch: u64, file: usize) -> u64 {
        epoch << FILE_BITS | file as u64
    }
}

/// The handles of one partition's tables of places.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tables {
    pub(super) bookmarks: Table<Bookmark>,
    pub(super) runs: Table<Run>,
}

impl Tables {
    /// Declares both in one block, so that no reader finds one without the other.
    pub(super) fn declare(mut writer: Writer) -> Result<(Self, Writer)> {
        let sharded = TableOptions::default().sharded();
        let versioned = sharded.clone().property(VERSION_PROPERTY, VERSION.to_string());
        writer.set_time(writer.time());
        let mut transaction = writer.begin();
        transaction.dynamic_table(TABLE, &Schema::of::<Bookmark>()?, &versioned)?;
        transaction.dynamic_table(RUNS_TABLE, &Schema::of::<Run>()?, &sharded)?;
        transaction.commit()?;
        let mut writer = transaction.end();
        let tables = Self { bookmarks: writer.table(TABLE)?, runs: writer.table(RUNS_TABLE)? };
        Ok((tables, writer))
    }

    /// Each run that a dead writer left open, with its end, if that is still known.
    pub(super) fn ended_runs(self, writer: &Writer) -> Result<Vec<Run>> {
        let mut ended = Vec::new();
        for run in writer.rows(self.runs).iter().filter(|run| run.until == OPEN) {
            let until = writer.last_time_of_epoch(run.id >> FILE_BITS)?;
            ended.extend(until.map(|until| Run { until, ..run }));
        }
        Ok(ended)
    }
}

/// The part of a file that the bus has for one instrument.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Applied {
    /// All up to this [`Place`].
    pub(super) place: u64,
    /// Also the blocks whose clock is up to so many nanoseconds after the file's first time.
    span_ns: Option<i64>,
    /// Whether its run is open, so that the bus may have more.
    pub(super) is_open: bool,
    /// An earlier place, which serves only to check the file by.
    pub(super) first_place: u64,
}

impl Applied {
    /// The time up to which the bus has blocks past the place, on the clock of a file that starts at
    /// `origin`.
    pub(super) fn until(self, origin: Timestamp) -> Option<Timestamp> {
        Some(Timestamp::from_nanos(origin.as_nanos().wrapping_add(self.span_ns?)))
    }

    /// By the key of each bookmark. Of a run that is open, it gives only what is certain.
    pub(super) fn all(
        bookmarks: Rows<'_, Bookmark>,
        run_by_id: impl Fn(u64) -> Option<Run>,
    ) -> Result<HashMap<u64, Self>> {
        let applied = |bookmark: Bookmark| {
            let Bookmark { key, place, run, origin } = bookmark;
            if run == 0 {
                return Ok((key, Self { place, ..Self::default() }));
            }
            let lost = || Error::Invalid(format!("a row of {RUNS_TABLE} has been removed"));
            let Run { place, until, .. } = run_by_id(run).ok_or_else(lost)?;
            let span_ns = (until != OPEN && until != CLOSED)
                .then(|| until.as_nanos().wrapping_sub(origin.as_nanos()));
            Ok((key, Self { place, span_ns, is_open: until == OPEN, first_place: bookmark.place }))
        };
        bookmarks.iter().map(applied).collect()
    }
}

/// How many of a file's messages have been read, and a hash of them, which tells a file that has
/// been fed before from another that merely starts alike.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    messages: u64,
    hash: u64,
}

impl Place {
    #[inline]
    pub(super) fn pass(&mut self, message: &Message) {
        *self =
            Self { messages: self.messages + 1, hash: fold(self.hash, message.action.signature()) };
    }

    /// Later places are greater words.
    pub(super) fn word(self) -> u64 {
        self.messages << CHECK_BITS | self.hash >> (64 - CHECK_BITS)
    }

    pub(super) fn messages_in(word: u64) -> u64 {
        word >> CHECK_BITS
    }
}
