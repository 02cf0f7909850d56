use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;

use super::Disk;
use crate::archiver::appender::Appender;
use crate::archiver::syncer::Syncer;
use crate::disk::Operation;
use crate::manifest::{EpochName, Manifest};
use crate::ring::producer::Producer;
use crate::{
    Config, Dependency, Directory, Error, Partition, ReaderOptions, Repair, Result, Start, Writer,
    WriterOptions,
};

fn payload(block: u64) -> Vec<u64> {
    vec![block; (block * 7 % 23) as usize]
}

fn append(writer: &mut Writer) -> Result<()> {
    let block = writer.position().block() + 1;
    writer.append(block as i64, &payload(block))
}

fn open(disk: &Path, rings: &Path) -> Partition {
    let config = Config::default().ring_bytes(4 << 10).with(|config| {
        config.ring_directory = rings.into();
        config.segment_bytes = 400;
        config.sync_interval = Duration::from_micros(300);
        config.stall_timeout = Duration::from_secs(60);
    });
    Directory::open_with(disk.join("bus"), &config).unwrap().partition("p").unwrap()
}

fn take_snapshot(partition: &Partition, block: u64) {
    let mut snapshot = partition.snapshots().draft().unwrap();
    snapshot.write(&[block]).unwrap();
    snapshot.commit(partition.positions().of(block).unwrap(), 0).unwrap();
}

/// Checks every snapshot and every block that is kept, and gives the last block.
fn check(partition: &Partition) -> u64 {
    let snapshots = partition.snapshots().list().unwrap();
    let pruned = partition.positions().pruned().unwrap();
    assert!(pruned == 0 || snapshots.iter().any(|snapshot| snapshot.block >= pruned));
    for snapshot in &snapshots {
        assert_eq!(
            partition.snapshots().open(snapshot).unwrap().read().unwrap(),
            Some(&[snapshot.block][..])
        );
    }
    let mut reader = partition.reader(&ReaderOptions::default().start(Start::Oldest)).unwrap();
    while let Some(block) = reader.read().unwrap() {
        assert_eq!(
            (block.time_ns as u64, block.payload),
            (block.number, &payload(block.number)[..])
        );
    }
    assert!(snapshots.iter().all(|snapshot| snapshot.block <= reader.position().block()));
    reader.position().block()
}

/// Works until the power is cut, and gives the last block that was reported durable before that.
fn work(disk: &Disk, partition: &Partition, random: &mut Rng) -> u64 {
    let mut promised = 0;
    while disk.has_power() {
        let mut writer = partition.claim().unwrap().begin(&WriterOptions::default()).unwrap();
        while disk.has_power() && random.u8(..6) > 0 {
            (0..random.u8(..12)).for_each(|_| append(&mut writer).unwrap());
            if random.bool() {
                writer.wait_durable(writer.position()).unwrap();
            }
            let durable = writer.durable();
            if disk.has_power() {
                promised = durable;
            }
            if random.u8(..6) == 0 {
                take_snapshot(partition, durable);
                let maintenance = partition.maintenance().unwrap();
                maintenance.prune(random.u64(..=durable), false).unwrap();
                maintenance.prune_manifest(u64::MAX).unwrap();
            }
        }
        let last = writer.position().block();
        writer.close().unwrap();
        if disk.has_power() {
            promised = last;
        }
    }
    promised
}

/// `DELTABUS_SEEDS` changes the count of seeds.
#[test]
fn power_cuts_never_lose_a_durable_block() {
    let seeds = std::env::var("DELTABUS_SEEDS").map_or(10_000, |seeds| seeds.parse().unwrap());
    let cuts_after_a_promise = std::thread::scope(|scope| {
        let other = scope.spawn(|| cut_power(0..seeds / 2));
        cut_power(seeds / 2..seeds) + other.join().unwrap()
    });
    println!("{seeds} seeds, {cuts_after_a_promise} cuts after a promise");
    assert!(u64::from(cuts_after_a_promise) > seeds / 2);
}

