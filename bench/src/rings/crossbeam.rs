//! A bounded crossbeam channel, through the calls that never park a thread.

use std::hint::spin_loop;

use anyhow::Result;
use crossbeam_channel as channel;

use super::{Receiver, Ring, Sender};
use crate::method::Stage;

type Channel<T> = Ring<channel::Sender<T>, channel::Receiver<T>>;

pub fn open<const WORDS: usize>(_: &Stage, bytes: usize) -> Result<Channel<[u64; WORDS]>> {
    // Each slot has a stamp of one word.
    let (sender, receiver) = channel::bounded(bytes / (8 * (WORDS + 1)));
    Ok(Ring::of(sender, receiver, ()))
}

impl<const WORDS: usize> Sender<WORDS> for channel::Sender<[u64; WORDS]> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        while self.try_send(*message).is_err() {
            spin_loop();
        }
        Ok(())
    }
}

impl<const WORDS: usize> Receiver<WORDS> for channel::Receiver<[u64; WORDS]> {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        let Ok(message) = self.try_recv() else { return Ok(0) };
        each(&message);
        Ok(1)
    }
}
