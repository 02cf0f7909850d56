//! How long tables ask for their history to be kept, and what that means for table streams.

use std::fs;
use std::time::{Duration, SystemTime};

use deltabus::ChangeType::Insert;
use deltabus::{Config, Error, Field, Order, Schema, TableOptions, Type};

use crate::fixture::{Fixture, Holding, at, bid, holding, listed, read, standard, wait_until};

const DAY: Duration = Duration::from_hours(24);

/// Whether a segment that closed five days ago is kept, with these days on the bus and on its tables.
fn is_kept(on_bus: Option<u32>, tables: &[(&str, Option<u32>)], dropped: &[&str]) -> bool {
    let age = on_bus.map(|days| days * DAY);
    let bus = Fixture::with(Config::default().ring_bytes(1 << 12).with(|c| c.retention_age = age));
    let mut writer = bus.writer();
    for &(name, days) in tables {
        let options = days.into_iter().fold(TableOptions::default(), TableOptions::retention_days);
        writer.table_with::<Holding>(name, &options).unwrap();
    }
    dropped.iter().for_each(|name| writer.drop_table(name).unwrap());
    writer.close().unwrap();
    let segment = &bus.files("segments")[0];
    let file = fs::File::options().write(true).open(segment).unwrap();
    file.set_modified(SystemTime::now() - 5 * DAY).unwrap();
    bus.writer().close().unwrap();
    segment.exists()
}

#[test]
fn a_partition_keeps_the_longest_retention_of_its_tables() {
    assert!(is_kept(Some(1), &[("a", Some(1)), ("b", Some(6))], &[]));
    assert!(!is_kept(None, &[("a", Some(1)), ("b", Some(4))], &[]));
    assert!(!is_kept(Some(9), &[("a", Some(1))], &[]));
    assert!(is_kept(Some(1), &[("a", Some(u32::MAX))], &[]));
}

#[test]
fn a_table_that_names_no_retention_has_that_of_the_bus() {
    for (on_bus, kept) in [(None, true), (Some(6), true), (Some(4), false)] {
        assert_eq!(is_kept(on_bus, &[("a", Some(1)), ("b", None)], &[]), kept, "{on_bus:?}");
    }
}

#[test]
fn dropped_tables_have_no_say_in_retention_and_bookkeeping_only_if_it_asks() {
    assert!(!is_kept(None, &[("a", Some(1)), ("b", Some(9))], &["b"]));
    assert!(!is_kept(None, &[("a", Some(1)), ("_b", None)], &[]));
    assert!(is_kept(None, &[("a", Some(1)), ("_b", Some(9))], &[]));
}

#[test]
fn only_a_forced_prune_takes_what_a_stream_has_not_consumed_and_that_makes_it_stale() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    let behind = consumer.create_table_stream("behind", "holdings", &standard()).unwrap();
    writer.insert(table, holding(1, 1)).unwrap();
    writer.close().unwrap();
    consumer.consume(&read(&consumer)).unwrap();
    let error = bus.bus.prune("p", at(i64::MAX)).unwrap_err();
    assert!(matches!(&error, Error::StreamBehind { stream, .. } if stream == "behind"), "{error}");
    assert_eq!(listed(&behind.read().unwrap()), [(Insert, 1, 1)]);
    assert!(bus.bus.force_prune("p", at(i64::MAX)).unwrap() > 0);

    let mut writer = bus.writer();
    writer.insert(table, holding(2, 2)).unwrap();
    assert_eq!(listed(&read(&consumer)), [(Insert, 2, 2)]);
    for error in [behind.check().unwrap_err(), behind.read().unwrap_err()] {
        let Error::StaleStream { cause, .. } = &error else { panic!("{error}") };
        assert_eq!(cause, "its offset p:1:1 is gone, since the blocks up to 2 are no longer kept");
    }
    writer.close().unwrap();
    consumer.consume(&read(&consumer)).unwrap();
    assert!(bus.bus.prune("p", at(i64::MAX)).unwrap() > 0, "a stale stream holds nothing");
}

