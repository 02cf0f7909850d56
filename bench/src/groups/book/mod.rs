//! Market messages as fast as they go. A replicated book is timed until its replica has the last.

mod ladder;
mod race;

use anyhow::{Result, ensure};

use crate::books::{Capacity, OURS, PLAIN};
use crate::method::{Stage, Standing};
use crate::report::{Bound, Report, Target};
use ladder::{BARE, CLOCK, DEFAULTS, HOST_CLOCK, IN_BLOCK, NO_PREFETCH, READ_VIEW, VIEW};
use race::{Round, Script};

const INSTRUMENTS: u32 = 2_000;
/// The steps that fill the books before the first round: 2,000 for each instrument.
const WIDE_OPENING: usize = 2_000 * INSTRUMENTS as usize;
/// The steps that take the caches back from the previous contender, and lap a new ring.
const WIDE_UNTIMED: usize = 150_000;
/// Over three laps of the ring, and several of the archiver's syncs.
const WIDE_TIMED: usize = 450_000;

/// One instrument: each round clears the book and plays the whole tape, after doing so once untimed.
pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let steps = [tape.steps.as_slice(), &tape.encore()].concat();
    let encore = tape.steps.len()..steps.len();
    let script = Script {
        steps: &steps,
        round: &|round| {
            let start = if round == 0 { 0 } else { encore.start };
            Round { untimed: start..encore.end, timed: encore.clone() }
        },
        // A full run's trial is long enough for the archive to need a snapshot.
        plays_with_archive: stage.scale(8, 100),
    };
    for standing in ladder::climb(stage, &script, stage.scale(7, 21))? {
        report.speeds(&format!("{} messages, one instrument", tape.name), &standing);
        let mut judge = Judge { report, standing: &standing, load: tape.name };
        judge.speed("README's defaults", DEFAULTS, PLAIN, 0.5);
        judge.speed("benchmark's conditions", OURS, PLAIN, 1.3);
        judge.speed_against_the_fastest(1.3);
        judge.time("a block of one change", IN_BLOCK, 1.1);
        judge.clock(0.5);
        judge.views(1.5);
    }
    Ok(())
}

/// Many instruments: each round carries on where the last one stopped.
pub fn run_wide(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let rounds = stage.scale(3, 9);
    let length = WIDE_UNTIMED + WIDE_TIMED;
    let needed = WIDE_OPENING + 2 * rounds * length;
    let steps: Vec<_> = tape.spread(INSTRUMENTS).take(needed).collect();
    ensure!(steps.len() == needed, "the tape is too short for {INSTRUMENTS} instruments");
    let script = Script {
        steps: &steps,
        round: &|round| {
            let start = WIDE_OPENING + round * length;
            let timed = start + WIDE_UNTIMED..start + length;
            Round { untimed: if round == 0 { 0 } else { start }..timed.start, timed }
        },
        plays_with_archive: 1,
    };
    let resting = Capacity::of(&steps[..WIDE_OPENING]).orders;
    report.note(&format!("Copied onto {INSTRUMENTS} instruments, from {resting} resting orders."));
    let load = format!("{} on 2,000 instruments", tape.name);
    for standing in ladder::climb(stage, &script, rounds)? {
        report.speeds(&format!("{} messages, 2,000 instruments", tape.name), &standing);
        let mut judge = Judge { report, standing: &standing, load: &load };
        judge.speed("README's defaults", DEFAULTS, PLAIN, 0.7);
        judge.speed("benchmark's conditions", OURS, PLAIN, 2.5);
        judge.speed_against_the_fastest(2.0);
        judge.speed("without prefetch", NO_PREFETCH, PLAIN, 1.3);
        judge.views(1.5);
    }
    Ok(())
}

/// Reports the targets of one standing, whose outcomes are nanoseconds for each step.
struct Judge<'a> {
    report: &'a mut Report,
    standing: &'a Standing<f64>,
    load: &'a str,
}

impl Judge<'_> {
    /// A row must have at least `ratio` times the speed of a peer.
    fn speed(&mut self, measure: &str, row: &str, peer: &'static str, ratio: f64) {
        let reference = (peer, 1e3 / self.ns(peer));
        self.target(measure, "M/s", 1e3 / self.ns(row), reference, Bound::AtLeast(ratio));
    }

    fn speed_against_the_fastest(&mut self, ratio: f64) {
        let (fastest, _) = self.standing.lowest(|name| BARE.contains(&name), |&ns| ns);
        self.speed("against the fastest bare book", OURS, fastest, ratio);
    }

    /// A row must take at most `ratio` times the time that the benchmark's conditions take.
    fn time(&mut self, measure: &str, row: &str, ratio: f64) {
        let reference = ("the benchmark's conditions", self.ns(OURS));
        self.target(measure, "ns", self.ns(row), reference, Bound::AtMost(ratio));
    }

    fn views(&mut self, ratio: f64) {
        self.time("a view that nobody reads", VIEW, ratio);
        self.time("a view that is read after every poll", READ_VIEW, ratio);
    }

    /// The host's clock must add at most `ratio` times the cost of `clock_gettime`.
    fn clock(&mut self, ratio: f64) {
        let added_ns = (self.ns(HOST_CLOCK) - self.ns(OURS)).max(0.0);
        let reference = (CLOCK, self.ns(CLOCK));
        self.target("what the host's clock adds", "ns", added_ns, reference, Bound::AtMost(ratio));
    }

    fn ns(&self, row: &str) -> f64 {
        self.standing.median(row, |&ns| ns)
    }

    fn target(
        &mut self,
        measure: &str,
        unit: &'static str,
        ours: f64,
        reference: (&'static str, f64),
        bound: Bound,
    ) {
        let measure = format!("replicated book, {}: {measure}", self.load);
        let placement = Some(self.standing.placement);
        self.report.target(Target { measure, placement, unit, ours, reference, bound });
    }
}
