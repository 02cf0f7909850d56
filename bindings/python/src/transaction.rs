//! The transaction that a writer shares with its tables and blocks.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use deltabus::{Timestamp, Transaction};
use pyo3::prelude::*;

use crate::failure::{Failure, Result, lock};
use crate::waiting::interruptibly;

#[derive(Clone)]
pub(crate) struct SharedTransaction(Arc<Mutex<State>>);

pub(crate) struct State {
    /// None once the writer is closed.
    pub(crate) transaction: Option<Transaction>,
    /// The thread that is inside a `with` block, and whether a change in that has failed.
    pub(crate) block: Option<(ThreadId, bool)>,
}

impl State {
    pub(crate) fn transaction(&mut self) -> Result<&mut Transaction> {
        if self.block.is_some_and(|(thread, _)| thread != thread::current().id()) {
            return Err(Failure::new("another thread has a block open on this writer"));
        }
        self.transaction.as_mut().ok_or_else(|| Failure::new("the writer is closed"))
    }

    pub(crate) fn outside_block(&mut self, what: &str) -> Result<&mut Transaction> {
        if self.block.is_some() {
            Err(Failure::new(format!("{what} cannot be done inside a block")))
        } else {
            self.transaction()
        }
    }
}

impl SharedTransaction {
    pub(crate) fn new(writer: deltabus::Writer) -> Self {
        Self(Arc::new(Mutex::new(State { transaction: Some(writer.begin()), block: None })))
    }

    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        lock(&self.0)
    }

    /// Makes a change in the open block, or else as a block of its own.
    pub(crate) fn change<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let state = &mut *self.lock()?;
        let outcome = change(state.transaction()?);
        match (&mut state.block, outcome) {
            (Some((_, has_failed)), outcome) => outcome.inspect_err(|_| *has_failed = true),
            (None, Ok(value)) => commit(py, state.transaction()?).map(|()| value),
            (None, Err(failure)) => {
                state.transaction().map(Transaction::roll_back).and(Err(failure))
            }
        }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        read(self.lock()?.transaction()?)
    }
}

/// Commits without the GIL, since a full ring makes this wait for the archiver or a gating reader.
pub(crate) fn commit(py: Python<'_>, transaction: &mut Transaction) -> Result<()> {
    interruptibly(py, || Ok(transaction.commit().map(drop)?))
}

/// Commits what `stage` does as a block that repeats the previous time, so history can still be written after it.
pub(crate) fn bookkeeping<T>(
    py: Python<'_>,
    transaction: &mut Transaction,
    stage: impl FnOnce(&mut Transaction) -> deltabus::Result<T>,
) -> Result<T> {
    transaction.set_time(Timestamp::from_nanos(i64::MIN));
    let outcome = stage(transaction)
        .map_err(Failure::from)
        .and_then(|value| commit(py, transaction).map(|()| value));
    transaction.roll_back();
    transaction.use_clock();
    outcome
}
