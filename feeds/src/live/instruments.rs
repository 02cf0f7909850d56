//! Gives a decoder's instruments their numbers on the bus.

use std::collections::{HashMap, HashSet};

use deltabus::{Bus, Rows};

use crate::books::PARTITION_PREFIX;
use crate::live_tables::SessionRow;
use crate::prefix::hash_bytes;
use crate::{Action, Instrument, Listing, Message, Result};

/// A partition that numbers apart from the others has one of 4,094 ranges, each of this many bits.
const RANGE_BITS: u32 = 20;

/// Where the messages of one listing go.
#[derive(Clone, Copy)]
enum Route {
    /// To this instrument, whose book the session may have begun to change.
    To { instrument: u32, has_begun: bool },
    /// The listing is a code without a name, so its messages change no book.
    Unnamed,
    /// Another symbol is fed.
    Unwanted,
}

pub(super) struct Instruments {
    /// The number of each of the partition's instruments.
    pub(super) all: Vec<u32>,
    /// By venue and symbol.
    numbers: HashMap<(String, String), u32>,
    taken: HashSet<u32>,
    lowest_free: u32,
    /// By the decoder's number.
    routes: Vec<Route>,
    unnamed_codes: HashSet<u32>,
    /// The block's messages under the bus's numbers, and the instruments that it has to list first.
    pub(super) messages: Vec<Message>,
    pub(super) arrivals: Vec<Instrument>,
}

impl Instruments {
    /// Numbers are unique on a bus, and only `feed-0` alone can count from 0 as a file's feed does.
    pub(super) fn new(bus: &Bus, partition: &str, rows: Rows<'_, Instrument>) -> Result<Self> {
        let is_other_feed = |name: &String| name.starts_with(PARTITION_PREFIX) && name != partition;
        let is_first = partition.strip_prefix(PARTITION_PREFIX) == Some("0");
        let range = match is_first && !bus.partitions()?.iter().any(is_other_feed) {
            true => 0,
            false => 1 + (hash_bytes(partition.as_bytes()) >> 32) as u32 % 4_094,
        };
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by_key(|row| row.instrument);
        let name = |row: &Instrument| (row.venue.to_string(), row.symbol.to_string());
        Ok(Self {
            all: rows.iter().map(|row| row.instrument).collect(),
            numbers: rows.iter().map(|row| (name(row), row.instrument)).collect(),
            taken: rows.iter().map(|row| row.instrument).collect(),
            lowest_free: range << RANGE_BITS,
            routes: Vec::new(),
            unnamed_codes: HashSet::new(),
            messages: Vec::new(),
            arrivals: Vec::new(),
        })
    }

    /// Forgets a decoder's listings.
    pub(super) fn forget_routes(&mut self) {
        self.routes.clear();
        self.unnamed_codes.clear();
    }

    /// Replaces the messages and the arrivals by those of a decoder's `block`.
    #[inline]
    pub(super) fn route(
        &mut self,
        block: &[Message],
        listings: &[Listing],
        session: &SessionRow,
        rows: Rows<'_, Instrument>,
    ) -> Result<()> {
        self.messages.clear();
        self.arrivals.clear();
        while let Some(listing) = listings.get(self.routes.len()) {
            let route = self.meet(listing, block.first(), session, rows)?;
            self.routes.push(route);
        }
        for message in block {
            match self.routes.get_mut(message.instrument as usize) {
                Some(Route::To { instrument, has_begun }) => {
                    let message = Message { instrument: *instrument, ..*message };
                    let action = message.action;
                    if !*has_begun && action.changes_book() && action != Action::Restart {
                        *has_begun = true;
                        self.messages.push(message.derive(Action::Begin { needs_book: false }));
                    }
                    self.messages.push(message);
                }
                Some(Route::Unwanted) => {}
                // After a restart, the decoder has no names for the codes of other symbols.
                _ if !session.selects("") && !matches!(message.action, Action::Skip(_)) => {}
                _ => self.messages.push(Message {
                    instrument: Message::NO_INSTRUMENT,
                    action: message.action.of_no_instrument(),
                    ..*message
                }),
            }
        }
        Ok(())
    }

    /// The route of a listing that appears in the block which starts with `first`.
    #[cold]
    fn meet(
        &mut self,
        Listing { venue, symbol, code }: &Listing,
        first: Option<&Message>,
        session: &SessionRow,
        rows: Rows<'_, Instrument>,
    ) -> Result<Route> {
        if symbol.is_empty() {
            self.unnamed_codes.insert(*code);
            return Ok(Route::Unnamed);
        } else if !session.selects(symbol) {
            return Ok(Route::Unwanted);
        }
        let mut row = Instrument::new(0, venue, symbol)?;
        let instrument =
            *self.numbers.entry((venue.clone(), symbol.clone())).or_insert_with(|| {
                while !self.taken.insert(self.lowest_free) {
                    self.lowest_free += 1;
                }
                *self.all.push_mut(self.lowest_free)
            });
        (row.instrument, row.code, row.day) = (instrument, *code, session.day);
        self.arrivals.push(row);
        if let Some(first) = first.filter(|_| self.unnamed_codes.contains(code)) {
            self.messages.push(Message { instrument, ..first.derive(Action::Stale) });
        }
        let of_day =
            rows.get(&instrument).filter(|old| old.day.get().is_some() && old.day == row.day);
        Ok(Route::To { instrument, has_begun: of_day.is_some_and(|old| old.since.get().is_some()) })
    }
}
