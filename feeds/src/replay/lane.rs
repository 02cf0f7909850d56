use super::bookmark::Place;
use crate::{Error, Instrument, MarketFile, Message, Result};

/// A file, with its next block read ahead.
#[derive(Debug)]
pub(super) struct Lane {
    pub(super) file: MarketFile,
    /// Empty at the end of the file.
    pub(super) block: Vec<Message>,
    pub(super) place: Place,
    /// By the file's number of an instrument, plus one. The first is for messages about none. An
    /// instrument that is not selected has no route.
    pub(super) routes: Vec<Option<Route>>,
}

/// Where the messages of one instrument of one file go.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) instrument: u32,
    pub(super) shard: usize,
    pub(super) key: u64,
    /// The place up to which the bus has this instrument's messages.
    pub(super) applied: u64,
    /// The instrument as this file lists it, until its first message is sent.
    pub(super) opening: Option<Box<Instrument>>,
}

impl Lane {
    pub(super) fn new(file: MarketFile) -> Result<Self> {
        let mut lane =
            Self { file, block: Vec::new(), place: Place::default(), routes: Vec::new() };
        lane.advance()?;
        Ok(lane)
    }

    #[inline]
    pub(super) fn advance(&mut self) -> Result<()> {
        self.file.next_block(&mut self.block)?;
        self.block.iter().for_each(|message| self.place.pass(message));
        Ok(())
    }

    /// The messages in the block that are the file's own.
    #[inline]
    pub(super) fn messages(&self) -> u64 {
        self.block.iter().filter(|message| !message.action.is_implied()).count() as u64
    }

    /// Drops from the block what is not selected, and what the bus has, which it counts. Every
    /// listing has its route.
    #[inline]
    pub(super) fn sift(&mut self) -> Result<u64> {
        let place = self.place.word();
        let mut number = Place::messages_in(place) - self.block.len() as u64;
        let (mut already_applied, mut differs) = (0, false);
        self.block.retain(|message| {
            number += 1;
            let Some(route) = &self.routes[slot(message)] else { return false };
            let applied = Place::messages_in(route.applied);
            differs |= applied == Place::messages_in(place) && route.applied != place;
            already_applied += u64::from(number <= applied && !message.action.is_implied());
            number > applied
        });
        if !differs {
            return Ok(already_applied);
        }
        Err(Error::Invalid(format!(
            "{} starts like a file that this bus was fed, but goes on differently; use a new bus",
            self.file.name()
        )))
    }

    pub(super) fn has_bookmark(&self, key: u64) -> bool {
        self.routes.iter().flatten().any(|route| route.key == key)
    }
}

/// Where a lane has the route of a message.
#[inline]
pub(super) fn slot(message: &Message) -> usize {
    message.instrument.wrapping_add(1) as usize
}
