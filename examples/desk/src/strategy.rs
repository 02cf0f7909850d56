//! A market maker. It reads quotes and holdings from replicas of its own, and so never holds a writer up.

use std::thread;
use std::time::Duration;

use deltabus::{Bus, Order, Side, Timestamp, Wait};

use crate::rows::{Holding, Request};
use crate::session::Session;
use crate::{FEED, MANAGER, PATIENCE, Result, SYMBOLS};

pub const ACCOUNT: u32 = 1;
const INTERVAL: Duration = Duration::from_millis(20);
const LIFETIME_MS: u16 = 200;

/// Until the `close`, joins each stock's best bid while it is short, and its best ask otherwise.
pub fn run(bus: &Bus, mut session: Session, close: Timestamp) -> Result {
    bus.wait_for_table("holdings", PATIENCE)?;
    let (mut market, mut manager) = (bus.replica(FEED)?, bus.replica(MANAGER)?);
    let orders = market.table::<Order>("orders")?;
    let quotes: Vec<_> =
        (0..SYMBOLS.len() as u32).map(|each| market.quotes(orders, each)).collect();
    let holdings = manager.table::<Holding>("holdings")?;
    let holdings = manager.view(holdings);
    let replicas = [market.spawn(Wait::Sleep)?, manager.spawn(Wait::Sleep)?];

    while Timestamp::now() < close && !replicas.iter().any(|replica| replica.has_failed()) {
        for (instrument, quote) in (0..).zip(&quotes) {
            let held = holdings.load().get(&(ACCOUNT, instrument)).unwrap_or_default();
            let quote = quote.load();
            let (side, best) = match held.quantity.is_negative() {
                true => (Side::BID, quote.bid),
                false => (Side::ASK, quote.ask),
            };
            // A book is not tradable while the feed fills a gap.
            if let Some(best) = best.filter(|_| quote.is_tradable()) {
                let order =
                    Order::new(instrument, session.next_id(), side, best.price(), 100.into());
                session.send(Request::submit(ACCOUNT, order, LIFETIME_MS))?;
            }
        }
        thread::sleep(INTERVAL);
    }
    replicas.into_iter().try_for_each(|replica| replica.stop().map(drop))?;
    session.close()
}
