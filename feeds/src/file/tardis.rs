//! Tardis's `incremental_book_L2`: each row gives a price level its new size.

use std::collections::HashMap;

use deltabus::{Decimal, Side, Timestamp};

use super::listings::Listings;
use super::text::{Column, TextRow, TimedRows};
use crate::{Action, Message};

pub(super) const COLUMNS: &[Column] = &[
    Column::required(&["local_timestamp"]),
    Column::required(&["exchange"]),
    Column::required(&["symbol"]),
    Column::required(&["is_snapshot"]),
    Column::required(&["side"]),
    Column::required(&["price"]),
    Column::required(&["amount"]),
];
const TIME: usize = 0;
const EXCHANGE: usize = 1;
const SYMBOL: usize = 2;
const IS_SNAPSHOT: usize = 3;
const SIDE: usize = 4;
const PRICE: usize = 5;
const AMOUNT: usize = 6;

const FLAGS: &[(&str, bool)] =
    &[("true", true), ("false", false), ("1", true), ("0", false), ("t", true), ("f", false)];
const SIDES: &[(&str, Side)] = &[("bid", Side::BID), ("ask", Side::ASK)];

#[derive(Default)]
pub(super) struct Tardis {
    /// For each instrument whose last row was of a snapshot, the time of that.
    snapshots: Vec<Option<Timestamp>>,
    /// By venue and symbol in lower case, so that two spellings do not split a book.
    instruments: HashMap<[String; 2], u32>,
}

impl TimedRows for Tardis {
    const TIME: usize = TIME;

    fn time(&self, row: &TextRow) -> Result<Timestamp, String> {
        row.time(TIME, 1_000)
    }

    fn push(
        &mut self,
        row: &TextRow,
        time: Timestamp,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), String> {
        let side = row.word(SIDE, SIDES)?;
        let price = row.decimal(PRICE)?;
        let size = row.decimal(AMOUNT)?;
        if size < Decimal::ZERO {
            return Err(row.complain(AMOUNT, "is below zero"));
        }
        let snapshot = row.word(IS_SNAPSHOT, FLAGS)?.then_some(time);
        let venue = row.name(EXCHANGE)?;
        let symbol = row.name(SYMBOL)?;
        let known = self.instruments.entry([venue, symbol].map(str::to_lowercase));
        let instrument = *known.or_insert_with(|| listings.number(venue, symbol, 0));
        self.snapshots.resize(listings.all.len(), None);
        let before = std::mem::replace(&mut self.snapshots[instrument as usize], snapshot);
        let message = |action| Message { time, instrument, action, origin: row.line };
        block.extend((snapshot.is_some() && snapshot != before).then(|| message(Action::Restart)));
        block.push(message(Action::Level { side, price, size }));
        Ok(())
    }
}