/// Each seed cuts the power twice, so the second cut often falls in the recovery from the first. It tells how many
/// have cut it after a promise.
fn cut_power(seeds: std::ops::Range<u64>) -> u32 {
    let mut cuts_after_a_promise = 0;
    for seed in seeds {
        let scratch = TempDir::new_in("/dev/shm").unwrap();
        let mut random = Rng::with_seed(seed);
        let mut root = scratch.path().join("0");
        std::fs::create_dir(&root).unwrap();
        let mut promised = 0;
        for (boot, operations) in [("1", 130), ("2", 50)] {
            let disk = Disk::under(&root);
            disk.cut_power_after(random.usize(..operations));
            promised = work(&disk, &open(&root, scratch.path()), &mut random).max(promised);
            root = scratch.path().join(boot);
            disk.reboot_into(&root, &mut random);
            let last = check(&open(&root, scratch.path()));
            assert!(last >= promised, "seed {seed}");
        }
        cuts_after_a_promise += u32::from(promised > 0);
    }
    cuts_after_a_promise
}

struct Rig {
    disk: Disk,
    partition: Partition,
    scratch: TempDir,
}

impl Rig {
    fn new() -> Self {
        let scratch = TempDir::new_in("/dev/shm").unwrap();
        let root = scratch.path().join("disk");
        std::fs::create_dir(&root).unwrap();
        Self { disk: Disk::under(&root), partition: open(&root, scratch.path()), scratch }
    }

    fn writer(&self) -> Writer {
        self.partition.claim().unwrap().begin(&WriterOptions::default()).unwrap()
    }

    /// Makes the syncs of segments fail for as long as the flag is set.
    fn break_syncs(&self) -> Arc<AtomicBool> {
        let broken = Arc::new(AtomicBool::new(true));
        let is_broken = Arc::clone(&broken);
        self.disk.set_fault(move |path, operation| match operation {
            Operation::Sync(_)
                if is_broken.load(SeqCst) && path.extension() == Some("segment".as_ref()) =>
            {
                Err(io::Error::from_raw_os_error(libc::EIO))
            }
            _ => Ok(()),
        });
        broken
    }

    fn last_block_after_power_cut(&self) -> u64 {
        let root = self.scratch.path().join("rebooted");
        self.disk.reboot_into(&root, &mut Rng::with_seed(1));
        check(&open(&root, self.scratch.path()))
    }

    /// Writes four epochs of one block, each with a snapshot.
    fn with_four_epochs() -> Self {
        let rig = Self::new();
        for block in 1..=4 {
            let mut writer = rig.writer();
            append(&mut writer).unwrap();
            writer.close().unwrap();
            take_snapshot(&rig.partition, block);
        }
        rig
    }

    /// Checks that no power cut leaves any segments and snapshots but those of these blocks.
    fn assert_only_files_of(&self, in_segments: &[u64], in_snapshots: &[u64]) {
        for seed in 0..30 {
            let root = self.scratch.path().join(seed.to_string());
            self.disk.reboot_into(&root, &mut Rng::with_seed(seed));
            let partition = open(&root, self.scratch.path());
            let segments = partition.archive().segments().unwrap().into_iter();
            let snapshots = partition.snapshots().list().unwrap().into_iter();
            assert_eq!(segments.map(|segment| segment.base + 1).collect::<Vec<_>>(), in_segments);
            assert_eq!(snapshots.map(|snapshot| snapshot.block).collect::<Vec<_>>(), in_snapshots);
            check(&partition);
        }
    }
}

#[test]
fn a_power_cut_brings_back_no_file_of_an_epoch_that_the_manifest_has_forgotten() {
    let rig = Rig::with_four_epochs();
    let maintenance = rig.partition.maintenance().unwrap();
    maintenance.prune(3, false).unwrap();
    maintenance.prune_manifest(u64::MAX).unwrap();
    assert!(rig.partition.manifest().unwrap().epochs[0].is_stub());
    rig.assert_only_files_of(&[4], &[3, 4]);
}

#[test]
fn a_power_cut_brings_back_no_file_that_a_repair_has_set_aside() {
    let rig = Rig::with_four_epochs();
    let repair = Repair { end: Some((2, 2)), snapshots: vec![1], ..Repair::default() };
    rig.partition.maintenance().unwrap().repair(&repair).unwrap();
    rig.assert_only_files_of(&[1, 2], &[2]);
}

