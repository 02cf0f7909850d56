//! Gives each of a file's instruments its number and partition on the bus, and sends each block's
//! messages there, except those that the bus already has.

use std::collections::{HashMap, HashSet};

use deltabus::{Rows, Shards, Timestamp};

use super::batch::{Arrival, FileBlock};
use super::bookmark::{Applied, Bookmark};
use super::cursor::{Cursor, Route, Tally};
use super::shard::Shard;
use crate::prefix::Prefix;
use crate::{Action, Day, Format, Instrument, Listing, Message, Result};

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
    symbol: Option<String>,
    /// Whether any file has had the symbol.
    pub(super) found_symbol: bool,
}

impl Router {
    /// A router that knows nothing of the bus yet. Each of the `cursors` will ask it for its routes anew.
    pub(super) fn new(cursors: &mut [Cursor], shards: usize, symbol: Option<String>) -> Self {
        for cursor in cursors {
            cursor.routes.clear();
            cursor.bookmarks.clear();
            cursor.appeared_keys.clear();
        }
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
        let venue = row.venue.to_string();
        let symbol = row.symbol.to_string();
        if row.code != 0 {
            self.symbols.insert((venue.clone(), row.day.get(), row.code), symbol.clone());
        }
        self.instruments.entry((venue, symbol)).or_insert((row, shard));
    }

    /// Moves the cursor past up to `blocks` that the bus has whole, and counts their messages. It also
    /// tells whether the cursor has come to one that the bus has not, or to its end.
    pub(super) fn skip(&mut self, cursor: &mut Cursor, blocks: usize) -> Result<(u64, bool)> {
        let mut skipped = 0;
        for _ in 0..blocks {
            let tally = self.tally(cursor)?;
            if cursor.block.is_empty() || tally.time.is_some() {
                return Ok((skipped, true));
            }
            skipped += tally.already_applied;
            cursor.advance()?;
        }
        Ok((skipped, false))
    }

    /// Counts what the bus has of the cursor's block, and what it lacks.
    pub(super) fn tally(&mut self, cursor: &mut Cursor) -> Result<Tally> {
        self.add_routes(cursor)?;
        cursor.select(|_, _| {})
    }

    /// Routes the cursor's new instruments, and adds their names to its checksum.
    #[inline(always)]
    fn add_routes(&mut self, cursor: &mut Cursor) -> Result<()> {
        while cursor.routes.len() <= cursor.file.listings().len() {
            let route = self.new_route(cursor)?;
            cursor.routes.push(route);
            if cursor.routes.len() > cursor.file.listings().len() {
                cursor.hash_names();
            }
        }
        Ok(())
    }

    /// The route of the cursor's first instrument that has none.
    #[cold]
    fn new_route(&mut self, cursor: &mut Cursor) -> Result<Option<Route>> {
        let index = cursor.routes.len();
        if index == cursor.appeared_after.len() {
            cursor.appeared_after.push(cursor.read.messages - cursor.block.len() as u64);
        }
        let day = match cursor.file.day {
            Day::Known(date) => Some(Timestamp::from_nanos(date.midnight_ns())),
            Day::Continuous | Day::Unknown => None,
        };
        // All that the bus has of the file is checked, even of instruments that appear late or never. But
        // LOBSTER files of different symbols may start alike.
        if index == 0 && cursor.file.format() != Format::Lobster {
            for (row, shard) in self.instruments.values() {
                if let Some(applied) = self.applied(cursor, day, row.day.get(), row.instrument) {
                    cursor.expect(*shard, applied);
                }
            }
        }
        let file = &cursor.file;
        let listing = index.checked_sub(1).map(|number| &file.listings()[number]);
        let mut route = Route {
            instrument: Message::NO_INSTRUMENT,
            shard: 0,
            applied_messages: 0,
            key: None,
            listing: None,
        };
        let mut stored_day = None;
        let mut is_selected = true;
        let named = listing.and_then(|listing| Some((listing, self.symbol_of(listing, day)?)));
        if let Some((listing, symbol)) = named {
            // A LOBSTER file has one instrument, and the symbol names it.
            is_selected = file.format() == Format::Lobster
                || self.symbol.as_ref().is_none_or(|wanted| *wanted == symbol);
            let stored = self.instruments.get(&(listing.venue.clone(), symbol.clone())).copied();
            (route.instrument, route.shard) = match stored {
                Some((row, shard)) => (row.instrument, shard),
                None if is_selected => self.new_number(),
                None => return Ok(None),
            };
            stored_day = stored.and_then(|(row, _)| row.day.get());
            if is_selected {
                self.found_symbol = true;
                let mut row = Instrument::new(route.instrument, &listing.venue, &symbol)?;
                row.code = listing.code;
                row.day = day.into();
                self.note(row, route.shard);
                route.listing = Some(Box::new(row));
            }
        }
        route.key = Some(Bookmark::key(file.fingerprint, day, route.instrument));
        if let Some(applied) = self.applied(cursor, day, stored_day, route.instrument) {
            // In the file that was fed, the instrument had a message by its bookmark. One that has several
            // listings is judged by the first.
            if cursor.appeared_keys.insert(applied.bookmark.key)
                && Prefix(applied.bookmark.place).messages() <= cursor.appeared_after[index]
            {
                return Err(cursor.differs());
            }
            route.key = Some(applied.bookmark.key);
            route.applied_messages = applied.prefix.messages();
            route.listing = None;
            cursor.expect(route.shard, applied);
        }
        Ok(is_selected.then_some(route))
    }

    /// What the bus has of one instrument of the cursor's file. The same content on another day is another
    /// file, and a copy that has no date is the same.
    fn applied(
        &self,
        cursor: &Cursor,
        day: Option<Timestamp>,
        stored_day: Option<Timestamp>,
        instrument: u32,
    ) -> Option<Applied> {
        let keys = [day, if day.is_some() { None } else { stored_day }]
            .map(|day| Bookmark::key(cursor.file.fingerprint, day, instrument));
        keys.iter().find_map(|key| self.bookmarks.get(key)).copied()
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

    /// Gives each shard what it lacks of the cursor's block, as one block, and counts the messages. The cursor
    /// is the replay's file of that index.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        cursor: &mut Cursor,
        file: usize,
        shards: &mut [Shard],
    ) -> Result<Tally> {
        self.add_routes(cursor)?;
        let day = cursor.file.day;
        let mut lowest = usize::MAX;
        let mut highest = 0;
        let tally = cursor.select(
            #[inline(always)]
            |message, route| {
                lowest = lowest.min(route.shard);
                highest = highest.max(route.shard);
                let batch = &mut shards[route.shard].batch;
                if let Some(key) = route.key {
                    std::hint::cold_path();
                    let block = batch.blocks.len();
                    batch.arrivals.push(Arrival { block, key, listing: route.listing.take(), day });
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
        let prefix = cursor.read.prefix();
        let mut is_full = false;
        for Shard { batch, .. } in &mut shards[lowest..highest + 1] {
            if lowest == highest || batch.is_inside_block() {
                let end = batch.messages.len() as u32;
                batch.blocks.push(FileBlock { end, file: file as u32, prefix, time });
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
