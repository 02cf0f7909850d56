//! The bounded queue between the pump and the task. One lock guards it, and wakers are called and
//! dropped outside that, since they run an executor's code.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Poll, Waker};

use deltabus_support::worker::lock;

use super::OwnedBlock;
use crate::Result;

const MAX_BLOCKS: usize = 1 << 10;
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    /// The pump waits on it.
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    items: VecDeque<Result<OwnedBlock>>,
    bytes: usize,
    waker: Option<Waker>,
    /// Set at a limit and cleared at half of it, so that the pump is not woken for every block.
    is_full: bool,
    is_closed: bool,
    is_abandoned: bool,
}

fn bytes_of(item: &Result<OwnedBlock>) -> usize {
    item.as_ref().map_or(0, OwnedBlock::bytes)
}

impl Queue {
    /// Tells whether anyone still wants blocks.
    pub(super) fn wait_for_space(&self) -> bool {
        let state = self.changed.wait_while(lock(&self.state), |s| s.is_full && !s.is_abandoned);
        !state.unwrap_or_else(PoisonError::into_inner).is_abandoned
    }

    pub(super) fn push(&self, item: Result<OwnedBlock>) {
        self.change_and_wake(|state| {
            state.bytes += bytes_of(&item);
            state.items.push_back(item);
            state.is_full = state.items.len() >= MAX_BLOCKS || state.bytes >= MAX_BYTES;
        });
    }

    /// Nothing more will be pushed.
    pub(super) fn close(&self) {
        self.change_and_wake(|state| state.is_closed = true);
    }

    fn change_and_wake(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(super) fn poll_pop(&self, waker: &Waker) -> Poll<Option<Result<OwnedBlock>>> {
        let mut state = lock(&self.state);
        match state.items.pop_front() {
            Some(item) => {
                state.bytes -= bytes_of(&item);
                let is_low = state.items.len() <= MAX_BLOCKS / 2 && state.bytes <= MAX_BYTES / 2;
                if state.is_full && is_low {
                    state.is_full = false;
                    self.changed.notify_one();
                }
                Poll::Ready(Some(item))
            }
            None if state.is_closed => Poll::Ready(None),
            None => {
                let _earlier = state.waker.replace(waker.clone());
                drop(state);
                Poll::Pending
            }
        }
    }

    /// Nothing more will be popped.
    pub(super) fn abandon(&self) {
        let mut state = lock(&self.state);
        state.is_abandoned = true;
        let _unwanted = state.waker.take();
        drop(state);
        self.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_full_queue_takes_blocks_again_only_once_it_is_half_empty() {
        let queue = Queue::default();
        for _ in 0..MAX_BLOCKS {
            assert!(queue.wait_for_space());
            queue.push(Err(Error::Interrupted));
        }
        for _ in 0..MAX_BLOCKS / 2 {
            assert!(lock(&queue.state).is_full);
            assert!(queue.poll_pop(Waker::noop()).is_ready());
        }
        assert!(!lock(&queue.state).is_full);
    }
}
