//! A pinned writer keeps a book, a replica follows it, and a strategy reads views of the replica.

use std::error::Error;
use std::thread;

use deltabus::{Bus, Order, PinnedOptions, PinnedWriter, Side, View, Wait, Waiter, Writer, cores};

const INSTRUMENT: u32 = 1;
const ORDERS: u32 = 10_000;

/// Waits until the top five bids are over twice the top five asks in size.
fn wait_for_imbalance(view: &View<Order>) {
    let mut waiter = Waiter::new(Wait::Yield);
    loop {
        let picture = view.load();
        let book = picture.book(INSTRUMENT);
        let size = |side| book.depth(side).take(5).map(|level| level.size().to_f64()).sum::<f64>();
        if size(Side::ASK) > 0.0 && size(Side::BID) > 2.0 * size(Side::ASK) {
            return println!("at {}: buy against {:?}", picture.position(), book.best_ask());
        }
        waiter.pause();
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let bus = Bus::open(directory.path())?;
    let options = PinnedOptions::default().core(cores::available()[0]);
    let (writer, mut inboxes) = PinnedWriter::spawn(&bus, "venue", &options, |writer| {
        let orders = writer.table::<Order>("orders")?;
        Ok(move |writer: &mut Writer, order| writer.insert(orders, order).map(drop))
    })?;

    let mut replica = bus.replica("venue")?;
    let orders = replica.table::<Order>("orders")?;
    let view = replica.view(orders);
    let strategy = thread::spawn(move || wait_for_imbalance(&view));

    for id in 0..ORDERS {
        // Buyers grow keener as the day goes on.
        let (side, price, size) = match id % 2 {
            0 => (Side::BID, 100 - id % 9, 1 + id / 1_000),
            _ => (Side::ASK, 101 + id % 9, 2),
        };
        inboxes[0].send(Order::new(INSTRUMENT, id.into(), side, price.into(), size.into()))?;
        replica.poll(|_| {})?;
    }
    drop(inboxes);
    writer.join()?;
    replica.catch_up()?;
    strategy.join().expect("the strategy does not panic");
    Ok(())
}
