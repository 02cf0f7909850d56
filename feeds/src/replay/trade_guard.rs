//! Refuses a file's trades where another file gives those of the same venue and symbol, so that none counts twice.
//!
//! Two sources need not agree on a trade's time or id. So a trade is refused if another source has the same at the same
//! time, or has any between the file's first trade and this one. The sources are the replay's other files, and what
//! the partitions had before it, which is read in step with the files and only where it reaches into their time.

use std::collections::HashMap;

use deltabus::{Bus, EventStream, JournalError, Reader, ReaderOptions, Start, Timestamp};

use super::cursor::Cursor;
use super::directory::{Directory, Name, name_of};
use super::shard::Shard;
use super::tape::{Print, Tape};
use crate::{Error, Message, Result, Trade};

const TRADES: &str = "trades";

#[derive(Debug, Default)]
pub(super) struct TradeGuard {
    /// One for each shard that was there at the start, unless the bus keeps no history.
    stored: Vec<Stored>,
    /// By file and route, from the route's first trade on.
    watches: Vec<Vec<Option<Watch>>>,
    /// For each venue and symbol, the files that have given its latest trades.
    tapes: Vec<Vec<(usize, Tape)>>,
    names: HashMap<Name, usize>,
}

/// What the trades of one route are compared with.
#[derive(Debug)]
struct Watch {
    first: Timestamp,
    /// An index of `tapes`, if there are other files.
    tapes: Option<usize>,
    /// Shards, each with the instrument's number there.
    homes: Vec<(usize, u32)>,
}

impl TradeGuard {
    /// A guard of so many `files`, for `shards` that have been sent nothing yet.
    pub(super) fn new(bus: &Bus, shards: &[Shard], files: usize) -> Self {
        let kept = shards.iter().filter(|_| bus.config().archive);
        Self {
            stored: kept.map(|shard| Stored::new(bus, shard)).collect(),
            watches: (0..files).map(|_| Vec::new()).collect(),
            ..Self::default()
        }
    }

    /// Takes note of a trade that the bus lacks, unless it overlaps. The cursor is the replay's `file` of that index.
    #[inline(never)]
    pub(super) fn admit(
        &mut self,
        directory: &Directory,
        (file, cursor): (usize, &Cursor),
        message: &Message,
        print: Print,
    ) -> Result<()> {
        let (index, now) = (message.instrument.wrapping_add(1) as usize, cursor.clock.now);
        if self.watches[file].get(index).is_none_or(Option::is_none) {
            self.watch(directory, file, cursor, index);
        }
        let Some(Watch { first, tapes, homes }) = &self.watches[file][index] else { return Ok(()) };
        let mut overlaps = false;
        for &(shard, instrument) in homes {
            overlaps |= self.stored[shard].tape(instrument, now)?.is_some_and(|tape| {
                tape.clashes(*first, (now, print)).any(|old| !cursor.applied_trades.contains(old))
            });
        }
        if let Some(tapes) = tapes.map(|at| &mut self.tapes[at]) {
            let mut others = tapes.iter().filter(|&&(other, _)| other != file);
            overlaps |= others.any(|(_, tape)| tape.clashes(*first, (now, print)).next().is_some());
            tapes.retain(|(other, tape)| *other == file || tape.end() >= Some(now));
            match tapes.iter_mut().find(|(other, _)| *other == file) {
                Some((_, own)) => own.push(now, print),
                None => tapes.push_mut((file, Tape::default())).1.push(now, print),
            }
        }
        if !overlaps {
            return Ok(());
        }
        let listing = cursor.routes[index].as_ref().and_then(|route| route.listing.as_deref());
        let (venue, symbol) = listing.map(name_of).unwrap_or_default();
        let (file, location) = cursor.file.locate(message.origin);
        Err(Error::Overlap { file, location, what: "trades", symbol, venue })
    }

    #[cold]
    fn watch(&mut self, directory: &Directory, file: usize, cursor: &Cursor, index: usize) {
        let mut watch = Watch { first: cursor.clock.now, tapes: None, homes: Vec::new() };
        if let Some(route) = &cursor.routes[index]
            && let Some(name) = route.listing.as_deref().map(name_of)
        {
            // Sequence numbers keep the captures of a session apart. Version 0.1 raised commit times without
            // limit, so the file's own trades cannot be told from others in a partition where that has fed it.
            let is_compared = |stored: &Stored| {
                let mut old = cursor.bookmarks.iter().filter(|(_, bookmark)| bookmark.run == 0);
                stored.end_time >= watch.first
                    && route.repeated.is_empty()
                    && old.all(|(partition, _)| *partition != stored.partition)
            };
            let homes = directory.homes_of(&name).iter();
            let homes = homes.filter(|home| self.stored.get(home.shard).is_some_and(is_compared));
            watch.homes = homes.map(|home| (home.shard, home.row.instrument)).collect();
            if self.watches.len() > 1 {
                watch.tapes = Some(*self.names.entry(name).or_insert(self.tapes.len()));
                self.tapes.resize_with(self.names.len(), Vec::new);
            }
        }
        self.watches[file].resize_with(cursor.routes.len(), || None);
        self.watches[file][index] = Some(watch);
    }
}

/// The trades that a partition had before the replay.
#[derive(Debug)]
struct Stored {
    bus: Bus,
    partition: String,
    end_block: u64,
    end_time: Timestamp,
    reader: Option<(Reader, EventStream<Trade>)>,
    /// By instrument, up to the time that was last asked for.
    tapes: HashMap<u32, Tape>,
    asked: Timestamp,
    /// The trades of the last block that was read, until their time has come.
    ahead: Vec<Trade>,
}

impl Stored {
    fn new(bus: &Bus, shard: &Shard) -> Self {
        Self {
            bus: bus.clone(),
            partition: shard.name.clone(),
            end_block: shard.first_block,
            end_time: shard.time,
            reader: None,
            tapes: HashMap::new(),
            asked: shard.time,
            ahead: Vec::new(),
        }
    }

    /// An instrument's latest trades up to `now`. It has none from before the time that was first asked for.
    fn tape(&mut self, instrument: u32, now: Timestamp) -> Result<Option<&Tape>> {
        if std::mem::replace(&mut self.asked, now) > now {
            self.reader = None;
            self.tapes.clear();
            self.ahead.clear();
        }
        let (reader, trades) = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(attach(&self.bus, &self.partition, now)?),
        };
        while reader.time() <= now {
            for trade in self.ahead.drain(..) {
                let tape = self.tapes.entry(trade.instrument).or_default();
                tape.push(reader.time(), Print::of_trade(&trade));
            }
            if reader.position().block() >= self.end_block {
                break;
            }
            let Some(block) = reader.read()? else { break };
            if block.position().block() <= self.end_block {
                self.ahead.extend(block.events(*trades));
            }
        }
        Ok(self.tapes.get(&instrument))
    }
}

/// A reader of the trades that are kept from `time` on.
fn attach(bus: &Bus, partition: &str, time: Timestamp) -> Result<(Reader, EventStream<Trade>)> {
    let from =
        |start| bus.reader(partition, &ReaderOptions::default().start(start).tables([TRADES]));
    let mut reader = match from(Start::Time(time)) {
        Err(deltabus::Error::Journal(JournalError::Gone { .. })) => from(Start::Oldest),
        reader => reader,
    }?;
    let trades = reader.event_stream(TRADES)?;
    Ok((reader, trades))
}
