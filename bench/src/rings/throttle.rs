//! Back-pressure for rings that allow overruns. The receiver stores its count after each batch, and
//! the sender loads it only when it has used up the room that it knew of.

use std::hint::spin_loop;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

/// The sender's end.
pub struct Throttle {
    sent: u64,
    /// How many may be sent before the receiver's count is loaded again.
    allowed: u64,
    window: u64,
    shared: Arc<CachePadded<AtomicU64>>,
}

/// The receiver's end.
pub struct Receipts {
    received: u64,
    shared: Arc<CachePadded<AtomicU64>>,
}

/// Keeps a sender at most `window` messages ahead of its receiver.
pub fn throttle(window: usize) -> (Throttle, Receipts) {
    let window = window as u64;
    let shared = Arc::default();
    let receipts = Receipts { received: 0, shared: Arc::clone(&shared) };
    (Throttle { sent: 0, allowed: window, window, shared }, receipts)
}

impl Throttle {
    /// Waits until one more message may be sent, and counts it.
    #[inline]
    pub fn admit(&mut self) {
        if self.sent == self.allowed {
            self.wait();
        }
        self.sent += 1;
    }

    #[cold]
    fn wait(&mut self) {
        loop {
            // Acquire, with the release in `confirm`: a slot was read before it is overwritten.
            self.allowed = self.shared.load(Acquire) + self.window;
            if self.sent < self.allowed {
                return;
            }
            spin_loop();
        }
    }
}

impl Receipts {
    /// Frees the room of `count` messages that have been read.
    #[inline]
    pub fn confirm(&mut self, count: usize) {
        if count > 0 {
            self.received += count as u64;
            // Release, with the acquire in `wait`: a slot was read before it is overwritten.
            self.shared.store(self.received, Release);
        }
    }
}
