//! A live writer's ring, segment or bus is removed under it.

use std::fs;
use std::time::{Duration, Instant};

use deltabus_journal::{
    Config, Error, ReaderOptions, Start, Wait, Waiter, WhenFull, Writer, WriterOptions,
};

use crate::fixture::{Fixture, drain, payload, tiny, wait_until, write};
use crate::processes::{Process, begin, other_process, ready};

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// Removes the ring's file, and waits until there is one again.
fn remove_ring(bus: &Fixture) {
    let ring = bus.ring_files().remove(0);
    fs::remove_file(&ring).unwrap();
    wait_until(|| ring.exists());
}

fn first_refusal(writer: &mut Writer) -> Error {
    loop {
        let number = writer.position().block() + 1;
        match writer.append(number as i64, &payload(number)) {
            Ok(()) => std::thread::sleep(Duration::from_millis(1)),
            Err(error) => return error,
        }
    }
}

#[test]
fn an_idle_writers_ring_comes_back_with_its_blocks_and_its_gates() {
    for config in [tiny(), tiny().memory_only()] {
        let bus = Fixture::new(config.ring_bytes(4 << 10));
        let mut writer = bus.writer_with(&WriterOptions::default().when_full(WhenFull::Fail));
        let mut gating = bus.gating_reader();
        let mut watching = bus.reader();
        write(&mut writer, 3);
        assert_eq!(drain(&mut watching), 1..4);
        remove_ring(&bus);
        remove_ring(&bus);
        let mut late = bus.reader();
        assert_eq!(drain(&mut late), 1..4);

        assert!(matches!(first_refusal(&mut writer), Error::RingFull { .. }));
        let end = writer.position().block() + 1;
        assert_eq!([&mut gating, &mut watching, &mut late].map(drain), [1..end, 4..end, 4..end]);
        assert!(!gating.is_dormant() && !watching.is_dormant());
        assert_eq!(bus.partition.status().unwrap().readers.len(), 3);
        writer.close().unwrap();
        assert!(bus.ring_files().is_empty());
    }
}

#[test]
fn a_ring_comes_back_even_if_its_directory_was_removed() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    let mut idle = bus.reader();
    let ring = bus.ring_files().remove(0);
    fs::remove_dir_all(bus.rings.path()).unwrap();
    wait_until(|| ring.exists());
    write(&mut writer, 100);
    writer.close().unwrap();
    assert_eq!(drain(&mut idle), 1..101);
}

#[test]
fn a_busy_writer_whose_ring_was_removed_loses_no_block_when_it_is_killed() {
    other_process(|partition| {
        let mut writer = begin(&partition);
        ready();
        loop {
            write(&mut writer, 50);
            std::thread::sleep(Duration::from_micros(200));
        }
    });
    let bus = Fixture::new(Config::default().ring_bytes(64 << 10));
    let mut reader = bus.reader();
    for _ in 0..3 {
        let writer = Process::start(&bus);
        for _ in 0..2 {
            remove_ring(&bus);
            let mut joined = bus.reader_from(Start::Now);
            wait_until(|| joined.read().unwrap().is_some());
        }
        drop(writer);
        reader.look_again();
        let published = bus.partition.positions().published().unwrap();
        assert_eq!(drain(&mut reader).end - 1, published);
        assert_eq!(bus.writer().position().block(), published);
    }
    assert_eq!(drain(&mut bus.reader()).end - 1, reader.position().block());
}

#[test]
fn nobody_is_told_how_far_a_paused_writer_without_a_ring_has_published() {
    other_process(|partition| begin(&partition));
    let bus = Fixture::new(tiny());
    let writer = Process::start(&bus);
    writer.pause();
    fs::remove_file(&bus.ring_files()[0]).unwrap();
    assert!(matches!(bus.partition.positions().published(), Err(Error::RingMissing { .. })));
    assert!(bus.partition.status().unwrap().ring_missing);
    writer.resume();
    wait_until(|| !bus.partition.status().unwrap().ring_missing);
    assert_eq!(bus.partition.positions().published().unwrap(), 0);
}

#[test]
fn a_writer_whose_bus_is_moved_says_so_and_its_blocks_are_found_at_the_new_place() {
    for config in [tiny(), tiny().memory_only()] {
        let bus = Fixture::new(config);
        let mut writer = bus.writer();
        write(&mut writer, 1);
        let moved = bus.scratch.path().join("moved");
        fs::rename(bus.partition.directory().path(), &moved).unwrap();
        assert!(matches!(first_refusal(&mut writer), Error::Moved { .. }));
        let published = writer.position().block();
        assert!(matches!(writer.close(), Err(Error::Moved { .. })));

        let partition = deltabus_journal::Directory::open(moved).unwrap().partition("p").unwrap();
        assert_eq!(partition.claim().unwrap().last_block(), published);
        if partition.config().archive {
            let mut reader = partition.reader(&ReaderOptions::default()).unwrap();
            assert_eq!(drain(&mut reader), 1..published + 1);
        }
    }
}

#[test]
fn no_block_is_called_durable_in_a_segment_that_was_deleted() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    write(&mut writer, 1);
    writer.wait_durable(writer.position()).unwrap();
    let segment = bus.segments().remove(0);
    fs::remove_file(&segment).unwrap();
    assert!(matches!(first_refusal(&mut writer), Error::Moved { path } if path == segment));
    assert_eq!(writer.durable(), 1);
}

#[test]
fn idle_readers_go_on_with_the_next_writer_when_a_dead_ones_ring_was_removed() {
    other_process(|partition| begin(&partition));
    let bus = Fixture::new(tiny());
    let dying = Process::start(&bus);
    let [mut polling, mut spinning, mut sleeping] = [(); 3].map(|()| bus.reader());
    assert!(
        [&mut polling, &mut spinning, &mut sleeping].map(drain).iter().all(|new| new.is_empty())
    );
    drop(dying);
    fs::remove_file(&bus.ring_files()[0]).unwrap();
    let mut writer = bus.writer();
    write(&mut writer, 2);

    assert_eq!(drain(&mut polling), 1..3);
    for (reader, wait) in [(&mut spinning, Wait::Spin), (&mut sleeping, Wait::Sleep)] {
        assert!(Waiter::new(wait).wait(&mut [reader], Some(Instant::now() + PATIENCE)));
        assert_eq!(drain(reader), 1..3);
    }
}

#[test]
fn a_sleeping_reader_fails_when_the_bus_of_its_dead_writer_is_deleted() {
    other_process(|partition| begin(&partition));
    let bus = Fixture::new(tiny());
    let dying = Process::start(&bus);
    let mut reader = bus.reader();
    assert!(drain(&mut reader).is_empty());
    drop(dying);
    fs::remove_dir_all(bus.partition.directory().path()).unwrap();
    assert!(Waiter::new(Wait::Sleep).wait(&mut [&mut reader], Some(Instant::now() + PATIENCE)));
    assert!(matches!(reader.advance(), Err(Error::HistoryEnded { .. })));
}
