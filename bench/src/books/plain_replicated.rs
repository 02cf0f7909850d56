//! The plain book, sending its inputs through rtrb to a second one. That is less than deltabus
//! sends: there are no old rows, blocks or times, and no other process could read it.

use std::hint::spin_loop;

use anyhow::Result;
use rtrb::{Consumer, Producer, RingBuffer};

use super::plain::Input;
use super::{Book, Capacity, Depth, Level, PlainBook, RING_BYTES, Replica};
use crate::tape::Step;

/// The most that the replica applies before it frees room in the ring.
const BATCH: usize = 1_024;

/// A book and its end of the ring.
pub struct Linked<End> {
    book: PlainBook,
    end: End,
}

pub fn replicated_plain_book(
    capacity: Capacity,
) -> (Linked<Producer<Input>>, Linked<Consumer<Input>>) {
    let (mut producer, mut consumer) = RingBuffer::new(RING_BYTES / size_of::<Input>());
    // One lap touches the ring's memory.
    while producer.push(Input::default()).is_ok() {}
    while consumer.pop().is_ok() {}
    let book = || PlainBook::new(capacity);
    (Linked { book: book(), end: producer }, Linked { book: book(), end: consumer })
}

impl Book for Linked<Producer<Input>> {
    type Input = Input;

    fn input(step: &Step) -> Input {
        PlainBook::input(step)
    }

    #[inline]
    fn apply(&mut self, input: &Input) -> Result<()> {
        self.book.apply(input)?;
        while self.end.push(*input).is_err() {
            spin_loop();
        }
        Ok(())
    }
}

impl Replica for Linked<Consumer<Input>> {
    #[inline]
    fn poll(&mut self, mut each: impl FnMut()) -> Result<usize> {
        let count = self.end.slots().min(BATCH);
        if count == 0 {
            spin_loop();
            return Ok(0);
        }
        for input in self.end.read_chunk(count)? {
            self.book.apply(&input)?;
            each();
        }
        Ok(count)
    }
}

impl<End> Depth for Linked<End> {
    fn levels(&self, instrument: u32) -> Result<Vec<Level>> {
        self.book.levels(instrument)
    }
}
