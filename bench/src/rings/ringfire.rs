//! ringfire in its lossless mode, with slots padded to whole cache lines.

use anyhow::Result;
use ringfire::{FlowControl, RingConsumer, RingProducer, RingProducerBuilder, Slot};

use super::{Receiver, Ring, Sender};
use crate::method::Stage;

type Ringfire<T> = Ring<RingProducer<T>, RingConsumer<T>>;

pub fn open<const PADDED: usize>(stage: &Stage, bytes: usize) -> Result<Ringfire<[u64; PADDED]>> {
    let scratch = stage.scratch_in_memory()?;
    let path = scratch.path().join("ring");
    let slots = bytes / size_of::<Slot<[u64; PADDED]>>();
    let producer = RingProducerBuilder::new(slots as u64)
        .flow_control(FlowControl::LosslessBackpressure)
        .build(&path)?;
    Ok(Ring::of(producer, RingConsumer::attach(&path)?, scratch))
}

impl<const WORDS: usize, const PADDED: usize> Sender<WORDS> for RingProducer<[u64; PADDED]> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        let mut padded = [0; PADDED];
        padded[..WORDS].copy_from_slice(message);
        self.push(&padded);
        Ok(())
    }
}

impl<const WORDS: usize, const PADDED: usize> Receiver<WORDS> for RingConsumer<[u64; PADDED]> {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        let Some(padded) = self.try_recv() else { return Ok(0) };
        each(padded.first_chunk().expect("padding only adds words"));
        Ok(1)
    }
}
