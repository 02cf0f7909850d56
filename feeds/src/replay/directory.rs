//! What the bus has: its instruments, with the partitions that they are in, and how much of each file.

use std::collections::{HashMap, HashSet};

use deltabus::{Rows, Timestamp};

use super::bookmark::{Applied, Bookmark};
use super::captured::Captured;
use crate::{Date, Instrument, Listing, MarketFile};

/// An instrument's row in one partition. It has several if its book had to go on elsewhere to keep a file's times.
#[derive(Clone, Copy, Debug)]
pub(super) struct Home {
    pub(super) row: Instrument,
    pub(super) shard: usize,
    /// Whether this replay has sent it anything.
    pub(super) is_in_use: bool,
    /// The file and the route that last began to change its book in this replay.
    pub(super) feeder: Option<(usize, usize)>,
}

/// A venue and a symbol.
pub(super) type Name = (String, String);

pub(super) fn name_of(row: &Instrument) -> Name {
    (row.venue.to_string(), row.symbol.to_string())
}

/// The start of a file's trading day, if it has one.
pub(super) fn day_of(file: &MarketFile) -> Option<Timestamp> {
    file.day.map(Date::midnight_ns).map(Timestamp::from_nanos)
}

#[derive(Debug, Default)]
pub(super) struct Directory {
    /// The name of each shard that was there at the start.
    pub(super) partitions: Vec<String>,
    pub(super) homes: HashMap<Name, Vec<Home>>,
    /// The symbols of ITCH's codes, by venue, day and code.
    symbols: HashMap<(String, Option<Timestamp>, u32), String>,
    /// The codes whose messages have changed no book, because they had no symbol yet.
    pub(super) unnamed: HashSet<(String, Option<Timestamp>, u32)>,
    /// The venues and days of which ITCH has given a trading action.
    pub(super) announced: HashSet<(String, Option<Timestamp>)>,
    numbers: HashSet<u32>,
    lowest_free: u32,
    /// By key, the bookmark that has got furthest and its shard.
    bookmarks: HashMap<u64, (usize, Applied)>,
    /// Each with its shard.
    pub(super) captured: Vec<(usize, Captured)>,
}

impl Directory {
    /// Takes note of what the next shard has.
    pub(super) fn learn(
        &mut self,
        partition: &str,
        instruments: Rows<'_, Instrument>,
        bookmarks: HashMap<u64, Applied>,
        captured: &[Captured],
    ) {
        let shard = self.partitions.len();
        self.partitions.push(partition.into());
        for row in instruments.iter() {
            self.numbers.insert(row.instrument);
            self.note_code(&row);
            if row.announced.get().is_some() {
                self.note_announcement(&row);
            }
            let home = Home { row, shard, is_in_use: false, feeder: None };
            self.homes.entry(name_of(&row)).or_default().push(home);
        }
        for (key, applied) in bookmarks {
            if self.bookmarks.get(&key).is_none_or(|(_, other)| other.prefix < applied.prefix) {
                self.bookmarks.insert(key, (shard, applied));
            }
        }
        self.captured.extend(captured.iter().map(|&row| (shard, row)));
    }

    pub(super) fn note_code(&mut self, row: &Instrument) {
        if row.code != 0 {
            let (venue, symbol) = name_of(row);
            self.symbols.insert((venue, row.day.get(), row.code), symbol);
        }
    }

    pub(super) fn note_announcement(&mut self, row: &Instrument) {
        if row.code != 0 {
            self.announced.insert((row.venue.to_string(), row.day.get()));
        }
    }

    /// The listing's own symbol, or else that which an earlier file of the day gave its code.
    pub(super) fn symbol_of(&self, listing: &Listing, day: Option<Timestamp>) -> Option<String> {
        let earlier = || self.symbols.get(&(listing.venue.clone(), day, listing.code));
        Some(&listing.symbol).filter(|symbol| !symbol.is_empty()).or_else(earlier).cloned()
    }

    pub(super) fn homes_of(&self, name: &Name) -> &[Home] {
        self.homes.get(name).map_or(&[], Vec::as_slice)
    }

    /// The rows whose flag `superseded` may not say whether another has their book, each with the answer.
    pub(super) fn supersessions(&self) -> impl Iterator<Item = (&Home, bool)> {
        self.homes.values().flat_map(|homes| {
            let latest = homes.iter().map(|home| home.row.rank()).max();
            homes.iter().filter_map(move |home| {
                let is_superseded = Some(home.row.rank()) != latest;
                let mut row = home.row;
                row.set_superseded(is_superseded);
                (row != home.row || is_superseded && home.is_in_use)
                    .then_some((home, is_superseded))
            })
        })
    }

    /// Takes the lowest free number, so that a feed that resumes numbers as it would have.
    pub(super) fn new_number(&mut self) -> u32 {
        while !self.numbers.insert(self.lowest_free) {
            self.lowest_free += 1;
        }
        self.lowest_free
    }

    /// What the bus has of one instrument of a file, and in which shard. On another day it is another file.
    pub(super) fn applied(&self, file: &MarketFile, instrument: u32) -> Option<(usize, Applied)> {
        let own = self.bookmarks.get(&Bookmark::key(file.fingerprint, day_of(file), instrument));
        own.copied()
            .or_else(|| self.applied_by_head(file.head_hashes().next()?, day_of(file), instrument))
    }

    /// The bookmark of a file that is known by its head alone, as is a copy that was cut off early. One with no day
    /// is from version 0.1, which took files without a date.
    pub(super) fn applied_by_head(
        &self,
        head: u64,
        day: Option<Timestamp>,
        instrument: u32,
    ) -> Option<(usize, Applied)> {
        [day, None]
            .iter()
            .find_map(|&day| self.bookmarks.get(&Bookmark::key(head, day, instrument)))
            .copied()
    }
}