#[test]
fn what_a_failed_sync_covered_is_written_again_before_it_counts() {
    let rig = Rig::new();
    let mut writer = rig.writer();
    let broken = rig.break_syncs();
    append(&mut writer).unwrap();
    assert!(matches!(writer.wait_durable(writer.position()), Err(Error::DiskUnavailable { .. })));
    assert!(matches!(append(&mut writer), Err(Error::DiskUnavailable { .. })));
    assert_eq!((writer.durable(), rig.partition.status().unwrap().durable), (0, 0));

    broken.store(false, SeqCst);
    while writer.wait_durable(writer.position()).is_err() {}
    assert_eq!(rig.last_block_after_power_cut(), 1);
}

/// Tells of each sync that overlaps with appending, and holds it until it is sent whether it fails.
fn control_overlapped_syncs(rig: &Rig) -> (mpsc::Receiver<()>, mpsc::Sender<bool>) {
    let (begins, begun) = mpsc::channel();
    let (verdicts, verdict) = mpsc::channel();
    let verdict = Mutex::new(verdict);
    rig.disk.set_fault(move |_, operation| {
        let is_overlapped = matches!(operation, Operation::Sync(_))
            && std::thread::current().name() == Some("deltabus-sync");
        match is_overlapped && begins.send(()).is_ok() && verdict.lock().unwrap().recv() == Ok(true)
        {
            true => Err(io::Error::from_raw_os_error(libc::EIO)),
            false => Ok(()),
        }
    });
    (begun, verdicts)
}

#[test]
fn a_sync_that_overlaps_with_appending_covers_only_what_came_before_it_and_may_fail() {
    for fails in [false, true] {
        let rig = Rig::new();
        let large = rig.partition.config().clone().with(|config| config.segment_bytes = 1 << 20);
        let directory = Directory::open_with(rig.partition.directory().path(), &large).unwrap();
        let partition = directory.partition("p").unwrap();
        rig.writer().close().unwrap();
        let (begun, verdicts) = control_overlapped_syncs(&rig);

        // This thread is the archiver, of an epoch that it adds to the manifest.
        let mut manifest = Manifest::read(partition.folder()).unwrap();
        let epoch = manifest.next(EpochName { number: 2, id: 2 }, false).unwrap();
        manifest.epochs.push(epoch);
        manifest.write(partition.folder()).unwrap();
        let ring = partition.create_ring(&epoch, 4 << 10, |_| {}).unwrap();
        let mut producer = Producer::new(ring.clone());
        let appender = Appender::new(&partition, epoch, 0, None).unwrap();
        let mut appender = appender.with_syncer(Syncer::start(&Default::default()).unwrap());
        let mut publish = |block: u64| producer.stream(block, &payload(block), |_| unreachable!());

        publish(1);
        appender.append(&ring, |_, _| true).unwrap();
        assert!(appender.begin_sync().unwrap());
        begun.recv().unwrap();
        publish(2);
        verdicts.send(fails).unwrap();
        let mut failures = 0;
        while appender.durable() == 0 || appender.progress().mark.block < 2 {
            failures += u32::from(appender.append(&ring, |_, _| true).is_err());
        }
        assert_eq!(failures, u32::from(fails));
        assert!(fails || appender.durable() == 1);
        appender.sync().unwrap();
        assert_eq!(appender.durable(), 2);
        assert_eq!(rig.last_block_after_power_cut(), 2);
    }
}

#[test]
fn the_next_writer_does_not_trust_a_sync_that_failed_before_it() {
    let rig = Rig::new();
    let mut writer = rig.writer();
    let broken = rig.break_syncs();
    append(&mut writer).unwrap();
    assert!(writer.close().is_err());

    broken.store(false, SeqCst);
    assert_eq!(rig.writer().durable(), 1);
    assert_eq!(rig.last_block_after_power_cut(), 1);
}

#[test]
fn a_stalled_disk_refuses_changes_until_it_moves_again() {
    let rig = Rig::new();
    let impatient = rig
        .partition
        .config()
        .clone()
        .with(|config| config.stall_timeout = Duration::from_millis(200));
    Directory::open_with(rig.partition.directory().path(), &impatient).unwrap();
    let mut writer = rig.writer();
    let stall = Arc::new(Mutex::new(()));
    let stalled = stall.lock().unwrap();
    let waits = Arc::clone(&stall);
    rig.disk.set_fault(move |_, _| waits.lock().map(drop).map_err(|_| io::ErrorKind::Other.into()));

    let refusal = std::iter::repeat_with(|| append(&mut writer)).find_map(Result::err).unwrap();
    assert!(matches!(refusal, Error::DiskUnavailable { .. }), "{refusal}");
    assert!(rig.partition.status().unwrap().disk_failing);
    drop(stalled);
    while writer.position().block() < 100 {
        let _ = append(&mut writer);
    }
    writer.close().unwrap();
    assert_eq!(rig.last_block_after_power_cut(), 100);
}

