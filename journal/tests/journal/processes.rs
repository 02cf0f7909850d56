//! Each test here runs a copy of itself as the other process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use deltabus_journal::{
    Directory, Error, Partition, ReaderOptions, WriterOptions, WriterState, cores,
};

use crate::fixture::{Fixture, drain, tiny, write};

const BUS: &str = "DELTABUS_TEST_BUS";

/// In the copy, runs `part` and then waits to be killed. In the original, does nothing.
fn other_process<T>(part: impl FnOnce(Partition) -> T) {
    if let Some(path) = env::var_os(BUS) {
        let _kept = part(Directory::open_existing(path).unwrap().partition("p").unwrap());
        ready();
        loop {
            thread::park();
        }
    }
}

fn ready() {
    println!("\nready");
}

struct Process(Child);

impl Process {
    /// Starts the copy, and waits until it says that it is ready.
    fn start(bus: &Fixture) -> Self {
        let child = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env(BUS, bus.partition.directory().path())
            .stdout(Stdio::piped())
            .spawn();
        let mut process = Self(child.unwrap());
        let output = BufReader::new(process.0.stdout.as_mut().unwrap());
        assert!(output.lines().any(|line| line.unwrap() == "ready"));
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn begin(partition: &Partition) -> deltabus_journal::Writer {
    partition.claim().unwrap().begin(&WriterOptions::default()).unwrap()
}

#[test]
fn published_blocks_survive_writers_that_are_killed_at_random() {
    other_process(|partition| {
        let mut writer = begin(&partition);
        ready();
        write(&mut writer, u64::MAX);
    });
    let bus = Fixture::new(tiny().ring_bytes(16 << 10).segment_bytes(64 << 10));
    let mut reader = bus.reader();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..25 {
        let writer = Process::start(&bus);
        assert!(matches!(bus.partition.claim(), Err(Error::WriterExists { .. })));
        thread::sleep(Duration::from_micros(random.u64(..8_000)));
        drop(writer);
        assert_eq!(reader.writer_state().unwrap(), WriterState::Dead);
        assert_eq!(drain(&mut reader).end - 1, bus.partition.status().unwrap().published);
    }
    let last = reader.position().block();
    write(&mut bus.writer(), 1);
    assert_eq!(drain(&mut reader), last + 1..last + 2);
    assert_eq!(drain(&mut bus.reader()), 1..last + 2);
    assert!(bus.ring_files().is_empty());
}

#[test]
fn an_unfinished_block_is_dropped_with_its_writer() {
    other_process(|partition| {
        let _stuck = partition.reader(&ReaderOptions::default().gating()).unwrap();
        let mut writer = begin(&partition);
        write(&mut writer, 1);
        ready();
        writer.append(2, &[5; 1_000]).unwrap();
    });
    let bus = Fixture::new(tiny());
    let writer = Process::start(&bus);
    let mut reader = bus.reader();
    thread::sleep(Duration::from_millis(50));
    assert_eq!(drain(&mut reader), 1..2);
    drop(writer);

    write(&mut bus.writer(), 2);
    assert_eq!(drain(&mut reader), 2..4);
    assert_eq!(drain(&mut bus.reader()), 1..4);
}

#[test]
fn a_torn_tail_is_cut_but_damage_to_what_was_durable_is_an_error() {
    other_process(|partition| {
        let mut writer = begin(&partition);
        write(&mut writer, 50);
        while partition.status().unwrap().durable < 50 {
            thread::yield_now();
        }
        writer
    });
    let bus = Fixture::new(tiny());
    drop(Process::start(&bus));
    fs::remove_file(&bus.ring_files()[0]).unwrap();
    let segment = &bus.segments()[0];
    let bytes = fs::read(segment).unwrap();

    fs::write(segment, &bytes[..bytes.len() - 1]).unwrap();
    assert!(matches!(bus.partition.claim(), Err(Error::Damaged { path, .. }) if path == *segment));

    fs::write(segment, [&bytes[..], &bytes[48..150]].concat()).unwrap();
    assert_eq!(drain(&mut bus.reader()), 1..51);
    write(&mut bus.writer(), 1);
    assert_eq!(fs::read(segment).unwrap(), bytes);
    assert_eq!(drain(&mut bus.reader()), 1..52);
}

#[test]
fn a_dead_gating_reader_frees_the_writer() {
    other_process(|partition| partition.reader(&ReaderOptions::default().gating()).unwrap());
    let bus = Fixture::new(tiny().memory_only());
    let mut writer = bus.writer();
    let reader = Process::start(&bus);
    thread::scope(|scope| {
        let writing = scope.spawn(|| (0..100).for_each(|_| writer.append(0, &[]).unwrap()));
        while bus.partition.status().unwrap().published < 16 {
            thread::yield_now();
        }
        thread::sleep(Duration::from_millis(50));
        assert_eq!(bus.partition.status().unwrap().published, 16);
        drop(reader);
        writing.join().unwrap();
    });
}

#[test]
fn the_archiver_does_not_inherit_the_writers_core() {
    let core = cores::available()[0];
    other_process(|partition| {
        cores::pin(core).unwrap();
        begin(&partition)
    });
    let bus = Fixture::new(tiny());
    let writer = Process::start(&bus);
    let archiver = fs::read_dir(format!("/proc/{}/task", writer.0.id()))
        .unwrap()
        .map(|task| task.unwrap().path())
        .find(|task| fs::read_to_string(task.join("comm")).unwrap().starts_with("deltabus-arch"))
        .unwrap();
    let id = archiver.file_name().unwrap().to_str().unwrap().parse().unwrap();
    let allowed = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(id)).unwrap();
    assert_eq!(allowed.is_set(core), cores::available().len() == 1);
}
