//! Table streams on sharded tables.

use deltabus::ChangeType::{Delete, Insert};
use deltabus::{Error, Row, Table, TableOptions, Until, Writer};

use crate::fixture::{Fixture, Holding, PricedHolding, at, holding, listed, read, standard};

fn shard<R: Row>(bus: &Fixture, partition: &str) -> (Writer, Table<R>) {
    let mut writer = bus.bus.writer(partition).unwrap();
    let table = writer.table_with("holdings", &TableOptions::default().sharded()).unwrap();
    (writer, table)
}

#[test]
fn keys_and_truncates_are_per_shard_and_changes_come_in_order_of_time() {
    let bus = Fixture::new();
    let [(mut p, in_p), (mut q, in_q)] = ["p", "q"].map(|name| shard::<Holding>(&bus, name));
    [&mut p, &mut q].into_iter().for_each(|writer| writer.set_time(at(1)));
    p.insert(in_p, holding(1, 1)).unwrap();
    q.insert(in_q, holding(1, 2)).unwrap();
    let consumer = bus.consumer("holdings", &standard());
    for (time, account) in [(10, 7), (30, 8)] {
        p.set_time(at(time));
        p.insert(in_p, holding(account, 1)).unwrap();
    }
    q.set_time(at(20));
    q.truncate(in_q).unwrap();
    q.insert(in_q, holding(7, 2)).unwrap();

    let changes = read(&consumer);
    assert_eq!(listed(&changes), [(Insert, 7, 1), (Delete, 1, 2), (Insert, 7, 2), (Insert, 8, 1)]);
    assert_eq!(changes.records().map(|c| c.partition()).collect::<String>(), "pqqp");
    assert_eq!(changes.end().unwrap(), [p.position(), q.position()]);
}

#[test]
fn a_shard_that_comes_later_is_read_from_its_first_row_and_once() {
    let bus = Fixture::new();
    let (_p, _) = shard::<Holding>(&bus, "p");
    let mut consumer = bus.consumer("holdings", &standard());
    let (mut a, in_a) = shard::<Holding>(&bus, "a");
    a.insert(in_a, holding(1, 1)).unwrap();
    a.truncate(in_a).unwrap();
    a.insert(in_a, holding(2, 1)).unwrap();

    let changes = read(&consumer);
    assert_eq!(listed(&changes), [(Insert, 2, 1)]);
    consumer.consume(&changes).unwrap();
    assert!(matches!(consumer.consume(&changes), Err(Error::StreamMoved { .. })));
    assert_eq!(consumer.table_stream("s").unwrap().offset().unwrap()[0], a.position());
    assert!(read(&consumer).is_empty());
}

#[test]
fn rows_of_a_narrow_shard_have_the_fields_of_the_widest() {
    let bus = Fixture::new();
    let (mut p, narrow) = shard::<Holding>(&bus, "p");
    let (mut q, wide) = shard::<PricedHolding>(&bus, "q");
    p.insert(narrow, holding(1, 1)).unwrap();
    let consumer = bus.consumer("holdings", &standard().show_initial_rows());
    p.insert(narrow, holding(2, 2)).unwrap();
    q.insert(wide, PricedHolding { account: 3, quantity: 3, price: 9 }).unwrap();
    let rows: Vec<_> = read(&consumer).records().map(|change| change.row().values()).collect();
    assert_eq!(rows, [[1, 1, 0], [2, 2, 0], [3, 3, 9]].map(|row| row.map(deltabus::Value::from)));
}

#[test]
fn a_read_up_to_a_position_leaves_the_other_shards_as_they_are() {
    let bus = Fixture::new();
    let [(mut p, in_p), (mut q, in_q)] = ["p", "q"].map(|name| shard::<Holding>(&bus, name));
    q.insert(in_q, holding(1, 1)).unwrap();
    let mut consumer = bus.consumer("holdings", &standard().show_initial_rows());
    let position = p.insert(in_p, holding(2, 2)).unwrap();
    q.insert(in_q, holding(3, 3)).unwrap();

    let changes =
        consumer.table_stream("s").unwrap().read_until(Until::Position(position)).unwrap();
    assert_eq!(listed(&changes), [(Insert, 2, 2)]);
    consumer.consume(&changes).unwrap();
    assert_eq!(listed(&read(&consumer)), [(Insert, 1, 1), (Insert, 3, 3)]);
}

#[test]
fn dropping_one_shard_makes_the_stream_stale() {
    let bus = Fixture::new();
    let [(_p, _), (mut q, _)] = ["p", "q"].map(|name| shard::<Holding>(&bus, name));
    let stream = bus.consumer("holdings", &standard()).table_stream("s").unwrap();
    q.drop_table("holdings").unwrap();
    let Err(Error::StaleStream { cause, .. }) = stream.read() else { panic!("it is not stale") };
    assert_eq!(cause, "its table holdings was dropped in partition q");
}
