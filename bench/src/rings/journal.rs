//! The ring of deltabus, in shared memory, with a gating reader. A message's first word travels as
//! its block's commit time.

use anyhow::{Result, ensure};
use deltabus_journal::{
    Directory, Reader, ReaderOptions, Wait, Waiter, WhenFull, Writer, WriterOptions,
};

use super::{BATCH, Receiver, Ring, Sender};
use crate::method::Stage;

pub struct Spinning {
    reader: Reader,
    waiter: Waiter,
}

pub fn open(stage: &Stage, bytes: usize) -> Result<Ring<Writer, Spinning>> {
    let scratch = stage.scratch_in_memory()?;
    let config = stage.config().memory_only().ring_bytes(bytes as u64);
    let partition = Directory::open_with(scratch.path(), &config)?.partition("ring")?;
    let options = WriterOptions::default().when_full(WhenFull::Wait(Wait::Spin));
    let writer = partition.claim()?.begin(&options)?;
    let mut reader = partition.reader(&ReaderOptions::default().gating())?;
    // A reader gates once it has caught up.
    ensure!(reader.read()?.is_none(), "a new ring is not empty");
    Ok(Ring::of(writer, Spinning { reader, waiter: Waiter::new(Wait::Spin) }, scratch))
}

impl<const WORDS: usize> Sender<WORDS> for Writer {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        Ok(self.append(message[0] as i64, &message[1..])?)
    }
}

impl<const WORDS: usize> Receiver<WORDS> for Spinning {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        Ok(self.reader.poll(BATCH, |block| {
            let mut message = [block.time_ns as u64; WORDS];
            message[1..].copy_from_slice(block.payload);
            each(&message);
        })?)
    }

    #[inline]
    fn wait(&mut self, received: usize) {
        self.waiter.after(received);
    }
}
