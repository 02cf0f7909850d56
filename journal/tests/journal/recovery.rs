//! One test for each row of the table in `src/recovery.rs`.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use deltabus_journal::{
    Config, Error, Reader, ReaderOptions, ShadowReplica, Start, WhenDiskFails, Writer,
    WriterOptions,
};

use crate::fixture::{Fixture, drain, files, tiny, try_drain, wait_until, write};

/// A partition's files and its ring at one instant, which is what a killed writer leaves.
struct Remains(Vec<(PathBuf, Vec<u8>)>);

impl Remains {
    fn of(paths: Vec<PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect())
    }

    fn put_back(&self) {
        self.0.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
}

fn make_durable(writer: &Writer) {
    wait_until(|| writer.wait_durable(writer.position()).is_ok());
}

/// Leaves the bus as if its writer had died with its files as `disk` has them, and its ring as now.
fn die(bus: &Fixture, writer: Writer, disk: &Remains) {
    let ring = Remains::of(bus.ring_files());
    drop(writer);
    files(bus.partition.path()).into_iter().for_each(|path| fs::remove_file(path).unwrap());
    disk.put_back();
    ring.put_back();
}

/// A bus whose writer died with 5 blocks durable, and `more` in its ring alone.
fn crashed(config: Config, more: u64) -> Fixture {
    let bus = Fixture::new(config.ring_bytes(4 << 10));
    let mut writer = bus.writer();
    write(&mut writer, 5);
    if bus.partition.config().archive {
        make_durable(&writer);
    }
    let disk = Remains::of(files(bus.partition.path()));
    write(&mut writer, more);
    die(&bus, writer, &disk);
    bus
}

fn lose_ring(bus: &Fixture) {
    fs::remove_file(&bus.ring_files()[0]).unwrap();
}

/// Recovers, and checks that the history ends with `last` and goes on from there.
fn recovers_to(bus: &Fixture, last: u64) {
    let mut writer = bus.writer();
    assert_eq!((writer.position().block(), writer.durable()), (last, last));
    write(&mut writer, 2);
    writer.close().unwrap();
    assert_eq!(drain(&mut bus.reader()), 1..last + 3);
    assert!(bus.ring_files().is_empty());
}

/// Checks that recovery names the segment, and changes nothing.
fn is_refused(bus: &Fixture) {
    let state = || Remains::of([bus.segments(), bus.ring_files()].concat()).0;
    let before = state();
    let error = bus.partition.claim().unwrap_err();
    assert!(matches!(&error, Error::Damaged { path, .. } if *path == bus.segments()[0]), "{error}");
    assert!(state() == before);
}

#[test]
fn the_rings_blocks_follow_a_sound_archive() {
    recovers_to(&crashed(tiny(), 4), 9);
}

#[test]
fn the_epoch_ends_with_its_archive_if_the_ring_has_vanished() {
    let bus = crashed(tiny(), 4);
    lose_ring(&bus);
    assert_eq!(drain(&mut bus.reader()), 1..6);
    recovers_to(&bus, 5);
}

#[test]
fn a_standby_saves_a_ring_that_has_vanished() {
    let bus = crashed(tiny(), 4);
    let mut reader = bus.reader();
    drain(&mut reader);
    lose_ring(&bus);
    drop(bus.partition.claim_as(&Counter(Arc::new(reader.into()))).unwrap());
    recovers_to(&bus, 9);
}

#[test]
fn an_archive_that_ends_before_a_snapshot_is_an_error_even_without_the_note() {
    let bus = crashed(tiny(), 0);
    bus.partition
        .snapshots()
        .draft()
        .unwrap()
        .commit(bus.partition.positions().of(5).unwrap(), 5)
        .unwrap();
    lose_ring(&bus);
    fs::remove_file(bus.partition.path().join("durable")).unwrap();
    let bytes = fs::read(&bus.segments()[0]).unwrap();
    fs::write(&bus.segments()[0], &bytes[..bytes.len() - 1]).unwrap();
    is_refused(&bus);
}

