//! Finds what the bus has of each of a file's instruments, and sends each block's other messages to their partitions.

use std::ops::Range;

use deltabus::{Bus, Shards, Timestamp};

use super::batch::FileBlock;
use super::bookmark::Applied;
use super::captured::Captured;
use super::clock::Step;
use super::cursor::{Cursor, Route, Tally, Way};
use super::directory::{Directory, day_of, name_of};
use super::history::History;
use super::placement::Placement;
use super::shard::Shard;
use super::tape::Print;
use super::trade_guard::TradeGuard;
use crate::prefix::Prefix;
use crate::{Action, Error, Format, Instrument, Message, Result};

#[derive(Debug)]
pub(super) struct Router {
    pub(super) directory: Directory,
    history: History,
    /// It must be given one before anything is sent.
    pub(super) trades: TradeGuard,
    /// How many partitions share the instruments.
    shards: usize,
    symbol: Option<String>,
    /// Whether any file has had the symbol.
    pub(super) found_symbol: bool,
    /// The routes whose book another file has begun to give, each as its file, its index and the time of that.
    ousted: Vec<(usize, usize, Timestamp)>,
}

impl Router {
    /// A router that knows nothing of the bus yet. Each of the `cursors` will ask it for its routes anew.
    pub(super) fn new(
        bus: &Bus,
        cursors: &mut [Cursor],
        shards: usize,
        symbol: Option<String>,
    ) -> Self {
        cursors.iter_mut().for_each(Cursor::forget_routes);
        Self {
            directory: Directory::default(),
            history: History::new(bus),
            trades: TradeGuard::default(),
            shards,
            found_symbol: symbol.is_none(),
            symbol,
            ousted: Vec::new(),
        }
    }

