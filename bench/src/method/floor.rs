//! The fastest that two cores can exchange anything: one cache line each way.

use std::hint::spin_loop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use super::Latencies;

/// Two counters, each stored by one thread. The leader's is equal to the follower's or one ahead.
#[derive(Default)]
pub(super) struct Lines {
    ping: CachePadded<AtomicU64>,
    pong: CachePadded<AtomicU64>,
}

impl Lines {
    /// Returns on both threads within one transfer of each other.
    pub(super) fn meet(&self, leads: bool) {
        let count = self.count(leads);
        // The first trip may find either side late; the second finds both spinning.
        self.trip(leads, count + 1);
        self.trip(leads, count + 2);
    }

    /// Only the leader gets any figures.
    pub(super) fn round_trips(&self, leads: bool, trips: usize) -> Result<Latencies> {
        self.meet(leads);
        let mut count = self.count(leads);
        let mut trip = || {
            count += 1;
            self.trip(leads, count);
            Ok(())
        };
        if leads {
            return Latencies::of_repeats(trips, trip);
        }
        (0..trips).try_for_each(|_| trip())?;
        Ok(Latencies::default())
    }

    fn count(&self, leads: bool) -> u64 {
        // Relaxed: a thread reads back what only it stores.
        if leads { &self.ping } else { &self.pong }.load(Relaxed)
    }

    /// Release and acquire order nothing here, but no ring can do with less, so the floor pays too.
    #[inline]
    fn trip(&self, leads: bool, count: u64) {
        let await_count = |line: &AtomicU64| {
            while line.load(Acquire) != count {
                spin_loop();
            }
        };
        if leads {
            self.ping.store(count, Release);
            await_count(&self.pong);
        } else {
            await_count(&self.ping);
            self.pong.store(count, Release);
        }
    }
}
