//! The bus's errors as Python's.

use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(
    deltabus,
    Error,
    PyException,
    "Whatever the bus refuses. The message names the cause and the remedy."
);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) struct Failure(pub(crate) PyErr);

impl Failure {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self(Error::new_err(message.to_string()))
    }
}

impl From<deltabus::Error> for Failure {
    fn from(error: deltabus::Error) -> Self {
        Self::new(error)
    }
}

impl From<deltabus::JournalError> for Failure {
    fn from(error: deltabus::JournalError) -> Self {
        Self::new(error)
    }
}

impl From<deltabus_sql::Error> for Failure {
    fn from(error: deltabus_sql::Error) -> Self {
        Self::new(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(Failure(error): Failure) -> Self {
        error
    }
}

/// It never waits, since the thread that has the lock may be waiting for the GIL.
pub(crate) fn own<T>(state: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    state.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Failure::new("another thread is using this object; give each thread its own")
        }
        TryLockError::Poisoned(_) => Failure::new("this object is of no more use, after a panic"),
    })
}
