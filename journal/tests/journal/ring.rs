use std::thread;

use deltabus_journal::{
    Error, MAX_BLOCK_BYTES, ReaderOptions, Start, Wait, Waiter, WhenFull, WriterOptions,
};

use crate::fixture::{Fixture, drain, tiny, try_drain, write};

fn failing() -> WriterOptions {
    WriterOptions::default().when_full(WhenFull::Fail)
}

#[test]
fn each_reader_has_its_own_cursor() {
    let bus = Fixture::new(tiny().ring_bytes(1 << 16).memory_only());
    let mut writer = bus.writer();
    let mut early = bus.reader();
    let mut late = bus.reader();
    write(&mut writer, 10);
    assert_eq!(drain(&mut early), 1..11);
    let mut joined = bus.reader_from(Start::Now);
    write(&mut writer, 5);
    assert_eq!([&mut early, &mut late, &mut joined].map(drain), [11..16, 1..16, 11..16]);
}

#[test]
fn a_commit_time_never_goes_back() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    [50, 20, 60].into_iter().for_each(|time| writer.append(time, &[]).unwrap());
    drop(writer);
    bus.writer().append(10, &[]).unwrap();
    let mut reader = bus.reader();
    let times: Vec<_> = std::iter::from_fn(|| Some(reader.read().unwrap()?.time_ns)).collect();
    assert_eq!(times, [50, 50, 60, 60]);
}

#[test]
fn a_lapped_reader_of_a_memory_only_bus_learns_the_size_of_the_gap() {
    let bus = Fixture::new(tiny().memory_only());
    let mut writer = bus.writer();
    let mut reader = bus.reader();
    write(&mut writer, 2);
    assert_eq!(drain(&mut reader), 1..3);
    write(&mut writer, 100);
    for _ in 0..2 {
        let error = try_drain(&mut reader).unwrap_err();
        assert!(matches!(error, Error::Lapped { first: 3, missed: 100, .. }), "{error}");
    }
}

#[test]
fn a_memory_only_reader_is_told_of_a_writer_that_came_and_went_unseen() {
    let bus = Fixture::new(tiny().memory_only());
    let mut reader = bus.reader();
    write(&mut bus.writer(), 3);
    let _second = bus.writer();
    assert!(matches!(reader.read(), Err(Error::Lapped { first: 1, missed: 3, .. })));
}

#[test]
fn a_memory_only_history_ends_with_its_writer() {
    let bus = Fixture::new(tiny().memory_only());
    let mut writer = bus.writer();
    let mut reader = bus.reader();
    write(&mut writer, 2);
    drop(writer);
    assert_eq!(drain(&mut reader), 1..3);
    let mut waiting = bus.reader();

    let mut writer = bus.writer();
    write(&mut writer, 2);
    for _ in 0..2 {
        assert!(matches!(reader.read(), Err(Error::HistoryEnded { .. })));
    }
    assert_eq!(drain(&mut waiting), 3..5);
}

#[test]
fn a_full_ring_refuses_a_block_until_the_gating_reader_moves() {
    let bus = Fixture::new(tiny().memory_only());
    let mut writer = bus.writer_with(&failing());
    let mut reader = bus.gating_reader();
    (0..15).for_each(|i| writer.append(0, &[i]).unwrap());
    assert!(matches!(writer.append(0, &[7; 10]), Err(Error::RingFull { .. })));
    assert_eq!(writer.position().block(), 15);

    assert_eq!(reader.read().unwrap().unwrap().payload, [0]);
    writer.append(0, &[8; 10]).unwrap();
    (1..15).for_each(|i| assert_eq!(reader.read().unwrap().unwrap().payload, [i]));
    assert_eq!(reader.read().unwrap().unwrap().payload, [8; 10]);
}

#[test]
fn a_gating_reader_gates_a_writer_that_opens_after_it() {
    let bus = Fixture::new(tiny().memory_only());
    let reader = bus.gating_reader();
    let mut writer = bus.writer_with(&failing());
    (0..16).for_each(|i| writer.append(0, &[i]).unwrap());
    assert!(matches!(writer.append(0, &[]), Err(Error::RingFull { .. })));
    drop(reader);
    writer.append(0, &[]).unwrap();
}

#[test]
fn a_block_larger_than_the_ring_waits_even_if_the_writer_fails_when_full() {
    let bus = Fixture::new(tiny().memory_only());
    let mut writer = bus.writer_with(&failing());
    let mut reader = bus.gating_reader();
    let large: Vec<u64> = (0..20_000).collect();
    thread::scope(|scope| {
        scope.spawn(|| writer.append(0, &large).unwrap());
        while !reader.advance().unwrap() {
            thread::yield_now();
        }
        assert_eq!(reader.current().payload, large);
    });
}

#[test]
fn a_block_over_the_limit_is_refused() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    let refused = writer.append(0, &vec![0; MAX_BLOCK_BYTES / 8 + 1]);
    assert!(matches!(refused, Err(Error::BlockTooLarge { .. })));
    write(&mut writer, 1);
    assert_eq!(drain(&mut bus.reader()), 1..2);
}

#[test]
fn gating_readers_miss_nothing_with_any_wait() {
    const BLOCKS: u64 = 20_000;
    for wait in [Wait::Spin, Wait::Yield, Wait::Sleep] {
        let bus = Fixture::new(tiny().ring_bytes(1 << 18).memory_only());
        let readers = [bus.gating_reader(), bus.gating_reader()];
        let mut writer = bus.writer_with(&WriterOptions::default().when_full(WhenFull::Wait(wait)));
        thread::scope(|scope| {
            for mut reader in readers {
                scope.spawn(move || {
                    let mut waiter = Waiter::new(wait);
                    while reader.position().block() < BLOCKS {
                        waiter.after(drain(&mut reader).count());
                    }
                });
            }
            write(&mut writer, BLOCKS);
        });
    }
}

#[test]
fn gating_readers_are_limited_and_others_are_not() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    let _gating: Vec<_> = (0..30).map(|_| bus.gating_reader()).collect();
    let refused = bus.partition.reader(&ReaderOptions::default().gating());
    assert!(matches!(refused, Err(Error::TooManyGatingReaders { limit: 30, .. })));

    let mut readers: Vec<_> = (0..230).map(|_| bus.reader()).collect();
    write(&mut writer, 1);
    assert!(readers.iter_mut().all(|reader| drain(reader) == (1..2)));
}

#[test]
fn status_shows_each_readers_lag() {
    let bus = Fixture::new(tiny().ring_bytes(1 << 16));
    let mut writer = bus.writer();
    let mut gating = bus.partition.reader(&ReaderOptions::default().gating().name("risk")).unwrap();
    let watching = bus.reader();
    write(&mut writer, 9);
    gating.read().unwrap();

    let readers = || bus.partition.status().unwrap().readers;
    let shown: Vec<_> = readers().into_iter().map(|r| (r.name, r.gating, r.block, r.lag)).collect();
    assert_eq!(shown, [("risk".into(), true, 1, 8), (String::new(), false, 0, 9)]);
    drop((gating, watching));
    assert!(readers().is_empty());
}
