//! Gives each of a file's instruments its number and partition on the bus, and sends each block's
//! messages there, except those that the bus already has.

use std::collections::{HashMap, HashSet};

use deltabus::{Rows, Shards};

use super::bookmark::{Bookmark, Place};
use super::shard::{Shard, Work};
use crate::{Error, Format, Instrument, Listing, MarketFile, Message, Result};

/// A file, with its next block read ahead.
#[derive(Debug)]
pub(super) struct Lane {
    pub(super) file: MarketFile,
    /// Empty at the end of the file.
    pub(super) block: Vec<Message>,
    place: Place,
    /// By the file's number of an instrument, plus one. The first is for messages about none.
    routes: Vec<Option<Route>>,
}

/// Where the messages of one instrument of one file go.
#[derive(Debug)]
struct Route {
    instrument: u32,
    shard: usize,
    key: u64,
    /// The place up to which the bus has this instrument's messages.
    applied: u64,
}

impl Lane {
    pub(super) fn new(file: MarketFile) -> Result<Self> {
        let mut lane =
            Self { file, block: Vec::new(), place: Place::default(), routes: Vec::new() };
        lane.advance()?;
        Ok(lane)
    }

    pub(super) fn advance(&mut self) -> Result<()> {
        self.file.next_block(&mut self.block)?;
        self.block.iter().for_each(|message| self.place.pass(message));
        Ok(())
    }

    pub(super) fn forget_routes(&mut self) {
        self.routes.clear();
    }

    fn route(&mut self, message: &Message) -> Option<&mut Route> {
        self.routes[message.instrument.wrapping_add(1) as usize].as_mut()
    }

    fn differs(&self) -> Error {
        Error::Invalid(format!(
            "{} starts like a file that this bus was fed, but goes on differently; use a new bus",
            self.file.name()
        ))
    }
}

#[derive(Debug, Default)]
pub(super) struct Router {
    /// The number and the shard of every instrument on the bus.
    instruments: HashMap<Listing, (u32, usize)>,
    /// The rows of new instruments, each to be added with its first message.
    unlisted: HashMap<u32, Box<Instrument>>,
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
        for Instrument { instrument, venue, symbol } in instruments.iter() {
            let listing = Listing { venue: venue.to_string(), symbol: symbol.to_string() };
            self.instruments.insert(listing, (instrument, shard));
            self.numbers.insert(instrument);
        }
        self.bookmarks.extend(bookmarks.iter().map(|bookmark| (bookmark.key, bookmark.place)));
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

    /// Drops from the lane's block what is not selected, and what the bus has, which it counts.
    pub(super) fn sift(&mut self, lane: &mut Lane) -> Result<u64> {
        while lane.routes.len() <= lane.file.listings().len() {
            let listing =
                lane.routes.len().checked_sub(1).map(|number| &lane.file.listings()[number]);
            let route = self.new_route(&lane.file, listing)?;
            lane.routes.push(route);
        }
        let (mut block, place) = (std::mem::take(&mut lane.block), lane.place.word());
        let first = Place::messages_in(place) - block.len() as u64;
        let (mut already_applied, mut differs) = (0, false);
        let mut number = first;
        block.retain(|message| {
            number += 1;
            let Some(route) = lane.route(message) else { return false };
            let applied = Place::messages_in(route.applied);
            differs |= applied == Place::messages_in(place) && route.applied != place;
            already_applied += u64::from(number <= applied);
            number > applied
        });
        lane.block = block;
        if differs { Err(lane.differs()) } else { Ok(already_applied) }
    }

    fn new_route(&mut self, file: &MarketFile, listing: Option<&Listing>) -> Result<Option<Route>> {
        let (mut instrument, mut shard) = (Message::NO_INSTRUMENT, 0);
        if let Some(listing) = listing {
            // A LOBSTER file has one instrument, and the symbol names it.
            if file.format() != Format::Lobster
                && self.symbol.as_ref().is_some_and(|s| *s != listing.symbol)
            {
                return Ok(None);
            }
            self.found_symbol = true;
            if !self.instruments.contains_key(listing) {
                // The lowest free number, so that a feed that resumes numbers as it would have.
                while !self.numbers.insert(self.lowest_free) {
                    self.lowest_free += 1;
                }
                let instrument = self.lowest_free;
                let (venue, symbol) = (listing.venue.parse()?, listing.symbol.parse()?);
                self.unlisted
                    .insert(instrument, Box::new(Instrument { instrument, venue, symbol }));
                self.instruments.insert(
                    listing.clone(),
                    (instrument, Shards::index_of(instrument, self.shards)),
                );
            }
            (instrument, shard) = self.instruments[listing];
        }
        let key = Bookmark::key(file.fingerprint, instrument);
        Ok(Some(Route {
            instrument,
            shard,
            key,
            applied: self.bookmarks.get(&key).copied().unwrap_or(0),
        }))
    }

    /// Sends the lane's block, which has been sifted and is not empty, as one block to each shard
    /// that it concerns.
    pub(super) fn send(&mut self, lane: &mut Lane, shards: &mut [Shard]) -> Result<()> {
        let (block, place) = (std::mem::take(&mut lane.block), lane.place.word());
        for message in &block {
            let route = lane.route(message).expect("the block was sifted");
            if !self.unlisted.is_empty()
                && let Some(listing) = self.unlisted.remove(&route.instrument)
            {
                shards[route.shard].send(Work::List(listing))?;
            }
            shards[route.shard]
                .send(Work::Apply(Message { instrument: route.instrument, ..*message }))?;
            if std::mem::replace(&mut route.applied, place) != place {
                self.touched.push((route.shard, route.key));
            }
        }
        let time = block[block.len() - 1].time;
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
        lane.block = block;
        Ok(())
    }
}
