use deltabus::Timestamp;

use super::{Batch, Operator, State, Turn, pass_through};
use crate::Result;

/// Gives each event the commit time of the turn in which it arises, and then its number.
#[derive(Default)]
pub(crate) struct Stamp {
    count: u64,
}

impl Operator for Stamp {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        for (sign, row) in turn.inputs[0].rows() {
            self.count += 1;
            out.push_joined(
                sign,
                row,
                &[Timestamp::from_nanos(turn.time_ns).into(), self.count.into()],
            );
        }
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        pass_through(wanted, wanted.len() - 2, read);
    }

    fn describe(&self) -> String {
        "add the commit time".into()
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.count)
    }
}
