//! Where a table stood at a time.

use deltabus::ChangeType::{Insert, UpdateAfter, UpdateBefore};
use deltabus::{Config, Error, ReaderOptions, Start, TableOptions, Timestamp};

use crate::fixture::{Fixture, Holding, Note, at, holding, listed, read, standard};

fn blocks_as_of(bus: &Fixture, table: &str, time: Timestamp) -> deltabus::Result<Vec<u64>> {
    Ok(bus.bus.positions_as_of(table, time)?.iter().map(|position| position.block()).collect())
}

/// A time that is after all before the call, and before all after it.
fn instant() -> Timestamp {
    let after = |time| std::iter::repeat_with(Timestamp::now).find(|&now| now > time).unwrap();
    let time = after(Timestamp::now());
    after(time);
    time
}

#[test]
fn a_time_gives_the_last_block_by_then_in_each_shard_that_existed() {
    let bus = Fixture::new();
    let _writers = [("p", [10, 20, 20]), ("q", [15, 25, 35])].map(|(partition, times)| {
        let mut writer = bus.bus.writer(partition).unwrap();
        let table = writer.table_with::<Holding>("t", &TableOptions::default().sharded()).unwrap();
        for (account, time) in (0..).zip(times) {
            writer.set_time(at(time));
            writer.insert(table, holding(account, 0)).unwrap();
        }
        writer
    });
    for (time, blocks) in [(10, &[2][..]), (19, &[2, 2]), (20, &[4, 2]), (i64::MAX, &[4, 4])] {
        assert_eq!(blocks_as_of(&bus, "t", at(time)).unwrap(), blocks, "at {time}");
    }
    assert!(matches!(blocks_as_of(&bus, "t", at(9)), Err(Error::NotYetCreated { .. })));
    assert!(matches!(blocks_as_of(&bus, "u", at(20)), Err(Error::NoSuchTable { .. })));
}

#[test]
fn a_table_exists_from_when_it_was_declared_though_that_block_repeats_an_earlier_time() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 1)).unwrap();
    let before = instant();
    writer.table::<Note>("notes").unwrap();
    let between = instant();
    assert!(matches!(blocks_as_of(&bus, "notes", before), Err(Error::NotYetCreated { .. })));
    assert_eq!(blocks_as_of(&bus, "notes", between).unwrap(), [3]);

    writer.drop_table("notes").unwrap();
    writer.table::<Note>("notes").unwrap();
    assert!(matches!(blocks_as_of(&bus, "notes", between), Err(Error::NotYetCreated { .. })));
}

#[test]
fn a_stream_starts_after_the_last_block_by_its_time() {
    let later = [vec![(UpdateBefore, 1, 20), (UpdateAfter, 1, 30)], vec![(Insert, 1, 30)]];
    for (options, expected) in [standard(), standard().show_initial_rows()].into_iter().zip(later) {
        let bus = Fixture::new();
        let (mut writer, table) = bus.holdings();
        for time in [10, 20, 30] {
            writer.set_time(at(time));
            writer.upsert(table, holding(1, time)).unwrap();
        }
        let mut consumer = bus.consumer("holdings", &options.clone().as_of(at(20)));
        assert_eq!(listed(&read(&consumer)), expected);
        let early = consumer.create_table_stream("early", "holdings", &options.as_of(at(9)));
        assert!(matches!(early, Err(Error::NotYetCreated { .. })));
    }
}

#[test]
fn a_time_before_what_is_kept_is_an_error_that_says_where_that_starts() {
    let bus = Fixture::with(Config::default().ring_bytes(1 << 12).with(|c| c.segment_bytes = 1024));
    let (mut writer, table) = bus.holdings();
    for time in 1..=600 {
        writer.set_time(at(time));
        writer.upsert(table, holding(1, time)).unwrap();
    }
    writer.wait_durable(writer.position()).unwrap();
    bus.bus.prune("p", at(400)).unwrap();

    let Err(Error::NotKept { oldest, .. }) = blocks_as_of(&bus, "holdings", at(1)) else {
        panic!("that time is kept")
    };
    // The block after `edge` is the oldest, and a block's number is one more than its time.
    let edge = oldest.block() as i64 - 2;
    assert_eq!(blocks_as_of(&bus, "holdings", at(edge)).unwrap(), [oldest.block() - 1]);
    let mut consumer = bus.consumer("holdings", &standard().as_of(at(edge)));
    writer.truncate(table).unwrap();
    assert_eq!(listed(&read(&consumer)), [(deltabus::ChangeType::Delete, 1, edge)]);
    let early = consumer.create_table_stream("early", "holdings", &standard().as_of(at(edge - 1)));
    assert!(matches!(early, Err(Error::NotKept { .. })));
}

#[test]
fn a_replica_that_selects_no_rows_replays_nothing_before_its_start() {
    let bus = Fixture::with(Config::default().ring_bytes(1 << 12).with(|c| c.segment_bytes = 1024));
    let (mut writer, table) = bus.holdings();
    let fills = writer.event_stream::<Holding>("fills").unwrap();
    for time in 1..=600 {
        writer.set_time(at(time));
        writer
            .block(|b| b.upsert(table, holding(1, time)).and(b.emit(fills, holding(1, time))))
            .unwrap();
    }
    drop(writer);
    let first = &bus.files("segments")[0];
    std::fs::write(first, &std::fs::read(first).unwrap()[..60]).unwrap();

    let from_now = ReaderOptions::default().start(Start::After("p:1:601".parse().unwrap()));
    assert!(bus.bus.replica_with("p", &from_now.clone().tables(["holdings"])).is_err());
    let mut replica = bus.bus.replica_with("p", &from_now.tables(["fills"])).unwrap();
    assert_eq!((replica.time(), replica.tables().len()), (at(599), 2));
    let mut events = Vec::new();
    replica.poll(|block| events.extend(block.events(fills))).unwrap();
    assert_eq!(events, [holding(1, 600)]);
}
