//! Plays a script through a book, a round at a time, and has the referee check it after each.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::books::{Book, Capacity, Referee, Replica};
use crate::method::{Contender, Stage, Trial};
use crate::tape::Step;

/// Which steps each round plays. Books live through all rounds.
pub struct Script<'a> {
    pub steps: &'a [Step],
    pub round: &'a dyn Fn(usize) -> Round,
    /// How often a book with an archive plays a round's timed steps. If that is more than once, they
    /// must leave the book as they find it.
    pub plays_with_archive: usize,
}

pub struct Round {
    pub untimed: Range<usize>,
    pub timed: Range<usize>,
}

impl Script<'_> {
    /// One book's inputs for a round, untimed and timed, which the referee then has seen.
    fn inputs<B: Book>(&self, round: usize, referee: &mut Referee) -> Result<[Vec<B::Input>; 2]> {
        let Round { untimed, timed } = (self.round)(round);
        let parts = [untimed, timed].map(|range| &self.steps[range]);
        parts.into_iter().try_for_each(|steps| referee.watch(steps))?;
        Ok(parts.map(B::inputs))
    }
}

/// Makes contenders whose outcome is nanoseconds for each step.
#[derive(Clone, Copy)]
pub struct Race<'a> {
    pub stage: &'a Stage,
    pub script: &'a Script<'a>,
    pub capacity: Capacity,
    /// How often a trial plays its timed steps.
    pub plays: usize,
}

impl<'a> Race<'a> {
    pub fn bare<B: Book + 'a>(self, name: &'static str, mut book: B) -> Contender<'a, f64> {
        let mut referee = Referee::new(self.capacity);
        let mut round = 0;
        let plays = self.plays;
        Contender::new(name, move || {
            let [untimed, timed] = self.script.inputs::<B>(round, &mut referee)?;
            round += 1;
            let trial = time_alone(
                self.stage,
                &mut book,
                plays * timed.len(),
                |book| book.replay(&untimed),
                |book| (0..plays).try_for_each(|_| book.replay(&timed)),
            );
            referee.check(&book)?;
            Ok(trial)
        })
    }

    pub fn replicated<B: Book + 'a, R: Replica + 'a>(
        self,
        name: &'static str,
        book: B,
        replica: R,
    ) -> Contender<'a, f64> {
        let mut book = CachePadded::new(book);
        let mut replica = CachePadded::new(replica);
        let mut referee = Referee::new(self.capacity);
        let mut round = 0;
        let plays = self.plays;
        Contender::new(name, move || {
            let [untimed, timed] = self.script.inputs::<B>(round, &mut referee)?;
            round += 1;
            let count = plays * timed.len();
            book.resume()?;
            let trial = self.stage.duet(
                |part| {
                    book.replay(&untimed)?;
                    part.timed(|| {
                        let start = Instant::now();
                        (0..plays).try_for_each(|_| book.replay(&timed))?;
                        Ok(start)
                    })
                },
                |part| {
                    replica.follow(untimed.len(), || ())?;
                    part.timed(|| {
                        replica.follow(count, || ())?;
                        Ok(Instant::now())
                    })
                },
            );
            referee.check(&*book)?;
            referee.check(&*replica)?;
            book.suspend()?;
            Ok(trial.map(|(start, end)| (end - start).as_nanos() as f64 / count as f64))
        })
    }
}

/// A trial on the writer's core alone. Its outcome is nanoseconds for each of `work`'s `count` steps.
pub fn time_alone<S: Send>(
    stage: &Stage,
    state: &mut S,
    count: usize,
    warm_up: impl FnOnce(&mut S) -> Result<()> + Send,
    work: impl FnOnce(&mut S) -> Result<()> + Send,
) -> Trial<f64> {
    let trial = stage.duet(
        |part| {
            warm_up(state)?;
            part.timed(|| {
                let start = Instant::now();
                work(state)?;
                Ok(start.elapsed())
            })
        },
        |part| part.timed(|| Ok(())),
    );
    trial.map(|(time, ())| time.as_nanos() as f64 / count as f64)
}
