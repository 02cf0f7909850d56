use std::time::Duration;
use std::{hint, thread};

/// How a thread passes the time while it has nothing to do. Nobody ever wakes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Never enters the kernel: the lowest latency, for a thread with a core of its own.
    Spin,
    /// Spins briefly, then offers its core to other threads between polls.
    Yield,
    /// Spins and yields briefly, then sleeps for longer each time, up to 3 ms.
    #[default]
    Sleep,
}

/// The state of one thread's [`Wait`].
///
/// ```
/// # use deltabus_journal::{Wait, Waiter};
/// # let mut work = 0..3;
/// # let mut poll = || work.next();
/// let mut waiter = Waiter::new(Wait::Sleep);
/// while let Some(done) = poll() {
///     waiter.after(done);
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Waiter {
    wait: Wait,
    idle_rounds: u32,
    /// The work since the last pause.
    run: usize,
}

impl Waiter {
    const MOST_SPINS_AFTER_RUN: usize = 32;
    const SPIN_ROUNDS: u32 = 64;
    const YIELD_ROUNDS: u32 = 8;
    const FIRST_SLEEP: Duration = Duration::from_micros(24);
    const DOUBLINGS: u32 = 7;

    /// A waiter that has just done some work.
    pub fn new(wait: Wait) -> Self {
        Self { wait, idle_rounds: 0, run: 0 }
    }

    /// Call this after each poll with the amount of work that it did. It pauses if that is none.
    ///
    /// After a run of work the pause is longer: two spins for each item but the first, up to about
    /// 1 µs. A reader that looked again at once would take each cache line from its writer
    /// just before that is written, and slow both to a fraction of their speed.
    #[inline]
    pub fn after(&mut self, work: usize) {
        if work == 0 {
            let spins = std::mem::take(&mut self.run).saturating_sub(1).saturating_mul(2);
            (0..spins.min(Self::MOST_SPINS_AFTER_RUN)).for_each(|_| hint::spin_loop());
            self.pause();
        } else {
            (self.idle_rounds, self.run) = (0, self.run.saturating_add(work));
        }
    }

    /// Pauses, for longer the more pauses there have been since the last work.
    #[inline]
    pub fn pause(&mut self) {
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        if self.wait == Wait::Spin || self.idle_rounds <= Self::SPIN_ROUNDS {
            return hint::spin_loop();
        }
        match self.idle_rounds.checked_sub(Self::SPIN_ROUNDS + Self::YIELD_ROUNDS + 1) {
            Some(sleeps) if self.wait == Wait::Sleep => {
                thread::sleep(Self::FIRST_SLEEP * (1 << sleeps.min(Self::DOUBLINGS)));
            }
            _ => thread::yield_now(),
        }
    }
}
