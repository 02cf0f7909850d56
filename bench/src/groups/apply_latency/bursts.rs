//! Bursts of changes back to back, each followed by a lone change soon after it has been applied.
//! That finds a replica that pauses for long once it has caught up.
//!
//! Two changes of each period are timed: the burst's last, and the lone one.

use std::hint::spin_loop;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::books::{Book, Replica};
use crate::method::{Latencies, reserve_times};

const BURST: usize = 1_000;
const PERIOD: usize = BURST + 1;
/// From when a burst has been applied to when the lone change is due.
const GAP_NS: RangeInclusive<u64> = 2_000..=5_000;
/// The quiet before each burst, so that it finds the replica idle.
const QUIET: Duration = Duration::from_micros(100);

/// What the two threads of one trial share.
#[derive(Default)]
pub struct Bursts {
    /// One more than the number of timed changes that have been applied, or 0 while the replica is
    /// still busy with an earlier load. It stands for no other data, so its accesses are relaxed.
    progress: CachePadded<AtomicUsize>,
}

/// How many of `count` changes are timed.
pub fn timed_changes(count: usize) -> usize {
    2 * (count / PERIOD)
}

impl Bursts {
    /// Gives the time at which each timed change was due.
    pub fn send<B: Book>(&self, book: &mut B, inputs: &[B::Input]) -> Result<Vec<Instant>> {
        let mut due = reserve_times(timed_changes(inputs.len()));
        let mut random = fastrand::Rng::with_seed(1);
        let (periods, rest) = inputs.as_chunks::<PERIOD>();
        for [burst @ .., last, lone] in periods {
            self.pause_after(due.len(), QUIET);
            book.replay(burst)?;
            due.push(Instant::now());
            book.apply(last)?;
            due.push(self.pause_after(due.len(), Duration::from_nanos(random.u64(GAP_NS))));
            book.apply(lone)?;
        }
        self.pause_after(due.len(), QUIET);
        book.replay(rest)?;
        Ok(due)
    }

    /// Waits until `timed` changes have been applied, and then for `pause`. It gives the pause's end.
    fn pause_after(&self, timed: usize, pause: Duration) -> Instant {
        while self.progress.load(Relaxed) <= timed {
            spin_loop();
        }
        let end = Instant::now() + pause;
        while Instant::now() < end {}
        end
    }

    /// Applies `count` changes, and adds the time of each timed one to `times`.
    pub fn follow(
        &self,
        replica: &mut impl Replica,
        count: usize,
        mut times: Vec<Instant>,
    ) -> Result<Vec<Instant>> {
        let timed = timed_changes(count);
        let mut place = 0;
        self.progress.store(1, Relaxed);
        replica.follow(count, || {
            place += 1;
            if place >= BURST && times.len() < timed {
                times.push(Instant::now());
                self.progress.store(1 + times.len(), Relaxed);
                place %= PERIOD;
            }
        })?;
        Ok(times)
    }
}

/// The latencies of the bursts' last changes, and those of the lone ones.
pub fn latencies(due: &[Instant], applied: &[Instant]) -> [Latencies; 2] {
    let intervals = || due.iter().zip(applied).map(|(&due, &applied)| applied - due);
    [0, 1].map(|first| Latencies::of(intervals().skip(first).step_by(2)))
}
