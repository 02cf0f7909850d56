//! The state of a handle that runs C callbacks, which may call back in with the same handle.
//!
//! Such a handle is only ever reached through `&`. The outer call borrows the state mutably from a
//! `RefCell`, so an inner call that would change or free it is refused. An inner call may read only
//! what the outer one has lent to the callback.
//!
//! The arguments of the outer call need the same care: a callback may use the memory that they point
//! to, so they stay raw pointers, and no reference to them lasts while it runs.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use crate::status::deltabus_status::DELTABUS_OUT_OF_TURN;
use crate::status::{Failure, Result, catch};

/// A `T`, which lends an `L` to its callbacks.
#[derive(Debug)]
pub(crate) struct Reentrant<T, L> {
    state: RefCell<T>,
    lent: Cell<Option<NonNull<L>>>,
    is_poisoned: Cell<bool>,
}

/// What a call may read: all of the state, or within a callback only what is lent.
pub(crate) enum Readable<'a, T, L> {
    Whole(&'a T),
    Lent(&'a L),
}

#[cold]
fn in_callback() -> Failure {
    Failure::new(DELTABUS_OUT_OF_TURN, "that cannot be done from a callback of the same handle")
}

impl<T, L> Reentrant<T, L> {
    pub(crate) fn new(state: T) -> Self {
        Self { state: state.into(), lent: None.into(), is_poisoned: false.into() }
    }

    /// Runs `work`, unless a call further up the stack is doing so. A panic poisons the handle.
    #[inline(always)]
    pub(crate) fn change(&self, work: impl FnOnce(&mut T) -> Result) -> Result {
        if self.is_poisoned.get() {
            return Err(Failure::poisoned());
        }
        let mut state = self.state.try_borrow_mut().map_err(|_| in_callback())?;
        catch(|| work(&mut state)).inspect_err(|failure| self.is_poisoned.set(failure.is_panic()))
    }

    /// Lets [`read`](Self::read) give `lent` while `callback` runs.
    ///
    /// # Safety
    /// The call is within [`change`](Self::change), and `lent` stays valid and unchanged throughout.
    #[inline(always)]
    pub(crate) unsafe fn lend(&self, lent: NonNull<L>, callback: impl FnOnce()) {
        self.lent.set(Some(lent));
        callback();
        self.lent.set(None);
    }

    /// # Safety
    /// The result is dropped before any C code runs.
    #[inline]
    pub(crate) unsafe fn read(&self) -> Result<Readable<'_, T, L>> {
        match self.lent.get() {
            // A panic may have left a pointer in `lent`.
            _ if self.is_poisoned.get() => Err(Failure::poisoned()),
            // SAFETY: the promise of `lend`, whose callback is running.
            Some(lent) => Ok(Readable::Lent(unsafe { lent.as_ref() })),
            // SAFETY: only C code could call `change` while the reference lasts.
            None => unsafe { self.state.try_borrow_unguarded() }
                .map(Readable::Whole)
                .map_err(|_| in_callback()),
        }
    }

    /// Fails if a call further up the stack is using the handle, which then must not be freed.
    pub(crate) fn check_unused(&self) -> Result {
        self.state.try_borrow_mut().map(drop).map_err(|_| in_callback())
    }
}
