//! LOBSTER message files: time, type, order id, size, price in ten-thousandths, direction.

use deltabus::{Side, Timestamp, WideDecimal};

use super::listings::Listings;
use super::parser::Fault;
use super::text::{Column, TextLayout, TextRow, TimedRows};
use crate::{Action, Message, TradeKind, TradingState};

const VENUE: &str = "XNAS";
const DAY_NS: i128 = 86_400_000_000_000;

const COLUMNS: &[Column] = &[
    Column::required(&["time", "time (sec)", "timestamp", "seconds"]),
    Column::required(&["type", "event type", "event", "message type"]),
    Column::required(&["order id", "id", "order", "reference"]),
    Column::required(&["size", "shares", "quantity", "qty", "volume"]),
    Column::required(&["price"]),
    Column::required(&["direction", "trade direction", "side"]),
];
const TIME: usize = 0;
const TYPE: usize = 1;
const ORDER: usize = 2;
const SIZE: usize = 3;
const PRICE: usize = 4;
const DIRECTION: usize = 5;

/// Finds the messages, unless the file has none. If it `must` have, they start with its first line.
pub(super) fn layout(head: &[u8], must: bool) -> Option<Result<TextLayout, Fault>> {
    // A line that only looks like a message is the first all the same, so that its fault is told.
    // The header that pandas makes up, which counts from 0, does not.
    let is_message = |row: &TextRow| {
        let is_numeric = (5..=7).contains(&row.len())
            && time_of_day(row).is_ok()
            && row.whole::<u8>(TYPE).is_ok();
        is_numeric && [TIME, DIRECTION].map(|column| row.text(column)) != ["0", "5"]
    };
    let found = TextLayout::under_header(head, COLUMNS)
        .or_else(|| TextLayout::without_header(head, COLUMNS, is_message).map(Ok))
        .or_else(|| must.then(|| Ok(TextLayout::plain(COLUMNS))))?;
    // A seventh column holds a market participant.
    Some(found.map(|mut layout| {
        layout.max_cells = layout.max_cells.max(7);
        layout
    }))
}

/// The symbol that a file's name starts with, as in `MSFT_2012-06-21_...`.
pub(super) fn symbol_in_name(name: &str) -> Option<&str> {
    let (symbol, _) = name.split_once('_')?;
    let plausible = |c: char| c.is_ascii_uppercase() || ".-".contains(c);
    (!symbol.is_empty() && symbol.chars().all(plausible)).then_some(symbol)
}

fn time_of_day(row: &TextRow) -> Result<i64, String> {
    // Files have stray digits past the nanosecond, from the floats that they were printed from.
    let femtoseconds =
        row.number(TIME)?.to_units(15).filter(|time| (0..DAY_NS * 1_000_000).contains(time));
    let femtoseconds =
        femtoseconds.ok_or_else(|| row.complain(TIME, "is not a time of day in seconds"))?;
    Ok(((femtoseconds + 500_000) / 1_000_000) as i64)
}

fn action(row: &TextRow) -> Result<Action, String> {
    let kind = row.whole::<u8>(TYPE)?;
    let side = match row.whole::<i8>(DIRECTION)? {
        1 => Side::BID,
        -1 => Side::ASK,
        _ if kind >= 6 => Side::NONE,
        _ => return Err(row.complain(DIRECTION, "is not 1 or -1")),
    };
    let size = row.whole::<u32>(SIZE)?.into();
    let aggressor = side.opposite();
    let units = row
        .number(PRICE)?
        .to_units(0)
        .ok_or_else(|| row.complain(PRICE, "is not a price in ten-thousandths"))?;
    let price = row.narrow(PRICE, WideDecimal::new(units, 4))?;
    Ok(match (kind, units) {
        (1, _) => Action::Add { id: row.id(ORDER)?, side, price, size },
        (2, _) => Action::Reduce { id: row.id(ORDER)?, size },
        (3, _) => Action::Delete { id: row.id(ORDER)? },
        (4, _) => {
            Action::Execute { id: row.id(ORDER)?, size, price: Some(price), aggressor, trade: 0 }
        }
        (5, _) => Action::Trade { kind: TradeKind::HIDDEN, price, size, aggressor, trade: 0 },
        (6, _) => {
            Action::Trade { kind: TradeKind::CROSS, price, size, aggressor: Side::NONE, trade: 0 }
        }
        (7, -1) => Action::State(TradingState::HALTED),
        (7, 0) => Action::State(TradingState::QUOTING),
        (7, 1) => Action::State(TradingState::TRADING),
        (7, _) => Action::Skip("unknown trading states"),
        _ => return Err(format!("the type is {kind}, not 1 to 7")),
    })
}

pub(super) struct Lobster {
    pub(super) symbol: String,
    pub(super) midnight_ns: i64,
}

impl TimedRows for Lobster {
    const TIME: usize = TIME;

    fn time(&self, row: &TextRow) -> Result<Timestamp, String> {
        Ok(Timestamp::from_nanos(self.midnight_ns + time_of_day(row)?))
    }

    fn push(
        &mut self,
        row: &TextRow,
        time: Timestamp,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), String> {
        if listings.all.is_empty() {
            listings.number(VENUE, &self.symbol, 0);
        }
        block.push(Message { time, instrument: 0, action: action(row)?, origin: row.line });
        Ok(())
    }
}
