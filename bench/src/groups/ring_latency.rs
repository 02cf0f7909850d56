//! A message of one cache line, there on one ring and back on another.

use anyhow::Result;

use crate::method::{Contender, Latencies, Stage, Standing, Trial, interleave};
use crate::report::{Bound, Report, Target};
use crate::rings::{self, Checker, Exercise, OURS, RTRB, Receiver, Ring, Sender, message};

/// With a stamp, a cache line.
const WORDS: usize = 7;
const RING_BYTES: usize = 1 << 20;
/// Two laps, so that every ring has touched all its memory.
const WARM_UP_TRIPS: usize = 2 * RING_BYTES / 64;
const TRIPS: usize = 20_000;
const FLOOR: &str = "the floor";

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    rings::note_absent_peers(report);
    let mut contenders = rings::contenders::<WORDS, WORDS, _>(stage, &RoundTrips);
    contenders.push(Contender::new(FLOOR, || Ok(stage.floor(TRIPS))));
    for standing in interleave(stage, stage.scale(5, 31), contenders)? {
        report.latencies("Round trip of 56 bytes over rings of 1 MiB", &standing);
        judge(&standing, report);
    }
    Ok(())
}

fn judge(standing: &Standing<Latencies>, report: &mut Report) {
    let p50 = standing.median(OURS, Latencies::median_ns);
    let p99 = standing.median(OURS, |latencies| latencies.percentile_ns(99.0));
    let floor = (FLOOR, standing.median(FLOOR, Latencies::median_ns));
    let peer = standing.lowest(|name| name != OURS && name != FLOOR, Latencies::median_ns);
    let rtrb = standing.lowest(|name| name.starts_with(RTRB), Latencies::median_ns);
    for (measure, ours, reference, bound) in [
        ("ring round trip p50, against the floor", p50, floor, Bound::AtMost(1.25)),
        ("ring round trip p50, against the best peer", p50, peer, Bound::Below(1.0)),
        ("ring round trip p50, against rtrb", p50, rtrb, Bound::Below(1.0)),
        ("ring round trip p99, against the floor's p50", p99, floor, Bound::AtMost(1.7)),
    ] {
        let measure = measure.into();
        let placement = Some(standing.placement);
        report.target(Target { measure, placement, unit: "ns", ours, reference, bound });
    }
}

struct RoundTrips;

impl Exercise<WORDS> for RoundTrips {
    type Outcome = Latencies;

    fn ring_bytes(&self) -> usize {
        RING_BYTES
    }

    fn run<S: Sender<WORDS>, R: Receiver<WORDS>>(
        &self,
        stage: &Stage,
        open: impl Fn() -> Result<Ring<S, R>>,
    ) -> Result<Trial<Latencies>> {
        let there = open()?;
        let back = open()?;
        let trial = stage.duet(
            |part| {
                let mut sender = (there.sender)()?;
                let mut receiver = (back.receiver)()?;
                let mut checker = Checker::default();
                let mut trip = || {
                    sender.send(&message(checker.received + 1))?;
                    while receiver.poll(|words| checker.check(words))? == 0 {}
                    Ok(())
                };
                part.meet();
                (0..WARM_UP_TRIPS).try_for_each(|_| trip())?;
                let latencies = part.timed(|| Latencies::of_repeats(TRIPS, trip))?;
                checker.finish()?;
                Ok(latencies)
            },
            |part| {
                let mut receiver = (there.receiver)()?;
                let mut sender = (back.sender)()?;
                // The leader checks the echo, which covers both directions.
                let mut echo = |trips| {
                    let mut echoed = 0;
                    let mut sent = Ok(());
                    while echoed < trips && sent.is_ok() {
                        echoed += receiver.poll(|words| sent = sender.send(words))?;
                    }
                    sent
                };
                part.meet();
                echo(WARM_UP_TRIPS)?;
                part.timed(|| echo(TRIPS))
            },
        );
        Ok(trial.map(|(latencies, ())| latencies))
    }
}
