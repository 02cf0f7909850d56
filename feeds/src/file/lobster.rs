//! LOBSTER message files: time, type, order id, size, price in ten-thousandths, direction.

use std::io::{BufRead, Read};
use std::str::FromStr;

use deltabus::{Decimal, Side, Timestamp, WideDecimal};

use super::content::Bytes;
use super::listings::Listings;
use super::{Fault, Parser};
use crate::{Action, Message};

const VENUE: &str = "XNAS";
const MAX_LINE_BYTES: u64 = 4 << 10;
const DAY_NS: i128 = 86_400_000_000_000;

fn text_of(line: &[u8]) -> Result<&str, String> {
    let text = str::from_utf8(line).map_err(|_| "the line is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').trim())
}

/// Whether the first line is a message.
pub(super) fn recognises(head: &[u8]) -> bool {
    let mut lines = head.split(|&byte| byte == b'\n').map(text_of);
    lines.find(|line| *line != Ok("")).is_some_and(|line| line.and_then(parse).is_ok())
}

/// The symbol that a file's name starts with, as in `MSFT_2012-06-21_...`.
pub(super) fn symbol_in_name(name: &str) -> Option<&str> {
    let (symbol, _) = name.split_once('_')?;
    let plausible = |c: char| c.is_ascii_uppercase() || ".-".contains(c);
    (!symbol.is_empty() && symbol.chars().all(plausible)).then_some(symbol)
}

fn column<T: FromStr>(name: &str, text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a valid {name}"))
}

/// A message's nanoseconds since midnight, and its action.
fn parse(line: &str) -> Result<(i64, Action), String> {
    let mut columns = line.split(',');
    let mut next = || columns.next().ok_or("a message has six columns, separated by commas");
    let (time, kind, id, size, price, direction) =
        (next()?, next()?, next()?, next()?, next()?, next()?);
    // A seventh column holds a market participant. More than that is a book, not messages.
    if columns.count() > 1 {
        return Err("a message has six or seven columns".into());
    }
    let seconds = column::<WideDecimal>("time", time)?;
    // Files have stray digits past the nanosecond, from the floats that they were printed from.
    let femtoseconds = seconds.to_units(15).filter(|time| (0..DAY_NS * 1_000_000).contains(time));
    let time_ns = (femtoseconds.ok_or(format!("{time:?} is not a time of day in seconds"))?
        + 500_000)
        / 1_000_000;

    let kind = column::<u8>("type", kind)?;
    let side = match column::<i8>("direction", direction)? {
        1 => Side::BID,
        -1 => Side::ASK,
        _ if kind >= 6 => Side::NONE,
        _ => return Err(format!("the direction is {direction:?}, not 1 or -1")),
    };
    let size = Decimal::from(column::<u32>("size", size)?);
    let units = column("price in ten-thousandths", price)?;
    let price = Decimal::new(units, 4).ok_or(format!("the price {price} has over 17 digits"))?;
    let id = || column("order id", id);
    let action = match kind {
        1 => Action::Add { id: id()?, side, price, size },
        2 => Action::Reduce { id: id()?, size },
        3 => Action::Delete { id: id()? },
        4 => Action::Execute { id: id()?, size, price: Some(price), aggressor: side.opposite() },
        5 => Action::Trade { price, size, aggressor: side.opposite() },
        6 => Action::Trade { price, size, aggressor: Side::NONE },
        7 => Action::Skip("market and stock notices"),
        _ => return Err(format!("the type is {kind}, not 1 to 7")),
    };
    Ok((time_ns as i64, action))
}

pub(super) struct Lobster {
    bytes: Bytes,
    symbol: String,
    instrument: Option<u32>,
    midnight_ns: i64,
    line: Vec<u8>,
    line_number: u64,
    /// The first message of the next block, which showed that the last one had ended.
    ahead: Option<Message>,
}

impl Lobster {
    pub(super) fn new(bytes: Bytes, symbol: String, midnight_ns: i64) -> Self {
        Self {
            bytes,
            symbol,
            instrument: None,
            midnight_ns,
            line: Vec::new(),
            line_number: 0,
            ahead: None,
        }
    }

    fn read(&mut self, listings: &mut Listings) -> Result<Option<Message>, String> {
        loop {
            self.line.clear();
            self.line_number += 1;
            match self.bytes.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(None),
                Ok(len) if len as u64 == MAX_LINE_BYTES => {
                    return Err("the line is over 4 KiB".into());
                }
                read => read.map_err(|error| error.to_string())?,
            };
            let text = text_of(&self.line)?;
            if !text.is_empty() {
                let (time_ns, action) = parse(text)?;
                let instrument =
                    *self.instrument.get_or_insert_with(|| listings.number(VENUE, &self.symbol));
                return Ok(Some(Message {
                    time: Timestamp::from_nanos(self.midnight_ns + time_ns),
                    instrument,
                    action,
                }));
            }
        }
    }
}

impl Parser for Lobster {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        block.extend(self.ahead.take());
        loop {
            let read = self.read(listings);
            let place = || format!("line {}", self.line_number);
            match read.map_err(|cause| Fault { place: place(), cause })? {
                Some(message) if block.first().is_none_or(|first| first.time == message.time) => {
                    block.push(message);
                }
                later => {
                    self.ahead = later;
                    return Ok(());
                }
            }
            Fault::check_size(block, place)?;
        }
    }
}
