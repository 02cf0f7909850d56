//! From SIGKILL for a busy writer in another process, to the first block of its standby.

use std::path::Path;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltabus::{Bus, WriterOptions, cores};

use crate::holdings::{self, Holding};
use crate::method::{Pace, ScratchBus, Stage, Victim, median};
use crate::report::{Bound, Report, Target};

const ROWS: u64 = 1_000_000;
/// The blocks that the victim publishes first, at a million a second.
const BLOCKS: u64 = 300_000;
const LIMIT_MS: f64 = 50.0;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let bus = stage.disk_bus()?;
    let mut writer = bus.writer()?;
    holdings::fill(&mut writer, ROWS, || Ok(()))?;
    writer.close()?;
    let victim_core = stage.cores[1];
    let times = (0..stage.scale(3, 15)).map(|_| stage.solo(|| take_over(&bus, victim_core)));
    let times = times.collect::<Result<Vec<_>>>()?;
    let ours = median(times.iter().copied());
    let worst = times.iter().copied().fold(0.0, f64::max);
    report.figures(
        "A table of a million rows, at a million changes a second",
        &["median ms", "worst ms"],
        [("kill to first block", vec![ours, worst])],
    );
    report.target(Target {
        measure: "standby takeover, from the kill".into(),
        placement: None,
        unit: "ms",
        ours,
        reference: ("a fixed limit", LIMIT_MS),
        bound: Bound::AtMost(1.0),
    });
    Ok(())
}

fn take_over(bus: &ScratchBus, victim_core: usize) -> Result<f64> {
    let mut standby = bus.bus.standby(ScratchBus::PARTITION)?;
    standby.catch_up()?;
    let table = standby.table::<Holding>(holdings::TABLE)?;
    let goal = standby.position().block() + BLOCKS;
    let mut victim = Victim::start(bus.bus.path(), ["--cores", &victim_core.to_string()])?;
    while standby.position().block() < goal {
        if standby.poll(|_| ())? == 0 {
            ensure!(victim.0.try_wait()?.is_none(), "the writer ended by itself");
            std::thread::sleep(Duration::from_micros(50));
        }
    }
    let start = Instant::now();
    victim.0.kill()?;
    let mut writer = standby.take_over(&WriterOptions::default(), |_| ())?;
    let position = writer.upsert(table, Holding { account: 0, quantity: -1 - goal as i64 })?;
    let elapsed = start.elapsed();
    ensure!(
        position.block() > goal && writer.rows(table).len() as u64 == ROWS,
        "the standby lacks rows"
    );
    writer.close()?;
    Ok(elapsed.as_secs_f64() * 1e3)
}

pub fn write_until_killed(bus: &Path, core: usize) -> Result<()> {
    cores::pin(core)?;
    let mut writer = Bus::open_existing(bus)?.writer(ScratchBus::PARTITION)?;
    let table = writer.table::<Holding>(holdings::TABLE)?;
    let pace = Pace::start();
    for index in 0..100 * BLOCKS as usize {
        pace.wait_for(index);
        writer.upsert(
            table,
            Holding { account: fastrand::u64(..ROWS), quantity: fastrand::i64(..) },
        )?;
    }
    Ok(())
}
