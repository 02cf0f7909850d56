//! Runs a trial on pinned threads. The main thread is never pinned, so neither is a background
//! thread that a peer starts from it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::{fs, process, thread};

use anyhow::{Result, anyhow};
use deltabus::cores;

use super::floor::Lines;
use super::{Floors, Latencies, Stage, Trial};

/// Enough for a steady median, and a millisecond or less.
const FLOOR_TRIPS: usize = 2_000;

/// One thread's side of a duet. Both sides must call the same methods in the same order.
pub struct TrialThread<'a> {
    leads: bool,
    lines: &'a Lines,
    barrier: &'a Barrier,
    floors: Floors,
}

impl TrialThread<'_> {
    /// Waits for the other side.
    pub fn meet(&self) {
        self.barrier.wait();
    }

    /// Does the timed work between two measurements of the floor. Neither thread sleeps from the
    /// first to the second, since a core that wakes is the likeliest to have been moved.
    pub fn timed<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.floors.before_ns = self.lines.round_trips(self.leads, FLOOR_TRIPS)?.median_ns();
        // The leader has just spent a while on its figures; this starts both sides together.
        self.lines.meet(self.leads);
        let outcome = work()?;
        self.floors.after_ns = self.lines.round_trips(self.leads, FLOOR_TRIPS)?.median_ns();
        Ok(outcome)
    }
}

impl Stage {
    /// Runs `lead` on the writer's core and `follow` on the reader's.
    ///
    /// If either fails, the process ends, because the other may be spinning for it inside a peer.
    pub fn duet<A: Send, B: Send>(
        &self,
        lead: impl FnOnce(&mut TrialThread<'_>) -> Result<A> + Send,
        follow: impl FnOnce(&mut TrialThread<'_>) -> Result<B> + Send,
    ) -> Trial<(A, B)> {
        let lines = Lines::default();
        let barrier = Barrier::new(2);
        let part = |leads| TrialThread {
            leads,
            lines: &lines,
            barrier: &barrier,
            floors: Floors::default(),
        };
        let cores = self.cores;
        let scratch = self.scratch_paths();
        thread::scope(|scope| {
            let leader = scope.spawn(|| play(cores[0], part(true), lead, &scratch));
            let follower = scope.spawn(|| play(cores[1], part(false), follow, &scratch));
            let (led, floors) = join(leader);
            let (followed, _) = join(follower);
            Trial { floors, outcome: (led, followed) }
        })
    }

    /// A trial of the floor itself.
    pub fn floor(&self, trips: usize) -> Trial<Latencies> {
        let lines = Lines::default();
        let side = |part: &mut TrialThread<'_>| {
            let leads = part.leads;
            part.timed(|| lines.round_trips(leads, trips))
        };
        self.duet(side, side).map(|(latencies, _)| latencies)
    }

    /// Runs `work` on the writer's core, and leaves the other idle.
    pub fn solo<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let core = self.cores[0];
        thread::scope(|scope| {
            join(scope.spawn(|| {
                cores::pin(core)?;
                work()
            }))
        })
    }
}

fn play<T>(
    core: usize,
    mut part: TrialThread<'_>,
    work: impl FnOnce(&mut TrialThread<'_>) -> Result<T>,
    scratch: &[&std::path::Path],
) -> (T, Floors) {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        cores::pin(core)?;
        work(&mut part)
    }));
    match outcome.unwrap_or_else(|_| Err(anyhow!("a contender panicked"))) {
        Ok(outcome) => (outcome, part.floors),
        Err(error) => {
            eprintln!("error: {error:#}");
            scratch.iter().for_each(|path| drop(fs::remove_dir_all(path)));
            process::exit(1)
        }
    }
}

fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
