//! What it costs a replica to publish a view after 100 changes, in a small table and a large one.

use std::time::Instant;

use anyhow::{Result, ensure};

use deltabus::{Replica, Table, View, Writer};

use crate::books::RING_BYTES;
use crate::holdings::{self, Holding};
use crate::method::{ScratchBus, Stage, median};
use crate::report::{Bound, Report, Target};

const CHANGES: usize = 100;
const ROWS: [u64; 2] = [10_000, 10_000_000];

const PUBLICATIONS_PER_ROUND: usize = 50;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let buses = [stage.memory_bus(RING_BYTES)?, stage.memory_bus(RING_BYTES)?];
    let rounds = stage.scale(5, 41);
    let [small, large] = stage.solo(|| {
        let mut desks = [Desk::fill(&buses[0], ROWS[0])?, Desk::fill(&buses[1], ROWS[1])?];
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..=rounds {
            for (desk, times) in desks.iter_mut().zip(&mut times) {
                let samples = (0..PUBLICATIONS_PER_ROUND).map(|_| desk.publish());
                let samples = samples.collect::<Result<Vec<_>>>()?;
                // The first round fills the pool of pages.
                times.extend(samples.into_iter().filter(|_| round > 0));
            }
        }
        Ok(times.map(|times| [0, 1].map(|phase| median(times.iter().map(|us| us[phase])))))
    })?;
    report.figures(
        "A poll of one block that changes 100 random rows",
        &["apply us", "publish us"],
        [("10,000 rows", small.into()), ("10 million rows", large.into())],
    );
    report.target(Target {
        measure: "publishing a view after 100 changes, 10 million rows".into(),
        placement: None,
        unit: "us",
        ours: large[1],
        reference: ("10,000 rows", small[1]),
        bound: Bound::AtMost(3.0),
    });
    Ok(())
}

/// A writer, its replica and a view, on one thread.
struct Desk {
    writer: Writer,
    replica: Replica,
    holdings: Table<Holding>,
    view: View<Holding>,
    rows: u64,
    random: fastrand::Rng,
}

impl Desk {
    fn fill(bus: &ScratchBus, rows: u64) -> Result<Self> {
        let mut writer = bus.writer()?;
        let mut replica = bus.gating_replica()?;
        let holdings = holdings::fill(&mut writer, rows, || Ok(replica.poll(|_| ()).map(drop)?))?;
        let view = replica.view(holdings);
        Ok(Self { writer, replica, holdings, view, rows, random: fastrand::Rng::with_seed(1) })
    }

    /// The microseconds of a poll until the block is applied, and from then until it returns.
    fn publish(&mut self) -> Result<[f64; 2]> {
        let quantity = self.random.i64(1..);
        let changes =
            [(); CHANGES].map(|()| Holding { account: self.random.u64(..self.rows), quantity });
        self.writer
            .block(|block| changes.iter().try_for_each(|&row| block.update(self.holdings, row)))?;

        let start = Instant::now();
        let mut applied = start;
        self.replica.poll(|_| applied = Instant::now())?;
        let times = [applied - start, applied.elapsed()];

        let picture = self.view.load();
        let is_shown = |row: &Holding| picture.get(&row.account) == Some(*row);
        ensure!(changes.iter().all(is_shown), "the view lacks a change");
        Ok(times.map(|time| time.as_secs_f64() * 1e6))
    }
}
