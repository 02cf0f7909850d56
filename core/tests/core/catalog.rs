//! The stored catalog: what it costs with many tables, and what pruning takes of it.

use std::fs;
use std::sync::Arc;

use deltabus::{
    Config, Error, PartitionCopy, Position, ReaderOptions, Schema, Start, TableOptions, Writer,
    WriterOptions,
};
use deltabus_journal::Directory;

use crate::fixture::{Fixture, Holding, PricedHolding, at, holding, io_of, sorted, wait_until};

fn catalog_bytes(bus: &Fixture) -> u64 {
    bus.bus.path().join("partitions/p/catalog").metadata().unwrap().len()
}

/// Creates a table, writes to it and drops it, so many times.
fn churn(writer: &mut Writer, times: u64) {
    for account in 0..times {
        let table = writer.table::<Holding>("brief").unwrap();
        writer.insert(table, holding(account, 1)).unwrap();
        writer.drop_table("brief").unwrap();
    }
}

fn names_after(bus: &Fixture, position: Position) -> Vec<String> {
    let reader = bus.bus.reader("p", &ReaderOptions::default().start(Start::After(position)));
    reader.unwrap().tables().iter().map(|table| table.name().to_owned()).collect()
}

#[test]
fn pruning_leaves_the_same_however_many_tables_were_dropped_and_ids_go_on() {
    let left_after = |times| {
        let bus = Fixture::new();
        let (mut writer, first) = bus.holdings();
        let mut replica = bus.replica();
        let view = replica.view(first);
        churn(&mut writer, times);
        let last = writer.table::<Holding>("last").unwrap();
        writer.table::<PricedHolding>("holdings").unwrap();
        writer
            .block(|b| b.insert(first, holding(1, 1)).and(b.insert(last, holding(2, 2))))
            .unwrap();
        while replica.poll_up_to(7, |_| {}).unwrap() > 0 {}
        assert_eq!(view.load().rows(last).get(&2), Some(holding(2, 2)));
        writer.close().unwrap();
        bus.bus.prune("p", at(i64::MAX)).unwrap();
        let left = (catalog_bytes(&bus), bus.files("snapshots")[0].metadata().unwrap().len());

        let mut transaction = bus.writer().begin();
        let schema = Schema::of::<Holding>().unwrap();
        transaction.dynamic_table("undone", &schema, &TableOptions::default()).unwrap();
        transaction.drop_table("last").unwrap();
        let mut writer = transaction.end();
        let brief = writer.table::<Holding>("brief").unwrap();
        assert_eq!(u64::from(brief.id()), times + 2);
        writer
            .block(|b| b.insert(brief, holding(3, 3)).and(b.insert(last, holding(4, 4))))
            .unwrap();
        let mut selective = bus.bus.replica_with("p", &ReaderOptions::default().tables(["last"]));
        for replica in [&mut replica, &mut bus.replica(), selective.as_mut().unwrap()] {
            replica.catch_up().unwrap();
            assert_eq!(sorted(replica.rows(last).iter()), [holding(2, 2), holding(4, 4)]);
        }
        assert_eq!((replica.rows(brief).len(), selective.unwrap().rows(brief).len()), (1, 0));
        bus.assert_sound();
        left
    };
    let (few, many) = (left_after(30), left_after(300));
    assert!(few.0 == many.0 && many.1 < few.1 + 32, "{few:?} and {many:?}");
}

#[test]
fn retention_takes_declarations_under_a_live_writer_and_spares_those_that_kept_blocks_need() {
    let bus = Fixture::with(Config::default().ring_bytes(1 << 12).with(|config| {
        config.segment_bytes = 1 << 10;
        config.retention_bytes = Some(1);
    }));
    let (mut writer, _) = bus.holdings();
    bus.bus.keep_for("audit", writer.position()).unwrap();
    for _ in 0..100 {
        churn(&mut writer, 1);
        // A segment ends only between two syncs' chunks.
        writer.wait_durable(writer.position()).unwrap();
    }
    writer.table::<Holding>("kept").unwrap();
    let kept = writer.position();
    writer.drop_table("kept").unwrap();
    let whole = catalog_bytes(&bus);
    bus.bus.keep_for("audit", kept).unwrap();
    wait_until(|| catalog_bytes(&bus) < whole / 2);
    churn(&mut writer, 100);
    assert_eq!(names_after(&bus, kept), ["holdings", "kept"]);
    bus.assert_sound();
}

#[test]
fn a_memory_only_catalog_keeps_no_more_than_its_ring_could_need() {
    let bus = Fixture::with(Config::default().ring_bytes(1 << 12).memory_only());
    let (mut writer, _) = bus.holdings();
    churn(&mut writer, 200);
    let before = catalog_bytes(&bus);
    churn(&mut writer, 400);
    assert!(catalog_bytes(&bus) < before);
    assert_eq!(names_after(&bus, writer.position()), ["holdings"]);
}

