//! What a change costs through the C API, against the same through typed Rust.

mod desks;

use std::time::Instant;

use anyhow::{Result, ensure};

use self::desks::{CDesk, RustDesk, Work};
use crate::books::RING_BYTES;
use crate::method::{Stage, median};
use crate::report::{Bound, Report, Target};

const CHANGES_PER_TRIAL: u64 = 240_000;
const WORKS: [(&str, Work); 3] = [
    ("an upsert", Work::Upserts),
    ("a change to an order", Work::Orders),
    ("an upsert in a block of 8", Work::Blocks),
];

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    // Reading the clock is much of a change's cost, and would hide a difference by itself.
    for (time, uses_clock) in [("the host's clock", true), ("a given time", false)] {
        let mut rows = Vec::new();
        for (name, work) in WORKS {
            let [rust, c] = compare(stage, work, uses_clock)?;
            rows.push((name, vec![rust, c]));
            report.target(Target {
                measure: format!("{name} through the C API, with {time}"),
                placement: None,
                unit: "ns",
                ours: c,
                reference: ("Rust", rust),
                bound: Bound::AtMost(1.1),
            });
        }
        report.figures(&format!("A change, with {time}"), &["Rust ns", "C ns"], rows);
    }
    Ok(())
}

/// The nanoseconds of a change in Rust and in C, from trials in turn on one thread.
fn compare(stage: &Stage, work: Work, uses_clock: bool) -> Result<[f64; 2]> {
    let buses = [stage.memory_bus(RING_BYTES)?, stage.memory_bus(RING_BYTES)?];
    let rounds: u64 = stage.scale(11, 101);
    stage.solo(|| {
        let mut rust = RustDesk::open(&buses[0].bus, uses_clock)?;
        let mut c = CDesk::open(&buses[1].bus, uses_clock)?;
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..=rounds {
            let from = round * CHANGES_PER_TRIAL;
            let to = (round + 1) * CHANGES_PER_TRIAL;
            // Neither always goes first.
            for side in [round % 2, 1 - round % 2] {
                let start = Instant::now();
                if side == 0 {
                    rust.run(work, from, to)?;
                } else {
                    c.run(work, from, to)?;
                }
                let ns = start.elapsed().as_secs_f64() * 1e9 / CHANGES_PER_TRIAL as f64;
                // The first round fills the tables.
                times[side as usize].extend((round > 0).then_some(ns));
            }
        }
        ensure!(rust.outcome() == c.outcome()?, "Rust and C have ended with different tables");
        Ok(times.map(median))
    })
}
