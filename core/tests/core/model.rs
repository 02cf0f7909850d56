//! Random blocks against a plain model: maps for rows, and a list in time order for the queues.

use std::collections::{BTreeMap, BTreeSet};

use bytemuck::{Pod, Zeroable};
use deltabus::{
    Config, Decimal, Error, OpenBlock, Order, Result, Row, Rows, Side, Table, TableOptions,
    WideDecimal,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::Fixture;

/// Longer than a line, so that its words fall on every place in one.
#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Wide {
    #[row(key)]
    key: u64,
    words: [u64; 8],
}

/// A row whose every word is a well-formed stamp of a line that the ring has or soon will.
fn stamped(key: u64, value: u64) -> Wide {
    Wide { key, words: std::array::from_fn(|i| (value * 37 + i as u64 * 16) << 8 | 0b11_111) }
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Insert(Wide),
    Update(Wide),
    Upsert(Wide),
    Delete(u64),
    Rekey(u64, u64),
    DeleteAbove(u64),
    Truncate,
}

fn change() -> impl Strategy<Value = Change> {
    let row = || (0..8u64, 0..3u64).prop_map(|(key, value)| stamped(key, value));
    prop_oneof![
        2 => row().prop_map(Change::Insert),
        2 => row().prop_map(Change::Update),
        20 => row().prop_map(Change::Upsert),
        8 => (0..8u64).prop_map(Change::Delete),
        1 => (0..8u64, 0..8u64).prop_map(|(from, to)| Change::Rekey(from, to)),
        1 => (0..8u64).prop_map(Change::DeleteAbove),
        1 => Just(Change::Truncate),
    ]
}

type Map = BTreeMap<u64, Wide>;
type Seen = (u64, Option<Wide>, Option<Wide>);

/// A table, and the deltas of its open block, coalesced as each change is made.
#[derive(Clone, Default)]
struct TableModel {
    rows: Map,
    count: u64,
    deltas: Vec<Seen>,
}

impl TableModel {
    fn set(&mut self, key: u64, new: Option<Wide>) {
        self.count += 1;
        let mut old =
            if let Some(new) = new { self.rows.insert(key, new) } else { self.rows.remove(&key) };
        if old == new {
            return;
        }
        if let Some(earlier) =
            self.deltas.iter().position(|d| d.1.or(d.2).is_some_and(|row| row.key == key))
        {
            old = self.deltas.remove(earlier).1;
        }
        if old != new {
            self.deltas.push((self.count, old, new));
        }
    }

    fn fail(&mut self) -> bool {
        self.count += 1;
        false
    }

    /// Tells whether the change succeeds. `order` is the order in which the table scans its rows.
    fn apply(&mut self, change: Change, order: &[u64]) -> bool {
        match change {
            Change::Insert(row) if self.rows.contains_key(&row.key) => return self.fail(),
            Change::Update(Wide { key, .. }) | Change::Rekey(key, _)
                if !self.rows.contains_key(&key) =>
            {
                return self.fail();
            }
            Change::Insert(row) | Change::Update(row) | Change::Upsert(row) => {
                self.set(row.key, Some(row));
            }
            Change::Delete(key) => self.set(key, None),
            Change::Rekey(from, to) if from == to => self.count += 1,
            Change::Rekey(from, to) => {
                let row = Wide { key: to, ..self.rows[&from] };
                self.set(from, None);
                return self.apply(Change::Insert(row), order);
            }
            Change::DeleteAbove(floor) if order.iter().all(|&key| key <= floor) => self.count += 1,
            Change::DeleteAbove(floor) => {
                order.iter().filter(|&&key| key > floor).for_each(|&key| self.set(key, None));
            }
            Change::Truncate => {
                self.rows.clear();
                self.count += 1;
                self.deltas = vec![(self.count, None, None)];
            }
        }
        true
    }
}

fn apply(block: &mut OpenBlock<'_>, table: Table<Wide>, change: Change) -> Result<()> {
    match change {
        Change::Insert(row) => block.insert(table, row),
        Change::Update(row) => block.update(table, row),
        Change::Upsert(row) => block.upsert(table, row),
        Change::Delete(key) => block.delete(table, &key).map(drop),
        Change::Rekey(from, to) => block.modify(table, &from, |row| row.key = to),
        Change::DeleteAbove(floor) => block.delete_where(table, |row| row.key > floor).map(drop),
        Change::Truncate => block.truncate(table),
    }
}

