//! Any changes to a table of orders, alone or in blocks, against a list in time order.
#![no_main]

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use deltabus::{
    Config, Decimal, Error, Order, ReaderOptions, Result, Rows, Side, TableOptions, WriterOptions,
};
use deltabus_fuzz::{PARTITION, Scratch, check_books};

/// Few keys and prices, so that changes meet.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Key(u8);

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Terms {
    price: i8,
    size: u8,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Change {
    Insert(Key, Terms),
    Update(Key, Terms),
    Upsert(Key, Terms),
    Rekey(Key, Key),
    Reduce(Key, u8),
    Delete(Key),
    DeleteStrict(Key),
    DeleteSide(bool),
    Truncate,
}

#[derive(Arbitrary, Debug)]
enum Step {
    /// The writer has a path of its own for a block of one.
    Alone(Change),
    Block {
        changes: Vec<Change>,
        undone: bool,
    },
    Check,
    TakeOver,
}

impl Key {
    fn get(self) -> (u32, u64) {
        (u32::from(self.0 >> 7), u64::from(self.0 % 32))
    }

    /// One size in eight is zero, which no order may have.
    fn order(self, Terms { price, size }: Terms) -> Order {
        let (instrument, id) = self.get();
        Order::new(instrument, id, side(size >= 128), halves(price / 8), halves((size % 8) as i8))
    }
}

fn side(is_bid: bool) -> Side {
    if is_bid { Side::BID } else { Side::ASK }
}

fn halves(count: i8) -> Decimal {
    Decimal::new(i64::from(count) * 5, 1).unwrap()
}

fn key(order: &Order) -> (u32, u64) {
    (order.instrument, order.id)
}

/// The writer and an open block have the same methods, but no trait for them.
macro_rules! apply {
    ($target:expr, $table:expr, $change:expr) => {
        match $change {
            Change::Insert(key, terms) => $target.insert($table, key.order(terms)).map(drop),
            Change::Update(key, terms) => $target.update($table, key.order(terms)).map(drop),
            Change::Upsert(key, terms) => $target.upsert($table, key.order(terms)).map(drop),
            Change::Rekey(from, to) => {
                $target.modify($table, &from.get(), |o| (o.instrument, o.id) = to.get()).map(drop)
            }
            Change::Reduce(key, size) => {
                $target.reduce($table, &key.get(), halves((size % 8) as i8)).map(drop)
            }
            Change::Delete(key) => $target.delete($table, &key.get()).map(drop),
            Change::DeleteStrict(key) => $target.delete_strict($table, &key.get()).map(drop),
            Change::DeleteSide(bid) => {
                $target.delete_where($table, |o| o.side == side(bid)).map(drop)
            }
            Change::Truncate => $target.truncate($table).map(drop),
        }
    };
}

/// The orders, in the order in which they got their present places.
#[derive(Clone, Default)]
struct Model(Vec<Order>);

impl Model {
    fn find(&self, wanted: Key) -> Option<usize> {
        self.0.iter().position(|order| key(order) == wanted.get())
    }

    /// It gives `None`, and changes nothing, if the change must fail.
    fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::Insert(key, _) if self.find(key).is_some() => return None,
            Change::Update(key, _) if self.find(key).is_none() => return None,
            Change::Insert(key, terms)
            | Change::Update(key, terms)
            | Change::Upsert(key, terms) => {
                let new = Some(key.order(terms)).filter(|new| new.size.is_positive())?;
                match self.find(key).map(|at| (at, self.0[at])) {
                    Some((at, old))
                        if (old.side, old.price) == (new.side, new.price)
                            && new.size <= old.size =>
                    {
                        self.0[at] = new;
                    }
                    old => {
                        old.map(|(at, _)| self.0.remove(at));
                        self.0.push(new);
                    }
                }
            }
            Change::Rekey(from, to) if from.get() == to.get() => _ = self.find(from)?,
            Change::Rekey(_, to) if self.find(to).is_some() => return None,
            Change::Rekey(from, to) => {
                let mut order = self.0.remove(self.find(from)?);
                (order.instrument, order.id) = to.get();
                self.0.push(order);
            }
            Change::Reduce(key, size) => {
                if let Some(order) = self.find(key).map(|at| &mut self.0[at]) {
                    order.size = order.size.checked_sub(halves((size % 8) as i8)).unwrap();
                }
                self.0.retain(|order| order.size.is_positive());
            }
            Change::Delete(key) => _ = self.find(key).map(|at| self.0.remove(at)),
            Change::DeleteStrict(key) => _ = self.0.remove(self.find(key)?),
            Change::DeleteSide(bid) => self.0.retain(|order| order.side != side(bid)),
            Change::Truncate => self.0.clear(),
        }
        Some(())
    }

    fn check(&self, rows: Rows<'_, Order>) {
        // The sort is stable, so each queue keeps its order.
        let queues = |mut orders: Vec<Order>| {
            orders.sort_by_key(|o| (o.instrument, o.side == Side::BID, o.price));
            orders.iter().map(|o| (key(o), o.side, o.price, o.size)).collect::<Vec<_>>()
        };
        assert_eq!(queues(check_books(rows)), queues(self.0.clone()));
    }
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| run(&steps).unwrap());

