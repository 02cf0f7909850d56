//! The keyed aggregate in differential-dataflow, on the caller's thread and with no journal.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use differential_dataflow::input::{Input, InputSession};
use differential_dataflow::operators::CountTotal;
use timely::communication::Allocator;
use timely::communication::allocator::Thread;
use timely::dataflow::ProbeHandle;
use timely::worker::{Config, Worker};

use super::desk::Fill;

pub const NAME: &str = "differential-dataflow";

pub struct Differential {
    worker: Worker,
    /// A fill is a change to its account's count and sum, which is the library's fastest way to add up.
    input: InputSession<u64, u32, (i64, i64)>,
    probe: ProbeHandle<u64>,
    /// The quantity of the fills, less that of the output.
    unaccounted: Rc<Cell<i64>>,
}

impl Differential {
    pub fn new() -> Self {
        let mut worker = Worker::new(Config::default(), Allocator::Thread(Thread::default()), None);
        let unaccounted = Rc::new(Cell::new(0));
        let seen = Rc::clone(&unaccounted);
        let (input, probe) = worker.dataflow(|scope| {
            let (input, fills) = scope.new_collection::<u32, (i64, i64)>();
            let totals = fills.count_total().inspect(move |((_, (_, quantity)), _, count)| {
                seen.set(seen.get() - quantity * *count as i64);
            });
            (input, totals.probe().0)
        });
        Self { worker, input, probe, unaccounted }
    }

    /// Takes a block, and works until its output is complete.
    pub fn apply(&mut self, fills: &[Fill]) {
        for fill in fills {
            self.input.update(fill.account, (1, fill.quantity));
            self.unaccounted.set(self.unaccounted.get() + fill.quantity);
        }
        self.input.advance_to(self.input.time() + 1);
        self.input.flush();
        self.worker.step_while(|| self.probe.less_than(self.input.time()));
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.unaccounted.get() == 0, "the output of {NAME} does not add up to the fills");
        Ok(())
    }
}
