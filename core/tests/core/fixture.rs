use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use deltabus::{
    ChangeType, Changes, Config, Decimal, Order, ReaderOptions, Replica, Row, Side, StreamMode,
    StreamOptions, Table, Timestamp, Until, Writer,
};

pub(crate) use crate::scratch::Fixture;

#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Holding {
    #[row(key)]
    pub(crate) account: u64,
    pub(crate) quantity: i64,
}

pub(crate) fn holding(account: u64, quantity: i64) -> Holding {
    Holding { account, quantity }
}

/// A later version of [`Holding`].
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PricedHolding {
    #[row(key)]
    pub(crate) account: u64,
    pub(crate) quantity: i64,
    pub(crate) price: i64,
}

/// A row without a key.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Note {
    pub(crate) value: u32,
}

pub(crate) fn bid(id: u64, price: i32, size: i32) -> Order {
    Order::new(1, id, Side::BID, price.into(), size.into())
}

pub(crate) fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

pub(crate) fn at(nanos: i64) -> Timestamp {
    Timestamp::from_nanos(nanos)
}

pub(crate) fn standard() -> StreamOptions {
    StreamOptions::new(StreamMode::Standard)
}

pub(crate) fn append_only() -> StreamOptions {
    StreamOptions::new(StreamMode::AppendOnly)
}

/// All that is published of the table stream `s`.
pub(crate) fn read(consumer: &Writer) -> Changes {
    consumer.table_stream("s").unwrap().read_until(Until::Published).unwrap()
}

/// Changes to holdings, each as (type, account, quantity).
pub(crate) fn listed(changes: &Changes) -> Vec<(ChangeType, u64, i64)> {
    let changes = changes.iter::<Holding>().unwrap();
    changes.map(|c| (c.change_type(), c.row().account, c.row().quantity)).collect()
}

/// A delta of holdings: its count, and the old and the new row as (account, quantity).
pub(crate) type Seen = (u64, Option<(u64, i64)>, Option<(u64, i64)>);

impl Fixture {
    pub(crate) fn new() -> Self {
        Self::with(Config::default().ring_bytes(1 << 16))
    }

    pub(crate) fn writer(&self) -> Writer {
        self.bus.writer("p").unwrap()
    }

    /// What is in a folder of the partition, in order, less any drafts.
    pub(crate) fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = self.bus.path().join("partitions/p").join(folder).read_dir();
        let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
        sorted(paths.filter(|path| path.extension() != Some("draft".as_ref())))
    }

    /// Leaves the bus as if the writer had been killed while its archiver was idle, and gives the
    /// path of its ring.
    pub(crate) fn kill(&self, writer: Writer) -> PathBuf {
        let partition =
            deltabus_journal::Directory::open(self.bus.path()).unwrap().partition("p").unwrap();
        wait_until(|| partition.positions().archived().unwrap() == writer.position().block());
        let ring = self.files("../../..").into_iter().find(|path| path.is_file()).unwrap();
        let paths =
            [ring.clone(), partition.path().join("manifest"), partition.path().join("durable")];
        let remains = paths.map(|path| (std::fs::read(&path).unwrap(), path));
        drop(writer);
        remains.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
        ring
    }

    /// A writer with the table `holdings`.
    pub(crate) fn holdings(&self) -> (Writer, Table<Holding>) {
        let mut writer = self.writer();
        let table = writer.table("holdings").unwrap();
        (writer, table)
    }

    /// The writer of the partition `c`, with the table stream `s` on `table`.
    pub(crate) fn consumer(&self, table: &str, options: &StreamOptions) -> Writer {
        let mut consumer = self.bus.writer("c").unwrap();
        consumer.create_table_stream("s", table, options).unwrap();
        consumer
    }

    /// Checks every block and snapshot.
    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        let damage = self.bus.verify().unwrap().damage;
        assert!(damage.is_empty(), "{damage:?}");
    }

    /// A replica that has applied all that is published.
    pub(crate) fn replica(&self) -> Replica {
        let mut replica = self.bus.replica("p").unwrap();
        replica.catch_up().unwrap();
        replica
    }

    /// Each block's words.
    pub(crate) fn payloads(&self) -> Vec<Vec<u64>> {
        let directory = deltabus_journal::Directory::open_existing(self.bus.path()).unwrap();
        let mut reader = directory.partition("p").unwrap().reader(&Default::default()).unwrap();
        std::iter::from_fn(|| Some(reader.read().unwrap()?.payload.to_vec())).collect()
    }

    /// The deltas of each block that has any in `table`.
    pub(crate) fn blocks(&self, table: Table<Holding>) -> Vec<Vec<Seen>> {
        let mut reader = self.bus.reader("p", &ReaderOptions::default()).unwrap();
        let pair = |row: Option<Holding>| row.map(|row| (row.account, row.quantity));
        let mut blocks = Vec::new();
        while let Some(block) = reader.read().unwrap() {
            let deltas =
                block.deltas(table).map(|d| (d.modify_count(), pair(d.old()), pair(d.new())));
            blocks.extend(Some(deltas.collect::<Vec<_>>()).filter(|deltas| !deltas.is_empty()));
        }
        blocks
    }
}

pub(crate) fn sorted<T: Ord>(rows: impl Iterator<Item = T>) -> Vec<T> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    rows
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

/// One of the kernel's counts of a thread's reads and writes.
pub(crate) fn io_of(thread: impl AsRef<std::path::Path>, count: &str) -> u64 {
    let counts = std::fs::read_to_string(thread.as_ref().join("io")).unwrap();
    let value = counts.lines().find_map(|line| line.strip_prefix(count)?.strip_prefix(": "));
    value.unwrap().parse().unwrap()
}