#[test]
fn a_segment_that_is_cut_short_before_another_is_an_error_even_without_the_note() {
    let bus = Fixture::new(tiny().with(|config| config.segment_bytes = 1));
    let mut writer = bus.writer();
    for _ in 0..3 {
        write(&mut writer, 1);
        make_durable(&writer);
    }
    die(&bus, writer, &Remains::of(files(bus.partition.path())));
    lose_ring(&bus);
    fs::remove_file(bus.partition.path().join("durable")).unwrap();
    assert_eq!(drain(&mut bus.reader()), 1..4);

    let middle = &bus.segments()[1];
    let bytes = fs::read(middle).unwrap();
    fs::write(middle, &bytes[..bytes.len() - 1]).unwrap();
    let error = try_drain(&mut bus.reader()).unwrap_err();
    assert!(matches!(&error, Error::Damaged { path, .. } if path == middle), "{error}");
}

#[test]
fn a_chunk_that_counts_a_block_too_many_is_an_error() {
    let bus = Fixture::new(tiny());
    let mut writer = bus.writer();
    writer.append(0, &[9; 13]).unwrap();
    make_durable(&writer);
    die(&bus, writer, &Remains::of(files(bus.partition.path())));
    lose_ring(&bus);
    fs::remove_file(bus.partition.path().join("durable")).unwrap();

    // The last chunk's header gets the next block number, and a checksum to match. The archiver
    // may have given the block's first line a chunk of its own.
    let mut bytes = fs::read(&bus.segments()[0]).unwrap();
    let stored = u32::from_le_bytes(*bytes[48 + 52..].first_chunk().unwrap()) as usize;
    let at = Some(48 + 64 + stored).filter(|&next| next < bytes.len()).unwrap_or(48);
    bytes[at + 24] += 1;
    let checksum = crc32fast::hash(&[&bytes[16..24], &bytes[at..at + 60]].concat());
    bytes[at + 60..at + 64].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&bus.segments()[0], bytes).unwrap();

    let mut reader = bus.reader();
    let outcome = (0..9).try_for_each(|_| {
        reader.read().map(|block| assert!(block.is_none_or(|block| block.payload == [9; 13])))
    });
    // A header that counts more blocks than lines is a torn tail, and publishes nothing.
    assert!(outcome.is_err() || bus.partition.positions().published().unwrap() == 0, "{outcome:?}");
}

#[test]
fn a_torn_tail_is_cut() {
    for has_ring in [true, false] {
        let bus = crashed(tiny(), 4);
        let bytes = fs::read(&bus.segments()[0]).unwrap();
        fs::write(&bus.segments()[0], [&bytes[..], &bytes[48..150]].concat()).unwrap();
        if !has_ring {
            lose_ring(&bus);
        }
        recovers_to(&bus, if has_ring { 9 } else { 5 });
    }
}

#[test]
fn an_archive_that_ends_before_the_durable_position_is_an_error() {
    for has_ring in [true, false] {
        let bus = crashed(tiny(), 0);
        let bytes = fs::read(&bus.segments()[0]).unwrap();
        fs::write(&bus.segments()[0], &bytes[..bytes.len() - 1]).unwrap();
        if !has_ring {
            lose_ring(&bus);
        }
        is_refused(&bus);
    }
}

#[test]
fn an_archive_that_ends_before_the_rings_oldest_line_is_an_error() {
    is_refused(&crashed(tiny(), 100));
}

/// Stands in for a replica: its snapshot is the number of its last block.
struct Counter(Arc<Mutex<Reader>>);

impl ShadowReplica for Counter {
    fn snapshot(&self, take: &mut dyn FnMut(&Reader, i64) -> bool) -> Option<Vec<Vec<u64>>> {
        let reader = self.0.lock().unwrap();
        take(&reader, reader.position().block() as i64)
            .then(|| vec![vec![reader.position().block()]])
    }
}

/// A writer that has published up to block 105 past a disk that failed after block 5, and a way to
/// mend the disk. Until then a file lies where the snapshots belong, so the gap cannot be covered.
fn past_a_failed_disk() -> (Fixture, Writer, impl FnOnce()) {
    let bus = Fixture::new(tiny().ring_bytes(4 << 10).with(|config| {
        config.when_disk_fails = WhenDiskFails::Publish;
        config.segment_bytes = 1;
    }));
    let mut claim = bus.partition.claim().unwrap();
    let reader = bus.partition.reader(&ReaderOptions::default().shadow()).unwrap();
    let reader = Arc::new(Mutex::new(reader));
    claim.set_shadow(Box::new(Counter(Arc::clone(&reader))));
    let mut writer = claim.begin(&WriterOptions::default()).unwrap();
    write(&mut writer, 5);
    make_durable(&writer);

    let segments = bus.partition.path().join("segments");
    let aside = bus.scratch.path().join("aside");
    let snapshots = bus.partition.path().join("snapshots");
    drain(&mut reader.lock().unwrap());
    fs::rename(&segments, &aside).unwrap();
    fs::remove_dir(&snapshots).unwrap();
    fs::write(&snapshots, "").unwrap();
    for _ in 0..100 {
        write(&mut writer, 1);
        drain(&mut reader.lock().unwrap());
    }
    assert_eq!(writer.durable(), 5);
    fs::rename(aside, segments).unwrap();
    (bus, writer, move || fs::remove_file(snapshots).unwrap())
}

