//! What each ITCH message means.
//!
//! Every message starts with its type, a stock locate code, a tracking number and six bytes of
//! nanoseconds since midnight. Numbers are big-endian.

use std::hint::select_unpredictable;

use deltabus::{Decimal, Side, Timestamp};

use crate::file::listings::Listings;
use crate::message::Role;
use crate::{Action, Message, TradeKind, TradingState};

/// The content does not say which market it is of. [`Listings`] puts another venue in the place of this one.
pub(crate) const VENUE: &str = "XNAS";
const HEADER_BYTES: usize = 11;
pub(crate) const DAY_NS: u64 = 86_400_000_000_000;

/// The length of each type of message.
#[inline(always)]
pub(super) fn length_of(kind: u8) -> Option<usize> {
    // A table takes no branch, and the next type cannot be predicted.
    const LENGTHS: [u8; 256] = {
        let mut lengths = [0; 256];
        let mut kind = 0;
        while kind < lengths.len() {
            lengths[kind] = specified_length(kind as u8);
            kind += 1;
        }
        lengths
    };
    Some(LENGTHS[usize::from(kind)].into()).filter(|&length| length > 0)
}

/// The length that the specification gives a type, or 0.
const fn specified_length(kind: u8) -> u8 {
    match kind {
        b'S' | b'W' => 12,
        b'B' | b'D' => 19,
        b'N' | b'Y' => 20,
        b'h' => 21,
        b'X' => 23,
        b'H' => 25,
        b'L' => 26,
        b'K' => 28,
        b'E' => 31,
        b'J' | b'U' | b'V' => 35,
        b'A' | b'C' => 36,
        b'R' => 39,
        b'F' | b'Q' => 40,
        b'P' => 44,
        b'O' => 48,
        b'I' => 50,
        _ => 0,
    }
}

/// Whether a message of this type can have this length. A later version of it may be longer.
#[inline(always)]
pub(super) fn can_have(kind: u8, length: usize) -> bool {
    length >= length_of(kind).unwrap_or(1) && kind.is_ascii_graphic()
}

/// Whether a [`Decoder`] can take the message.
#[inline]
pub(crate) fn is_readable(message: &[u8]) -> bool {
    message.first().is_some_and(|&kind| can_have(kind, message.len()))
}

/// Whether a [`Decoder`] can take a message that has a sequence number. Such a one may also be empty.
#[inline]
pub(crate) fn is_readable_or_empty(message: &[u8]) -> bool {
    message.is_empty() || is_readable(message)
}

/// The nanoseconds since midnight of the message that `bytes` start with, if its type is known and they reach so far.
pub(crate) fn time_of_day(bytes: &[u8]) -> Option<u64> {
    let header = bytes.get(..HEADER_BYTES)?;
    length_of(header[0]).map(|_| number(&header[5..]).min(DAY_NS))
}

/// How far a message speaks for its protocol being ITCH 5.0, or against it. Nasdaq's other protocols use the same
/// letters, with other lengths.
#[inline]
pub(crate) fn likeness(message: &[u8]) -> i64 {
    let Some(&kind) = message.first() else { return 0 };
    let Some(length) = length_of(kind) else { return -1 };
    if message.len() != length || number(&message[5..HEADER_BYTES]) >= DAY_NS {
        return -2;
    }
    match kind {
        b'A' | b'F' if !matches!(message[19], b'B' | b'S') => -2,
        // Several protocols have this very message.
        b'S' => 0,
        _ => 1,
    }
}

#[inline(always)]
pub(super) fn number(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[8 - bytes.len()..].copy_from_slice(bytes);
    u64::from_be_bytes(word)
}

#[derive(Clone, Copy)]
struct Stock {
    /// As the file pads it. All zeros if the file has not named it.
    name: [u8; 8],
    instrument: u32,
}

/// How far the day's opening trading actions have got. Their order is stored.
#[derive(Clone, Copy, PartialEq)]
enum Spin {
    Unseen,
    UnderWay,
    Over,
    /// System hours began without any, as in a file that was filtered. Their absence then says nothing.
    Missed,
}

/// Turns a file's messages into ours, and knows its stocks.
pub(crate) struct Decoder {
    pub(super) midnight_ns: i64,
    /// By stock locate code.
    stocks: Vec<Option<Stock>>,
    /// Whether the start of the day has been read, so that every book starts empty.
    has_start: bool,
    has_gap: bool,
    spin: Spin,
    /// The market code of the operational halts that apply.
    market: u8,
    time: Timestamp,
}

