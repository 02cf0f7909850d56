//! Many changes in one call, and the host's clock.

use deltabus::{Edit, Error, Order, ReaderOptions, Side, Timestamp};

use crate::fixture::{Fixture, Holding, PricedHolding, at, bid, holding};

/// Each block's time, and its deltas to orders.
fn journal(bus: &Fixture) -> Vec<(Timestamp, u64, Option<Order>, Option<Order>)> {
    let mut reader = bus.bus.reader("p", &ReaderOptions::default()).unwrap();
    let orders = reader.table::<Order>("orders").unwrap();
    let mut deltas = Vec::new();
    while let Some(block) = reader.read().unwrap() {
        let own = block.deltas(orders);
        deltas.extend(
            own.map(|delta| (block.time(), delta.modify_count(), delta.old(), delta.new())),
        );
    }
    deltas
}

#[test]
fn a_batch_gives_the_journal_of_a_call_for_each_edit_in_a_table_that_is_prefetched_for() {
    let by_calls = Fixture::new();
    let by_batch = Fixture::new();
    let mut writer = by_calls.writer();
    let mut edits = Vec::new();
    let orders = writer.table::<Order>("orders").unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for time in (1..60_000).map(at) {
        let price = random.i32(1..900).into();
        let size = random.i32(1..9).into();
        let order = Order::new(random.u32(..9), random.u64(..3_000), Side::ASK, price, size);
        let key = order.key();
        let is_there = writer.rows(orders).contains(&order.key());
        writer.set_time(time);
        let (edit, made) = match random.u8(..6) {
            0 => (Edit::delete(&key), writer.delete(orders, &key).map(drop)),
            1 => (Edit::reduce(&key, size), writer.reduce(orders, &key, size).map(drop)),
            2 => (Edit::upsert(order), writer.upsert(orders, order).map(drop)),
            _ if is_there => (Edit::update(order), writer.update(orders, order).map(drop)),
            _ => (Edit::insert(order), writer.insert(orders, order).map(drop)),
        };
        made.unwrap();
        edits.push(edit.at(time));
    }
    assert!(writer.rows(orders).len() > 10_000);

    let mut batched = by_batch.writer();
    let orders = batched.table("orders").unwrap();
    assert_eq!(batched.apply(orders, &edits).unwrap(), writer.position());
    assert!(journal(&by_batch) == journal(&by_calls));
}

#[test]
fn a_batch_stops_at_the_edit_that_fails_and_names_it() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    let edits: Vec<_> = (0..70).map(|id| Edit::insert(bid(id % 40, 1, 1))).collect();
    let failure = writer.apply(orders, &edits).unwrap_err();
    assert!(
        matches!((failure.index, &failure.error), (40, Error::DuplicateKey { .. })),
        "{failure}"
    );
    assert_eq!((writer.rows(orders).len(), journal(&bus).len()), (40, 40));
    writer.apply(orders, &[Edit::delete(&(1, 0))]).unwrap();
    assert_eq!(writer.rows(orders).len(), 39);
}

#[test]
fn a_batch_of_an_older_row_type_keeps_the_fields_that_it_does_not_know() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let priced = writer.table::<PricedHolding>("holdings").unwrap();
    let rows = [1, 2].map(|account| PricedHolding { account, quantity: 5, price: 9 });
    writer.apply(priced, &rows.map(Edit::insert)).unwrap();
    let holdings = writer.table::<Holding>("holdings").unwrap();
    writer.apply(holdings, &[Edit::update(holding(1, 6)), Edit::delete(&2)]).unwrap();
    assert_eq!(
        Vec::from_iter(writer.rows(priced).iter()),
        [PricedHolding { quantity: 6, ..rows[0] }]
    );
}

#[test]
fn trying_to_insert_a_key_that_is_taken_changes_nothing_and_dooms_nothing() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let holdings = writer.table::<Holding>("holdings").unwrap();
    let tried = writer.block(|block| {
        Ok([block.try_insert(holdings, holding(1, 5))?, block.try_insert(holdings, holding(1, 6))?])
    });
    assert_eq!(tried.unwrap().1, [true, false]);
    assert_eq!(writer.rows(holdings).get(&1), Some(holding(1, 5)));
}

#[test]
fn commit_times_stay_within_a_microsecond_of_the_systems_clock() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let holdings = writer.table::<Holding>("holdings").unwrap();
    for quantity in 0..200_000 {
        let before = Timestamp::now().as_nanos();
        writer.upsert(holdings, holding(1, quantity)).unwrap();
        let time = writer.time().as_nanos();
        let after = Timestamp::now().as_nanos();
        assert!((before - 1_000..=after + 1_000).contains(&time), "{before} {time} {after}");
    }
}
