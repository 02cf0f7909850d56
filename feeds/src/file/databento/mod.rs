//! Databento's market by order, as DBN or as CSV.

// Each module may use only those above it.
mod symbols;
pub(super) mod binary;
pub(super) mod csv;

use std::collections::HashMap;

use dbn::{FlagSet, Publisher};
use deltabus::{Decimal, Side, Timestamp};

use super::listings::Listings;
use crate::{Action, Message, TradeKind};

const DAY_NS: i64 = 86_400_000_000_000;

/// What both encodings have of a record.
struct Mbo {
    time: Timestamp,
    publisher: u16,
    instrument: u32,
    action: u8,
    side: u8,
    price: Option<Decimal>,
    size: Decimal,
    order: u64,
    flags: FlagSet,
}

impl Mbo {
    fn action(&self) -> Action {
        let id = self.order;
        let size = self.size;
        let side = match self.side {
            b'B' => Side::BID,
            b'A' => Side::ASK,
            _ => Side::NONE,
        };
        match (self.action, self.price) {
            (b'R', _) => Action::Clear,
            (b'F' | b'N', _) => Action::Skip("fills and notices, which change no order"),
            (b'A' | b'M' | b'T', None) => Action::Skip("records with no price"),
            (b'T', Some(price)) => {
                Action::Trade { kind: TradeKind::REGULAR, price, size, aggressor: side, trade: 0 }
            }
            _ if self.flags.is_tob() => Action::Skip("top-of-book records"),
            (b'C', _) => Action::Reduce { id, size },
            (b'A' | b'M', _) if side == Side::NONE => Action::Skip("orders on an unknown side"),
            (b'A', Some(price)) => Action::Add { id, side, price, size },
            (b'M', Some(price)) => Action::Modify { id, side, price, size },
            _ => Action::Skip("messages of an unknown type"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Known {
    /// The day on which the id was last looked up. An id may mean another instrument the next.
    day: i64,
    number: u32,
    is_in_snapshot: bool,
}

/// A file's instruments, by publisher and id.
#[derive(Default)]
struct Instruments(HashMap<(u16, u32), Known, foldhash::fast::RandomState>);

impl Instruments {
    /// Adds a record to `block`, after what it implies.
    fn push<'s>(
        &mut self,
        record: &Mbo,
        origin: u64,
        symbol: impl FnOnce() -> Option<&'s str>,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) {
        let &Mbo { time, publisher, instrument: id, .. } = record;
        let day = time.as_nanos() / DAY_NS;
        let earlier = self.0.get(&(publisher, id)).copied();
        let known = earlier.filter(|known| known.day == day).unwrap_or_else(|| {
            let venue = Publisher::try_from(publisher)
                .map_or(publisher.to_string(), |p| p.venue().to_string());
            let number = match (symbol(), earlier) {
                (Some(symbol), _) => listings.number(&venue, symbol, 0),
                (None, Some(earlier)) => earlier.number,
                (None, None) => listings.number(&venue, &id.to_string(), 0),
            };
            Known { day, number, is_in_snapshot: false }
        });
        let is_in_snapshot = record.flags.is_snapshot();
        let instrument = known.number;
        let known_now = Known { is_in_snapshot, ..known };
        if earlier != Some(known_now) {
            self.0.insert((publisher, id), known_now);
        }
        // Older snapshots have no record that clears the book first.
        if is_in_snapshot && !known.is_in_snapshot {
            block.push(Message { time, instrument, action: Action::Restart, origin });
        }
        block.push(Message { time, instrument, action: record.action(), origin });
    }
}
