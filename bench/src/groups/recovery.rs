//! Opening a writer on a large table, against having inserted its rows.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::holdings::{self, Holding};
use crate::method::{ScratchBus, Stage, median, private_bytes};
use crate::report::{Bound, Report, Target};

const ROWS: [u64; 2] = [1_000_000, 10_000_000];
/// Rows ten times as many no longer fit the caches, so linear allows for this much on top.
const LINEAR: f64 = 1.25;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..stage.scale(1, 5) {
        for (rows, rounds) in ROWS.into_iter().zip(&mut rounds) {
            let bus = stage.disk_bus_without_snapshots()?;
            rounds.push(stage.solo(|| measure(&bus, rows))?);
        }
    }
    let [small, large] =
        rounds.map(|rounds| [0, 1, 2, 3].map(|at| median(rounds.iter().map(|round| round[at]))));
    report.figures(
        "For each row: ns to insert it as a block, to replay it, and to load it from a snapshot",
        &["insert", "replay", "snapshot", "bytes"],
        [("1 million rows", small.into()), ("10 million rows", large.into())],
    );
    let recovery = |figures: [f64; 4]| figures[1].max(figures[2]);
    for (measure, unit, ours, reference, ratio) in [
        (
            "recovery of 10 million rows, each",
            "ns",
            recovery(large),
            ("inserting them", large[0]),
            3.0,
        ),
        (
            "recovery's time for each of 10 million rows",
            "ns",
            recovery(large),
            ("of 1 million", recovery(small)),
            LINEAR,
        ),
        (
            "recovery's memory for each of 10 million rows",
            "bytes",
            large[3],
            ("of 1 million", small[3]),
            1.0,
        ),
    ] {
        report.target(Target {
            measure: measure.into(),
            placement: None,
            unit,
            ours,
            reference,
            bound: Bound::AtMost(ratio),
        });
    }
    Ok(())
}

fn measure(bus: &ScratchBus, rows: u64) -> Result<[f64; 4]> {
    let each = |start: Instant| start.elapsed().as_nanos() as f64 / rows as f64;
    let mut writer = bus.writer()?;
    let start = Instant::now();
    let table = holdings::declare(&mut writer, rows)?;
    for account in 0..rows {
        writer.insert(table, Holding { account, quantity: account as i64 })?;
    }
    let insert = each(start);
    writer.close()?;
    let recover = || -> Result<(f64, f64)> {
        let before = private_bytes()?;
        let start = Instant::now();
        let writer = bus.writer()?;
        let time = each(start);
        let bytes = private_bytes()? - before;
        let restored = writer.rows(table);
        let is_whole = restored.len() as u64 == rows
            && restored.iter().all(|row| row.quantity == row.account as i64);
        ensure!(is_whole, "the rows differ from those that were inserted");
        Ok((time, bytes / rows as f64))
    };
    let (replay, bytes) = recover()?;
    bus.bus.snapshot(ScratchBus::PARTITION)?;
    let (snapshot, snapshot_bytes) = recover()?;
    Ok([insert, replay, snapshot, bytes.max(snapshot_bytes)])
}