#[test]
fn the_epoch_ends_with_its_archive_if_its_writer_died_past_a_failed_disk() {
    let (bus, writer, mend) = past_a_failed_disk();
    let disk = Remains::of(files(bus.partition.path()));
    let mut reader = bus.reader_from(Start::Now);
    die(&bus, writer, &disk);
    mend();
    recovers_to(&bus, 5);
    assert!(matches!(reader.writer_state().and(reader.advance()), Err(Error::HistoryEnded { .. })));
}

#[test]
fn a_standby_covers_the_gap_of_a_writer_that_died_past_a_failed_disk() {
    let (bus, writer, mend) = past_a_failed_disk();
    let disk = Remains::of(files(bus.partition.path()));
    die(&bus, writer, &disk);
    mend();
    let standby = Counter(Arc::new(bus.reader_from(Start::Now).into()));
    assert_eq!(bus.partition.claim_as(&standby).unwrap().last_block(), 105);
    assert_eq!(bus.partition.positions().gaps().unwrap(), [(6, 105)]);
    assert_eq!(bus.partition.snapshots().list().unwrap()[0].block, 105);
}

#[test]
fn a_snapshot_whose_gap_was_never_recorded_is_removed() {
    let (bus, writer, mend) = past_a_failed_disk();
    let mut disk = Remains::of(files(bus.partition.path()));
    disk.0.retain(|(path, _)| !path.ends_with("snapshots"));
    mend();
    make_durable(&writer);
    disk.0.extend(Remains::of(files(&bus.partition.path().join("snapshots"))).0);
    die(&bus, writer, &disk);
    recovers_to(&bus, 5);
    assert!(bus.partition.snapshots().list().unwrap().is_empty());
}

#[test]
fn a_named_reader_that_read_blocks_which_were_lost_is_told_once_and_goes_on_after_the_rest() {
    let bus = crashed(tiny(), 4);
    let named = ReaderOptions::default().resume("audit");
    let mut reader = bus.partition.reader(&named).unwrap();
    assert_eq!(drain(&mut reader), 1..10);
    reader.store_position().unwrap();
    drop(reader);
    lose_ring(&bus);
    recovers_to(&bus, 5);
    assert_eq!(bus.partition.named_readers().list().unwrap()[0].1.to_string(), "p:1:5");
    assert!(matches!(bus.partition.reader(&named), Err(Error::Rewound { to: 5, .. })));
    assert_eq!(drain(&mut bus.partition.reader(&named).unwrap()), 6..8);
}

#[test]
fn a_recorded_gap_gets_the_segment_that_follows_it() {
    let (bus, mut writer, mend) = past_a_failed_disk();
    mend();
    make_durable(&writer);
    assert_eq!(bus.partition.positions().gaps().unwrap(), [(6, 105)]);
    let mut disk = Remains::of(files(bus.partition.path()));
    let unwritten = [bus.segments().pop().unwrap(), bus.partition.path().join("durable")];
    disk.0.retain(|(path, _)| !unwritten.contains(path));
    write(&mut writer, 3);
    die(&bus, writer, &disk);

    assert_eq!(bus.writer().position().block(), 108);
    assert_eq!(drain(&mut bus.reader_from(Start::Snapshot)), 106..109);
    let gone = try_drain(&mut bus.reader()).unwrap_err();
    assert!(matches!(gone, Error::Gone { block: 6, oldest } if oldest.block() == 106), "{gone}");
}

#[test]
fn a_memory_only_epoch_ends_after_the_rings_last_block() {
    let bus = crashed(tiny().memory_only(), 4);
    let mut reader = bus.reader();
    assert_eq!(bus.partition.claim().unwrap().last_block(), 9);
    assert_eq!(drain(&mut reader), 1..10);
}
