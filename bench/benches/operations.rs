//! Single operations on one thread, on a memory-only bus whose book holds 10,000 orders.
#![allow(missing_docs, reason = "criterion's macro defines a public function")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use deltabus::{Bus, Config, Order, ReaderOptions, Replica, Side, Table, TableOptions, Writer};
use tempfile::TempDir;

const RESTING: u64 = 10_000;
const LEVELS_PER_SIDE: u64 = 50;
/// So large that no benchmark reduces an order to nothing.
const SIZE: u32 = 4_000_000_000;

struct Desk {
    writer: Writer,
    orders: Table<Order>,
    bus: Bus,
    turns: u64,
    _directory: TempDir,
}

fn order(id: u64, size: u32) -> Order {
    let away = (1 + id / 2 % LEVELS_PER_SIDE) as i32;
    let (side, price) = if id.is_multiple_of(2) { (Side::BID, -away) } else { (Side::ASK, away) };
    Order::new(0, id, side, (1_000 + price).into(), size.into())
}

impl Desk {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let bus = Bus::open_with(directory.path(), &Config::default().memory_only()).unwrap();
        let mut writer = bus.writer("bench").unwrap();
        let options = TableOptions::default().capacity(2 * RESTING as usize);
        let orders = writer.table_with("orders", &options).unwrap();
        for id in 0..RESTING {
            writer.insert(orders, order(id, SIZE)).unwrap();
        }
        Self { writer, orders, bus, turns: 0, _directory: directory }
    }

    fn replica(&self) -> Replica {
        let options = ReaderOptions::default().gating();
        let mut replica = self.bus.replica_with("bench", &options).unwrap();
        replica.catch_up().unwrap();
        replica
    }

    /// Visits all resting orders in a scattered order: the stride is prime to their number.
    fn next_id(&mut self) -> u64 {
        self.turns += 1;
        self.turns * 7_919 % RESTING
    }

    /// A resting order with a size that it does not have, so that writing it is a change.
    fn next_change(&mut self) -> Order {
        let id = self.next_id();
        order(id, SIZE - 1 - ((self.turns - 1) / RESTING % 2) as u32)
    }

    fn upsert(&mut self) {
        let changed = self.next_change();
        self.writer.upsert(self.orders, changed).unwrap();
    }

    /// Times only the polls, each of which finds up to `batch` blocks.
    fn time_polls(&mut self, replica: &mut Replica, blocks: u64, batch: u64) -> Duration {
        let poll = |first| {
            let count = batch.min(blocks - first);
            (0..count).for_each(|_| self.upsert());
            let start = Instant::now();
            assert_eq!(replica.poll(|_| ()).unwrap() as u64, count);
            start.elapsed()
        };
        (0..blocks).step_by(batch as usize).map(poll).sum()
    }
}

fn writer(criterion: &mut Criterion) {
    let mut bench = |name, operation: fn(&mut Desk)| {
        let mut desk = Desk::new();
        criterion.bench_function(name, |bencher| bencher.iter(|| operation(&mut desk)));
    };
    bench("writer/insert and delete", |desk| {
        let id = RESTING + desk.next_id();
        desk.writer.insert(desk.orders, order(id, 100)).unwrap();
        assert!(desk.writer.delete(desk.orders, &(0, id)).unwrap());
    });
    bench("writer/upsert", Desk::upsert);
    bench("writer/reduce", |desk| {
        let key = (0, desk.next_id());
        assert!(desk.writer.reduce(desk.orders, &key, 1.into()).unwrap().is_some());
    });
    bench("writer/block of 8 upserts", |desk| {
        let changes = [(); 8].map(|()| desk.next_change());
        let orders = desk.orders;
        desk.writer.block(|b| changes.iter().try_for_each(|&row| b.upsert(orders, row))).unwrap();
    });
    bench("writer/get", |desk| {
        let key = (0, desk.next_id());
        black_box(desk.writer.rows(desk.orders).get(&key).unwrap());
    });
    bench("writer/best bid", |desk| {
        black_box(desk.writer.rows(desk.orders).book(black_box(0)).best_bid().unwrap());
    });
}

fn replica(criterion: &mut Criterion) {
    let mut desk = Desk::new();
    let mut replica = desk.replica();
    criterion.bench_function("replica/apply", |bencher| {
        bencher.iter_custom(|blocks| desk.time_polls(&mut replica, blocks, 1_000));
    });

    let view = replica.view(desk.orders);
    criterion.bench_function("view/apply one block and publish", |bencher| {
        bencher.iter_custom(|blocks| desk.time_polls(&mut replica, blocks, 1));
    });
    criterion.bench_function("view/load", |bencher| bencher.iter(|| view.load()));
    criterion.bench_function("view/load and get", |bencher| {
        bencher.iter(|| view.load().get(&(0, desk.next_id())).unwrap());
    });

    let quotes = replica.quotes(desk.orders, 0);
    criterion.bench_function("quote/load", |bencher| bencher.iter(|| quotes.load()));
}

criterion_group!(operations, writer, replica);
criterion_main!(operations);
