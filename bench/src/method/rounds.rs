//! Interleaves the contenders' trials, and sorts them by the placement of the cores.

use std::fmt;

use anyhow::{Context, Result, bail};

use super::Stage;

/// The most that the floor may change over a trial that is kept, as a ratio.
const STEADY: f64 = 1.25;

/// How far apart the two cores were.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Near,
    Far,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Near { "near" } else { "far" })
    }
}

/// The floor on either side of a trial.
#[derive(Clone, Copy, Debug, Default)]
pub struct Floors {
    pub(super) before_ns: f64,
    pub(super) after_ns: f64,
}

impl Floors {
    /// None if the cores moved.
    fn placement(self, far_ns: f64) -> Option<Placement> {
        let (low, high) = (self.before_ns.min(self.after_ns), self.before_ns.max(self.after_ns));
        let of = |ns| if ns < far_ns { Placement::Near } else { Placement::Far };
        (high <= low * STEADY && of(low) == of(high)).then(|| of(low))
    }
}

/// One run of one contender.
pub struct Trial<T> {
    pub(super) floors: Floors,
    pub outcome: T,
}

impl<T> Trial<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Trial<U> {
        Trial { floors: self.floors, outcome: convert(self.outcome) }
    }
}

/// Something with a name that can run a trial.
pub struct Contender<'a, T> {
    name: &'static str,
    run: Box<dyn FnMut() -> Result<Trial<T>> + 'a>,
}

impl<'a, T> Contender<'a, T> {
    pub fn new(name: &'static str, run: impl FnMut() -> Result<Trial<T>> + 'a) -> Self {
        Self { name, run: Box::new(run) }
    }
}

/// The outcomes in one placement. Every contender has at least one.
pub struct Standing<T> {
    pub placement: Placement,
    /// The median round trip over two bare cache lines.
    pub floor_ns: f64,
    pub outcomes: Vec<(&'static str, Vec<T>)>,
}

impl<T> Standing<T> {
    /// The median of one figure of a contender's outcomes.
    pub fn median(&self, name: &str, figure: impl Fn(&T) -> f64) -> f64 {
        let found = self.outcomes.iter().find(|(contender, _)| *contender == name);
        median(found.expect("the contender took part").1.iter().map(figure))
    }

    /// The standing in one part of each outcome.
    pub fn part<U>(&self, part: impl Fn(&T) -> U) -> Standing<U> {
        let outcomes = self.outcomes.iter();
        let outcomes = outcomes.map(|(name, trials)| (*name, trials.iter().map(&part).collect()));
        Standing {
            placement: self.placement,
            floor_ns: self.floor_ns,
            outcomes: outcomes.collect(),
        }
    }

    /// The contender with the lowest median, of those that are `eligible`.
    pub fn lowest(
        &self,
        eligible: impl Fn(&str) -> bool,
        figure: impl Fn(&T) -> f64,
    ) -> (&'static str, f64) {
        let names = self.outcomes.iter().map(|(name, _)| *name).filter(|name| eligible(name));
        let medians = names.map(|name| (name, self.median(name, &figure)));
        medians.min_by(|a, b| a.1.total_cmp(&b.1)).expect("an eligible contender took part")
    }
}

/// Runs `rounds` rounds, and up to as many again while no placement has been seen by everyone.
pub fn interleave<T>(
    stage: &Stage,
    rounds: usize,
    mut contenders: Vec<Contender<'_, T>>,
) -> Result<Vec<Standing<T>>> {
    let mut trials: Vec<_> = contenders.iter().map(|c| (c.name, Vec::new())).collect();
    let mut order: Vec<_> = (0..contenders.len()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 1..=2 * rounds {
        // Nobody always inherits the same neighbour's caches.
        random.shuffle(&mut order);
        for &index in &order {
            let Contender { name, run } = &mut contenders[index];
            trials[index].1.push(run().context(*name)?);
        }
        if round >= rounds && !complete_placements(&trials, stage.far_ns).is_empty() {
            return Ok(standings(trials, stage.far_ns));
        }
    }
    bail!("the cores never stayed in one placement for every contender; run it again")
}

type Trials<T> = (&'static str, Vec<Trial<T>>);

fn complete_placements<T>(trials: &[Trials<T>], far_ns: f64) -> Vec<Placement> {
    let seen_by_all = |&placement: &Placement| {
        let is_there = |trial: &Trial<T>| trial.floors.placement(far_ns) == Some(placement);
        trials.iter().all(|(_, trials)| trials.iter().any(is_there))
    };
    [Placement::Near, Placement::Far].into_iter().filter(seen_by_all).collect()
}

fn standings<T>(mut trials: Vec<Trials<T>>, far_ns: f64) -> Vec<Standing<T>> {
    let placements = complete_placements(&trials, far_ns);
    let standing = |placement| {
        let mut floors = Vec::new();
        let mut outcomes = Vec::new();
        for (name, trials) in &mut trials {
            let kept = trials.extract_if(.., |t| t.floors.placement(far_ns) == Some(placement));
            let kept = kept.inspect(|t| floors.extend([t.floors.before_ns, t.floors.after_ns]));
            outcomes.push((*name, kept.map(|trial| trial.outcome).collect()));
        }
        Standing { placement, floor_ns: median(floors), outcomes }
    };
    placements.into_iter().map(standing).collect()
}

/// The median of at least one value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(before_ns: f64, after_ns: f64, outcome: f64) -> Trial<f64> {
        Trial { floors: Floors { before_ns, after_ns }, outcome }
    }

    #[test]
    fn a_trial_over_which_the_floor_moved_has_no_placement() {
        let placement = |before, after| trial(before, after, 0.0).floors.placement(300.0);
        assert_eq!(placement(150.0, 160.0), Some(Placement::Near));
        assert_eq!(placement(560.0, 530.0), Some(Placement::Far));
        assert_eq!(placement(150.0, 530.0), None);
        assert_eq!(placement(100.0, 200.0), None);
        assert_eq!(placement(290.0, 310.0), None);
    }

    #[test]
    fn a_placement_is_reported_only_if_every_contender_ran_in_it() {
        let a = vec![trial(150.0, 150.0, 1.0), trial(500.0, 500.0, 9.0), trial(150.0, 150.0, 3.0)];
        let b = vec![trial(150.0, 150.0, 4.0), trial(150.0, 500.0, 0.0)];
        let standings = standings(vec![("a", a), ("b", b)], 300.0);
        let [near] = standings.as_slice() else { panic!("only one placement is complete") };
        assert_eq!((near.placement, near.floor_ns), (Placement::Near, 150.0));
        assert_eq!(near.lowest(|_| true, |&ns| ns), ("a", 2.0));
        assert_eq!(near.lowest(|name| name != "a", |&ns| ns), ("b", 4.0));
    }
}
