//! The latest value of seven words, in one seqlocked cache line: one thread stores, any number load.

use std::hint;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::ring::line::{LINE_WORDS, Line, Stamp};

/// The storing side. It is not `Clone`, so there is only one.
#[derive(Debug)]
pub struct Sender {
    receiver: Receiver,
    stores: u64,
}

/// The loading side.
#[derive(Clone, Debug)]
pub struct Receiver(Arc<CachePadded<Line>>);

impl Sender {
    /// A cell that holds `words`.
    pub fn new(words: [u64; LINE_WORDS]) -> Self {
        let mut sender = Self { receiver: Receiver(Arc::default()), stores: 0 };
        sender.store(words);
        sender
    }

    /// Replaces the value. It never waits.
    #[inline]
    pub fn store(&mut self, words: [u64; LINE_WORDS]) {
        self.receiver.0.write(Stamp::new(self.stores, LINE_WORDS, true, true), &words, &[]);
        self.stores += 1;
    }

    /// A handle that loads the value.
    pub fn receiver(&self) -> Receiver {
        self.receiver.clone()
    }
}

impl Receiver {
    /// The value of one store, never a mix of two. It retries while a store is under way.
    #[inline]
    pub fn load(&self) -> [u64; LINE_WORDS] {
        loop {
            let stamp = self.0.stamp();
            if let Some(words) = self.0.read(stamp).filter(|_| !stamp.is_busy()) {
                return words;
            }
            hint::spin_loop();
        }
    }
}
