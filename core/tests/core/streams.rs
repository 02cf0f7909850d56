//! What a table stream yields, and when its offset moves.

use std::time::Duration;

use deltabus::ChangeType::{Delete, Insert, UpdateAfter, UpdateBefore};
use deltabus::{
    Config, Error, Field, JournalError, Order, Schema, TableOptions, Timestamp, Type, Until, Value,
};

use crate::fixture::{
    Fixture, Holding, Note, PricedHolding, append_only, at, holding, listed, read, sorted, standard,
};

/// Nothing becomes durable on it unless that is waited for.
fn slow_to_sync() -> Fixture {
    Fixture::with(Config::default().with(|config| config.sync_interval = Duration::from_hours(1)))
}

#[test]
fn a_standard_stream_gives_the_net_change_to_each_key_in_the_order_of_its_last_block() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    (1..=4).for_each(|account| _ = writer.insert(table, holding(account, 0)).unwrap());
    let consumer = bus.consumer("holdings", &standard());
    assert!(read(&consumer).is_empty());

    for (account, quantity) in [(5, 1), (6, 1), (1, 1), (2, 1), (3, 1), (1, 2), (2, 0), (5, 2)] {
        writer.upsert(table, holding(account, quantity)).unwrap();
    }
    [6, 3, 4].iter().for_each(|account| _ = writer.delete(table, account).unwrap());
    writer.insert(table, holding(4, 9)).unwrap();
    let expected = [
        (UpdateBefore, 1, 0),
        (UpdateAfter, 1, 2),
        (Insert, 5, 2),
        (Delete, 3, 0),
        (UpdateBefore, 4, 0),
        (UpdateAfter, 4, 9),
    ];
    assert_eq!(listed(&read(&consumer)), expected);
}

#[test]
fn an_append_only_stream_gives_rows_as_they_were_inserted() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 0)).unwrap();
    let consumer = bus.consumer("holdings", &append_only());
    writer.insert(table, holding(2, 1)).unwrap();
    writer.update(table, holding(2, 2)).unwrap();
    writer.delete(table, &1).unwrap();
    writer.truncate(table).unwrap();
    writer.insert(table, holding(2, 3)).unwrap();
    assert_eq!(listed(&read(&consumer)), [(Insert, 2, 1), (Insert, 2, 3)]);
}

#[test]
fn a_change_has_the_block_and_time_that_last_touched_its_row() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.set_time(at(10));
    writer.insert(table, holding(1, 0)).unwrap();
    let consumer = bus.consumer("holdings", &standard());
    for (time, account) in [(20, 1), (30, 2), (40, 1)] {
        writer.set_time(at(time));
        writer.upsert(table, holding(account, time)).unwrap();
    }
    let changes = read(&consumer);
    let stamps: Vec<_> = changes.records().map(|c| (c.partition(), c.block(), c.time())).collect();
    assert_eq!(stamps, [("p", 4, at(30)), ("p", 5, at(40)), ("p", 5, at(40))]);
    assert_eq!(changes.end().unwrap(), [writer.position()]);
}

#[test]
fn a_truncate_deletes_each_row_that_was_there_at_the_offset() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    (1..=4).for_each(|account| _ = writer.insert(table, holding(account, 0)).unwrap());
    let consumer = bus.consumer("holdings", &standard());
    writer.update(table, holding(1, 1)).unwrap();
    writer.insert(table, holding(5, 1)).unwrap();
    let first = writer.truncate(table).unwrap().block();
    writer.insert(table, holding(6, 1)).unwrap();
    writer.truncate(table).unwrap();
    writer.insert(table, holding(3, 0)).unwrap();
    writer.insert(table, holding(4, 7)).unwrap();

    let changes = read(&consumer);
    let expected = [(Delete, 1, 0), (Delete, 2, 0), (UpdateBefore, 4, 0), (UpdateAfter, 4, 7)];
    assert_eq!(listed(&changes), expected);
    assert!(changes.records().take(2).all(|change| change.block() == first));
}

#[test]
fn initial_rows_count_as_inserted_until_the_stream_is_first_consumed() {
    let before = [vec![(Insert, 3, 0), (Insert, 1, 5)], (1..=3).map(|a| (Insert, a, 0)).collect()];
    let after = [vec![(Delete, 3, 0)], vec![]];
    for ((options, before), after) in [standard(), append_only()].into_iter().zip(before).zip(after)
    {
        let bus = Fixture::new();
        let (mut writer, table) = bus.holdings();
        (1..=3).for_each(|account| _ = writer.insert(table, holding(account, 0)).unwrap());
        let mut consumer = bus.consumer("holdings", &options.show_initial_rows());
        writer.update(table, holding(1, 5)).unwrap();
        writer.delete(table, &2).unwrap();
        assert!(consumer.table_stream("s").unwrap().shows_initial_rows());
        assert_eq!(listed(&read(&consumer)), before);

        consumer.consume(&read(&consumer)).unwrap();
        assert!(!consumer.table_stream("s").unwrap().shows_initial_rows());
        writer.delete(table, &3).unwrap();
        assert_eq!(listed(&read(&consumer)), after);
    }
}

