//! Attaching in the middle of a long history.

use std::fs;
use std::path::PathBuf;

use deltabus_journal::{Directory, Start};

use crate::fixture::{Fixture, drain, files, payload, tiny, write};

/// A closed bus with a chunk for each block.
fn chunks(count: u64, segment_bytes: u64) -> Fixture {
    let bus = Fixture::new(tiny().with(|config| config.segment_bytes = segment_bytes));
    let mut writer = bus.writer();
    for _ in 0..count {
        write(&mut writer, 1);
        writer.wait_durable(writer.position()).unwrap();
    }
    bus
}

fn hints(bus: &Fixture) -> Vec<PathBuf> {
    files(&bus.partition.path().join("hints"))
}

/// The system calls that read and the bytes that they give, while this thread does `work`.
fn reads(work: impl FnOnce()) -> [u64; 2] {
    let counts = || {
        let text = fs::read_to_string("/proc/thread-self/io").unwrap();
        ["syscr: ", "rchar: "].map(|name| {
            text.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse::<u64>().unwrap()
        })
    };
    let before = counts();
    work();
    let after = counts();
    [after[0] - before[0], after[1] - before[1]]
}

fn finds(bus: &Fixture, block: u64) {
    let position = bus.partition.archive().position_at(block as i64).unwrap();
    assert_eq!(position.block(), block);
    assert_eq!(
        bus.reader_from(Start::At(position)).read().unwrap().unwrap().payload,
        payload(block)
    );
}

#[test]
fn a_block_or_a_time_is_found_without_walking_its_segment() {
    let bus = chunks(1_000, 1 << 20);
    for block in [1, 500, 999] {
        let [calls, _] = reads(|| finds(&bus, block));
        assert!(calls < 150, "{calls} reads for block {block}");
    }
}

#[test]
fn hints_that_are_wrong_or_missing_change_no_result() {
    let bus = chunks(100, 8 << 10);
    let mut random = fastrand::Rng::with_seed(3);
    let sound: Vec<_> =
        hints(&bus).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    assert!(sound.len() > 1);
    for round in 0..6 {
        (1..=100).for_each(|block| finds(&bus, block));
        for (bytes, path) in &sound {
            let wrong = match round {
                0 => bytes.chunks(8).rev().flatten().copied().collect(),
                1 => bytes[..bytes.len() - 3].to_vec(),
                2 => vec![0xff; 64],
                3 => (0..99).flat_map(|_| random.u64(..9_000).to_le_bytes()).collect(),
                _ => sound[0].0.clone(),
            };
            fs::write(path, wrong).unwrap();
        }
    }
    fs::remove_dir_all(bus.partition.path().join("hints")).unwrap();
    (1..=100).for_each(|block| finds(&bus, block));
}

#[test]
fn hints_go_where_their_segments_go() {
    let bus = chunks(200, 8 << 10);
    let before = hints(&bus);
    let copy = bus.scratch.path().join("copy");
    bus.partition.directory().backup(&copy).unwrap();
    let copy = Directory::open_existing(copy).unwrap().partition("p").unwrap();
    assert_eq!(files(&copy.path().join("hints")).len(), before.len());

    let mut snapshot = bus.partition.snapshots().draft().unwrap();
    snapshot.write(&[0]).unwrap();
    snapshot.commit(bus.partition.positions().of(100).unwrap(), 100).unwrap();
    bus.partition.maintenance().unwrap().prune(100, false).unwrap();
    bus.partition.claim_copy().unwrap().rewind(120).unwrap();
    let stems = |paths: Vec<PathBuf>| -> Vec<_> {
        paths.iter().map(|path| path.file_stem().unwrap().to_owned()).collect()
    };
    assert!(hints(&bus).len() < before.len() - 1);
    assert_eq!(stems(hints(&bus)), stems(bus.segments()));
    (101..=120).for_each(|block| finds(&bus, block));
}

#[test]
fn a_replay_of_many_epochs_reads_the_manifest_once() {
    let bus = Fixture::new(tiny());
    (0..200).for_each(|_| write(&mut bus.writer(), 1));
    let size = |path: &PathBuf| path.metadata().unwrap().len();
    let all: u64 = files(bus.partition.path()).iter().map(size).sum();
    let [_, bytes] = reads(|| assert_eq!(drain(&mut bus.reader()), 1..201));
    assert!(bytes < 2 * all, "{bytes} of {all}");
}
