//! Gives each of a file's instruments its number and partition on the bus, and sends each block's
//! messages there, except those that the bus already has.

use std::collections::{HashMap, HashSet};

use deltabus::{Rows, Shards, Timestamp};

use super::bookmark::Bookmark;
use super::lane::{Lane, Route, slot};
use super::shard::{Shard, Work};
use crate::{Action, Day, Format, Instrument, Listing, MarketFile, Message, Result};

#[derive(Debug, Default)]
pub(super) struct Router {
    /// The row and the shard of every instrument on the bus, by venue and symbol.
    instruments: HashMap<(String, String), (Instrument, usize)>,
    /// The symbols of ITCH's codes, by venue, day and code.
    symbols: HashMap<(String, Option<Timestamp>, u32), String>,
    numbers: HashSet<u32>,
    lowest_free: u32,
    bookmarks: HashMap<u64, u64>,
    shards: usize,
    symbol: Option<String>,
    /// Whether any file has had the symbol.
    pub(super) found_symbol: bool,
    /// The shard and the bookmark's key of each instrument in the block at hand.
    touched: Vec<(usize, u64)>,
}

impl Router {
    pub(super) fn new(shards: usize, symbol: Option<String>) -> Self {
        Self { shards, found_symbol: symbol.is_none(), symbol, ..Self::default() }
    }

    /// Takes note of what a shard has.
    pub(super) fn learn(
        &mut self,
        shard: usize,
        instruments: Rows<'_, Instrument>,
        bookmarks: Rows<'_, Bookmark>,
    ) {
        for row in instruments.iter() {
            self.numbers.insert(row.instrument);
            self.note(row, shard);
        }
        self.bookmarks.extend(bookmarks.iter().map(|bookmark| (bookmark.key, bookmark.place)));
    }

    fn note(&mut self, row: Instrument, shard: usize) {
        let (venue, symbol) = (row.venue.to_string(), row.symbol.to_string());
        if row.code != 0 {
            self.symbols.insert((venue.clone(), row.day.get(), row.code), symbol.clone());
        }
        self.instruments.entry((venue, symbol)).or_insert((row, shard));
    }

    /// Moves the lane past up to `blocks` that the bus has whole, and counts their messages. It also
    /// tells whether the lane has come to one that the bus has not, or to its end.
    pub(super) fn skip(&mut self, lane: &mut Lane, blocks: usize) -> Result<(u64, bool)> {
        let (mut skipped, mut whole) = (0, Vec::new());
        for _ in 0..blocks {
            whole.clone_from(&lane.block);
            let already_applied = self.sift(lane)?;
            if whole.is_empty() || !lane.block.is_empty() {
                lane.block = whole;
                return Ok((skipped, true));
            }
            skipped += already_applied;
            lane.advance()?;
        }
        Ok((skipped, false))
    }

    /// Routes the lane's new instruments, and [sifts](Lane::sift) its block.
    #[inline]
    pub(super) fn sift(&mut self, lane: &mut Lane) -> Result<u64> {
        while lane.routes.len() <= lane.file.listings().len() {
            let listing =
                lane.routes.len().checked_sub(1).map(|number| &lane.file.listings()[number]);
            let route = self.new_route(&lane.file, listing)?;
            lane.routes.push(route);
        }
        lane.sift()
    }

    fn new_route(&mut self, file: &MarketFile, listing: Option<&Listing>) -> Result<Option<Route>> {
        let day = match file.day {
            Day::Known(date) => Some(Timestamp::from_nanos(date.midnight_ns())),
            Day::Continuous | Day::Unknown => None,
        };
        let mut route = Route {
            instrument: Message::NO_INSTRUMENT,
            shard: 0,
            key: 0,
            applied: 0,
            opening: None,
        };
        let mut stored_day = None;
        if let Some((listing, symbol)) =
            listing.and_then(|listing| Some((listing, self.symbol_of(listing, day)?)))
        {
            // A LOBSTER file has one instrument, and the symbol names it.
            if file.format() != Format::Lobster
                && self.symbol.as_ref().is_some_and(|wanted| *wanted != symbol)
            {
                return Ok(None);
            }
            self.found_symbol = true;
            let stored = self.instruments.get(&(listing.venue.clone(), symbol.clone())).copied();
            (route.instrument, route.shard) =
                stored.map_or_else(|| self.new_number(), |(row, shard)| (row.instrument, shard));
            let mut row = Instrument::new(route.instrument, &listing.venue, &symbol)?;
            (row.code, row.day, stored_day) =
                (listing.code, day.into(), stored.and_then(|(row, _)| row.day.get()));
            self.note(row, route.shard);
            route.opening = Some(Box::new(row));
        }
        // The same content on another day is another file. A copy that has no date is the same.
        let keys = [day, if day.is_some() { None } else { stored_day }]
            .map(|day| Bookmark::key(file.fingerprint, day, route.instrument));
        let known = keys.into_iter().find_map(|key| Some((key, *self.bookmarks.get(&key)?)));
        (route.key, route.applied) = known.unwrap_or((keys[0], 0));
        route.opening.take_if(|_| known.is_some());
        Ok(Some(route))
    }

    fn symbol_of(&self, listing: &Listing, day: Option<Timestamp>) -> Option<String> {
        let earlier = || self.symbols.get(&(listing.venue.clone(), day, listing.code));
        Some(&listing.symbol).filter(|symbol| !symbol.is_empty()).or_else(earlier).cloned()
    }

    /// The lowest free number, so that a feed that resumes numbers as it would have, and its shard.
    fn new_number(&mut self) -> (u32, usize) {
        while !self.numbers.insert(self.lowest_free) {
            self.lowest_free += 1;
        }
        (self.lowest_free, Shards::index_of(self.lowest_free, self.shards))
    }

    /// Sends the lane's block, which has been sifted and is not empty, as one block to each shard
    /// that it concerns.
    #[inline]
    pub(super) fn send(&mut self, lane: &mut Lane, shards: &mut [Shard]) -> Result<()> {
        let (place, time) = (lane.place.word(), lane.block[lane.block.len() - 1].time);
        for message in &lane.block {
            let route = lane.routes[slot(message)].as_mut().expect("the block was sifted");
            let (shard, mut message) = (&mut shards[route.shard], *message);
            if let Some(row) = route.opening.take() {
                shard.send(Work::Open(row, lane.file.day))?;
            }
            message.instrument = route.instrument;
            if message.instrument == Message::NO_INSTRUMENT {
                message.action = of_no_instrument(message.action);
            }
            let is_first = std::mem::replace(&mut route.applied, place) != place;
            if lane.block.len() == 1 {
                return shard.send(Work::Last(message, Bookmark { key: route.key, place }));
            }
            shard.send(Work::Apply(message))?;
            self.touched.extend(is_first.then_some((route.shard, route.key)));
        }
        self.touched.sort_unstable();
        while let Some((shard, key)) = self.touched.pop() {
            let last = self.touched.last().is_none_or(|&(next, _)| next != shard);
            let bookmark = Bookmark { key, place };
            shards[shard].send(if last {
                Work::Commit(time, bookmark)
            } else {
                Work::Mark(bookmark)
            })?;
        }
        Ok(())
    }
}

/// With no stock to its name, a message can count as an unknown order, and add no row.
fn of_no_instrument(action: Action) -> Action {
    match action {
        Action::Execute { id, size, .. } => Action::Reduce { id, size },
        Action::Add { .. } | Action::Trade { .. } => {
            Action::Skip("messages about a stock with no name")
        }
        other => other,
    }
}
