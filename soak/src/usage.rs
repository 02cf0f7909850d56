//! What the processes hold through a day, which must not grow.

use std::collections::BTreeMap;
use std::fs;

use desk::Result;

/// What is measured. A leak shows as a second half that is over a quarter and its slack above the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measure {
    MemoryKiB,
    Descriptors,
    Mappings,
    Threads,
    SharedMemoryKiB,
}

impl Measure {
    fn slack(self) -> u64 {
        match self {
            Self::MemoryKiB | Self::SharedMemoryKiB => 4_096,
            Self::Descriptors | Self::Threads => 4,
            Self::Mappings => 16,
        }
    }
}

#[derive(Default)]
pub(crate) struct Usage {
    /// For each measure and name, the process and the value of each sample.
    samples: BTreeMap<(Measure, String), Vec<(u32, u64)>>,
}

impl Usage {
    pub(crate) fn add(&mut self, measure: Measure, name: &str, id: u32, value: u64) {
        self.samples.entry((measure, name.into())).or_default().push((id, value));
    }

    /// A process that is just ending gives no sample.
    pub(crate) fn sample(&mut self, name: &str, id: u32) {
        let read = |file| fs::read_to_string(format!("/proc/{id}/{file}")).ok();
        let status = read("status").unwrap_or_default();
        let field = |name| status.split(name).nth(1)?.split_whitespace().next()?.parse().ok();
        let values = [
            (Measure::MemoryKiB, field("RssAnon:")),
            (Measure::Threads, field("Threads:")),
            (
                Measure::Descriptors,
                fs::read_dir(format!("/proc/{id}/fd")).ok().map(|all| all.count() as u64),
            ),
            (Measure::Mappings, read("maps").map(|maps| maps.lines().count() as u64)),
        ];
        for (measure, value) in values {
            value.into_iter().for_each(|value| self.add(measure, name, id, value));
        }
    }

    /// Compares the day's halves for all that has lived through it, and gives a line for each measure.
    pub(crate) fn check(&self) -> Result<Vec<String>> {
        let high = |half: &[(u32, u64)]| {
            let mut values: Vec<_> = half.iter().map(|sample| sample.1).collect();
            values.sort_unstable();
            values[values.len() * 9 / 10]
        };
        let mut lines = BTreeMap::<Measure, Vec<String>>::new();
        for ((measure, name), samples) in &self.samples {
            if samples.len() < 2 || samples.iter().any(|sample| sample.0 != samples[0].0) {
                continue;
            }
            let (first, second) = samples.split_at(samples.len() / 2);
            let (before, after) = (high(first), high(second));
            if after > before + before / 4 + measure.slack() {
                return Err(
                    format!("{measure:?} of {name} has grown from {before} to {after}").into()
                );
            }
            lines.entry(*measure).or_default().push(format!("{name} {before} to {after}"));
        }
        if !lines.contains_key(&Measure::MemoryKiB) {
            return Err("no process has lived through the day, so no leak could show".into());
        }
        Ok(lines.iter().map(|(measure, all)| format!("{measure:?}: {}", all.join(", "))).collect())
    }
}
