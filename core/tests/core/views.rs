use std::thread;
use std::time::Duration;

use deltabus::{Config, Error, JournalError, Order, Side, View, Wait};

use crate::fixture::{Fixture, Holding, bid, holding, wait_until};

#[test]
fn a_view_changes_once_per_poll_and_a_held_one_never_does() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut replica = bus.bus.replica("p").unwrap();
    let view = replica.view(table);
    let empty = view.load();
    let first = writer.insert(table, holding(1, 1)).unwrap();
    replica.poll(|_| assert!(view.load().get(&1).is_none())).unwrap();
    let held = view.load();

    for account in 1..10_000 {
        writer.upsert(table, holding(account, 2)).unwrap();
        replica.poll(|_| {}).unwrap();
    }
    assert_eq!((view.load().rows(table).len(), view.load().position()), (9_999, writer.position()));
    drop((replica, view));
    assert_eq!(
        (held.rows(table).iter().collect::<Vec<_>>(), held.position()),
        (vec![holding(1, 1)], first)
    );
    assert!(empty.rows(table).is_empty());
}

#[test]
fn other_threads_see_all_tables_and_quotes_at_block_boundaries() {
    fn shareable<T: Clone + Send + Sync>() {}
    shareable::<View<Holding>>();

    const BLOCKS: i32 = 30_000;
    let bus = Fixture::new();
    let (mut writer, totals) = bus.holdings();
    let orders = writer.table::<Order>("orders").unwrap();
    let mut replica = bus.replica();
    let view = replica.view(orders);
    let quotes = replica.quotes(orders, 1);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut done = false;
            while !done {
                let picture = view.load();
                let total = picture.rows(totals).get(&0).map_or(0, |row| row.quantity);
                let book = picture.book(1);
                assert_eq!(book.best_bid().map_or(0.into(), |level| level.size()), total.into());
                assert_eq!(book.depth(Side::BID).count() as i64, total.min(50));
                let quote = quotes.load();
                assert_eq!(
                    quote.bid.map(|level| level.size()),
                    quote.ask.map(|level| level.size())
                );
                done = total == BLOCKS.into();
            }
        });
        for n in 1..=BLOCKS {
            let changes = writer.block(|block| {
                block.upsert(orders, bid(n as u64 % 50, n, n))?;
                block.upsert(orders, Order::new(1, 50, Side::ASK, 1.into(), n.into()))?;
                block.upsert(totals, holding(0, n.into()))
            });
            changes.unwrap();
            replica.poll(|_| {}).unwrap();
        }
    });
    assert_eq!(quotes.load().bid, writer.rows(orders).book(1).best_bid());
    writer.truncate(orders).unwrap();
    replica.catch_up().unwrap();
    assert_eq!((quotes.load().bid, quotes.load().ask), (None, None));
}

#[test]
fn a_replica_that_fails_on_its_own_thread_says_so() {
    let bus = Fixture::with(Config::default().memory_only().ring_bytes(1 << 12));
    let (mut writer, table) = bus.holdings();
    let replica = bus.bus.replica("p").unwrap();
    (0..1_000).for_each(|n| _ = writer.upsert(table, holding(1, n)).unwrap());
    let running = replica.spawn(Wait::Sleep).unwrap();
    wait_until(|| running.has_failed());
    assert!(matches!(running.stop(), Err(Error::Journal(JournalError::Lapped { .. }))));
}

#[test]
fn a_reader_may_start_before_the_writer_and_wait_for_its_table() {
    let bus = Fixture::new();
    let wait = |timeout| bus.bus.wait_for_table("holdings", timeout);
    assert!(matches!(wait(Duration::from_millis(1)), Err(Error::NoSuchTable { .. })));
    thread::scope(|scope| {
        let early = scope.spawn(|| {
            wait(Duration::MAX).and_then(|()| bus.bus.replica("p")?.table::<Holding>("holdings"))
        });
        let _open = bus.holdings();
        early.join().unwrap().unwrap();
    });
}
