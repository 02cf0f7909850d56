//! Continuous queries: rows a second on one core, from block to block, and memory over a long run.

mod desk;
mod differential;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use deltabus::{ReaderOptions, Start, Timestamp};

use self::desk::{Desk, Query, fills};
use self::differential::Differential;
use crate::method::{Contender, Latencies, Stage, interleave, median, private_bytes};
use crate::report::{Bound, Report, Target};

const BLOCK_ROWS: [usize; 3] = [1, 100, 10_000];
/// The size of block that the absolute targets are held to.
const TARGET_BLOCK: usize = 1;
/// Enough rows that, as single blocks, they fill most of the input's ring.
const ROWS_PER_ROUND: usize = 100_000;
const SAMPLES_PER_ROUND: usize = 5_000;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    throughput(stage, report)?;
    latency(stage, report)?;
    memory(stage, report)
}

fn millions_per_second(rows: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| rows as f64 / start.elapsed().as_secs_f64() / 1e6)
}

/// Each contender's speed with blocks of this many rows. Ours is from the source's ring to its own.
fn speeds(stage: &Stage, block_rows: usize) -> Result<[f64; 3]> {
    let fills = fills(ROWS_PER_ROUND);
    let mut differential = Differential::new();
    let mut desks = [Desk::open(stage, Query::Filter)?, Desk::open(stage, Query::Aggregate)?];
    let mut speeds = [const { Vec::new() }; 3];
    for _ in 0..stage.scale(5, 31) {
        for (desk, speeds) in desks.iter_mut().zip(&mut speeds) {
            fills.chunks(block_rows).try_for_each(|block| desk.source.publish(block))?;
            desk.source.writer.wait_durable(desk.source.writer.position())?;
            speeds.push(millions_per_second(fills.len(), || desk.drain())?);
        }
        speeds[2].push(millions_per_second(fills.len(), || {
            fills.chunks(block_rows).for_each(|block| differential.apply(block));
            Ok(())
        })?);
    }
    differential.check()?;
    desks.into_iter().try_for_each(Desk::check).map(|()| speeds.map(median))
}

fn throughput(stage: &Stage, report: &mut Report) -> Result<()> {
    let speeds: Vec<_> =
        BLOCK_ROWS.iter().map(|&rows| stage.solo(|| speeds(stage, rows))).collect::<Result<_>>()?;
    let names = ["filter and projection", "keyed aggregate", differential::NAME];
    let rows = names
        .into_iter()
        .enumerate()
        .map(|(index, name)| (name, speeds.iter().map(|speeds| speeds[index]).collect()));
    report.figures(
        "Million rows a second on one core, by the rows in a block",
        &["1", "100", "10,000"],
        rows,
    );
    for (index, goal) in [(0, 10.0), (1, 5.0)] {
        report.target(Target {
            measure: format!("{}, blocks of {} rows", names[index], BLOCK_ROWS[TARGET_BLOCK]),
            placement: None,
            unit: "million/s",
            ours: speeds[TARGET_BLOCK][index],
            reference: ("the goal", goal),
            bound: Bound::AtLeast(1.0),
        });
    }
    for (block, goal) in [(1, 2.0), (2, 1.0)] {
        report.target(Target {
            measure: format!("{}, blocks of {} rows", names[1], BLOCK_ROWS[block]),
            placement: None,
            unit: "million/s",
            ours: speeds[block][1],
            reference: (differential::NAME, speeds[block][2]),
            bound: Bound::AtLeast(goal),
        });
    }
    Ok(())
}

/// From before a fill is published until its writer's thread has read the aggregate's block.
fn latency(stage: &Stage, report: &mut Report) -> Result<()> {
    const NAME: &str = "keyed aggregate";
    let fills = fills(SAMPLES_PER_ROUND);
    let mut desk = Desk::open(stage, Query::Aggregate)?;
    let mut output = desk
        .scratch
        .bus
        .reader(Desk::OUTPUT_PARTITION, &ReaderOptions::default().start(Start::Now))?;
    let Desk { job, source, .. } = &mut desk;
    let contender = Contender::new(NAME, || {
        // Relaxed, here and in the load: the flag stands for no other data.
        let is_done = AtomicBool::new(false);
        let trial = stage.duet(
            |part| {
                part.timed(|| {
                    let mut times = Vec::with_capacity(fills.len());
                    for fill in fills.chunks(1) {
                        let start = Instant::now();
                        source.publish(fill)?;
                        while !output.read()?.is_some_and(|block| {
                            block.all_deltas().any(|delta| !delta.table().is_bookkeeping())
                        }) {}
                        times.push(start.elapsed());
                    }
                    is_done.store(true, Ordering::Relaxed);
                    Ok(Latencies::of(times))
                })
            },
            |part| {
                part.timed(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        job.poll()?;
                    }
                    Ok(())
                })
            },
        );
        Ok(trial.map(|(latencies, ())| latencies))
    });
    for standing in interleave(stage, stage.scale(5, 61), vec![contender])? {
        report.latencies("From publishing a fill to reading its aggregate's block", &standing);
        report.target(Target {
            measure: "input block to output block, p50".into(),
            placement: Some(standing.placement),
            unit: "ns",
            ours: standing.median(NAME, Latencies::median_ns),
            reference: ("the goal", 2_000.0),
            bound: Bound::AtMost(1.0),
        });
    }
    desk.check()
}

/// A million events for each second of event time, in windows of a second.
fn memory(stage: &Stage, report: &mut Report) -> Result<()> {
    const BLOCK_ROWS: usize = 1_000;
    let events = stage.scale(30_000_000, 100_000_000);
    let fills = fills(ROWS_PER_ROUND);
    let samples = stage.solo(|| {
        let mut desk = Desk::open(stage, Query::Windows)?;
        let mut samples = Vec::new();
        for (block, sent) in fills.chunks(BLOCK_ROWS).cycle().zip((0..events).step_by(BLOCK_ROWS)) {
            desk.source.writer.set_time(Timestamp::from_nanos(sent as i64 * 1_000));
            desk.source.publish(block)?;
            desk.drain()?;
            if (sent + BLOCK_ROWS).is_multiple_of(events / 10) {
                samples.push([private_bytes()? / 1e6, desk.job.state_size() as f64]);
            }
        }
        desk.check().map(|()| samples)
    })?;
    let half = samples[4];
    let end = samples[9];
    report.figures(
        &format!("Over {events} windowed events"),
        &["process MB", "groups"],
        [("half way", half.into()), ("at the end", end.into())],
    );
    report.target(Target {
        measure: "memory at the end of the windowed events".into(),
        placement: None,
        unit: "MB",
        ours: end[0],
        reference: ("half way", half[0]),
        bound: Bound::AtMost(1.1),
    });
    Ok(())
}
