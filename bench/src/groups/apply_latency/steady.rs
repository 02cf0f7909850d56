//! Changes at a million a second, each timed from when it was due.

use std::time::Instant;

use anyhow::Result;

use crate::books::{Book, Replica};
use crate::method::{Latencies, Pace};

pub fn send<B: Book>(book: &mut B, inputs: &[B::Input]) -> Result<Pace> {
    let pace = Pace::start();
    for (index, input) in inputs.iter().enumerate() {
        pace.wait_for(index);
        book.apply(input)?;
    }
    Ok(pace)
}

/// Applies `count` changes, and adds the time of each to `times`.
pub fn follow(
    replica: &mut impl Replica,
    count: usize,
    mut times: Vec<Instant>,
) -> Result<Vec<Instant>> {
    replica.follow(count, || times.push(Instant::now()))?;
    Ok(times)
}

pub fn latencies(pace: Pace, applied: &[Instant]) -> Latencies {
    Latencies::of(applied.iter().enumerate().map(|(index, &time)| time - pace.due(index)))
}