#[test]
fn a_prune_stops_at_the_offset_of_a_stream_that_has_no_changes_to_consume() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let other = writer.table::<Holding>("other").unwrap();
    writer.insert(table, holding(1, 1)).unwrap();
    let consumer = bus.consumer("holdings", &standard());
    writer.close().unwrap();
    bus.writer().insert(other, holding(1, 1)).unwrap();
    assert!(bus.bus.prune("p", at(i64::MAX)).unwrap() > 0);
    assert_eq!(bus.files("segments").len(), 1);
    bus.writer().insert(table, holding(2, 2)).unwrap();
    assert_eq!(listed(&read(&consumer)), [(Insert, 2, 2)]);
}

#[test]
fn a_stream_holds_a_shard_that_came_after_it_and_nothing_once_it_or_its_table_is_dropped() {
    let bus = Fixture::new();
    let sharded = TableOptions::default().sharded();
    let fill = |partition| {
        let mut writer = bus.bus.writer(partition).unwrap();
        let table = writer.table_with::<Holding>("holdings", &sharded).unwrap();
        writer.insert(table, holding(1, 1)).unwrap();
    };
    let prune = |partition| bus.bus.prune(partition, at(i64::MAX));
    fill("p");
    let mut consumer = bus.consumer("holdings", &standard());
    fill("q");
    assert!(matches!(prune("q"), Err(Error::StreamBehind { .. })));
    bus.writer().drop_table("holdings").unwrap();
    fill("p");
    assert!(prune("p").unwrap() > 0);
    consumer.drop_table("s").unwrap();
    assert!(prune("q").unwrap() > 0);
}

#[test]
fn retention_waits_for_a_stream_and_goes_on_once_it_is_consumed() {
    let bus =
        Fixture::with(Config::default().ring_bytes(1 << 12).with(|c| c.retention_bytes = Some(1)));
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.consumer("holdings", &standard());
    writer.insert(table, holding(1, 1)).unwrap();
    writer.close().unwrap();
    let [segment] = &bus.files("segments")[..] else { panic!("retention has passed the stream") };
    let _idle = bus.writer();
    let changes = read(&consumer);
    assert_eq!(listed(&changes), [(Insert, 1, 1)]);
    consumer.consume(&changes).unwrap();
    wait_until(|| !segment.exists());
}

#[test]
fn a_stream_is_stale_if_its_partition_has_lost_the_block_at_its_offset() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 1)).unwrap();
    let stream = bus.consumer("holdings", &standard()).table_stream("s").unwrap();
    writer.close().unwrap();
    let directory = deltabus_journal::Directory::open(bus.bus.path()).unwrap();
    directory.partition("p").unwrap().claim().unwrap().rewind(1).unwrap();
    bus.writer().insert(table, holding(2, 2)).unwrap();
    let Err(Error::StaleStream { cause, .. }) = stream.read() else { panic!("it is not stale") };
    assert!(cause.contains("has lost that block"), "{cause}");
}

#[test]
fn a_read_that_races_with_pruning_is_whole_or_stale() {
    let config = Config::default().ring_bytes(1 << 12);
    let bus =
        Fixture::with(config.with(|c| (c.segment_bytes, c.retention_bytes) = (1024, Some(1))));
    let (mut writer, table) = bus.holdings();
    let mut consumer = bus.bus.writer("c").unwrap();
    writer.insert(table, holding(0, 0)).unwrap();
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            (1..20_000).for_each(|account| _ = writer.insert(table, holding(account, 0)).unwrap());
        });
        let options = standard().show_initial_rows();
        while !writing.is_finished() {
            let stream = consumer.create_table_stream("s", "holdings", &options).unwrap();
            consumer.drop_table("s").unwrap();
            match stream.read_until(deltabus::Until::Published) {
                Ok(changes) => {
                    let rows = changes.end().unwrap()[0].block() - 1;
                    assert!(listed(&changes).into_iter().eq((0..rows).map(|a| (Insert, a, 0))));
                }
                Err(error) => assert!(matches!(error, Error::StaleStream { .. }), "{error}"),
            }
        }
    });
}

