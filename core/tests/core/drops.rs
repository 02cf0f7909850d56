//! Dropping tables, and giving their names to new ones.

use std::time::Duration;

use deltabus::{
    Config, Error, Order, PartitionCopy, ReaderOptions, Schema, Start, TableOptions, Timestamp,
    WriterOptions,
};
use deltabus_journal::Directory;

use crate::fixture::{Fixture, Holding, Note, at, bid, holding, sorted, standard};

#[test]
fn readers_see_one_truncate_if_a_dropped_table_had_rows_before_its_block() {
    for had_rows in [false, true] {
        let bus = Fixture::new();
        let (mut writer, table) = bus.holdings();
        let mut expected = Vec::new();
        if had_rows {
            writer.insert(table, holding(1, 1)).unwrap();
            expected = vec![vec![(1, None, Some((1, 1)))], vec![(4, None, None)]];
        }
        let mut transaction = writer.begin();
        transaction.block().delete(table, &1).unwrap();
        transaction.block().insert(table, holding(2, 2)).unwrap();
        transaction.drop_table("holdings").unwrap();
        transaction.commit().unwrap();

        assert_eq!(bus.blocks(table), expected);
        let replica = bus.replica();
        assert!(replica.tables().is_empty() && replica.table_by_id(0).is_none());
        assert!(replica.rows(table).is_empty() && transaction.rows(table).is_empty());
        assert!(matches!(bus.bus.owners("holdings"), Err(Error::NoSuchTable { .. })));
    }
}

#[test]
#[should_panic = "this handle is of a table that is dropped"]
fn an_old_handle_does_not_reach_a_new_table_of_its_name() {
    let bus = Fixture::new();
    let (mut writer, old) = bus.holdings();
    writer.drop_table("holdings").unwrap();
    writer.table::<Holding>("holdings").unwrap();
    let _ = writer.insert(old, holding(1, 1));
}

#[test]
fn views_and_quotes_of_a_dropped_table_are_empty_and_held_pictures_are_not() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    writer.insert(orders, bid(1, 100, 5)).unwrap();
    let mut replica = bus.replica();
    let view = replica.view(orders);
    let quotes = replica.quotes(orders, 1);
    let held = view.load();

    writer.drop_table("orders").unwrap();
    let new = writer.table::<Order>("orders").unwrap();
    writer.insert(new, bid(2, 101, 5)).unwrap();
    replica.catch_up().unwrap();
    assert_eq!((view.load().rows(orders).len(), quotes.load().bid), (0, None));
    assert_eq!((view.load().rows(new).len(), held.rows(new).len()), (1, 0));
    assert!(held.get(&(1, 1)).is_some());
}

#[test]
fn a_table_is_there_as_of_every_time_before_its_drop() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.set_time(at(10));
    writer.insert(table, holding(1, 1)).unwrap();
    writer.set_time(at(20));
    writer.drop_table("holdings").unwrap();
    let rows = |time| {
        let replica = bus.bus.replica_with("p", &ReaderOptions::default().as_of(at(time)));
        replica.unwrap().rows(table).len()
    };
    assert_eq!([10, 19, 20].map(rows), [1, 1, 0]);
}

#[test]
fn a_reader_that_asked_for_a_table_fails_when_that_is_replaced_and_a_late_one_gets_the_new() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 1)).unwrap();
    let mut early = bus.replica();
    early.table::<Holding>("holdings").unwrap();
    writer.drop_table("holdings").unwrap();
    let notes = writer.table::<Note>("holdings").unwrap();
    writer.insert(notes, Note { value: 2 }).unwrap();

    let error = early.catch_up().unwrap_err();
    assert!(error.to_string().contains("a table that was replaced"), "{error}");
    let mut late = bus.bus.replica("p").unwrap();
    let notes = late.table::<Note>("holdings").unwrap();
    late.catch_up().unwrap();
    assert_eq!(late.rows(notes).iter().collect::<Vec<_>>(), [Note { value: 2 }]);
}

#[test]
fn a_handle_of_a_table_that_was_never_published_fails_when_the_name_gets_another_id() {
    let bus = Fixture::new();
    let catalog = bus.bus.path().join("partitions/p/catalog");
    let other = Fixture::new();
    let mut writer = other.writer();
    writer.table::<Note>("notes").and(writer.table::<Holding>("holdings")).unwrap();
    // This is what a writer leaves that dies between storing declarations and publishing them.
    drop(bus.writer());
    std::fs::copy(other.bus.path().join("partitions/p/catalog"), catalog).unwrap();
    let mut replica = bus.replica();
    replica.table::<Holding>("holdings").unwrap();

    let _writer = bus.holdings();
    let error = replica.catch_up().unwrap_err();
    assert!(error.to_string().contains("a history that has ended"), "{error}");
}

