//! Latencies in an HDR histogram, less the cost of the clock that took them.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

/// The shortest time between two readings of the clock, as an average over many. Left in, it would
/// pull every ratio towards 1.
pub(super) fn clock_ns() -> u64 {
    const READINGS: u32 = 1_000;
    static COST: OnceLock<u64> = OnceLock::new();
    *COST.get_or_init(|| {
        let batch = |_| {
            let start = Instant::now();
            let end = (0..READINGS).fold(start, |_, _| Instant::now());
            ((end - start) / READINGS).as_nanos() as u64
        };
        (0..20).map(batch).min().unwrap_or(0)
    })
}

/// An empty list whose memory has been touched, so that noting `count` times takes no page fault.
pub fn reserve_times(count: usize) -> Vec<Instant> {
    let mut times = vec![Instant::now(); count];
    times.clear();
    times
}

/// A distribution of nanoseconds.
#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three significant figures are allowed"))
    }
}

impl Latencies {
    /// The distribution of intervals that each span one reading of the clock.
    pub fn of(intervals: impl IntoIterator<Item = Duration>) -> Self {
        let mut latencies = Self::default();
        let clock_ns = clock_ns();
        for interval in intervals {
            let ns = (interval.as_nanos() as u64).saturating_sub(clock_ns);
            latencies.0.record(ns).expect("the histogram grows to fit");
        }
        latencies
    }

    /// Times each of `count` calls, with nothing between them but the clock.
    #[inline]
    pub fn of_repeats(count: usize, mut work: impl FnMut() -> Result<()>) -> Result<Self> {
        let mut times = vec![Instant::now(); count + 1];
        times[0] = Instant::now();
        for time in &mut times[1..] {
            work()?;
            *time = Instant::now();
        }
        Ok(Self::of(times.windows(2).map(|pair| pair[1] - pair[0])))
    }

    /// All of several distributions in one.
    pub fn merged<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.0.add(&part.0).expect("the histogram grows to fit");
        }
        all
    }

    /// The p50, as the mean of p45 to p55. Some clocks tick only every 10 ns, which would make
    /// ties of close contenders.
    pub fn median_ns(&self) -> f64 {
        (45..=55).map(|percentile| self.percentile_ns(percentile.into())).sum::<f64>() / 11.0
    }

    pub fn percentile_ns(&self, percentile: f64) -> f64 {
        self.0.value_at_percentile(percentile) as f64
    }
}
