//! The memory that resting orders take, by the kernel's count of the process's private pages.
//!
//! That covers rows, indexes, levels and the allocator's waste. It leaves out the ring, whose size
//! does not depend on the orders.

use anyhow::Result;

use crate::books::{Book, Capacity, Hftbacktest, OurBook, PLAIN, PlainBook, RING_BYTES, Referee};
use crate::method::{Stage, private_bytes};
use crate::report::{Bound, Report, Target};
use crate::tape::{Step, Tape};

/// The second is just past a power of two, where tables that double are at their emptiest.
const ORDERS: [usize; 2] = [1_000_000, 1_100_000];
const LIMIT_BYTES: f64 = 128.0;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    report.note(&tape.describe());
    let names = ["deltabus, reserved", "deltabus, grown", PLAIN, "hftbacktest ROIVector"];
    let mut rows = names.map(|name| (name, Vec::new()));
    for orders in ORDERS {
        let steps = &resting(tape, orders);
        let capacity = Capacity::of(steps);
        let bus = stage.memory_bus(RING_BYTES)?;
        let figures = [
            bytes_each(steps, || OurBook::open(&bus, capacity))?,
            bytes_each(steps, || OurBook::open(&bus, Capacity { orders: 1_024, ..capacity }))?,
            bytes_each(steps, || Ok(PlainBook::new(capacity)))?,
            bytes_each(steps, || Ok(Hftbacktest::vector(capacity, steps)))?,
        ];
        rows.iter_mut().zip(figures).for_each(|((_, row), bytes)| row.push(bytes));
    }
    let ours = rows[0].1.iter().copied().fold(0.0, f64::max);
    report.figures(
        "Bytes for each resting order, in copies of the final book",
        &["1.0 million", "1.1 million"],
        rows,
    );
    report.target(Target {
        measure: "writer's memory per resting order".into(),
        placement: None,
        unit: "bytes",
        ours,
        reference: ("a fixed limit", LIMIT_BYTES),
        bound: Bound::AtMost(1.0),
    });
    Ok(())
}

/// The tape's final book on as many instruments as it takes.
fn resting(tape: &Tape, orders: usize) -> Vec<Step> {
    let copy = |instrument| tape.resting.iter().map(move |&order| Step { instrument, ..order });
    (0..orders as u32).flat_map(copy).take(orders).collect()
}

fn bytes_each<B: Book>(steps: &[Step], open: impl FnOnce() -> Result<B>) -> Result<f64> {
    let inputs = B::inputs(steps);
    let before = private_bytes()?;
    let mut book = open()?;
    book.replay(&inputs)?;
    let after = private_bytes()?;

    let mut referee = Referee::new(Capacity::of(steps));
    referee.watch(steps)?;
    referee.check(&book)?;
    Ok((after - before) / steps.len() as f64)
}