/// The source never syncs, as if it were paused, so each of its blocks that is durable has been rescued.
#[test]
fn power_cuts_never_leave_a_block_without_the_rescued_one_that_it_depends_on() {
    let mut cuts_after_a_promise = 0;
    for seed in 0..400 {
        let rig = Rig::new();
        let mut random = Rng::with_seed(seed);
        let configure = |sync_interval, stall_timeout| {
            let config = Config { sync_interval, stall_timeout, ..rig.partition.config().clone() };
            Directory::open_with(rig.partition.directory().path(), &config).unwrap()
        };
        configure(Duration::MAX, Duration::MAX);
        let mut source = rig.writer();
        let derived = configure(Duration::ZERO, Duration::from_millis(1)).partition("q").unwrap();
        let mut writer = derived.claim().unwrap().begin(&WriterOptions::default()).unwrap();
        rig.disk.cut_power_after(random.usize(..60));
        let mut promised = 0;
        while rig.disk.has_power() {
            (0..random.u8(1..4)).for_each(|_| append(&mut source).unwrap());
            while writer.append(0, &Dependency::of(source.position()).words()).is_err() {}
            while writer.wait_durable(writer.position()).is_err() {}
            if rig.disk.has_power() {
                promised = source.position().block();
            }
        }
        cuts_after_a_promise += u32::from(promised > 0);

        let root = rig.scratch.path().join("rebooted");
        rig.disk.reboot_into(&root, &mut random);
        let source = open(&root, rig.scratch.path());
        let derived = source.directory().partition("q").unwrap();
        let mut reader = derived.reader(&ReaderOptions::default()).unwrap();
        let mut needed = 0;
        while let Some(block) = reader.read().unwrap() {
            needed = Dependency::all_in(block.payload).next().unwrap().block();
        }
        let last = check(&source);
        assert!(last >= needed && needed >= promised, "seed {seed}");
        assert_eq!((source.claim().unwrap().last_block(), check(&source)), (last, last));
    }
    assert!(cuts_after_a_promise > 100, "{cuts_after_a_promise}");
}

#[test]
fn a_segment_whose_start_has_failed_is_started_again() {
    let rig = Rig::new();
    let mut writer = rig.writer();
    append(&mut writer).unwrap();
    writer.wait_durable(writer.position()).unwrap();
    let has_failed = Arc::new(AtomicBool::new(false));
    let failed = Arc::clone(&has_failed);
    rig.disk.set_fault(move |path, operation| match operation {
        Operation::Sync(_) if path.ends_with("segments") && !failed.swap(true, SeqCst) => {
            Err(io::Error::from_raw_os_error(libc::EIO))
        }
        _ => Ok(()),
    });
    while writer.position().block() < 100 {
        let _ = append(&mut writer);
    }
    while writer.wait_durable(writer.position()).is_err() {}
    assert!(has_failed.load(SeqCst));
    assert_eq!(rig.last_block_after_power_cut(), 100);
}

#[test]
fn power_cuts_leave_a_long_catalog_with_every_part_that_was_stored() {
    const FIRST_BYTES: usize = 20 << 10;
    for seed in 0..300 {
        let rig = Rig::new();
        let mut random = Rng::with_seed(seed);
        let writer = rig.writer();
        writer.claim().store_catalog(&[7; FIRST_BYTES]).unwrap();
        rig.disk.cut_power_after(random.usize(..30));
        let mut promised = 0;
        while rig.disk.has_power() {
            writer.claim().extend_catalog(&[7; 100]).unwrap();
            promised += usize::from(rig.disk.has_power());
        }
        let root = rig.scratch.path().join("rebooted");
        rig.disk.reboot_into(&root, &mut random);
        let content = open(&root, rig.scratch.path()).catalog(|bytes| Some(bytes.to_vec()));
        let is_whole = |parts| content.clone().unwrap() == Some(vec![7; FIRST_BYTES + 100 * parts]);
        assert!(is_whole(promised) || is_whole(promised + 1), "seed {seed}");
    }
}
