use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use deltabus::{Bus, Config, Order, Position, ReaderOptions, Side, Start, Writer};
use deltabus_net::{Error, Follower, Options, Server};
use tempfile::TempDir;

use crate::etcd::Etcd;

/// A limit that only turns a hang into a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Hosts(TempDir);

impl Hosts {
    pub(crate) fn new() -> Self {
        static SUBSCRIBE: Once = Once::new();
        SUBSCRIBE.call_once(|| {
            let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
            lines.with_ansi(false).with_writer(|| LogWriter).init();
        });
        Self(TempDir::new_in("/dev/shm").unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Opens a bus with a small ring and small segments.
    pub(crate) fn bus(&self, name: &str) -> Bus {
        let config = Config::default().ring_bytes(1 << 16).with(|config| {
            config.ring_directory = self.0.path().into();
            config.segment_bytes = 1 << 13;
        });
        Bus::open_with(self.path(name), &config).unwrap()
    }
}

pub(crate) fn etcd() -> Option<Etcd> {
    Etcd::start(Command::new("etcd"), "http://127.0.0.1")
}

pub(crate) fn serve(bus: &Bus, in_sync: &[&str]) -> Server {
    Server::start(bus, "0", &Options::default().name("leader").in_sync(in_sync.iter().copied()))
        .unwrap()
}

pub(crate) fn follow(bus: &Bus, server: &Server, name: &str) -> Follower {
    Follower::start(bus, &server.address().to_string(), &Options::default().name(name)).unwrap()
}

/// Follows until it has all that is published.
pub(crate) fn catch_up(bus: &Bus, server: &Server) {
    let follower = follow(bus, server, "passing");
    wait_until(|| follower.is_caught_up() || follower.has_stopped());
    follower.close().unwrap();
}

/// Why a follower stops.
pub(crate) fn refusal(bus: &Bus, address: &str, options: &Options) -> Error {
    let stopped = Follower::start(bus, address, options).and_then(|follower| {
        wait_until(|| follower.has_stopped());
        follower.close()
    });
    stopped.unwrap_err()
}

/// Adds an order for each id, a block each, to a table that is named after the partition.
pub(crate) fn add(writer: &mut Writer, ids: Range<u64>) -> Position {
    let orders = writer.table::<Order>(writer.position().partition()).unwrap();
    for id in ids {
        let order = Order::new(1, id, Side::BID, (id as i32 % 7).into(), 1.into());
        writer.insert(orders, order).unwrap();
    }
    writer.position()
}

/// The position, the time and the deltas of every block of `p` that is kept.
pub(crate) fn blocks(bus: &Bus) -> Vec<String> {
    let mut reader = bus.reader("p", &ReaderOptions::default().start(Start::Oldest)).unwrap();
    let mut blocks = Vec::new();
    while let Some(block) = reader.read().unwrap() {
        let deltas: Vec<_> = block.all_deltas().collect();
        blocks.push(format!("{} {:?} {deltas:?}", block.position(), block.time()));
    }
    blocks
}

/// The count of rows and their digest, of a bus that is sound.
#[track_caller]
pub(crate) fn digest(bus: &Bus) -> (u64, String) {
    let found = bus.verify().unwrap();
    assert!(found.damage.is_empty(), "{:?}", found.damage);
    (found.rows, found.digest.to_string())
}

/// All that has been logged in this process, by any test.
static LOG: Mutex<String> = Mutex::new(String::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().push_str(&String::from_utf8_lossy(event));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether one line of the log has all of `words`.
pub(crate) fn is_logged(words: &[&str]) -> bool {
    LOG.lock().unwrap().lines().any(|line| words.iter().all(|word| line.contains(word)))
}

#[track_caller]
pub(crate) fn assert_refused(error: &Error, cause: &str) {
    assert!(matches!(error, Error::Refused { .. }) && error.to_string().contains(cause), "{error}");
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}
