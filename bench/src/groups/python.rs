//! Python reads deltas in batches, into Polars.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use deltabus::{Order, Side, WideDecimal};

use crate::method::{Stage, median};
use crate::report::{Bound, Report, Target};

const SCRIPT: &str = include_str!("../../python/read_deltas.py");
const RESTING: u64 = 10_000;
const MILLIONS_PER_SECOND: f64 = 5.0;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let python = env::var_os("DELTABUS_PYTHON")
        .context("DELTABUS_PYTHON must name a Python that has the package and Polars")?;
    let scratch = stage.disk_bus_without_snapshots()?;
    let mut writer = scratch.writer()?;
    let orders = writer.table::<Order>("orders")?;
    let mut deltas = 0u64;
    let mut random = fastrand::Rng::with_seed(1);
    // Each order comes, shrinks and goes, a block each.
    for id in 0..stage.scale(700_000, 3_400_000) {
        let price = random.u32(100..200).into();
        let size = random.u32(2..500).into();
        writer.insert(orders, Order::new(1, id, Side::BID, price, size))?;
        writer.reduce(orders, &(1, id), 1.into())?;
        deltas += 2 + u64::from(writer.delete(orders, &(1, id.wrapping_sub(RESTING)))?);
    }
    let size: WideDecimal =
        writer.rows(orders).iter().map(|order| WideDecimal::from(order.size)).sum();
    writer.close()?;

    let read = || -> Result<Vec<f64>> {
        let output = Command::new(&python).args(["-c", SCRIPT]).arg(scratch.bus.path()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout)?;
        let seconds = printed.trim_end().strip_prefix(&format!("{deltas} {size} "));
        let seconds = seconds.context("the deltas do not add up to the table")?.split(' ');
        seconds.map(|seconds| Ok(deltas as f64 / seconds.parse::<f64>()? / 1e6)).collect()
    };
    let speeds = (0..stage.scale(3, 7)).map(|_| read()).collect::<Result<Vec<_>>>()?;
    for (index, how) in ["in batches", "and summed in Polars"].into_iter().enumerate() {
        report.target(Target {
            measure: format!("deltas to orders read from the archive {how}"),
            placement: None,
            unit: "million/s",
            ours: median(speeds.iter().map(|speeds| speeds[index])),
            reference: ("the goal", MILLIONS_PER_SECOND),
            bound: Bound::AtLeast(1.0),
        });
    }
    Ok(())
}
