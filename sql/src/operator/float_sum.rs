use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::fail;

/// A sum of floats that loses nothing until it is read. So it does not depend on their order, and
/// taking one out again leaves no trace.
// The order of the fields is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FloatSum {
    /// Floats with no bits in common, smallest first, whose exact sum it is.
    parts: Vec<f64>,
    /// How many of the terms are infinite, negatively infinite and NaN.
    specials: [i64; 3],
}

/// The rounded sum, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let (large, small) = if a.abs() < b.abs() { (b, a) } else { (a, b) };
    let sum = large + small;
    (sum, small - (sum - large))
}

impl FloatSum {
    /// Adds a term if `count` is 1, and takes it out if that is -1.
    pub(super) fn add(&mut self, term: f64, count: i64) -> Result<()> {
        if !term.is_finite() {
            self.specials[if term.is_nan() { 2 } else { usize::from(term < 0.0) }] += count;
            return Ok(());
        }
        let mut carry = term * count as f64;
        self.parts.retain_mut(|part| {
            (carry, *part) = two_sum(carry, *part);
            *part != 0.0
        });
        if !carry.is_finite() {
            fail!("overflow in a sum of floats");
        }
        self.parts.extend((carry != 0.0).then_some(carry));
        Ok(())
    }

    /// The float nearest to the sum.
    pub(super) fn value(&self) -> f64 {
        match self.specials.map(|count| count > 0) {
            [false, false, false] => {}
            [true, false, false] => return f64::INFINITY,
            [false, true, false] => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        let mut parts = self.parts.iter().rev();
        let mut sum = 0.0;
        let mut lost = 0.0;
        while lost == 0.0
            && let Some(part) = parts.next()
        {
            (sum, lost) = two_sum(sum, *part);
        }
        // What was lost may be exactly half a step, and then the smaller parts break the tie.
        let is_past_half = parts.next().is_some_and(|part| (*part < 0.0) == (lost < 0.0));
        let other = sum + 2.0 * lost;
        if is_past_half && other - sum == 2.0 * lost { other } else { sum }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_that_is_taken_out_leaves_no_trace() {
        let mut sum = FloatSum::default();
        for (term, count) in
            [(1e20, 1), (0.1, 1), (f64::NAN, 1), (0.2, 1), (1e20, -1), (f64::NAN, -1)]
        {
            sum.add(term, count).unwrap();
        }
        assert_eq!(sum.value(), 0.1 + 0.2);
    }

    #[test]
    fn the_smallest_term_breaks_a_tie() {
        let mut sum = FloatSum::default();
        [1e16, 1.0, 1e-16].iter().for_each(|&term| sum.add(term, 1).unwrap());
        assert_eq!(sum.value(), 10_000_000_000_000_002.0);
    }
}
