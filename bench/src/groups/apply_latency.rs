//! From when a change is due, at a million a second, to when the replica has applied it.

use std::time::Instant;

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::books::{
    Book, Capacity, OURS, OurBook, OurReplica, PLAIN_REPLICATED, RING_BYTES, Referee, Replica,
    replicated_plain_book,
};
use crate::method::{Contender, Latencies, Pace, Stage, interleave};
use crate::report::{Bound, Report, Target};
use crate::tape::Tape;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let (bus, capacity) = (stage.memory_bus(RING_BYTES)?, Capacity::of(&tape.steps));
    let ours = (OurBook::open(&bus, capacity)?, OurReplica::attach(&bus)?);
    let contenders = vec![
        contender(stage, tape, OURS, ours),
        contender(stage, tape, PLAIN_REPLICATED, replicated_plain_book(capacity)),
    ];
    for standing in interleave(stage, stage.scale(5, 31), contenders)? {
        report.latencies("Change to applied, at 1 million a second", &standing);
        report.target(Target {
            measure: "change to applied on the replica, p50".into(),
            placement: Some(standing.placement),
            unit: "ns",
            ours: standing.median(OURS, Latencies::median_ns),
            reference: ("the one-way floor", standing.floor_ns / 2.0),
            bound: Bound::AtMost(2.5),
        });
    }
    Ok(())
}

fn contender<'a, B: Book + 'a, R: Replica + 'a>(
    stage: &'a Stage,
    tape: &'a Tape,
    name: &'static str,
    (book, replica): (B, R),
) -> Contender<'a, Latencies> {
    let (mut book, mut replica) = (CachePadded::new(book), CachePadded::new(replica));
    let (mut untimed, timed) = (B::inputs(&tape.cycle()), B::inputs(&tape.steps));
    Contender::new(name, move || {
        let trial = stage.duet(
            |part| {
                book.replay(&untimed)?;
                part.timed(|| {
                    let pace = Pace::start();
                    for (index, input) in timed.iter().enumerate() {
                        pace.wait_for(index);
                        book.apply(input)?;
                    }
                    Ok(pace)
                })
            },
            |part| {
                // Filled once, so that noting a time takes no page fault.
                let mut applied = vec![Instant::now(); timed.len()];
                applied.clear();
                replica.follow(untimed.len(), || ())?;
                part.timed(|| replica.follow(timed.len(), || applied.push(Instant::now())))?;
                Ok(applied)
            },
        );
        // Later rounds start from a full book.
        untimed = B::inputs(&[tape.clearing(), tape.cycle()].concat());

        let mut referee = Referee::new(Capacity::of(&tape.steps));
        referee.watch(&tape.steps)?;
        referee.check(&*replica)?;
        Ok(trial.map(|(pace, applied)| {
            Latencies::of(applied.iter().enumerate().map(|(index, &time)| time - pace.due(index)))
        }))
    })
}
