//! A second client, which buys and sells at any price, often changes its mind, and sometimes wants too much.

use std::thread;
use std::time::Duration;

use deltabus::{Order, Side, Timestamp};

use crate::rows::Request;
use crate::session::Session;
use crate::{Result, SYMBOLS};

pub const ACCOUNT: u32 = 2;
const INTERVAL: Duration = Duration::from_millis(5);

pub fn run(mut session: Session, close: Timestamp) -> Result {
    while Timestamp::now() < close {
        session.send(request(session.next_id()))?;
        thread::sleep(INTERVAL);
    }
    session.close()
}

/// Every fourth cancels an earlier order.
fn request(id: u64) -> Request {
    if id.is_multiple_of(4) {
        return Request::cancel(ACCOUNT, id - 3);
    }
    let [.., lifetime_ms, lots, stock, side] = id.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    let (side, price) = if side < 128 { (Side::BID, 10_000) } else { (Side::ASK, 1) };
    let instrument = u32::from(stock) % SYMBOLS.len() as u32;
    let size = 100 * (1 + u32::from(lots) % 10);
    let order = Order::new(instrument, id, side, price.into(), size.into());
    Request::submit(ACCOUNT, order, lifetime_ms.into())
}
