//! The test here runs copies of itself as the other process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use deltabus::{Bus, ChangeType, Config, Table, Until, Writer};

use crate::fixture::{Fixture, Holding, append_only, holding, sorted, standard};

const BUS: &str = "DELTABUS_TEST_BUS";
const KILLS: usize = 30;

struct Process(Child);

impl Process {
    /// Starts the copy, and waits until it says that it is ready.
    fn start(bus: &Fixture) -> Self {
        let child = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env(BUS, bus.bus.path())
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

/// Keeps a copy of `holdings` from a standard stream, and a log of its inserts from an append-only one.
struct Consumer {
    writer: Writer,
    copy: Table<Holding>,
    /// Each inserted row's quantity, by its turn.
    log: Table<Holding>,
}

impl Consumer {
    fn open(bus: &Bus) -> Self {
        let mut writer = bus.writer("c").unwrap();
        writer.create_table_stream("net", "holdings", &standard()).unwrap();
        writer.create_table_stream("inserts", "holdings", &append_only()).unwrap();
        let [copy, log] = ["copy", "log"].map(|name| writer.table(name).unwrap());
        Self { writer, copy, log }
    }

    /// Panics at a change that does not fit the copy, as a lost or a repeated one would not.
    fn consume(&mut self, until: Until) {
        let Self { ref mut writer, copy, log } = *self;
        let net = writer.table_stream("net").unwrap().read_until(until).unwrap();
        let applied = writer.block(|block| {
            for change in net.iter::<Holding>()? {
                let row = change.row();
                match change.change_type() {
                    ChangeType::Insert | ChangeType::UpdateAfter => block.insert(copy, row)?,
                    _ => assert_eq!(block.delete_strict(copy, &row.account)?, row),
                }
            }
            block.consume(&net)
        });
        applied.unwrap();

        let inserts = writer.table_stream("inserts").unwrap().read_until(until).unwrap();
        let logged = writer.block(|block| {
            block.consume(&inserts)?;
            inserts.iter::<Holding>()?.try_for_each(|change| {
                block.insert(log, holding(block.rows(log).len() as u64, change.row().quantity))
            })
        });
        logged.unwrap();
    }
}

/// Changes holdings until it is stopped, and gives the quantity of each row that it inserted.
fn write(writer: &mut Writer, table: Table<Holding>, is_stopped: &AtomicBool) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(3);
    let mut inserted = Vec::new();
    for quantity in (1..).take_while(|_| !is_stopped.load(Ordering::Relaxed)) {
        let account = random.u64(..50);
        match random.u32(..1_000) {
            0 => _ = writer.truncate(table).unwrap(),
            1..300 => _ = writer.delete(table, &account).unwrap(),
            _ => {
                inserted.extend((!writer.rows(table).contains(&account)).then_some(quantity));
                writer.upsert(table, holding(account, quantity)).unwrap();
            }
        }
        if quantity % 8 == 0 {
            thread::sleep(Duration::from_micros(200));
        }
    }
    inserted
}

/// Stops the writer also when the test fails, which would otherwise wait for it.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_consumer_that_is_killed_at_random_never_loses_or_repeats_a_change() {
    if let Some(path) = env::var_os(BUS) {
        let mut consumer = Consumer::open(&Bus::open_existing(path).unwrap());
        consumer.consume(Until::Published);
        println!("\nready");
        loop {
            consumer.consume(if fastrand::bool() { Until::Durable } else { Until::Published });
        }
    }
    let bus = Fixture::with(Config::default().ring_bytes(16 << 10).with(|config| {
        config.segment_bytes = 32 << 10;
        config.snapshot_bytes = Some(64 << 10);
    }));
    let (mut writer, table) = bus.holdings();
    drop(Consumer::open(&bus.bus));

    let is_stopped = AtomicBool::new(false);
    let mut random = fastrand::Rng::with_seed(7);
    let inserted = thread::scope(|scope| {
        let writing = scope.spawn(|| write(&mut writer, table, &is_stopped));
        let stop = StopOnDrop(&is_stopped);
        for _ in 0..KILLS {
            let mut consumer = Process::start(&bus);
            thread::sleep(Duration::from_micros(random.u64(..30_000)));
            assert_eq!(consumer.0.try_wait().unwrap(), None, "the consumer has failed");
        }
        drop(stop);
        writing.join().unwrap()
    });

    let mut consumer = Consumer::open(&bus.bus);
    assert!(!consumer.writer.rows(consumer.log).is_empty(), "the others consumed nothing");
    consumer.consume(Until::Published);
    let rows = |table| sorted(consumer.writer.rows(table).iter());
    assert_eq!(rows(consumer.copy), sorted(writer.rows(table).iter()));
    assert!(rows(consumer.log).iter().map(|row| row.quantity).eq(inserted));
    bus.assert_sound();
}
