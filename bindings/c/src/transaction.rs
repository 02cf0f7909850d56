//! A writer's transaction, with what C needs around it: the mode, failures and scratch rows.

use std::ptr;

use deltabus::raw::Raw;
use deltabus::{Transaction, Writer};

use crate::status::deltabus_status::{self, DELTABUS_OK, DELTABUS_OUT_OF_TURN};
use crate::status::{Failure, Result, catch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Each change is a block of its own.
    AutoCommit,
    InBlock,
    Poisoned,
}

#[derive(Debug)]
pub(crate) struct GuardedTransaction {
    /// The open block is empty unless the mode is `InBlock`.
    pub(crate) transaction: Transaction,
    pub(crate) mode: Mode,
    /// The open block's first failure. Core does not hear of those that come from bad arguments.
    pub(crate) first_failure: Option<Failure>,
    pub(crate) row: Raw,
    pub(crate) key: Raw,
}

impl GuardedTransaction {
    pub(crate) fn new(transaction: Transaction) -> Self {
        Self {
            transaction,
            mode: Mode::AutoCommit,
            first_failure: None,
            row: Raw::default(),
            key: Raw::default(),
        }
    }

    /// The address that the writer's tables know it by.
    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline]
    pub(crate) fn read(&self) -> Result<&Writer> {
        if self.mode == Mode::Poisoned { Err(Failure::poisoned()) } else { Ok(&self.transaction) }
    }

    /// The body of an exported function that changes the writer. After a failure in an open block,
    /// the commit fails too.
    #[inline(always)]
    pub(crate) fn run(&mut self, work: impl FnOnce(&mut Self) -> Result) -> deltabus_status {
        match catch(
            #[inline(always)]
            || work(self),
        ) {
            Ok(()) => DELTABUS_OK,
            Err(failure) => self.fail(failure),
        }
    }

    #[cold]
    fn fail(&mut self, failure: Failure) -> deltabus_status {
        if failure.is_panic() {
            self.mode = Mode::Poisoned;
        } else if self.mode == Mode::InBlock {
            self.first_failure.get_or_insert_with(|| failure.clone());
        }
        failure.report()
    }

    #[inline(always)]
    pub(crate) fn expect(&self, mode: Mode) -> Result {
        if self.mode == mode { Ok(()) } else { Err(self.out_of_turn()) }
    }

    #[cold]
    pub(crate) fn out_of_turn(&self) -> Failure {
        match self.mode {
            Mode::AutoCommit => Failure::new(DELTABUS_OUT_OF_TURN, "no block is open; begin one"),
            Mode::InBlock => Failure::new(DELTABUS_OUT_OF_TURN, "a block is open; end it first"),
            Mode::Poisoned => Failure::poisoned(),
        }
    }
}
