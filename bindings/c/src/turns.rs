//! A handle that calls C back while it changes, and which C may then call again.
//!
//! The outer call holds the one `&mut`. An inner call may look at what that has lent, and no more.

use std::cell::{Cell, UnsafeCell};
use std::ptr::NonNull;

use crate::status::deltabus_status::DELTABUS_OUT_OF_TURN;
use crate::status::{Failure, Result, catch};

#[derive(Debug)]
enum State<L> {
    Idle,
    Changing,
    Lent(NonNull<L>),
    Poisoned,
}

impl<L> Clone for State<L> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L> Copy for State<L> {}

/// A `T`, which lends an `L` to its callbacks.
#[derive(Debug)]
pub(crate) struct Turns<T, L> {
    inner: UnsafeCell<T>,
    state: Cell<State<L>>,
}

pub(crate) enum Seen<'a, T, L> {
    Whole(&'a T),
    Lent(&'a L),
}

#[cold]
fn in_callback() -> Failure {
    Failure::new(DELTABUS_OUT_OF_TURN, "that cannot be done from a callback of the same handle")
}

impl<T, L> Turns<T, L> {
    pub(crate) fn new(inner: T) -> Self {
        Self { inner: inner.into(), state: Cell::new(State::Idle) }
    }

    #[inline(always)]
    pub(crate) fn change(&self, work: impl FnOnce(&mut T) -> Result) -> Result {
        match self.state.get() {
            State::Idle => self.state.set(State::Changing),
            State::Poisoned => return Err(Failure::poisoned()),
            State::Changing | State::Lent(_) => return Err(in_callback()),
        }
        // SAFETY: it was idle, so no `change` is under way, and the callers of `look` run no C code.
        let outcome = catch(|| work(unsafe { &mut *self.inner.get() }));
        let panicked = outcome.as_ref().is_err_and(Failure::is_panic);
        self.state.set(if panicked { State::Poisoned } else { State::Idle });
        outcome
    }

    /// Call this within [`change`](Self::change). `lent` must stay valid and unchanged while
    /// `callback` runs.
    #[inline(always)]
    pub(crate) unsafe fn lend(&self, lent: NonNull<L>, callback: impl FnOnce()) {
        self.state.set(State::Lent(lent));
        callback();
        self.state.set(State::Changing);
    }

    /// What it gives must be let go before any C code runs.
    #[inline]
    pub(crate) unsafe fn look(&self) -> Result<Seen<'_, T, L>> {
        match self.state.get() {
            // SAFETY: there is no `&mut`, and only C could ask for one.
            State::Idle => Ok(Seen::Whole(unsafe { &*self.inner.get() })),
            // SAFETY: the promise of `lend`, whose callback is running.
            State::Lent(lent) => Ok(Seen::Lent(unsafe { lent.as_ref() })),
            State::Changing => Err(in_callback()),
            State::Poisoned => Err(Failure::poisoned()),
        }
    }

    /// Fails if a call further up the stack is using it.
    pub(crate) fn check_unused(&self) -> Result {
        match self.state.get() {
            State::Idle | State::Poisoned => Ok(()),
            State::Changing | State::Lent(_) => Err(in_callback()),
        }
    }
}