    /// Moves the cursor past up to `blocks` that the bus has whole, and counts their messages. It also
    /// tells whether the cursor has come to one that the bus has not, or to its end.
    pub(super) fn skip(&mut self, cursor: &mut Cursor, blocks: usize) -> Result<(u64, bool)> {
        let mut skipped = 0;
        for _ in 0..blocks {
            let tally = self.tally(cursor)?;
            if cursor.has_ended() || tally.is_lacking {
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
        cursor.select(|_, _, _| Ok(()))
    }

    /// Routes the cursor's new instruments, and adds their names to its checksum.
    #[inline(always)]
    fn add_routes(&mut self, cursor: &mut Cursor) -> Result<()> {
        while cursor.routes.len() <= cursor.block.listed {
            let route = self.new_route(cursor)?;
            cursor.routes.push(route);
            if cursor.routes.len() > cursor.block.listed {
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
            cursor.appeared_after.push(cursor.before.messages);
        }
        if index == 0 {
            self.meet(cursor)?;
        }
        let day = day_of(&cursor.file);
        let listing = index.checked_sub(1).map(|number| &cursor.file.listings()[number]);
        let named =
            listing.and_then(|listing| Some((listing, self.directory.symbol_of(listing, day)?)));
        let mut route = Route::new(Message::NO_INSTRUMENT, 0);
        let mut numbers = vec![Message::NO_INSTRUMENT];
        let mut is_selected = true;
        if let Some((listing, symbol)) = named {
            is_selected = self.symbol.as_ref().is_none_or(|wanted| *wanted == symbol);
            let homes = self.directory.homes_of(&(listing.venue.clone(), symbol.clone()));
            numbers = homes.iter().map(|home| home.row.instrument).collect();
            if is_selected {
                self.found_symbol = true;
                if numbers.is_empty() {
                    numbers.push(self.directory.new_number());
                }
                let mut row = Instrument::new(numbers[0], &listing.venue, &symbol)?;
                row.code = listing.code;
                row.day = day.into();
                self.directory.note_code(&row);
                route = Route::new(row.instrument, Shards::index_of(row.instrument, self.shards));
                route.listing = Some(Box::new(row));
                route.follows_gap = self.lacks_earlier_captures(cursor, &symbol)
                    || self.directory.unnamed.contains(&(listing.venue.clone(), day, listing.code));
            }
        } else if let Some(listing) = listing {
            self.directory.unnamed.insert((listing.venue.clone(), day, listing.code));
        }
        for number in numbers {
            let Some((shard, applied)) = self.directory.applied(&cursor.file, number) else {
                continue;
            };
            // In the file that was fed, the instrument had a message by its bookmark. One that has several
            // listings is judged by the first.
            if cursor.appeared_keys.insert(applied.bookmark.key)
                && Prefix(applied.bookmark.place).messages() <= cursor.appeared_after[index]
            {
                return Err(cursor.differs());
            }
            cursor.expect(&self.directory.partitions[shard], applied);
            if applied.prefix.messages() > route.applied_messages {
                let Applied { bookmark, prefix } = applied;
                (route.instrument, route.shard) = (number, shard);
                route.applied_messages = prefix.messages();
                route.bookmark = Some((number, bookmark.key));
            }
        }
        if cursor.block.span.is_some() {
            route.repeated = self.repeated(cursor, route.listing.as_deref());
            cursor.has_repeats |= !route.repeated.is_empty();
        }
        Ok(is_selected.then_some(route))
    }

    /// Looks at what the bus has of a file as a whole.
    fn meet(&self, cursor: &mut Cursor) -> Result<()> {
        let directory = &self.directory;
        // All that the bus has of the file is checked, even of instruments that appear late or never. But
        // LOBSTER files of different symbols may start alike.
        let is_named = cursor.file.format() != Format::Lobster;
        for home in directory.homes.values().flatten().filter(|_| is_named) {
            if let Some((shard, applied)) = directory.applied(&cursor.file, home.row.instrument) {
                cursor.expect(&directory.partitions[shard], applied);
            }
        }
        let Some(own) = self.captured(cursor) else { return Ok(()) };
        for head in cursor.file.head_hashes().skip(1).filter(|&head| head != own.file) {
            let was_fed =
                |number| directory.applied_by_head(head, day_of(&cursor.file), number).is_some();
            if directory.captured.iter().all(|(_, row)| row.file != head)
                && directory.homes.values().flatten().any(|home| was_fed(home.row.instrument))
            {
                return Err(Error::Invalid(format!(
                    "the bus has later captures of the session of {} without their sequence numbers; \
                     feed them one at a time",
                    cursor.file.name()
                )));
            }
        }
        let earlier =
            self.other_captures(own).map(|(_, row)| row).filter(|row| row.first <= own.first);
        let reached = earlier
            .filter_map(|row| row.sequences_of(self.symbol.as_deref()))
            .map(|range| range.end)
            .max();
        if let Some(first) = reached.filter(|&reached| reached < own.first) {
            let is_gap = |message: &Message| matches!(message.action, Action::Gap { .. });
            let start = cursor.block.messages.first().copied();
            if let Some(start) = start.filter(|start| cursor.before.messages == 0 && !is_gap(start))
            {
                let gap = start.derive(Action::Gap { first, last: own.first - 1 });
                cursor
                    .block
                    .messages
                    .insert(0, Message { instrument: Message::NO_INSTRUMENT, ..gap });
            }
        }
        Ok(())
    }

    /// Whether the cursor is of a capture, and the bus lacks any earlier message of its session for a symbol.
    fn lacks_earlier_captures(&self, cursor: &Cursor, symbol: &str) -> bool {
        self.captured(cursor).is_some_and(|own| {
            Captured::first_lacking(self.other_captures(own).map(|(_, row)| row), symbol)
                < own.first
        })
    }

    /// The first and the last sequence number between the end of a capture that has brought the bus something, and a
    /// later one that was fed before it.
    pub(super) fn gap_after(&self, cursor: &Cursor) -> Option<(u64, u64)> {
        let own = self.captured(cursor).filter(|_| !cursor.shards.is_empty())?;
        let others = self
            .other_captures(own)
            .filter_map(|(_, row)| row.sequences_of(self.symbol.as_deref()));
        let resumed = others.filter(|range| range.end > own.next).map(|range| range.start).min()?;
        (resumed > own.next).then(|| (own.next, resumed - 1))
    }

    /// What has been fed of the cursor's capture, if it is one.
    fn captured(&self, cursor: &Cursor) -> Option<Captured> {
        Some(Captured::new(&cursor.file, cursor.passed?, self.symbol.as_deref()))
    }

    /// What the shards have of other files of the same session.
    fn other_captures(&self, own: Captured) -> impl Iterator<Item = &(usize, Captured)> {
        let all = self.directory.captured.iter();
        all.filter(move |(_, row)| row.session == own.session && row.file != own.file)
    }

    /// The sequence numbers that other captures have brought the bus of an instrument, or of messages about none.
    fn repeated(&self, cursor: &Cursor, listing: Option<&Instrument>) -> Vec<Range<u64>> {
        let homes = listing.map(|row| self.directory.homes_of(&name_of(row)));
        let is_home =
            |shard| homes.is_none_or(|homes| homes.iter().any(|home| home.shard == shard));
        let others = self.captured(cursor).into_iter().flat_map(|own| self.other_captures(own));
        let symbol = listing.map(|row| row.symbol.as_str());
        others
            .filter(|(shard, _)| is_home(*shard))
            .filter_map(|(_, row)| row.sequences_of(symbol))
            .collect()
    }

    /// Has the shards record how far the captures among the `cursors` have been sent.
    pub(super) fn record_captures(&self, cursors: &[Cursor], shards: &mut [Shard]) {
        for cursor in cursors {
            let Some(row) = self.captured(cursor) else { continue };
            // The bus may have all of a file from runs that did not record it so.
            let first = (cursor.shards.is_empty() && cursor.has_ended()).then_some(0);
            for shard in cursor.shards.iter().copied().chain(first) {
                let rows = &mut shards[shard].batch.captured;
                rows.retain(|other| other.file != row.file);
                rows.push(row);
            }
        }
    }

    /// Makes it an error for a file to change a book after another has begun to.
    #[inline]
    pub(super) fn end_ousted_routes(&mut self, cursors: &mut [Cursor]) {
        for (file, index, time) in self.ousted.drain(..) {
            if let Some(route) = &mut cursors[file].routes[index] {
                route.review_at =
                    route.review_at.min(Timestamp::from_nanos(time.as_nanos().saturating_add(1)));
            }
        }
    }

    /// Gives each shard what it lacks of the cursor's block, as one block, and counts the messages. The cursor
    /// is the replay's file of that index.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        cursor: &mut Cursor,
        file: usize,
        shards: &mut Vec<Shard>,
    ) -> Result<Tally> {
        self.add_routes(cursor)?;
        if cursor.clock.step == Step::Back {
            cursor.reopen_routes();
        }
        let mut lowest = usize::MAX;
        let mut highest = 0;
        let tally = cursor.select(
            #[inline(always)]
            |cursor, message, way| {
                if let Some(print) = Print::of_action(&message.action) {
                    self.trades.admit(&self.directory, (file, cursor), message, print)?;
                }
                match way {
                    Way::Direct { instrument, shard } => {
                        lowest = lowest.min(shard);
                        highest = highest.max(shard);
                        shards[shard].batch.messages.push_mut(*message).instrument = instrument;
                    }
                    Way::Reviewed { number } => {
                        let Self { directory, history, ousted, shards: regular, .. } = self;
                        let mut placement = Placement {
                            directory,
                            history,
                            ousted,
                            regular: *regular,
                            shards,
                            cursor,
                            file,
                        };
                        placement.send(*message, number)?;
                        (lowest, highest) = (0, shards.len() - 1);
                    }
                }
                Ok(())
            },
        )?;
        if !tally.is_lacking {
            return Ok(tally);
        }
        let (prefix, time) = (cursor.read.prefix(), cursor.clock.time);
        let mut is_full = false;
        for shard in &mut shards[lowest..highest + 1] {
            if shard.batch.is_inside_block() {
                let end = shard.batch.messages.len() as u32;
                shard.batch.blocks.push(FileBlock { end, file: file as u32, prefix, time });
                shard.time = shard.time.max(time);
                is_full |= shard.batch.is_full();
            }
        }
        if is_full {
            shards.iter_mut().filter(|shard| shard.batch.is_full()).try_for_each(Shard::flush)?;
        }
        Ok(tally)
    }
}
