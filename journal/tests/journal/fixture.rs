use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, ops};

use deltabus_journal::{
    Config, Directory, Partition, Reader, ReaderOptions, Start, Writer, WriterOptions,
};
use tempfile::TempDir;

/// The smallest ring: 16 lines.
pub(crate) fn tiny() -> Config {
    Config::default().ring_bytes(1 << 10)
}

/// A bus with one partition, and a ring directory of its own.
pub(crate) struct Fixture {
    pub(crate) partition: Partition,
    pub(crate) rings: TempDir,
    pub(crate) scratch: TempDir,
}

impl Fixture {
    pub(crate) fn new(config: Config) -> Self {
        let scratch = TempDir::new().unwrap();
        let rings = TempDir::new_in("/dev/shm").unwrap();
        let config = config.with(|config| config.ring_directory = rings.path().into());
        let directory = Directory::open_with(scratch.path().join("bus"), &config).unwrap();
        Self { partition: directory.partition("p").unwrap(), rings, scratch }
    }

    pub(crate) fn writer(&self) -> Writer {
        self.writer_with(&WriterOptions::default())
    }

    pub(crate) fn writer_with(&self, options: &WriterOptions) -> Writer {
        self.partition.claim().unwrap().begin(options).unwrap()
    }

    pub(crate) fn reader(&self) -> Reader {
        self.reader_from(Start::Beginning)
    }

    pub(crate) fn reader_from(&self, start: Start) -> Reader {
        self.partition.reader(&ReaderOptions::default().start(start)).unwrap()
    }

    pub(crate) fn gating_reader(&self) -> Reader {
        self.partition.reader(&ReaderOptions::default().gating()).unwrap()
    }

    pub(crate) fn ring_files(&self) -> Vec<PathBuf> {
        files(self.rings.path())
    }

    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        files(&self.partition.path().join("segments"))
    }
}

/// Every file under `folder`, in order.
pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

pub(crate) fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

/// The payload of block `number`: 0 to 39 words that look like the stamps of nearby lines.
pub(crate) fn payload(number: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(number);
    (0..random.usize(..40)).map(|_| random.u64(..4 * number + 32) << 8 | random.u64(..32)).collect()
}

/// Appends `count` blocks, each with its number as its time.
pub(crate) fn write(writer: &mut Writer, count: u64) {
    for _ in 0..count {
        let number = writer.position().block() + 1;
        writer.append(number as i64, &payload(number)).unwrap();
    }
}

/// Reads until none is ready, checks each block, and gives the numbers that were read.
pub(crate) fn try_drain(reader: &mut Reader) -> deltabus_journal::Result<ops::Range<u64>> {
    let first = reader.position().block() + 1;
    let mut next = first;
    while let Some(block) = reader.read()? {
        assert_eq!((block.number, block.time_ns), (next, next as i64));
        assert_eq!(block.payload, payload(next));
        next += 1;
    }
    Ok(first..next)
}

pub(crate) fn drain(reader: &mut Reader) -> ops::Range<u64> {
    try_drain(reader).unwrap()
}

/// The deadline only turns a hang into a failure.
#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}
