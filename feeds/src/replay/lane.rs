//! A file, its next block, and which of that block's messages the bus lacks.

use std::collections::BTreeSet;

use deltabus::Timestamp;

use super::bookmark::Place;
use crate::{Error, Instrument, MarketFile, Message, Result};

/// A file, with its next block read ahead.
#[derive(Debug)]
pub(super) struct Lane {
    pub(super) file: MarketFile,
    /// Empty at the end of the file.
    pub(super) block: Vec<Message>,
    /// The place after the block.
    pub(super) place: Place,
    /// The time of the file's first block, and the latest of any block so far.
    pub(super) origin: Timestamp,
    pub(super) clock: Timestamp,
    /// By the file's number of an instrument, plus one. The first is for messages about none. An
    /// instrument that is not selected has no route.
    pub(super) routes: Vec<Option<Route>>,
    /// The places still to come that the bus has stored of this file, and the messages up to the first.
    expected: BTreeSet<u64>,
    next_check: u64,
}

/// Where the messages of one instrument of one file go.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) instrument: u32,
    pub(super) shard: usize,
    /// The bus has its messages up to this number, and those of blocks up to this time on the clock.
    pub(super) applied_messages: u64,
    pub(super) applied_until: Option<Timestamp>,
    /// The key of its bookmark, until its first message is sent.
    pub(super) key: Option<u64>,
    /// The instrument as this file lists it, if the bus has nothing of it from this file.
    pub(super) listing: Option<Box<Instrument>>,
}

/// How many of a block's selected messages the bus has, and how many it lacks. Implied ones do not count.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) already_applied: u64,
    pub(super) new: u64,
    /// The time of the last message that the bus lacks, if it lacks any.
    pub(super) time: Option<Timestamp>,
}

impl Lane {
    pub(super) fn new(file: MarketFile) -> Result<Self> {
        let start = Timestamp::from_nanos(i64::MIN);
        let mut lane = Self {
            file,
            block: Vec::new(),
            place: Place::default(),
            origin: start,
            clock: start,
            routes: Vec::new(),
            expected: BTreeSet::new(),
            next_check: u64::MAX,
        };
        lane.advance()?;
        lane.origin = lane.clock;
        Ok(lane)
    }

    #[inline(always)]
    pub(super) fn advance(&mut self) -> Result<()> {
        self.file.next_block(&mut self.block)?;
        self.block.iter().for_each(|message| self.place.pass(message));
        self.clock = self.block.last().map_or(self.clock, |last| last.time.max(self.clock));
        Ok(())
    }

    /// Gives `lacking` each of the block's selected messages that the bus lacks, with its route, and
    /// counts them. Every listing has its route.
    #[inline(always)]
    pub(super) fn sift(&mut self, mut lacking: impl FnMut(&Message, &mut Route)) -> Result<Tally> {
        let (place, mut tally) = (self.place.word(), Tally::default());
        if Place::messages_in(place) >= self.next_check {
            self.check_place()?;
        }
        let mut number = Place::messages_in(place) - self.block.len() as u64;
        for message in &self.block {
            number += 1;
            let Some(route) = &mut self.routes[slot(message)] else { continue };
            let counted = u64::from(!message.action.is_implied());
            if number > route.applied_messages
                && route.applied_until.is_none_or(|until| self.clock > until)
            {
                (tally.new, tally.time) = (tally.new + counted, Some(message.time));
                lacking(message, route);
            } else {
                tally.already_applied += counted;
            }
        }
        Ok(tally)
    }

    /// Notes a place that the bus has stored of this file.
    pub(super) fn expect(&mut self, place: u64) {
        self.expected.insert(place);
        self.next_check = self.next_check.min(Place::messages_in(place));
    }

    /// Fails if the bus has had other messages up to the end of the block.
    #[cold]
    fn check_place(&mut self) -> Result<()> {
        let own = self.place.word();
        while let Some(&place) = self.expected.first()
            && Place::messages_in(place) <= Place::messages_in(own)
        {
            if Place::messages_in(place) == Place::messages_in(own) && place != own {
                return Err(Error::Invalid(format!(
                    "{} starts like a file that this bus was fed, but goes on differently; use a new bus",
                    self.file.name()
                )));
            }
            self.expected.pop_first();
        }
        self.next_check =
            self.expected.first().map_or(u64::MAX, |&place| Place::messages_in(place));
        Ok(())
    }
}

/// Where a lane has the route of a message.
#[inline]
fn slot(message: &Message) -> usize {
    message.instrument.wrapping_add(1) as usize
}
