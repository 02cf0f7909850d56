//! Each partition's blocks a second, lately.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use crate::sample::Sample;

const KEPT: usize = 10;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Default)]
pub(super) struct Rates(HashMap<String, History>);

struct History {
    taken: Instant,
    published: u64,
    /// Oldest first.
    rates: VecDeque<f64>,
}

impl Rates {
    pub(super) fn add(&mut self, sample: &Sample) {
        for (status, name) in &sample.partitions {
            self.note(name, sample.taken, status.published);
        }
    }

    fn note(&mut self, partition: &str, taken: Instant, published: u64) {
        // After a rewind there is no telling how many blocks came, so the history starts again.
        let before = self.0.remove(partition).filter(|before| before.published <= published);
        let rates = before.map_or_else(VecDeque::new, |mut before| {
            let rate = (published - before.published) as f64 / (taken - before.taken).as_secs_f64();
            before.rates.push_back(rate);
            before.rates.split_off(before.rates.len().saturating_sub(KEPT))
        });
        self.0.insert(partition.into(), History { taken, published, rates });
    }

    /// None before the second sample.
    pub(super) fn latest(&self, partition: &str) -> Option<u64> {
        self.0.get(partition)?.rates.back().map(|rate| rate.round() as u64)
    }

    /// A bar for each rate, in proportion to the highest. The width never changes.
    pub(super) fn trend(&self, partition: &str) -> String {
        let rates =
            || self.0.get(partition).into_iter().flat_map(|history| &history.rates).copied();
        let highest = rates().fold(0.0, f64::max);
        let bar = |rate: f64| {
            if rate > 0.0 { BARS[(rate / highest * 7.0).round() as usize] } else { ' ' }
        };
        format!("{:>KEPT$}", rates().map(bar).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_rate_is_the_blocks_between_two_samples_and_a_rewind_has_none() {
        let mut rates = Rates::default();
        let start = Instant::now();
        let mut at = |half_seconds: u32, published| {
            rates.note("p", start + Duration::from_millis(500) * half_seconds, published);
            (rates.latest("p"), rates.trend("p").trim_start().to_owned())
        };
        assert_eq!(at(0, 1_000), (None, "".into()));
        assert_eq!(at(1, 1_350), (Some(700), "█".into()));
        assert_eq!(at(2, 1_350), (Some(0), "█ ".into()));
        assert_eq!(at(4, 1_650), (Some(300), "█ ▄".into()));
        assert_eq!(at(5, 900), (None, "".into()));
        assert_eq!(
            (6..30).map(|n| at(n, 900 + u64::from(n))).last(),
            Some((Some(2), "█".repeat(KEPT)))
        );
    }
}
