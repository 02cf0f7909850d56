//! From when a change is due to when the replica has applied it, at a steady rate and in bursts.

mod bursts;
mod steady;

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::books::{
    Book, Capacity, OURS, OurBook, OurReplica, PLAIN_REPLICATED, RING_BYTES, Referee, Replica,
    replicated_plain_book,
};
use crate::method::{Contender, Latencies, Stage, Standing, interleave, reserve_times};
use crate::report::{Bound, Report, Target};
use crate::tape::Tape;
use bursts::Bursts;

/// How often a trial plays the tape in bursts. Each play has over a hundred of them.
const PLAYS_IN_BURSTS: usize = 4;
/// How far the p99 of a change that follows a burst may be above the steady p50.
const MARGIN_NS: f64 = 2_000.0;

struct Outcome {
    steady: Latencies,
    last_of_burst: Latencies,
    lone: Latencies,
}

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let bus = stage.memory_bus(RING_BYTES)?;
    let capacity = Capacity::of(&tape.steps);
    let ours = (OurBook::open(&bus, capacity)?, OurReplica::attach(&bus)?);
    let contenders = vec![
        contender(stage, tape, OURS, ours),
        contender(stage, tape, PLAIN_REPLICATED, replicated_plain_book(capacity)),
    ];
    for standing in interleave(stage, stage.scale(5, 31), contenders)? {
        judge(&standing, report);
    }
    Ok(())
}

fn judge(standing: &Standing<Outcome>, report: &mut Report) {
    let steady = standing.part(|outcome| outcome.steady.clone());
    let last_of_burst = standing.part(|outcome| outcome.last_of_burst.clone());
    let lone = standing.part(|outcome| outcome.lone.clone());
    report.latencies("Change to applied, at 1 million a second", &steady);
    report.latencies("The last change of a burst of 1,000", &last_of_burst);
    report.latencies("A lone change, 2 to 5 µs after a burst was applied", &lone);

    let steady_ns = steady.median(OURS, Latencies::median_ns);
    report.target(Target {
        measure: "change to applied on the replica, p50".into(),
        placement: Some(standing.placement),
        unit: "ns",
        ours: steady_ns,
        reference: ("the one-way floor", standing.floor_ns / 2.0),
        bound: Bound::AtMost(2.5),
    });
    report.target(Target {
        measure: "a lone change just after a burst, p99".into(),
        placement: Some(standing.placement),
        unit: "ns",
        ours: lone.median(OURS, |latencies| latencies.percentile_ns(99.0)),
        reference: ("the steady p50 + 2,000 ns", steady_ns + MARGIN_NS),
        bound: Bound::AtMost(1.0),
    });
}

/// One trial has both loads, so that their figures are of the same placement.
fn contender<'a, B: Book + 'a, R: Replica + 'a>(
    stage: &'a Stage,
    tape: &'a Tape,
    name: &'static str,
    (book, replica): (B, R),
) -> Contender<'a, Outcome> {
    let mut book = CachePadded::new(book);
    let mut replica = CachePadded::new(replica);
    let mut untimed = B::inputs(&tape.cycle());
    let paced = B::inputs(&tape.steps);
    let bursty = B::inputs(&tape.encore().repeat(PLAYS_IN_BURSTS));
    Contender::new(name, move || {
        let bursts = Bursts::default();
        let trial = stage.duet(
            |part| {
                book.replay(&untimed)?;
                part.timed(|| {
                    let pace = steady::send(&mut *book, &paced)?;
                    Ok((pace, bursts.send(&mut *book, &bursty)?))
                })
            },
            |part| {
                let times = reserve_times(paced.len());
                let burst_times = reserve_times(bursts::timed_changes(bursty.len()));
                replica.follow(untimed.len(), || ())?;
                part.timed(|| {
                    let times = steady::follow(&mut *replica, paced.len(), times)?;
                    Ok((times, bursts.follow(&mut *replica, bursty.len(), burst_times)?))
                })
            },
        );
        // Later rounds start from a full book.
        untimed = B::inputs(&[tape.clearing(), tape.cycle()].concat());

        let mut referee = Referee::new(Capacity::of(&tape.steps));
        referee.watch(&tape.steps)?;
        referee.check(&*replica)?;
        Ok(trial.map(|((pace, sent), (applied, applied_in_bursts))| {
            let [last_of_burst, lone] = bursts::latencies(&sent, &applied_in_bursts);
            Outcome { steady: steady::latencies(pace, &applied), last_of_burst, lone }
        }))
    })
}