impl Decoder {
    pub(crate) fn new(midnight_ns: i64, market: u8) -> Self {
        let stocks = vec![None; 1 << 16];
        let time = Timestamp::from_nanos(midnight_ns);
        Self {
            midnight_ns,
            stocks,
            has_start: false,
            has_gap: false,
            spin: Spin::Unseen,
            market,
            time,
        }
    }

    /// What it knows of the day so far, beside the stocks. Live feeds store this.
    #[inline]
    pub(crate) fn phase(&self) -> u8 {
        (self.spin as u8) << 1 | u8::from(self.has_start)
    }

    /// Goes on where another decoder was in this [phase](Self::phase).
    pub(crate) fn resume(&mut self, phase: u8) {
        let spins = [Spin::Unseen, Spin::UnderWay, Spin::Over, Spin::Missed];
        (self.spin, self.has_start) = (spins[usize::from(phase >> 1) % 4], phase & 1 == 1);
    }

    /// Takes note of a stock that another decoder has met.
    pub(crate) fn recall(&mut self, code: u16, symbol: &str, listings: &mut Listings) {
        if let Ok(name) = format!("{symbol:8}").into_bytes().try_into() {
            let instrument = listings.number(VENUE, symbol, code.into());
            self.stocks[usize::from(code)] = Some(Stock { name, instrument });
        }
    }

    /// Adds a message that [`is_readable_or_empty`] to `block`, after what it implies.
    #[inline]
    pub(crate) fn decode_or_skip(
        &mut self,
        message: &[u8],
        origin: u64,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) {
        if message.is_empty() {
            let skip = Action::Skip("empty messages");
            return block.push(Message::of_file(self.time, Message::NO_INSTRUMENT, skip, origin));
        }
        self.decode(message, origin, block, listings);
    }

    /// Adds a message that [`can_have`] its length to `block`, after what it implies.
    #[inline(always)]
    pub(crate) fn decode(
        &mut self,
        message: &[u8],
        origin: u64,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) {
        let mut what = Action::Skip("messages of an unknown type");
        let mut name_at = None;
        let mut code = 0;
        if length_of(message[0]).is_some() {
            let time_of_day = number(&message[5..HEADER_BYTES]).min(DAY_NS);
            self.time = Timestamp::from_nanos(self.midnight_ns + time_of_day as i64);
            code = number(&message[1..3]) as usize;
            (what, name_at) = action(message, self.market);
        }
        if matches!(message[0], b'S' | b'H') {
            self.follow_day(message, origin, block);
        }
        let name = name_at.and_then(|at| message[at..].first_chunk().copied());
        let instrument = match self.stocks[code] {
            _ if name.is_none()
                && matches!(what, Action::Skip(_))
                && (code == 0 || self.stocks[code].is_none()) =>
            {
                Message::NO_INSTRUMENT
            }
            Some(stock) if name.is_none_or(|name| name == stock.name) => stock.instrument,
            _ => self.meet(code, name, origin, block, listings),
        };
        block.push(Message { time: self.time, instrument, action: what, origin, role: Role::Own });
    }

    /// Takes note of a system event or a trading action. A stock that has had no trading action when system hours
    /// start is halted.
    #[cold]
    fn follow_day(&mut self, message: &[u8], origin: u64, block: &mut Vec<Message>) {
        match (message[0], message[HEADER_BYTES], self.spin) {
            (b'S', b'O', _) => {
                self.stocks.fill(None);
                self.has_start = true;
                self.has_gap = false;
                self.spin = Spin::Unseen;
            }
            (b'H', _, Spin::Unseen) if self.has_start => self.spin = Spin::UnderWay,
            (b'S', b'S', Spin::UnderWay) => {
                self.spin = Spin::Over;
                let stocks = self.stocks.iter().flatten();
                block.extend(stocks.map(|stock| self.unannounced(stock.instrument, origin)));
            }
            (b'S', b'S', Spin::Unseen) => {
                self.spin = Spin::Missed;
                // Only the bus knows what the earlier pieces of the day have announced.
                block.extend(
                    (!self.has_start).then(|| self.unannounced(Message::NO_INSTRUMENT, origin)),
                );
            }
            _ => {}
        }
    }

    fn unannounced(&self, instrument: u32, origin: u64) -> Message {
        Message {
            time: self.time,
            instrument,
            action: Action::Unannounced,
            origin,
            role: Role::Derived,
        }
    }

