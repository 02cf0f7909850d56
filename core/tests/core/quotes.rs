//! A quote's time, position and condition.

use bytemuck::{Pod, Zeroable};
use deltabus::Condition::{Crossed, Halted, Stale, Tradable, Unknown};
use deltabus::{Enum, Flag, Labels, Order, ReaderOptions, Row, Side, WhenFull, WriterOptions};

use crate::fixture::{Fixture, at, bid, wait_until};

#[derive(Labels, Clone, Copy)]
enum State {
    Closed,
    Trading,
}

#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Listing {
    state: Enum<State>,
    stale: Flag,
    _reserved: [u8; 2],
    #[row(key)]
    instrument: u32,
}

fn listing(instrument: u32, state: State, stale: bool) -> Listing {
    Listing { instrument, state: state.into(), stale: stale.into(), _reserved: [0; 2] }
}

fn ask(id: u64, price: i32) -> Order {
    Order::new(1, id, Side::ASK, price.into(), 1.into())
}

#[test]
fn a_quote_has_the_time_and_the_position_of_its_last_change() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    let mut replica = bus.replica();
    let quotes = replica.quotes(orders, 1);
    assert_eq!(quotes.load().position, writer.position());

    drop(writer);
    let mut writer = bus.writer();
    writer.set_time(at(5));
    writer.insert(orders, bid(1, 100, 1)).unwrap();
    let changed = writer.position();
    writer.set_time(at(6));
    writer.insert(orders, bid(2, 99, 1)).unwrap();
    replica.catch_up().unwrap();
    assert_eq!((quotes.load().position, quotes.load().time, changed.epoch()), (changed, at(5), 2));
}

#[test]
fn a_quote_changes_when_only_its_condition_does() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    let mut replica = bus.bus.replica("p").unwrap();
    let quotes = replica.quotes(orders, 1);
    let listings = writer.table::<Listing>("instruments").unwrap();
    writer.insert(orders, bid(1, 100, 1)).unwrap();
    let mut changes_to = |condition| {
        replica.catch_up().unwrap();
        assert_eq!(
            (quotes.load().condition, quotes.load().position),
            (condition, replica.position())
        );
        assert_eq!(quotes.load().is_tradable(), condition == Tradable);
    };
    changes_to(Tradable);
    for (state, stale, condition) in [
        (State::Closed, false, Halted),
        (State::Closed, true, Stale),
        (State::Trading, false, Tradable),
    ] {
        writer.upsert(listings, listing(2, State::Closed, !stale)).unwrap();
        writer.upsert(listings, listing(1, state, stale)).unwrap();
        changes_to(condition);
    }
    writer.insert(orders, ask(2, 100)).unwrap();
    changes_to(Tradable);
    writer.insert(orders, ask(3, 99)).unwrap();
    changes_to(Crossed);
    writer.upsert(listings, listing(1, State::Closed, false)).unwrap();
    changes_to(Halted);
    writer.delete(listings, &1).unwrap();
    changes_to(Crossed);
    let both = writer.block(|b| {
        b.delete(orders, &(1, 3))?;
        b.insert(listings, listing(1, State::Trading, true))
    });
    both.unwrap();
    changes_to(Stale);
    writer.drop_table("instruments").unwrap();
    changes_to(Tradable);
    writer.drop_table("orders").unwrap();
    changes_to(Unknown);
}

#[test]
fn a_replica_that_cannot_tell_never_says_tradable() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    writer.table::<Listing>("instruments").unwrap();
    let options = ReaderOptions::default;
    for (options, condition) in [
        (options().tables(["orders"]), Unknown),
        (options().instruments([2]), Unknown),
        (options().tables(["orders", "instruments"]).instruments([1]), Tradable),
    ] {
        let mut replica = bus.bus.replica_with("p", &options).unwrap();
        let quotes = replica.quotes(orders, 1);
        assert_eq!(quotes.load().condition, Unknown, "it has not reached the table");
        replica.catch_up().unwrap();
        assert_eq!(quotes.load().condition, condition);
    }
}

#[test]
fn a_standby_that_has_taken_over_keeps_the_condition_current() {
    let bus = Fixture::new();
    let orders = bus.writer().table::<Order>("orders").unwrap();
    let mut standby = bus.bus.standby("p").unwrap();
    let quotes = standby.quotes(orders, 1);
    let mut writer = standby.take_over(&WriterOptions::default(), |_| {}).unwrap();
    let listings = writer.table::<Listing>("instruments").unwrap();
    writer.insert(listings, listing(1, State::Closed, false)).unwrap();
    let quote = quotes.load();
    assert_eq!(
        (quote.condition, quote.position, quote.time),
        (Halted, writer.position(), writer.time())
    );
}

#[test]
fn a_quote_is_stale_while_a_gating_reader_holds_its_writer_up() {
    let bus = Fixture::new();
    let options = WriterOptions::default().when_full(WhenFull::Fail);
    let mut writer = bus.bus.writer_with("p", &options).unwrap();
    let orders = writer.table::<Order>("orders").unwrap();
    let mut slow = bus.bus.replica_with("p", &ReaderOptions::default().gating()).unwrap();
    slow.catch_up().unwrap();
    let mut replica = bus.replica();
    let quotes = replica.quotes(orders, 1);
    assert_eq!(quotes.load().condition, Tradable);

    let mut ids = 1..;
    wait_until(|| {
        while writer.insert(orders, bid(ids.next().unwrap(), 100, 1)).is_ok() {}
        quotes.load().condition == Stale
    });
    slow.catch_up().unwrap();
    wait_until(|| quotes.load().is_tradable());
}