fn run(steps: &[Step]) -> Result<()> {
    // Readers poll after every step, and no block is larger than this ring, which soon wraps.
    let scratch = Scratch::new(Config::default().memory_only().ring_bytes(8 << 10));
    let bus = scratch.bus();
    let mut writer = bus.writer(PARTITION)?;
    let orders = writer.table_with::<Order>("orders", &TableOptions::default().capacity(1))?;
    let mut standby = Some(bus.standby(PARTITION)?);
    let mut replica = bus.replica_with(PARTITION, &ReaderOptions::default().frugal())?;
    replica.catch_up()?;
    let view = replica.view(orders);
    let quotes = replica.quotes(orders, 0);
    let mut model = Model::default();
    let mut held = (view.load(), Model::default());
    let mut replayed = BTreeMap::new();
    let mut count = 0;

    for step in steps.iter().chain([&Step::Check]) {
        match step {
            &Step::Alone(change) => {
                assert_eq!(apply!(writer, orders, change).is_ok(), model.apply(change).is_some());
            }
            Step::Block { changes, undone } => {
                let mut draft = model.clone();
                let outcome = writer.block(|block| {
                    for &change in changes {
                        let result = apply!(block, orders, change);
                        assert_eq!(result.is_ok(), draft.apply(change).is_some(), "{change:?}");
                        result?;
                    }
                    draft.check(block.rows(orders));
                    if *undone { Err(Error::Interrupted) } else { Ok(()) }
                });
                if outcome.is_ok() {
                    model = draft;
                }
            }
            Step::TakeOver => {
                if let Some(standby) = standby.take() {
                    drop(writer);
                    writer = standby.take_over(&WriterOptions::default(), |_| {})?;
                }
            }
            Step::Check => {
                let present = view.load();
                for rows in [writer.rows(orders), replica.rows(orders), present.rows(orders)] {
                    model.check(rows);
                    assert_eq!(
                        rows.iter().map(|o| (key(&o), o)).collect::<BTreeMap<_, _>>(),
                        replayed
                    );
                }
                held.1.check(held.0.rows(orders));
                held = (present, model.clone());
                let quote = quotes.load();
                let book = writer.rows(orders).book(0);
                assert_eq!((quote.bid, quote.ask), (book.best_bid(), book.best_ask()));
            }
        }
        standby.iter_mut().try_for_each(|standby| standby.catch_up().map(drop))?;
        replica.poll(|block| {
            let mut changed = Vec::new();
            for delta in block.deltas(orders) {
                assert!(std::mem::replace(&mut count, delta.modify_count()) < count);
                let Some(row) = delta.old().or(delta.new()) else {
                    assert!(changed.is_empty(), "a truncate swallows the deltas before it");
                    replayed.clear();
                    continue;
                };
                assert!(delta.old() != delta.new() && !changed.contains(&key(&row)), "{delta:?}");
                changed.push(key(&row));
                assert_eq!(replayed.remove(&key(&row)), delta.old());
                replayed.extend(delta.new().map(|new| (key(&new), new)));
            }
        })?;
    }
    Ok(())
}
