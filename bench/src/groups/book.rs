//! Market messages as fast as they go. A replicated book is timed until its replica has the last.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use crossbeam_utils::CachePadded;

use crate::books::{
    Book, Capacity, Hftbacktest, OURS, OurBook, OurReplica, PLAIN, PLAIN_REPLICATED, PlainBook,
    RING_BYTES, Referee, Replica, replicated_plain_book,
};
use crate::method::{Contender, Stage, Standing, interleave};
use crate::report::{Bound, Report, Target};
use crate::tape::Step;

const INSTRUMENTS: u32 = 2_000;
/// The steps that fill the books before the first round: 2,000 for each instrument.
const WIDE_OPENING: usize = 2_000 * INSTRUMENTS as usize;
/// The steps that take the caches back from the previous contender, and those that are timed.
const WIDE_ROUND: (usize, usize) = (100_000, 200_000);

/// One instrument: each round plays the whole tape, after playing it once untimed.
pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let cycle = tape.cycle();
    let steps = [cycle.as_slice(), &cycle].concat();
    let timed = cycle.len()..cycle.len() + tape.steps.len();
    let script = Script {
        steps: &steps,
        round: &|round| {
            let clearing = if round == 0 { 0..0 } else { timed.end..steps.len() };
            Round { untimed: [clearing, 0..timed.start], timed: timed.clone() }
        },
    };
    let measure = format!("replicated book, {}", tape.name);
    for standing in race(stage, &script, stage.scale(7, 41))? {
        report.speeds(&format!("{} messages, one instrument", tape.name), &standing);
        let plain = (PLAIN, standing.median(PLAIN, |&ns| ns));
        report.target(target(&measure, &standing, fastest_bare(&standing), 1.3));
        report.target(target(&format!("{measure}, against {PLAIN}"), &standing, plain, 1.0));
    }
    Ok(())
}

/// Many instruments: each round carries on where the last one stopped.
pub fn run_wide(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let (rounds, length) = (stage.scale(3, 15), WIDE_ROUND.0 + WIDE_ROUND.1);
    let needed = WIDE_OPENING + 2 * rounds * length;
    let steps: Vec<_> = tape.spread(INSTRUMENTS).take(needed).collect();
    ensure!(steps.len() == needed, "the tape is too short for {INSTRUMENTS} instruments");
    let script = Script {
        steps: &steps,
        round: &|round| {
            let start = WIDE_OPENING + round * length;
            let opening = if round == 0 { 0..start } else { 0..0 };
            let timed = start + WIDE_ROUND.0..start + length;
            Round { untimed: [opening, start..timed.start], timed }
        },
    };
    let resting = Capacity::of(&steps[..WIDE_OPENING]).orders;
    report.note(&format!("Copied onto {INSTRUMENTS} instruments, from {resting} resting orders."));
    let measure = format!("replicated book, {} on 2,000 instruments", tape.name);
    for standing in race(stage, &script, rounds)? {
        report.speeds(&format!("{} messages, 2,000 instruments", tape.name), &standing);
        report.target(target(&measure, &standing, fastest_bare(&standing), 2.0));
    }
    Ok(())
}

fn fastest_bare(standing: &Standing<f64>) -> (&'static str, f64) {
    standing.lowest(|name| name != OURS && name != PLAIN_REPLICATED, |&ns| ns)
}

fn target(
    measure: &str,
    standing: &Standing<f64>,
    (peer, peer_ns): (&'static str, f64),
    ratio: f64,
) -> Target {
    Target {
        measure: measure.into(),
        placement: Some(standing.placement),
        unit: "M/s",
        ours: 1e3 / standing.median(OURS, |&ns| ns),
        reference: (peer, 1e3 / peer_ns),
        bound: Bound::AtLeast(ratio),
    }
}

/// Which steps each round plays. Books live through all rounds.
struct Script<'a> {
    steps: &'a [Step],
    round: &'a dyn Fn(usize) -> Round,
}

struct Round {
    untimed: [Range<usize>; 2],
    timed: Range<usize>,
}

impl Script<'_> {
    /// One book's inputs for a round, untimed and timed, which the referee then has seen.
    fn inputs<B: Book>(&self, round: usize, referee: &mut Referee) -> Result<[Vec<B::Input>; 2]> {
        let Round { untimed: [first, second], timed } = (self.round)(round);
        let [first, second, timed] = [first, second, timed].map(|range| &self.steps[range]);
        [first, second, timed].into_iter().try_for_each(|steps| referee.watch(steps))?;
        Ok([first.iter().chain(second).map(B::input).collect(), B::inputs(timed)])
    }
}

fn race(stage: &Stage, script: &Script<'_>, rounds: usize) -> Result<Vec<Standing<f64>>> {
    let (steps, capacity) = (script.steps, Capacity::of(script.steps));
    let bus = stage.memory_bus(RING_BYTES)?;
    let ours = (OurBook::open(&bus, capacity)?, OurReplica::attach(&bus)?);
    let race = Race { stage, script, capacity };
    let contenders = vec![
        race.replicated(OURS, ours),
        race.replicated(PLAIN_REPLICATED, replicated_plain_book(capacity)),
        race.bare(PLAIN, PlainBook::new(capacity)),
        race.bare("hftbacktest HashMap", Hftbacktest::hash_map(capacity, steps)),
        race.bare("hftbacktest BTree", Hftbacktest::b_tree(capacity, steps)),
        race.bare("hftbacktest ROIVector", Hftbacktest::vector(capacity, steps)),
    ];
    interleave(stage, rounds, contenders)
}

/// Makes contenders whose outcome is nanoseconds for each step.
#[derive(Clone, Copy)]
struct Race<'a> {
    stage: &'a Stage,
    script: &'a Script<'a>,
    capacity: Capacity,
}

impl<'a> Race<'a> {
    fn bare<B: Book + 'a>(self, name: &'static str, mut book: B) -> Contender<'a, f64> {
        let (mut referee, mut round) = (Referee::new(self.capacity), 0);
        Contender::new(name, move || {
            let [untimed, timed] = self.script.inputs::<B>(round, &mut referee)?;
            round += 1;
            let trial = self.stage.duet(
                |part| {
                    book.replay(&untimed)?;
                    part.timed(|| {
                        let start = Instant::now();
                        book.replay(&timed)?;
                        Ok(start.elapsed())
                    })
                },
                |part| part.timed(|| Ok(())),
            );
            referee.check(&book)?;
            Ok(trial.map(|(time, ())| time.as_nanos() as f64 / timed.len() as f64))
        })
    }

    fn replicated<B: Book + 'a, R: Replica + 'a>(
        self,
        name: &'static str,
        (book, replica): (B, R),
    ) -> Contender<'a, f64> {
        let (mut book, mut replica) = (CachePadded::new(book), CachePadded::new(replica));
        let (mut referee, mut round) = (Referee::new(self.capacity), 0);
        Contender::new(name, move || {
            let [untimed, timed] = self.script.inputs::<B>(round, &mut referee)?;
            round += 1;
            let trial = self.stage.duet(
                |part| {
                    book.replay(&untimed)?;
                    part.timed(|| {
                        let start = Instant::now();
                        book.replay(&timed)?;
                        Ok(start)
                    })
                },
                |part| {
                    replica.follow(untimed.len(), || ())?;
                    part.timed(|| {
                        replica.follow(timed.len(), || ())?;
                        Ok(Instant::now())
                    })
                },
            );
            referee.check(&*book)?;
            referee.check(&*replica)?;
            Ok(trial.map(|(start, end)| (end - start).as_nanos() as f64 / timed.len() as f64))
        })
    }
}