fn as_map(rows: Rows<'_, Wide>) -> Map {
    let map: Map = rows.iter().map(|row| (row.key, row)).collect();
    assert!(rows.len() == map.len() && (0..8).all(|key| rows.get(&key) == map.get(&key).copied()));
    map
}

fn undo_if(undone: bool) -> Result<()> {
    if undone { Err(Error::Invalid("undone".into())) } else { Ok(()) }
}

#[derive(Clone, Copy, Debug)]
enum BookChange {
    Upsert(Order),
    Reduce(u32, u64, Decimal),
    Delete(u32, u64),
    Clear(u32),
    Truncate,
}

fn book_change() -> impl Strategy<Value = BookChange> {
    let key = || (0..2u32, 0..24u64);
    let number =
        |range: std::ops::Range<i64>| range.prop_map(|units| Decimal::new(units * 5, 1).unwrap());
    let side = prop_oneof![Just(Side::BID), Just(Side::ASK)];
    let price = prop_oneof![3 => number(0..2), 1 => number(-9..9)];
    prop_oneof![
        60 => (key(), side, price, number(1..5))
            .prop_map(|((instrument, id), side, price, size)| BookChange::Upsert(Order::new(instrument, id, side, price, size))),
        15 => (key(), number(0..3)).prop_map(|((instrument, id), size)| BookChange::Reduce(instrument, id, size)),
        15 => key().prop_map(|(instrument, id)| BookChange::Delete(instrument, id)),
        1 => (0..2u32).prop_map(BookChange::Clear),
        1 => Just(BookChange::Truncate),
    ]
}

/// `orders` is in the order in which they got their present places.
fn apply_to_model(orders: &mut Vec<Order>, change: BookChange) {
    let find =
        |instrument, id| orders.iter().position(|o| (o.instrument, o.id) == (instrument, id));
    match change {
        BookChange::Upsert(new) => match find(new.instrument, new.id) {
            Some(i)
                if (orders[i].side, orders[i].price) == (new.side, new.price)
                    && new.size <= orders[i].size =>
            {
                orders[i] = new;
            }
            old => {
                old.map(|i| orders.remove(i));
                orders.push(new);
            }
        },
        BookChange::Reduce(instrument, id, size) => {
            if let Some(i) = find(instrument, id) {
                orders[i].size = orders[i].size.checked_sub(size).unwrap();
            }
            orders.retain(|order| order.size.is_positive());
        }
        BookChange::Delete(instrument, id) => {
            orders.retain(|o| (o.instrument, o.id) != (instrument, id));
        }
        BookChange::Clear(instrument) => orders.retain(|o| o.instrument != instrument),
        BookChange::Truncate => orders.clear(),
    }
}

