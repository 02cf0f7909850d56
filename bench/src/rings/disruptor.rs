//! disruptor with a single producer, polled from our own pinned thread.

use anyhow::Result;
use disruptor::{
    BusySpin, EventPoller, Producer, SingleConsumerBarrier, SingleProducer, SingleProducerBarrier,
    build_single_producer,
};

use super::{BATCH, Receiver, Ring, Sender, Slot};
use crate::method::Stage;

type Publisher<T> = SingleProducer<T, SingleConsumerBarrier>;
type Poller<T> = EventPoller<T, SingleProducerBarrier>;
type Disruptor<T> = Ring<Publisher<T>, Poller<T>>;

pub(super) fn open<A: Send + Sync + 'static, const WORDS: usize>(
    _: &Stage,
    bytes: usize,
) -> Result<Disruptor<Slot<A, WORDS>>> {
    // The count must be a power of two, so packed slots leave some of the bytes unused.
    let slots = bytes / size_of::<Slot<A, WORDS>>().next_power_of_two();
    let builder = build_single_producer(slots, || Slot([0; WORDS], []), BusySpin);
    let (poller, builder) = builder.new_event_poller();
    Ok(Ring::of(builder.build(), poller, ()))
}

impl<A, const WORDS: usize> Sender<WORDS> for Publisher<Slot<A, WORDS>> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        self.publish(|slot| slot.0 = *message);
        Ok(())
    }
}

impl<A, const WORDS: usize> Receiver<WORDS> for Poller<Slot<A, WORDS>> {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        // Either error means that there is nothing to take.
        let Ok(mut events) = self.take(BATCH as u64) else { return Ok(0) };
        Ok((&mut events).map(|slot| each(&slot.0)).count())
    }
}