#[test]
fn many_short_epochs_bring_a_snapshot_however_little_they_write() {
    let bus = Fixture::with(Config::default().ring_bytes(1 << 12));
    for quantity in 0..300 {
        let (mut writer, table) = bus.holdings();
        writer.upsert(table, holding(1, quantity)).unwrap();
        writer.close().unwrap();
    }
    assert_eq!(bus.files("snapshots").len(), 1);
    bus.assert_sound();
}

#[test]
fn a_snapshot_that_is_made_from_the_writers_own_rows_equals_the_archive() {
    let config = Config::default().with(|config| config.snapshot_bytes = Some(64 << 10));
    let bus = Fixture::with(config);
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    let schema = Schema::new([Field::new("name", Type::Text).key()]).unwrap();
    let names = writer.dynamic_table("names", &schema, &TableOptions::default()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut offered_at = Vec::new();
    wait_until(|| {
        for _ in 0..200 {
            let order = bid(random.u64(..500), random.i32(..).rem_euclid(9), random.i32(1..9));
            writer.upsert(orders, order).unwrap();
            writer.upsert(names, &["x".repeat(random.usize(..40)).as_str().into()]).unwrap();
        }
        // An attempt that gives no delta is not in the journal, and so not in a snapshot.
        writer.delete(orders, &(1, 500)).unwrap();
        writer.offer_snapshot();
        offered_at.push(format!("{:020}", writer.position().block()));
        // The archive's own snapshots would then end elsewhere.
        writer.insert(orders, bid(501, 1, 1)).unwrap();
        writer.delete(orders, &(1, 501)).unwrap();
        let is_offered = |path: &std::path::PathBuf| {
            offered_at.contains(&path.file_stem().unwrap().display().to_string())
        };
        bus.files("snapshots").iter().any(is_offered)
    });
    let damage = bus.bus.verify().unwrap().damage;
    assert!(damage.is_empty(), "{damage:?}");
}

#[test]
fn a_writer_that_offers_its_rows_gets_evenly_spaced_snapshots_under_default_settings() {
    const SPACING: u64 = 1 << 18;
    let bus = Fixture::with(Config::default());
    let (mut writer, table) = bus.holdings();
    for step in 0..3 * SPACING + 1 {
        writer.upsert(table, holding(step % 1_000, step as i64)).unwrap();
        if step % 2_048 == 0 {
            writer.offer_snapshot();
        }
    }
    let last = writer.position().block();
    writer.close().unwrap();
    let block_of = |path: &std::path::PathBuf| path.file_stem()?.to_str()?.parse::<u64>().ok();
    let blocks =
        [vec![2], bus.files("snapshots").iter().filter_map(block_of).collect(), vec![last]];
    let blocks = blocks.concat();
    assert!(blocks.windows(2).all(|pair| pair[1] - pair[0] <= SPACING), "{blocks:?}");
    assert!(blocks.len() <= 12, "{blocks:?}");
    bus.assert_sound();
}

#[test]
fn small_tables_get_a_snapshot_after_a_few_megabytes_without_any_offer() {
    let bus = Fixture::with(Config::default());
    let (mut writer, table) = bus.holdings();
    let mut random = fastrand::Rng::with_seed(1);
    (0..400_000).for_each(|_| _ = writer.upsert(table, holding(1, random.i64(..))).unwrap());
    wait_until(|| !bus.files("snapshots").is_empty());
}

#[test]
fn a_segment_goes_when_it_grows_too_old_beside_an_idle_writer() {
    let bus = Fixture::with(Config::default().with(|config| config.retention_age = Some(DAY)));
    drop(bus.holdings());
    let segment = &bus.files("segments")[0];
    let _idle = bus.writer();
    let nearly_too_old = SystemTime::now() - DAY + Duration::from_millis(500);
    fs::File::options().write(true).open(segment).unwrap().set_modified(nearly_too_old).unwrap();
    wait_until(|| !segment.exists());
}
