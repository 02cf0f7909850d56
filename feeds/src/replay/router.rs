//! Gives each of a file's instruments its number and partition on the bus, and sends each block's
//! messages there, except those that the bus already has.

use std::collections::{HashMap, HashSet};

use deltabus::{Rows, Shards, Timestamp};

use super::batch::{Arrival, FileBlock};
use super::bookmark::{Applied, Bookmark, Place};
use super::lane::{Lane, Route, Tally};
use super::shard::Shard;
use crate::{Action, Day, Error, Format, Instrument, Listing, Message, Result};

#[derive(Debug, Default)]
pub(super) struct Router {
    /// The row and the shard of every instrument on the bus, by venue and symbol.
    instruments: HashMap<(String, String), (Instrument, usize)>,
    /// The symbols of ITCH's codes, by venue, day and code.
    symbols: HashMap<(String, Option<Timestamp>, u32), String>,
    numbers: HashSet<u32>,
    lowest_free: u32,
    bookmarks: HashMap<u64, Applied>,
    shards: usize,
    /// Whether another feed may still be writing, so that runs may well be open.
    pub(super) is_standby: bool,
    symbol: Option<String>,
    /// Whether any file has had the symbol.
    pub(super) found_symbol: bool,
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
        bookmarks: HashMap<u64, Applied>,
    ) {
        for row in instruments.iter() {
            self.numbers.insert(row.instrument);
            self.note(row, shard);
        }
        self.bookmarks.extend(bookmarks);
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
        let mut skipped = 0;
        for _ in 0..blocks {
            let tally = self.tally(lane)?;
            if lane.block.is_empty() || tally.time.is_some() {
                return Ok((skipped, true));
            }
            skipped += tally.already_applied;
            lane.advance()?;
        }
        Ok((skipped, false))
    }

    /// Counts what the bus has of the lane's block, and what it lacks.
    pub(super) fn tally(&mut self, lane: &mut Lane) -> Result<Tally> {
        self.add_routes(lane)?;
        lane.sift(|_, _| {})
    }

    /// Routes the lane's new instruments.
    #[inline(always)]
    fn add_routes(&mut self, lane: &mut Lane) -> Result<()> {
        while lane.routes.len() <= lane.file.listings().len() {
            let route = self.new_route(lane)?;
            lane.routes.push(route);
        }
        Ok(())
    }

    /// The route of the lane's first instrument that has none.
    #[cold]
    fn new_route(&mut self, lane: &mut Lane) -> Result<Option<Route>> {
        let Lane { file, routes, origin, .. } = &*lane;
        let listing = routes.len().checked_sub(1).map(|number| &file.listings()[number]);
        let day = match file.day {
            Day::Known(date) => Some(Timestamp::from_nanos(date.midnight_ns())),
            Day::Continuous | Day::Unknown => None,
        };
        let mut route = Route {
            instrument: Message::NO_INSTRUMENT,
            shard: 0,
            applied_messages: 0,
            applied_until: None,
            key: None,
            listing: None,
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
            route.listing = Some(Box::new(row));
        }
        // The same content on another day is another file. A copy that has no date is the same.
        let keys = [day, if day.is_some() { None } else { stored_day }]
            .map(|day| Bookmark::key(file.fingerprint, day, route.instrument));
        let known = keys.into_iter().find_map(|key| Some((key, *self.bookmarks.get(&key)?)));
        let (key, applied) = known.unwrap_or((keys[0], Applied::default()));
        if applied.is_open && !self.is_standby {
            return Err(Error::Invalid(format!(
                "a feed of {} was killed, and the blocks that tell where it stopped have since been \
                 pruned; use a new bus for this file",
                file.name()
            )));
        }
        route.key = Some(key);
        route.applied_messages = Place::messages_in(applied.place);
        route.applied_until = applied.until(*origin);
        route.listing.take_if(|_| known.is_some());
        lane.expect(applied.place);
        lane.expect(applied.first_place);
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

    /// Gives each shard what it lacks of the lane's block, as one block, and counts the messages. The lane
    /// is the replay's file of that index.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        lane: &mut Lane,
        file: usize,
        shards: &mut [Shard],
    ) -> Result<Tally> {
        self.add_routes(lane)?;
        let (origin, day) = (lane.origin, lane.file.day);
        let (mut lowest, mut highest) = (usize::MAX, 0);
        let tally = lane.sift(
            #[inline(always)]
            |message, route| {
                (lowest, highest) = (lowest.min(route.shard), highest.max(route.shard));
                let batch = &mut shards[route.shard].batch;
                if let Some(key) = route.key {
                    std::hint::cold_path();
                    let (block, listing) = (batch.blocks.len(), route.listing.take());
                    batch.arrivals.push(Arrival { block, key, origin, listing, day });
                    route.key = None;
                }
                let message = batch.messages.push_mut(*message);
                message.instrument = route.instrument;
                if route.instrument == Message::NO_INSTRUMENT {
                    message.action = of_no_instrument(message.action);
                }
            },
        )?;
        let Some(time) = tally.time else { return Ok(tally) };
        let (file, place, clock) = (file as u32, lane.place.word(), lane.clock);
        let mut is_full = false;
        for Shard { batch, .. } in &mut shards[lowest..highest + 1] {
            if lowest == highest || batch.is_inside_block() {
                let end = batch.messages.len() as u32;
                batch.blocks.push(FileBlock { end, file, place, clock, time });
                is_full |= batch.is_full();
            }
        }
        if is_full {
            shards.iter_mut().filter(|shard| shard.batch.is_full()).try_for_each(Shard::flush)?;
        }
        Ok(tally)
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
