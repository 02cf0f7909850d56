//! Nasdaq TotalView-ITCH 5.0: big-endian messages, each after a length of two bytes.
//!
//! Every message starts with its type, a stock locate code, a tracking number and six bytes of
//! nanoseconds since midnight.

use std::io::{BufRead, ErrorKind, Read};

use deltabus::{Decimal, Side, Timestamp};

use super::content::Bytes;
use super::listings::Listings;
use super::{Fault, Parser};
use crate::{Action, Message};

const VENUE: &str = "XNAS";
const HEADER_BYTES: usize = 11;
const DAY_NS: u64 = 86_400_000_000_000;

/// The length of each type of message.
fn length_of(kind: u8) -> Option<usize> {
    Some(match kind {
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
        _ => return None,
    })
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Whether the content starts with a whole message, and any second one starts plausibly too.
pub(super) fn recognises(head: &[u8]) -> bool {
    let first_length = |bytes: &[u8]| {
        let length = length_of(*bytes.get(2)?)?;
        let (prefix, time) = (number(&bytes[..2]) as usize, number(bytes.get(7..13)?));
        ((prefix == 0 || prefix == length) && time < DAY_NS).then_some(2 + length)
    };
    let rest = first_length(head).and_then(|length| head.get(length..));
    rest.is_some_and(|rest| {
        rest.first().is_none_or(|&high_byte_of_length| high_byte_of_length == 0)
    })
}

pub(super) struct Itch {
    bytes: Bytes,
    offset: u64,
    midnight_ns: i64,
    message: Vec<u8>,
    /// By stock locate code: the stock's name as the file pads it, and its number.
    stocks: Vec<Option<([u8; 8], u32)>>,
}

impl Itch {
    pub(super) fn new(bytes: Bytes, midnight_ns: i64) -> Self {
        Self { bytes, offset: 0, midnight_ns, message: Vec::new(), stocks: vec![None; 1 << 16] }
    }

    fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::at_byte(self.offset, cause)
    }

    /// Reads the next message into `self.message`, unless the file ends.
    fn read(&mut self) -> Result<bool, Fault> {
        let offset = self.offset;
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::UnexpectedEof => Fault::cut_off(offset),
            _ => Fault::at_byte(offset, error.to_string()),
        };
        if self.bytes.fill_buf().map_err(failed)?.is_empty() {
            return Ok(false);
        }
        let mut start = [0; 3];
        self.bytes.read_exact(&mut start).map_err(failed)?;
        let [.., kind] = start;
        // Some tools write zeros for the lengths. A later version of a message may be longer.
        let length = match (number(&start[..2]) as usize, length_of(kind)) {
            (0, Some(length)) => length,
            (length, known) if length >= known.unwrap_or(1) && kind.is_ascii_alphanumeric() => {
                length
            }
            (length, _) => {
                let kind = kind.escape_ascii();
                return Err(self
                    .fault(format!("no ITCH 5.0 message has type '{kind}' and length {length}")));
            }
        };
        self.message.resize(length, 0);
        self.message[0] = kind;
        self.bytes.read_exact(&mut self.message[1..]).map_err(failed)?;
        Ok(true)
    }

    /// The instrument of the message, which may carry its stock's name at `name_at`.
    fn instrument(&mut self, name_at: Option<usize>, listings: &mut Listings) -> Option<u32> {
        let stock = &mut self.stocks[number(&self.message[1..3]) as usize];
        if let Some(&name) = name_at.and_then(|at| self.message[at..].first_chunk::<8>())
            && stock.is_none_or(|(known, _)| known != name)
        {
            let symbol = String::from_utf8_lossy(&name);
            *stock = Some((name, listings.number(VENUE, symbol.trim_end_matches([' ', '\0']))));
        }
        stock.map(|(_, instrument)| instrument)
    }
}

/// What a message of a known length does, and where it names its stock.
fn action(message: &[u8]) -> (Action, Option<usize>) {
    let id = |at: usize| number(&message[at..at + 8]);
    let size = |at: usize| Decimal::from(number(&message[at..at + 4]) as u32);
    let price =
        |at: usize| Decimal::new(number(&message[at..at + 4]) as i64, 4).expect("32 bits fit");
    let execute =
        |price| Action::Execute { id: id(11), size: size(19), price, aggressor: Side::NONE };
    let trade = |price, size| Action::Trade { price, size, aggressor: Side::NONE };
    match message[0] {
        b'A' | b'F' => {
            let add = |side| Action::Add { id: id(11), side, price: price(32), size: size(20) };
            match message[19] {
                b'B' => (add(Side::BID), Some(24)),
                b'S' => (add(Side::ASK), Some(24)),
                _ => (Action::Skip("orders on an unknown side"), Some(24)),
            }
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
        b'P' => (trade(price(32), size(20)), Some(24)),
        b'Q' => match id(11).try_into().ok().and_then(|shares| Decimal::new(shares, 0)) {
            Some(size) if size.is_positive() => (trade(price(27), size), Some(19)),
            _ => (Action::Skip("crosses with no shares"), Some(19)),
        },
        b'R' => (Action::List, Some(11)),
        b'B' => (Action::Skip("broken trades"), None),
        _ => (Action::Skip("market and stock notices"), None),
    }
}

impl Parser for Itch {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        if !self.read()? {
            return Ok(());
        }
        let (mut instrument, mut time_of_day) = (None, 0);
        let mut what = Action::Skip("messages of an unknown type");
        if self.message.len() >= HEADER_BYTES {
            time_of_day = number(&self.message[5..HEADER_BYTES]) % DAY_NS;
        }
        if length_of(self.message[0]).is_some() {
            let name_at;
            (what, name_at) = action(&self.message);
            instrument = self.instrument(name_at, listings);
        }
        self.offset += 2 + self.message.len() as u64;
        let time = Timestamp::from_nanos(self.midnight_ns + time_of_day as i64);
        if let (None, Action::Execute { price, .. }) = (instrument, &mut what) {
            // With no stock to its name, it can only count as an unknown order.
            *price = None;
        }
        block.push(Message {
            time,
            instrument: instrument.unwrap_or(Message::NO_INSTRUMENT),
            action: what,
        });
        Ok(())
    }
}
