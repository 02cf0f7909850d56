//! photon-ring, both with its own back-pressure, which stores the receiver's place after every
//! message, and as a ring that allows overruns, behind a throttle.

use anyhow::{Result, bail};
use photon_ring::{Publisher, Subscriber, TryRecvError};

use super::throttle::{Receipts, Throttle, throttle};
use super::{BATCH, Receiver, Ring, Sender};
use crate::method::Stage;

type Bounded<T> = Ring<Publisher<T>, Subscriber<T>>;
type Throttled<T> = Ring<(Publisher<T>, Throttle), (Subscriber<T>, Receipts)>;

pub fn open_bounded<const WORDS: usize>(_: &Stage, bytes: usize) -> Result<Bounded<[u64; WORDS]>> {
    let (publisher, topic) = photon_ring::channel_bounded(slots(WORDS, bytes), 0);
    Ok(Ring::of(publisher, topic.subscribe(), ()))
}

pub fn open_throttled<const WORDS: usize>(
    _: &Stage,
    bytes: usize,
) -> Result<Throttled<[u64; WORDS]>> {
    let (publisher, topic) = photon_ring::channel(slots(WORDS, bytes));
    let (throttle, receipts) = throttle(slots(WORDS, bytes));
    Ok(Ring::of((publisher, throttle), (topic.subscribe(), receipts), ()))
}

/// A slot is a stamp and a message, in whole cache lines.
fn slots(words: usize, bytes: usize) -> usize {
    bytes / (8 * (1 + words)).next_multiple_of(64)
}

impl<const WORDS: usize> Sender<WORDS> for Publisher<[u64; WORDS]> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        self.publish_with(|| *message);
        Ok(())
    }
}

impl<const WORDS: usize> Sender<WORDS> for (Publisher<[u64; WORDS]>, Throttle) {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        self.1.admit();
        self.0.send(message)
    }
}

impl<const WORDS: usize> Receiver<WORDS> for Subscriber<[u64; WORDS]> {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        for count in 0..BATCH {
            match self.try_recv() {
                Ok(message) => each(&message),
                Err(TryRecvError::Empty) => return Ok(count),
                Err(TryRecvError::Lagged { .. }) => bail!("photon-ring was overrun"),
            }
        }
        Ok(BATCH)
    }
}

impl<const WORDS: usize> Receiver<WORDS> for (Subscriber<[u64; WORDS]>, Receipts) {
    #[inline]
    fn receive(&mut self, each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        let count = self.0.receive(each)?;
        self.1.confirm(count);
        Ok(count)
    }
}