#[test]
fn by_default_a_read_goes_no_further_than_durable_even_for_initial_rows() {
    let bus = slow_to_sync();
    let (mut writer, table) = bus.holdings();
    writer.wait_durable(writer.position()).unwrap();
    let first = writer.insert(table, holding(1, 1)).unwrap();
    let mut consumer = bus.consumer("holdings", &standard().show_initial_rows());
    let early = consumer.table_stream("s").unwrap().read().unwrap();
    assert_eq!(listed(&early), []);
    consumer.consume(&early).unwrap();

    writer.wait_durable(first).unwrap();
    writer.insert(table, holding(2, 2)).unwrap();
    assert_eq!(listed(&consumer.table_stream("s").unwrap().read().unwrap()), [(Insert, 1, 1)]);
    assert_eq!(listed(&read(&consumer)), [(Insert, 1, 1), (Insert, 2, 2)]);
}

#[test]
fn a_read_stops_at_a_time_or_a_position_and_never_goes_back() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    let positions = [10, 20, 30].map(|time| {
        writer.set_time(at(time));
        writer.upsert(table, holding(1, time)).unwrap()
    });
    writer.wait_durable(positions[2]).unwrap();
    let stream = consumer.table_stream("s").unwrap();
    let until = |until| listed(&stream.read_until(until).unwrap());
    assert_eq!(until(Until::Time(at(9))), []);
    assert_eq!(until(Until::Time(at(29))), [(Insert, 1, 20)]);
    assert_eq!(until(Until::Time(at(30))), [(Insert, 1, 30)]);
    assert_eq!(until(Until::Position(positions[0])), [(Insert, 1, 10)]);

    let to = |text: &str| stream.read_until(Until::Position(text.parse().unwrap())).unwrap_err();
    for unknown in ["p:1:5", "p:2:2"] {
        assert!(matches!(to(unknown), Error::Journal(JournalError::UnknownPosition { .. })));
    }
    assert!(
        matches!(to("c:1:1"), Error::NoSuchShard { table, partition } if table == "holdings" && partition == "c")
    );

    consumer.consume(&stream.read_until(Until::Position(positions[1])).unwrap()).unwrap();
    let stream = consumer.table_stream("s").unwrap();
    let behind = stream.read_until(Until::Position(positions[0])).unwrap();
    assert_eq!((listed(&behind), behind.end().unwrap()), (vec![], vec![positions[1]]));
    assert_eq!(listed(&stream.read().unwrap()), [(UpdateBefore, 1, 20), (UpdateAfter, 1, 30)]);
}

#[test]
fn the_offset_moves_only_with_a_block_that_is_published() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    let copy = consumer.table::<Holding>("copy").unwrap();
    let position = writer.insert(table, holding(1, 1)).unwrap();
    let changes = read(&consumer);

    let failed = consumer.block(|b| b.consume(&changes).and(b.update(copy, holding(1, 1))));
    assert!(matches!(failed, Err(Error::MissingKey { .. })));
    assert_eq!(listed(&read(&consumer)), [(Insert, 1, 1)]);

    let before = consumer.position().block();
    consumer.block(|b| b.consume(&changes).and(b.insert(copy, holding(1, 1)))).unwrap();
    assert_eq!(consumer.position().block(), before + 1);
    drop((writer, consumer));
    let consumer = bus.consumer("holdings", &standard().show_initial_rows());
    assert_eq!(consumer.table_stream("s").unwrap().offset().unwrap(), [position]);
    assert!(read(&consumer).is_empty());
}

#[test]
fn changes_cannot_be_consumed_twice_even_if_the_error_is_ignored() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    let copy = consumer.table::<Holding>("copy").unwrap();
    writer.insert(table, holding(1, 1)).unwrap();
    let changes = read(&consumer);
    consumer.consume(&changes).unwrap();
    let again = consumer.block(|block| {
        let _ = block.consume(&changes);
        block.insert(copy, holding(1, 1))
    });
    assert!(matches!(again, Err(Error::StreamMoved { .. })));
    assert!(consumer.rows(copy).is_empty());
}