    /// Takes note of a code that is new, or has a new name.
    #[cold]
    fn meet(
        &mut self,
        code: usize,
        name: Option<[u8; 8]>,
        origin: u64,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> u32 {
        if name.is_none() && self.has_start {
            return Message::NO_INSTRUMENT;
        }
        let name = name.unwrap_or_default();
        let known = listings.all.len();
        let symbol = String::from_utf8_lossy(&name).replace('\0', " ");
        let instrument = listings.number(VENUE, symbol.trim_end(), code as u32);
        // Some tools give every stock the same code, so a name may well come back.
        let is_new = instrument as usize == known || self.stocks[code].is_none();
        self.stocks[code] = Some(Stock { name, instrument });
        for (action, is_due) in
            [(Action::Restart, self.has_start && is_new), (Action::Stale, self.has_gap)]
        {
            block.extend(is_due.then(|| Message::of_file(self.time, instrument, action, origin)));
        }
        block.extend(
            (is_new && self.spin == Spin::Over).then(|| self.unannounced(instrument, origin)),
        );
        instrument
    }

    /// Adds a gap to `block`, and marks every stock stale.
    pub(super) fn gap(&mut self, first: u64, last: u64, origin: u64, block: &mut Vec<Message>) {
        let message = |instrument, action| Message::of_file(self.time, instrument, action, origin);
        block.push(message(Message::NO_INSTRUMENT, Action::Gap { first, last }));
        if !std::mem::replace(&mut self.has_gap, true) {
            block.extend(
                self.stocks.iter().flatten().map(|stock| message(stock.instrument, Action::Stale)),
            );
        }
    }
}

#[inline(always)]
fn price_of(ten_thousandths: u32) -> Decimal {
    Decimal::new(ten_thousandths.into(), 4).expect("32 bits fit")
}

/// What a message of a known length does, and where it names its stock.
#[inline(always)]
fn action(message: &[u8], market: u8) -> (Action, Option<usize>) {
    let id = |at: usize| number(&message[at..at + 8]);
    let count = |at: usize| number(&message[at..at + 4]) as u32;
    let size = |at: usize| Decimal::from(count(at));
    let price = |at: usize| price_of(count(at));
    let aggressor = Side::NONE;
    let execute =
        |price| Action::Execute { id: id(11), size: size(19), price, aggressor, trade: id(23) };
    let trade = |kind, price, size, trade| Action::Trade { kind, price, size, aggressor, trade };
    let state = |code| match code {
        b'T' => Action::State(TradingState::TRADING),
        b'H' => Action::State(TradingState::HALTED),
        b'P' => Action::State(TradingState::PAUSED),
        b'Q' => Action::State(TradingState::QUOTING),
        _ => Action::Skip("unknown trading states"),
    };
    match message[0] {
        b'A' | b'F' => {
            let side = select_unpredictable(message[19] == b'B', Side::BID, Side::ASK);
            let add = Action::Add { id: id(11), side, price: price_of(count(32)), size: size(20) };
            let is_known = message[19] == select_unpredictable(side == Side::BID, b'B', b'S');
            (if is_known { add } else { Action::Skip("orders on an unknown side") }, Some(24))
        }
        b'E' => (execute(None), None),
        // An execution that is not printable is counted in a later cross trade.
        b'C' if message[31] == b'N' => (Action::Reduce { id: id(11), size: size(19) }, None),
        b'C' => (execute(Some(price(32))), None),
        b'X' => (Action::Reduce { id: id(11), size: size(19) }, None),
        b'D' => (Action::Delete { id: id(11) }, None),
        b'U' => {
            (Action::Replace { id: id(11), new_id: id(19), size: size(27), price: price(31) }, None)
        }
        // Its side is always 'B', whoever rested.
        b'P' => (trade(TradeKind::HIDDEN, price(32), size(20), id(36)), Some(24)),
        b'Q' => match id(11).try_into().ok().and_then(|shares| Decimal::new(shares, 0)) {
            Some(size) if size.is_positive() => {
                (trade(TradeKind::CROSS, price(27), size, id(31)), Some(19))
            }
            _ => (Action::Skip("crosses with no shares"), Some(19)),
        },
        b'B' => (trade(TradeKind::BROKEN, Decimal::ZERO, Decimal::ZERO, id(11)), None),
        b'R' => (Action::List { round_lot: count(21) }, Some(11)),
        b'H' => (state(message[19]), Some(11)),
        b'h' if message[19] == market => match message[20] {
            code @ (b'H' | b'T') => (Action::OperationalHalt(code == b'H'), Some(11)),
            _ => (Action::Skip("unknown trading states"), Some(11)),
        },
        _ => (Action::Skip("market and stock notices"), None),
    }
}
