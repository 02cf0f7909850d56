//! Reading a table stream: 1,000 changes to a small table and to a large one, and netting many deltas.

use std::time::Instant;

use anyhow::{Result, ensure};

use deltabus::{ChangeType, Changes, StreamMode, StreamOptions, Table, Writer};

use crate::holdings::{self, Holding};
use crate::method::{ScratchBus, Stage, median};
use crate::report::{Bound, Report, Target};

const STREAM: &str = "changes";
const CHANGES: u64 = 1_000;
const ROWS: [u64; 2] = [10_000, 10_000_000];
const KEYS: u64 = 100_000;
const MILLIONS_PER_SECOND: f64 = 3.0;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    read_few(stage, report)?;
    net_many(stage, report)
}

fn read_few(stage: &Stage, report: &mut Report) -> Result<()> {
    let buses = [stage.disk_bus_without_snapshots()?, stage.disk_bus_without_snapshots()?];
    let rounds = stage.scale(21, 201);
    let [small, large] = stage.solo(|| {
        let mut desks = [Desk::fill(&buses[0], ROWS[0])?, Desk::fill(&buses[1], ROWS[1])?];
        let mut times = [Vec::new(), Vec::new()];
        for round in 1..=rounds {
            for (desk, times) in desks.iter_mut().zip(&mut times) {
                times.push(desk.change_and_read(round)?);
            }
        }
        Ok(times.map(median))
    })?;
    report.figures(
        "Finding a table stream and reading 1,000 updates, a block each",
        &["us"],
        [("10,000 rows", vec![small]), ("10 million rows", vec![large])],
    );
    report.target(Target {
        measure: "reading 1,000 changes, 10 million rows".into(),
        placement: None,
        unit: "us",
        ours: large,
        reference: ("10,000 rows", small),
        bound: Bound::AtMost(2.0),
    });
    Ok(())
}

fn net_many(stage: &Stage, report: &mut Report) -> Result<()> {
    let deltas = stage.scale(2_000_000, 10_000_000);
    let rounds = stage.scale(3, 7);
    let buses = [stage.disk_bus_without_snapshots()?, stage.disk_bus_without_snapshots()?];
    let [repeated, distinct] = stage.solo(|| {
        let mut random = fastrand::Rng::with_seed(1);
        let backlogs = [
            Backlog::write(&buses[0], KEYS, (0..deltas).map(|_| random.u64(..KEYS)))?,
            Backlog::write(&buses[1], deltas, 0..deltas)?,
        ];
        let mut speeds = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (backlog, speeds) in backlogs.iter().zip(&mut speeds) {
                speeds.push(deltas as f64 / backlog.read()?);
            }
        }
        Ok(speeds.map(median))
    })?;
    report.figures(
        &format!("Netting {deltas} deltas from the archive, a block each"),
        &["million/s"],
        [("100,000 keys", vec![repeated]), ("a key each", vec![distinct])],
    );
    report.target(Target {
        measure: "netting deltas to 100,000 keys".into(),
        placement: None,
        unit: "million/s",
        ours: repeated,
        reference: ("the goal", MILLIONS_PER_SECOND),
        bound: Bound::AtLeast(1.0),
    });
    Ok(())
}

/// The writer of another partition, with a stream on the holdings from now on.
fn consumer(bus: &ScratchBus) -> Result<Writer> {
    let mut consumer = bus.bus.writer("consumer")?;
    let options = StreamOptions::new(StreamMode::Standard);
    consumer.create_table_stream(STREAM, holdings::TABLE, &options)?;
    Ok(consumer)
}

/// The durable changes, and the microseconds that it took to find the stream and read them.
fn timed_read(consumer: &Writer) -> Result<(Changes, f64)> {
    let start = Instant::now();
    let changes = consumer.table_stream(STREAM)?.read()?;
    Ok((changes, start.elapsed().as_secs_f64() * 1e6))
}

/// A table's writer, which stays open, and its consumer.
struct Desk {
    writer: Writer,
    consumer: Writer,
    holdings: Table<Holding>,
    rows: u64,
    random: fastrand::Rng,
}

impl Desk {
    fn fill(bus: &ScratchBus, rows: u64) -> Result<Self> {
        let mut writer = bus.writer()?;
        let holdings = holdings::fill(&mut writer, rows, || Ok(()))?;
        let consumer = consumer(bus)?;
        let random = fastrand::Rng::with_seed(1);
        Ok(Self { writer, consumer, holdings, rows, random })
    }

    /// The microseconds to read updates of rows all over the table, to a quantity that none has.
    fn change_and_read(&mut self, quantity: i64) -> Result<f64> {
        let stride = self.rows / CHANGES;
        let mut expected = Vec::new();
        for first in (0..CHANGES).map(|change| change * stride) {
            let new = Holding { account: first + self.random.u64(..stride), quantity };
            let old = self.writer.rows(self.holdings).get(&new.account);
            expected.extend(old.map(|old| (ChangeType::UpdateBefore, old)));
            expected.push((ChangeType::UpdateAfter, new));
            self.writer.update(self.holdings, new)?;
        }
        self.writer.wait_durable(self.writer.position())?;

        let (changes, time) = timed_read(&self.consumer)?;
        let given = changes.iter::<Holding>()?.map(|change| (change.change_type(), change.row()));
        ensure!(given.eq(expected), "the changes differ from those that were made");
        self.consumer.consume(&changes)?;
        Ok(time)
    }
}

/// A closed partition, none of whose deltas has been consumed.
struct Backlog {
    consumer: Writer,
    /// The last quantity of each account, or 0 if it has no row.
    quantities: Vec<i64>,
}

impl Backlog {
    fn write(bus: &ScratchBus, keys: u64, accounts: impl Iterator<Item = u64>) -> Result<Self> {
        let mut writer = bus.writer()?;
        let table = holdings::declare(&mut writer, keys)?;
        let consumer = consumer(bus)?;
        let mut quantities = vec![0; keys as usize];
        for (account, quantity) in accounts.zip(1..) {
            writer.upsert(table, Holding { account, quantity })?;
            quantities[account as usize] = quantity;
        }
        writer.close()?;
        Ok(Self { consumer, quantities })
    }

    /// The microseconds to read it.
    fn read(&self) -> Result<f64> {
        let (changes, time) = timed_read(&self.consumer)?;
        let mut quantities = vec![0; self.quantities.len()];
        for change in changes.iter::<Holding>()? {
            ensure!(change.change_type() == ChangeType::Insert, "a new row is not an insert");
            quantities[change.row().account as usize] += change.row().quantity;
        }
        ensure!(quantities == self.quantities, "the changes do not add up to the table");
        Ok(time)
    }
}
