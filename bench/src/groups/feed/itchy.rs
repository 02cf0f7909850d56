//! The `itchy` crate, feeding the plain book.

use anyhow::{Context, Result, anyhow};

use super::Day;
use crate::books::{Capacity, PlainBook};

/// The simulator's books stop growing at about this many orders each.
const ORDERS_EACH: usize = 512;

pub fn read(&Day { path, instruments, .. }: &Day<'_>) -> Result<PlainBook> {
    let mut book =
        PlainBook::new(Capacity { instruments, orders: ORDERS_EACH * instruments as usize });
    for message in itchy::MessageStream::from_file(path)? {
        book.apply_itch(message.map_err(|error| anyhow!("{error}"))?)
            .context("an unknown order")?;
    }
    Ok(book)
}