#[test]
fn changes_are_consumed_only_by_the_stream_that_gave_them() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    writer.insert(table, holding(1, 1)).unwrap();
    let changes = read(&consumer);
    assert!(matches!(writer.consume(&changes), Err(Error::Invalid(_))));
    consumer.drop_table("s").unwrap();
    consumer.create_table_stream("s", "holdings", &standard()).unwrap();
    assert!(matches!(consumer.consume(&changes), Err(Error::Invalid(_))));
}

#[test]
fn consuming_no_changes_moves_the_offset_in_a_bookkeeping_block_if_it_moves_at_all() {
    let bus = Fixture::new();
    let (mut writer, _) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    let position = consumer.position();
    let time = consumer.time();
    assert_eq!(consumer.consume(&read(&consumer)).unwrap(), position);

    writer.table::<Note>("notes").unwrap();
    assert!(read(&consumer).is_empty());
    assert_eq!(consumer.consume(&read(&consumer)).unwrap().block(), position.block() + 1);
    assert_eq!(consumer.table_stream("s").unwrap().offset().unwrap(), [writer.position()]);
    assert_eq!(consumer.time(), time);
}

#[test]
fn a_stream_on_a_table_of_its_own_partition_sees_what_its_consumer_writes_there() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.create_table_stream("s", "holdings", &append_only()).unwrap();
    writer.insert(table, holding(1, 0)).unwrap();
    for account in 1..4 {
        let changes = read(&writer);
        assert_eq!(listed(&changes), [(Insert, account, 0)]);
        writer
            .block(|b| b.insert(table, holding(account + 1, 0)).and(b.consume(&changes)))
            .unwrap();
    }
    writer.close().unwrap();
    bus.assert_sound();
}

#[test]
fn a_replica_reads_a_stream_at_its_own_offset_and_on_any_thread() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    let mut replica = bus.bus.replica("c").unwrap();
    replica.catch_up().unwrap();
    writer.insert(table, holding(1, 1)).unwrap();
    let stream = replica.table_stream("s").unwrap();
    let changes = std::thread::spawn(move || stream.read_until(Until::Published).unwrap());
    let changes = changes.join().unwrap();
    assert_eq!(listed(&changes), [(Insert, 1, 1)]);

    consumer.consume(&changes).unwrap();
    replica.catch_up().unwrap();
    assert_eq!(replica.table_stream("s").unwrap().offset().unwrap(), [writer.position()]);
    let others = deltabus::ReaderOptions::default().tables(["other"]);
    let mut selective = bus.bus.replica_with("c", &others).unwrap();
    selective.catch_up().unwrap();
    assert!(matches!(selective.table_stream("s"), Err(Error::Invalid(_))));
}

#[test]
fn equal_rows_of_a_table_without_a_key_are_told_apart_by_their_ids() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let notes = writer.table::<Note>("notes").unwrap();
    (0..2).for_each(|_| _ = writer.insert(notes, Note { value: 1 }).unwrap());
    let consumer = bus.consumer("notes", &standard());
    let ids = sorted(writer.rows(notes).iter_with_ids().map(|(id, _)| id));
    writer.delete(notes, &ids[0]).unwrap();
    writer.insert(notes, Note { value: 1 }).unwrap();
    writer.modify(notes, &ids[1], |note| note.value = 2).unwrap();

    let changes = read(&consumer);
    let seen = changes.iter::<Note>().unwrap();
    let seen: Vec<_> =
        seen.map(|c| (c.change_type(), c.row_id().unwrap().get(), c.row().value)).collect();
    assert_eq!(seen, [(Delete, 1, 1), (Insert, 4, 1), (UpdateBefore, 2, 1), (UpdateAfter, 2, 2)]);
}

#[test]
fn rows_from_before_a_field_was_added_have_it_as_null_and_net_with_later_ones() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let options = TableOptions::default();
    let fields = [
        Field::new("name", Type::Text).key(),
        Field::new("size", Type::Int(4)),
        Field::new("note", Type::Text).nullable(),
    ];
    let narrow = Schema::new(fields[..2].to_vec()).unwrap();
    let table = writer.dynamic_table("t", &narrow, &options).unwrap();
    writer.insert(table, &["same".into(), 1.into()]).unwrap();
    let consumer = bus.consumer("t", &standard());
    writer.update(table, &["same".into(), 2.into()]).unwrap();
    writer.insert(table, &["early".into(), 1.into()]).unwrap();
    let table = writer.dynamic_table("t", &Schema::new(fields).unwrap(), &options).unwrap();
    writer.update(table, &["same".into(), 1.into(), Value::Null]).unwrap();
    writer.insert(table, &["late".into(), 1.into(), "new".into()]).unwrap();

    let rows: Vec<_> = read(&consumer).records().map(|change| change.row().values()).collect();
    let row = |name: &str, note| vec![name.into(), 1.into(), note];
    assert_eq!(rows, [row("early", Value::Null), row("late", "new".into())]);
}

