//! Databento's CSV. Prices and times are each either raw integers or pretty.

use deltabus::{Decimal, Timestamp, WideDecimal};

use super::{Instruments, Mbo};
use crate::Message;
use crate::file::listings::Listings;
use crate::file::parser::{Fault, Parser, check_size};
use crate::file::text::{Column, TextRow, TextTable};

pub(crate) const COLUMNS: &[Column] = &[
    Column::required(&["ts_recv"]),
    Column::required(&["action"]),
    Column::required(&["side"]),
    Column::required(&["price"]),
    Column::required(&["size"]),
    Column::required(&["order_id"]),
    Column::optional(&["flags"]),
    Column::optional(&["publisher_id"]),
    Column::optional(&["instrument_id"]),
    Column::optional(&["symbol"]),
    Column::optional(&["rtype"]),
];
const TIME: usize = 0;
const ACTION: usize = 1;
const SIDE: usize = 2;
const PRICE: usize = 3;
const SIZE: usize = 4;
const ORDER: usize = 5;
const FLAGS: usize = 6;
const PUBLISHER: usize = 7;
const INSTRUMENT: usize = 8;
const SYMBOL: usize = 9;
const RTYPE: usize = 10;

/// No pretty price is this large, and few raw ones are smaller.
const LEAST_RAW_PRICE: i128 = 10_000_000;

pub(crate) struct Csv {
    table: TextTable,
    has_raw_prices: bool,
    instruments: Instruments,
    /// For a file that has no ids.
    ids: std::collections::HashMap<String, u32>,
}

impl Csv {
    /// A spreadsheet saves `5510.000000000` as `5510`, so the lack of a point is not enough to go by.
    pub(crate) fn new(mut table: TextTable) -> Self {
        let mut has_point = false;
        let mut is_large = false;
        let mut has_raw_times = false;
        table.sample(|row| {
            let price = row.number(PRICE).ok().map(|price| price.to_units(0));
            has_point |= price == Some(None);
            is_large |= price
                .flatten()
                .is_some_and(|whole| whole.unsigned_abs() >= LEAST_RAW_PRICE as u128);
            has_raw_times |=
                row.whole::<u64>(TIME).is_ok() && !row.text(PRICE).contains(['.', ',']);
        });
        let has_raw_prices = !has_point && (is_large || has_raw_times);
        Self { table, has_raw_prices, instruments: Instruments::default(), ids: Default::default() }
    }
}

fn price(row: &TextRow, is_raw: bool) -> Result<Option<Decimal>, String> {
    if row.is_null(PRICE) {
        return Ok(None);
    }
    let price = row.number(PRICE)?;
    match (price.to_units(0), is_raw) {
        (Some(units), _) if units == dbn::UNDEF_PRICE.into() => Ok(None),
        (None, true) => {
            Err(row.complain(PRICE, "has decimals, and the first prices are whole billionths"))
        }
        (Some(units), true) => row.narrow(PRICE, WideDecimal::new(units, 9)).map(Some),
        (_, false) => row.narrow(PRICE, Some(price)).map(Some),
    }
}

fn letter(row: &TextRow, column: usize) -> Result<u8, String> {
    match row.text(column).as_bytes() {
        [letter] => Ok(letter.to_ascii_uppercase()),
        _ => Err(row.complain(column, "is not one letter")),
    }
}

fn or<T: TryFrom<i128>>(row: &TextRow, column: usize, absent: T) -> Result<T, String> {
    if row.has(column) { row.whole(column) } else { Ok(absent) }
}

fn record(row: &TextRow, has_raw_prices: bool) -> Result<Mbo, String> {
    if or(row, RTYPE, dbn::rtype::MBO)? != dbn::rtype::MBO && !row.text(RTYPE).is_empty() {
        return Err(row.complain(RTYPE, "is not 160, so the file has no orders; ask for mbo"));
    }
    let time: Timestamp = row.time(TIME, 1)?;
    Ok(Mbo {
        time,
        publisher: or(row, PUBLISHER, 0)?,
        instrument: or(row, INSTRUMENT, 0)?,
        action: letter(row, ACTION)?,
        side: letter(row, SIDE)?,
        price: price(row, has_raw_prices)?,
        size: row.whole::<u32>(SIZE)?.into(),
        order: row.id(ORDER)?,
        flags: or(row, FLAGS, dbn::flags::LAST)?.into(),
    })
}

impl Parser for Csv {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        while let Some(row) = self.table.next()? {
            let mut record = record(row, self.has_raw_prices).map_err(|cause| row.fault(cause))?;
            let symbol = (!row.text(SYMBOL).is_empty()).then(|| row.name(SYMBOL));
            let symbol = symbol.transpose().map_err(|cause| row.fault(cause))?;
            if let Some(symbol) = symbol.filter(|_| !row.has(INSTRUMENT)) {
                let next = self.ids.len() as u32;
                record.instrument = *self.ids.entry(symbol.into()).or_insert(next);
            }
            self.instruments.push(&record, row.line, || symbol, block, listings);
            if record.flags.is_last() {
                break;
            }
            check_size(block).map_err(|cause| row.fault(cause))?;
        }
        Ok(())
    }
}