#[test]
fn blocks_from_before_a_catalog_that_was_made_anew_are_still_read_with_their_tables() {
    let bus = Fixture::new();
    let (mut writer, _) = bus.holdings();
    let mut stations = Vec::new();
    for name in ["early", "late"] {
        writer.table::<Holding>(name).unwrap();
        stations.push((writer.position(), name));
        writer.drop_table(name).unwrap();
        bus.bus.snapshot("p").unwrap();
    }
    writer.close().unwrap();
    fs::remove_file(bus.bus.path().join("partitions/p/catalog")).unwrap();
    bus.writer().close().unwrap();
    for (position, name) in &stations {
        assert_eq!(names_after(&bus, *position), ["holdings", name]);
    }
    bus.assert_sound();

    let partition = Directory::open(bus.bus.path()).unwrap().partition("p").unwrap();
    let mut copy = PartitionCopy::open(&partition, &WriterOptions::default()).unwrap();
    copy.rewind(stations[0].0.block()).unwrap();
    assert_eq!(bus.bus.owners("early").unwrap(), ["p"]);
}

#[test]
fn a_declaration_that_was_torn_does_not_count_and_one_that_is_damaged_is_an_error() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    (0..100).for_each(|n| _ = writer.table::<Holding>(&format!("t{n}")).unwrap());
    let path = bus.bus.path().join("partitions/p/catalog");
    let before = catalog_bytes(&bus) as usize;
    writer.table::<Holding>("last").unwrap();
    writer.close().unwrap();
    let whole = fs::read(&path).unwrap();
    // An empty part of 32 bytes says that the last was synced.
    let unsynced = &whole[..whole.len() - 32];
    for offset in before..unsynced.len() {
        let mut damaged = whole.clone();
        damaged[offset] ^= 1;
        fs::write(&path, &damaged).unwrap();
        assert!(matches!(bus.bus.tables("p"), Err(Error::Journal(_))), "at {offset}");
        for torn in [&damaged[..unsynced.len()], &whole[..offset]] {
            fs::write(&path, torn).unwrap();
            assert_eq!(bus.bus.tables("p").unwrap().len(), 100, "at {offset}");
        }
    }
    fs::write(&path, [&whole[..], &whole[before..before + 40]].concat()).unwrap();
    let mut writer = bus.writer();
    ["more", "yet more"].into_iter().for_each(|name| _ = writer.table::<Holding>(name).unwrap());
    assert_eq!(bus.bus.tables("p").unwrap().len(), 103);
    bus.assert_sound();
}

#[test]
fn creating_and_looking_up_tables_reads_and_writes_in_proportion_to_their_number() {
    let bytes_for = |count| {
        let bus = Fixture::new();
        let names: Vec<_> = (0..count).map(|n| format!("t{n}")).collect();
        let options = TableOptions::default().capacity(1);
        let (mut writer, mut other) = (bus.writer(), bus.bus.writer("q").unwrap());
        let bytes = || io_of("/proc/thread-self", "rchar") + io_of("/proc/thread-self", "wchar");
        let before = bytes();
        names.iter().for_each(|name| _ = writer.table_with::<Holding>(name, &options).unwrap());
        let mut replica = bus.bus.replica("p").unwrap();
        for name in &names {
            replica.dynamic_table(name).unwrap();
            assert_eq!(bus.bus.owners(name).unwrap(), ["p"]);
            other.table_with::<Holding>(&format!("other_{name}"), &options).unwrap();
        }
        bytes() - before
    };
    let (few, many) = (bytes_for(100), bytes_for(1_000));
    assert!(many < 12 * few, "{few} and {many} bytes");
}

#[test]
fn a_catalog_is_cached_for_as_long_as_its_bus_is_open() {
    let bus = Fixture::new();
    drop(bus.holdings());
    assert_eq!(bus.bus.owners("holdings").unwrap(), ["p"]);
    let table = Arc::downgrade(&bus.bus.tables("p").unwrap()[0]);
    assert!(table.upgrade().is_some());
    drop(bus);
    wait_until(|| table.strong_count() == 0);
}

#[test]
fn tables_are_found_by_name_in_any_case_through_drops_and_rollbacks() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    for name in ["Äpfel", "äpfel", "ÄPFEL", "other"] {
        writer.table::<Holding>(name).unwrap();
    }
    writer.drop_table("ÄPFEL").unwrap();
    let mut transaction = writer.begin();
    transaction.drop_table("äpfel").unwrap();
    transaction
        .dynamic_table("äpfel", &Schema::of::<Holding>().unwrap(), &Default::default())
        .unwrap();
    let writer = transaction.end();
    let stored =
        bus.bus.find_tables(Some("äPFEL")).unwrap().into_iter().map(|found| found.1).collect();
    for found in [writer.tables_named("äPFEL"), bus.replica().tables_named("äPFEL"), stored] {
        assert_eq!(sorted(found.iter().map(|table| table.id())), [0, 1]);
    }
}