#[test]
fn changes_are_read_as_any_version_of_their_row_type_and_as_no_other() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let consumer = bus.consumer("holdings", &standard());
    writer.insert(table, holding(1, 2)).unwrap();
    let changes = read(&consumer);
    let rows: Vec<_> = changes.iter::<PricedHolding>().unwrap().map(|c| c.row()).collect();
    assert_eq!(rows, [PricedHolding { account: 1, quantity: 2, price: 0 }]);
    assert!(matches!(changes.iter::<Order>(), Err(Error::WrongRowType { .. })));
}

#[test]
fn a_stream_on_an_event_stream_gives_every_event_in_either_mode() {
    for options in [standard(), append_only()] {
        let bus = Fixture::new();
        let mut writer = bus.writer();
        let fills = writer.event_stream::<Holding>("fills").unwrap();
        let consumer = bus.consumer("fills", &options);
        (0..2).for_each(|_| _ = writer.emit(fills, holding(1, 1)).unwrap());
        assert_eq!(listed(&read(&consumer)), [(Insert, 1, 1); 2]);
    }
}

#[test]
fn a_stream_may_have_a_name_as_long_as_any_tables() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let name = format!("x{}", "é".repeat(127));
    let stream = writer.create_table_stream(&name, "holdings", &standard()).unwrap();
    writer.insert(table, holding(1, 1)).unwrap();
    assert_eq!(listed(&stream.read_until(Until::Published).unwrap()), [(Insert, 1, 1)]);
}

#[test]
fn a_stream_is_listed_with_its_table_its_mode_and_its_properties() {
    let bus = Fixture::new();
    let _writer = bus.holdings();
    let _consumer = bus.consumer("holdings", &append_only().property("comment", "for risk"));
    let [info] = &bus.bus.tables("c").unwrap()[..] else { panic!("there is one stream") };
    assert_eq!(info.tracks(), Some(("holdings", deltabus::StreamMode::AppendOnly)));
    assert_eq!((info.properties()["comment"].as_str(), info.is_bookkeeping()), ("for risk", true));
}

#[test]
fn a_stream_that_cannot_be_created_says_why_and_publishes_nothing() {
    let bus = Fixture::new();
    let (mut writer, _) = bus.holdings();
    writer.event_stream::<Note>("events").unwrap();
    let mut consumer = bus.consumer("holdings", &standard());
    let position = consumer.position();
    let future = Timestamp::from_nanos(i64::MAX);
    for (name, table, options, cause) in [
        ("x", "missing", standard(), "there is no table missing"),
        ("x", "s", standard(), "s is a table stream itself"),
        ("x", "events", standard().show_initial_rows(), "keeps no rows"),
        ("x", "holdings", standard().as_of(future), "in the future"),
        ("s", "holdings", append_only(), "s is a table stream on holdings, in the mode STANDARD"),
        ("s", "events", standard(), "s is a table stream on holdings"),
        ("events", "holdings", standard(), "belongs to partition p"),
    ] {
        let error = consumer.create_table_stream(name, table, &options).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(matches!(consumer.table::<Holding>("s"), Err(Error::WrongKind { .. })));
    assert!(matches!(writer.table_stream("holdings"), Err(Error::WrongKind { .. })));
    assert!(matches!(writer.table_stream("s"), Err(Error::NoSuchTable { .. })));
    assert_eq!((consumer.position(), consumer.tables().len()), (position, 1));

    let (mut writer, _) = Fixture::with(Config::default().memory_only()).holdings();
    let error = writer.create_table_stream("s", "holdings", &standard()).unwrap_err();
    assert!(error.to_string().contains("memory-only"), "{error}");
}

#[test]
fn a_stream_whose_table_was_dropped_or_replaced_is_stale() {
    let bus = Fixture::new();
    let (mut writer, _) = bus.holdings();
    let stream = bus.consumer("holdings", &standard()).table_stream("s").unwrap();
    stream.check().unwrap();
    let assert_stale = |fate| {
        for error in [stream.check().unwrap_err(), stream.read().unwrap_err()] {
            let Error::StaleStream { cause, .. } = &error else { panic!("{error}") };
            assert_eq!(*cause, format!("its table holdings was {fate}"));
        }
    };
    writer.drop_table("holdings").unwrap();
    assert_stale("dropped");
    writer.table::<Holding>("holdings").unwrap();
    assert_stale("replaced");
}
