//! rtrb, read in chunks.

use std::hint::spin_loop;

use anyhow::Result;
use rtrb::{Consumer, Producer, RingBuffer};

use super::{BATCH, Receiver, Ring, Sender, Slot};
use crate::method::Stage;

type Rtrb<T> = Ring<Producer<T>, Consumer<T>>;

pub(super) fn open<A: Send + 'static, const WORDS: usize>(
    _: &Stage,
    bytes: usize,
) -> Result<Rtrb<Slot<A, WORDS>>> {
    let (producer, consumer) = RingBuffer::new(bytes / size_of::<Slot<A, WORDS>>());
    Ok(Ring::of(producer, consumer, ()))
}

impl<A, const WORDS: usize> Sender<WORDS> for Producer<Slot<A, WORDS>> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        while self.push(Slot(*message, [])).is_err() {
            spin_loop();
        }
        Ok(())
    }
}

impl<A, const WORDS: usize> Receiver<WORDS> for Consumer<Slot<A, WORDS>> {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        let count = self.slots().min(BATCH);
        if count > 0 {
            let chunk = self.read_chunk(count)?;
            let (first, second) = chunk.as_slices();
            first.iter().chain(second).for_each(|slot| each(&slot.0));
            chunk.commit_all();
        }
        Ok(count)
    }
}
