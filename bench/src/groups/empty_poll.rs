//! What a replica's poll costs when there is nothing to apply, in every state of its partition.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltabus::{ReaderOptions, Replica, Writer};

use crate::holdings;
use crate::method::{ScratchBus, Stage, Victim, median};
use crate::report::{Bound, Report, Target};

const LIVE: &str = "a live ring";
/// A time rather than a count keeps the trials of slow states short.
const TRIAL: Duration = Duration::from_millis(30);
const POLLS_PER_CLOCK_READING: u32 = 256;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let live = stage.disk_bus()?;
    let writer = write_a_row(&live)?;
    let closed = stage.disk_bus()?;
    write_a_row(&closed)?.close()?;
    let killed = stage.disk_bus()?;
    let bereaved = outlive_a_writer(stage, &killed)?;
    let unwritten = stage.disk_bus()?;

    let any = ReaderOptions::default();
    let durable = ReaderOptions::default().durable_only();
    let replicated = ReaderOptions::default().replicated_only();
    let mut states = [
        (LIVE, attach(&live, &any)?),
        ("the writer closed", attach(&closed, &any)?),
        ("the writer killed", bereaved),
        ("a partition never written", attach(&unwritten, &any)?),
        ("durable_only, a live writer", attach(&live, &durable)?),
        ("durable_only, no writer", attach(&closed, &durable)?),
        ("replicated_only, a live writer", attach(&live, &replicated)?),
        ("replicated_only, no writer", attach(&closed, &replicated)?),
    ]
    .map(|(name, replica)| (name, replica, Vec::new()));
    for _ in 0..stage.scale(3, 15) {
        for (_, replica, trials) in &mut states {
            trials.push(stage.solo(|| ns_for_each_poll(replica))?);
        }
    }
    writer.close()?;

    let costs = states.map(|(name, _, trials)| (name, median(trials)));
    report.figures("An empty poll", &["ns each"], costs.map(|(name, ns)| (name, vec![ns])));
    let [live, others @ ..] = costs;
    let worst_ns = others.iter().map(|&(_, ns)| ns).fold(0.0, f64::max);
    report.target(Target {
        measure: "an empty poll, in the worst state".into(),
        placement: None,
        unit: "ns",
        ours: worst_ns,
        reference: live,
        bound: Bound::AtMost(3.0),
    });
    Ok(())
}

/// A writer whose one row is durable.
fn write_a_row(bus: &ScratchBus) -> Result<Writer> {
    let mut writer = bus.writer()?;
    holdings::fill(&mut writer, 1, || Ok(()))?;
    writer.wait_durable(writer.position())?;
    Ok(writer)
}

/// A replica that has applied all that it may.
fn attach(bus: &ScratchBus, options: &ReaderOptions) -> Result<Replica> {
    let mut replica = bus.bus.replica_with(ScratchBus::PARTITION, options)?;
    while replica.poll(|_| ())? > 0 {}
    Ok(replica)
}

/// A replica that followed a writer in another process until that was killed.
fn outlive_a_writer(stage: &Stage, bus: &ScratchBus) -> Result<Replica> {
    write_a_row(bus)?.close()?;
    let mut replica = attach(bus, &ReaderOptions::default())?;
    let goal = replica.position().block() + 1_000;
    let mut victim = Victim::start(bus.bus.path(), ["--cores", &stage.cores[1].to_string()])?;
    while replica.position().block() < goal {
        ensure!(victim.0.try_wait()?.is_none(), "the writer ended by itself");
        replica.poll(|_| ())?;
        thread::sleep(Duration::from_micros(50));
    }
    drop(victim);
    replica.catch_up()?;
    Ok(replica)
}

#[inline(never)]
fn ns_for_each_poll(replica: &mut Replica) -> Result<f64> {
    let mut polls = 0;
    let start = Instant::now();
    while start.elapsed() < TRIAL {
        for _ in 0..POLLS_PER_CLOCK_READING {
            // Without this, the compiler could keep the replica's state in registers between polls.
            let replica = std::hint::black_box(&mut *replica);
            ensure!(replica.poll(|_| ())? == 0, "a block came from nowhere");
        }
        polls += POLLS_PER_CLOCK_READING;
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(polls))
}
