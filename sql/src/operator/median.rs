use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Unbounded};

use deltabus::{Timestamp, Value, WideDecimal};
use serde::{Deserialize, Serialize};

use super::Sign;
use crate::Result;
use crate::value::arithmetic::Arithmetic;
use crate::value::{Direction, Ranked};

/// A group's values in order, and a place at their middle. A change moves that by one value at most, so it
/// costs a few searches of the tree however many there are.
// The order of the fields is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Median {
    /// How often each value is there.
    counts: BTreeMap<Ranked, i64>,
    total: i64,
    /// The middle value, or the lesser of the two.
    middle: Ranked,
    /// How many values are less than that.
    below: i64,
}

impl Median {
    pub(super) fn new() -> Self {
        let middle = Ranked(Value::Null, Direction::ASCENDING);
        Self { counts: BTreeMap::new(), total: 0, middle, below: 0 }
    }

    /// How many distinct values it keeps.
    pub(super) fn len(&self) -> usize {
        self.counts.len()
    }

    pub(super) fn add(&mut self, sign: Sign, value: &Value) {
        let value = Ranked(value.clone(), Direction::ASCENDING);
        self.total += sign.count();
        self.below += if value < self.middle { sign.count() } else { 0 };
        tally(&mut self.counts, value, sign.count());

        let wanted_below = (self.total - 1) / 2;
        while self.below > wanted_below
            && let Some((lesser, count)) = self.counts.range(..&self.middle).next_back()
        {
            self.below -= count;
            self.middle = lesser.clone();
        }
        while let through = self.through_middle()
            && through <= wanted_below
            && let Some(greater) = self.after_middle()
        {
            self.middle = greater.clone();
            self.below = through;
        }
    }

    /// How many values are not greater than the middle one.
    fn through_middle(&self) -> i64 {
        self.below + self.counts.get(&self.middle).unwrap_or(&0)
    }

    fn after_middle(&self) -> Option<&Ranked> {
        self.counts.range((Excluded(&self.middle), Unbounded)).next().map(|(value, _)| value)
    }

    pub(super) fn value(&self) -> Result<Value> {
        if self.total <= 0 {
            return Ok(Value::Null);
        }
        let other = (self.through_middle() <= self.total / 2).then(|| self.after_middle());
        Ok(match (&self.middle.0, &other.flatten().unwrap_or(&self.middle).0) {
            (Value::Int(low), Value::Int(high)) => ((low + high) as f64 / 2.0).into(),
            // Adding zero makes the two zeros one, whichever came first.
            (Value::Float(low), Value::Float(high)) => (low.midpoint(*high) + 0.0).into(),
            (Value::Timestamp(low), Value::Timestamp(high)) => {
                Timestamp::from_nanos(low.as_nanos().midpoint(high.as_nanos())).into()
            }
            (low, high) => {
                let half = WideDecimal::new(5, 1).into();
                let step = Arithmetic::Subtract.apply(high, low)?;
                Arithmetic::Add.apply(low, &Arithmetic::Multiply.apply(&step, &half)?)?
            }
        })
    }
}

/// Adds `count` to the key's, and tells whether the key came or went.
pub(super) fn tally<K: Ord>(counts: &mut BTreeMap<K, i64>, key: K, count: i64) -> bool {
    match counts.entry(key) {
        Entry::Vacant(entry) => _ = entry.insert(count),
        Entry::Occupied(entry) if *entry.get() + count == 0 => _ = entry.remove(),
        Entry::Occupied(mut entry) => {
            *entry.get_mut() += count;
            return false;
        }
    }
    true
}