fn check_books(rows: Rows<'_, Order>, model: &[Order]) {
    assert_eq!(rows.len(), model.len());
    for (instrument, side) in [(0, Side::BID), (0, Side::ASK), (1, Side::BID), (1, Side::ASK)] {
        let book = rows.book(instrument);
        let own = || model.iter().filter(move |o| (o.instrument, o.side) == (instrument, side));
        let mut prices = Vec::from_iter(own().map(|o| o.price).collect::<BTreeSet<_>>());
        if side == Side::BID {
            prices.reverse();
        }
        assert_eq!(book.depth(side).map(|level| level.price()).collect::<Vec<_>>(), prices);
        assert_eq!(
            if side == Side::BID { book.best_bid() } else { book.best_ask() },
            book.depth(side).next()
        );
        for level in book.depth(side) {
            let queue: Vec<_> =
                own().filter(|o| o.price == level.price()).map(|o| (o.id, o.size)).collect();
            assert_eq!(
                book.queue(side, level.price()).map(|o| (o.id, o.size)).collect::<Vec<_>>(),
                queue
            );
            let mut total = WideDecimal::default();
            for (ahead, &(id, size)) in (0..).zip(&queue) {
                assert_eq!(
                    book.place(id).map(|p| (p.orders_ahead, p.size_ahead)),
                    Some((ahead, total))
                );
                total = total.checked_add(size.into()).unwrap();
            }
            assert_eq!((level.size(), level.orders() as usize), (total, queue.len()));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..ProptestConfig::default() })]

    /// The ring has 16 lines, so most blocks wrap it and the replica is often lapped.
    #[test]
    fn tables_deltas_and_rollback_agree_with_the_model_on_a_tiny_ring(
        blocks in vec((vec(change(), 0..10), prop::bool::weighted(0.15), any::<bool>()), 1..25),
    ) {
        let bus = Fixture::with(Config::default().ring_bytes(1 << 10));
        let mut writer = bus.writer();
        let table = writer.table_with::<Wide>("t", &TableOptions::default().capacity(2)).unwrap();
        let mut replica = bus.bus.replica("p").unwrap();
        let mut model = TableModel::default();
        let mut expected = Vec::new();
        let mut seen = Vec::new();
        let last = blocks.len() - 1;

        for (index, (changes, undone, polled)) in blocks.into_iter().enumerate() {
            let mut draft = model.clone();
            let outcome = writer.block(|block| {
                for change in changes {
                    let order: Vec<_> = block.rows(table).iter().map(|row| row.key).collect();
                    let result = apply(block, table, change);
                    assert_eq!(result.is_ok(), draft.apply(change, &order), "{change:?}");
                    result?;
                    assert_eq!(as_map(block.rows(table)), draft.rows);
                }
                undo_if(undone)
            });
            model.count = draft.count;
            if outcome.is_ok() {
                model.rows = draft.rows;
                expected.extend(Some(draft.deltas).filter(|deltas| !deltas.is_empty()));
            }
            prop_assert_eq!(&as_map(writer.rows(table)), &model.rows);
            if polled || index == last {
                replica.poll(|b| seen.push(b.deltas(table).map(|d| (d.modify_count(), d.old(), d.new())).collect::<Vec<_>>())).unwrap();
                prop_assert_eq!(&seen[1..], &expected[..]);
                prop_assert_eq!(&as_map(replica.rows(table)), &model.rows);
            }
        }

        let mut replayed = Map::new();
        for &(_, old, new) in seen.iter().flatten() {
            match old.or(new) {
                Some(row) => prop_assert_eq!(replayed.remove(&row.key), old),
                None => replayed.clear(),
            }
            replayed.extend(new.map(|row| (row.key, row)));
        }
        prop_assert_eq!(replayed, as_map(writer.rows(table)));
    }

    #[test]
    fn books_agree_with_the_model_in_the_writer_a_replica_a_view_and_the_next_writer(
        blocks in vec((vec(book_change(), 0..25), prop::bool::weighted(0.25), prop::bool::weighted(0.05)), 1..25),
    ) {
        let bus = Fixture::with(Config::default().ring_bytes(4 << 10));
        let mut writer = bus.writer();
        let orders = writer.table_with::<Order>("orders", &TableOptions::default().capacity(4)).unwrap();
        let mut replica = bus.replica();
        let view = replica.view(orders);
        let quotes = replica.quotes(orders, 1);
        let mut model = Vec::new();

        for (changes, undone, reopened) in blocks {
            let held = view.load();
            let before = model.clone();
            let outcome = writer.block(|block| {
                for change in changes {
                    apply_to_model(&mut model, change);
                    match change {
                        BookChange::Upsert(order) => block.upsert(orders, order)?,
                        BookChange::Reduce(instrument, id, size) => _ = block.reduce(orders, &(instrument, id), size)?,
                        BookChange::Delete(instrument, id) => _ = block.delete(orders, &(instrument, id))?,
                        BookChange::Clear(instrument) => _ = block.delete_where(orders, |o| o.instrument == instrument)?,
                        BookChange::Truncate => block.truncate(orders)?,
                    }
                }
                check_books(block.rows(orders), &model);
                undo_if(undone)
            });
            prop_assert_eq!(outcome.is_err(), undone);
            if undone {
                model.clone_from(&before);
            }
            if reopened {
                drop(writer);
                writer = bus.writer();
            }
            replica.catch_up().unwrap();
            for rows in [writer.rows(orders), replica.rows(orders), view.load().rows(orders)] {
                check_books(rows, &model);
            }
            check_books(held.rows(orders), &before);
            let quote = quotes.load();
            let book = writer.rows(orders).book(1);
            prop_assert_eq!((quote.bid, quote.ask), (book.best_bid(), book.best_ask()));
        }
    }
}
