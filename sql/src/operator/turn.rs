use std::cell::RefCell;

use deltabus::Value;

use super::Batch;
use crate::value::Tuple;
use crate::{Error, Result};

/// What an operator is given.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    /// An operator with one input has it in both places.
    pub(crate) inputs: [&'a Batch; 2],
    /// Whether each input has ended, as only those of a one-off query do.
    pub(crate) ended: [bool; 2],
    /// The commit time of the block that the rows come from.
    pub(crate) time_ns: i64,
    pub(crate) is_continuous: bool,
    /// Whether the turn is no block's, and says that every block before its time has been taken.
    pub(crate) ends_waits: bool,
    /// Where rows that fail are skipped: those of its first input that have failed after they had waited.
    pub(super) failures: Option<&'a RefCell<Vec<(Tuple, Error)>>>,
}

impl Turn<'_> {
    /// Whether the operator's output must now be up to date.
    #[inline]
    pub(crate) fn must_emit(&self) -> bool {
        self.is_continuous || self.ended == [true; 2]
    }

    /// Passes a failure on, unless the row is to be skipped for it.
    pub(super) fn unless_skipped(&self, row: &[Value], outcome: Result<()>) -> Result<()> {
        match (outcome, self.failures) {
            (Err(cause), Some(failures)) => failures.borrow_mut().push((row.into(), cause)),
            (outcome, _) => outcome?,
        }
        Ok(())
    }

    /// Whether a wait that is due at this time is over.
    #[inline]
    pub(super) fn has_reached(&self, due_ns: Option<i64>) -> bool {
        self.ends_waits && due_ns.is_some_and(|due_ns| due_ns <= self.time_ns)
    }
}