#[test]
fn another_partition_takes_a_name_as_soon_as_it_is_dropped() {
    let rarely = Duration::from_millis(200);
    let bus = Fixture::with(Config::default().with(|config| config.sync_interval = rarely));
    let (mut writer, _) = bus.holdings();
    let mut other = bus.bus.writer("q").unwrap();
    writer.wait_durable(writer.position()).unwrap();
    writer.drop_table("holdings").unwrap();
    other.table::<Note>("holdings").unwrap();
    assert_eq!(bus.bus.status("p").unwrap().durable, 2, "the drop can no longer be lost");
    assert!(matches!(writer.table::<Holding>("holdings"), Err(Error::TableOwned { .. })));
}

/// Replaces `holdings` twice: in one block, and in several. It ends with the row (3, 3).
fn replace_twice(bus: &Fixture, mut between: impl FnMut()) {
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 1)).unwrap();
    let mut transaction = writer.begin();
    transaction.drop_table("holdings").unwrap();
    let schema = Schema::of::<Note>().unwrap();
    let options = TableOptions::default();
    let notes = transaction.dynamic_table("holdings", &schema, &options).unwrap();
    transaction.block().insert(notes, &[2.into()]).unwrap();
    transaction.create_table_stream("s", "holdings", &standard()).unwrap();
    transaction.block().depend_on("q:1:0".parse().unwrap());
    transaction.commit().unwrap();
    between();
    let mut writer = transaction.end();
    ["holdings", "s"].iter().for_each(|name| writer.drop_table(name).unwrap());
    between();
    let table = writer.table::<Holding>("holdings").unwrap();
    writer.insert(table, holding(3, 3)).unwrap();
    writer.close().unwrap();
}

/// A bus with the partition `q`, for a block to depend on.
fn bus_with_source() -> Fixture {
    let bus = Fixture::new();
    bus.bus.writer("q").unwrap().close().unwrap();
    bus
}

#[test]
fn snapshots_standbys_and_selections_follow_a_name_through_its_tables() {
    let bus = bus_with_source();
    let standby = bus.bus.standby("p").unwrap();
    replace_twice(&bus, || _ = bus.bus.snapshot("p").unwrap());
    let found = bus.bus.verify().unwrap();
    assert_eq!((found.snapshots, found.rows, found.damage.len()), (2, 1, 0));

    let mut writer = standby.take_over(&WriterOptions::default(), |_| {}).unwrap();
    let table = writer.table::<Holding>("holdings").unwrap();
    assert_eq!(sorted(writer.rows(table).iter()), [holding(3, 3)]);
    writer.close().unwrap();
    let selected = ReaderOptions::default().tables(["holdings"]);
    for start in [Start::Beginning, Start::Snapshot, Start::Now] {
        let mut replica = bus.bus.replica_with("p", &selected.clone().start(start)).unwrap();
        replica.catch_up().unwrap();
        assert_eq!(sorted(replica.rows(table).iter()), [holding(3, 3)]);
    }
    bus.bus.prune("p", Timestamp::from_nanos(i64::MAX)).unwrap();
    assert_eq!(sorted(bus.writer().rows(table).iter()), [holding(3, 3)]);
    assert_eq!(bus.bus.verify().unwrap().digest, found.digest);
}

#[test]
fn a_followers_copy_has_the_catalog_of_its_last_block_also_after_a_rewind() {
    let leader = bus_with_source();
    let follower = bus_with_source();
    replace_twice(&leader, || {});
    let partition =
        |bus: &Fixture| Directory::open(bus.bus.path()).unwrap().partition("p").unwrap();
    let mut reader = partition(&leader).reader(&Default::default()).unwrap();
    let mut copy = PartitionCopy::open(&partition(&follower), &WriterOptions::default()).unwrap();
    while let Some(block) = reader.read().unwrap() {
        let time_ns = block.time_ns;
        let payload = block.payload.to_vec();
        copy.enter(reader.epoch().unwrap()).unwrap();
        copy.append(time_ns, &payload).unwrap();
    }
    let ids = || follower.bus.tables("p").unwrap().iter().map(|t| t.id()).collect::<Vec<_>>();
    assert_eq!(ids(), [3]);
    assert_eq!(follower.bus.verify().unwrap().digest, leader.bus.verify().unwrap().digest);
    for (block, expected) in [(3, &[1, 2][..]), (2, &[0])] {
        copy.rewind(block).unwrap();
        assert_eq!(ids(), expected);
        follower.assert_sound();
    }
}
