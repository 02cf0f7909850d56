//! The ring of deltabus, in shared memory, with a gating reader. A message's first word travels as
//! its block's commit time. It is read with `advance` and `current`, as a replica reads it.

use anyhow::{Result, ensure};
use deltabus_journal::{
    Config, Directory, Reader, ReaderOptions, Wait, Waiter, WhenFull, Writer, WriterOptions,
};
use tempfile::TempDir;

use super::{BATCH, Receiver, Ring, Sender};
use crate::method::Stage;

pub struct Spinning {
    reader: Reader,
    waiter: Waiter,
}

pub fn open(stage: &Stage, bytes: usize) -> Result<Ring<Writer, Spinning>> {
    let config = stage.config().memory_only().ring_bytes(bytes as u64);
    open_in(stage, stage.scratch_in_memory()?, &config)
}

/// A journal with the default configuration, whose archiver runs on the receiver's core.
pub fn open_archived(stage: &Stage) -> Result<Ring<Writer, Spinning>> {
    open_in(stage, stage.scratch_on_disk()?, &stage.config())
}

fn open_in(stage: &Stage, scratch: TempDir, config: &Config) -> Result<Ring<Writer, Spinning>> {
    let partition = Directory::open_with(scratch.path(), config)?.partition("ring")?;
    let core = stage.cores[1];
    let options = WriterOptions::default()
        .when_full(WhenFull::Wait(Wait::Spin))
        .on_thread_start(move || deltabus::cores::pin(core).expect("the stage has this core"));
    let writer = partition.claim()?.begin(&options)?;
    let mut reader = partition.reader(&ReaderOptions::default().gating())?;
    // A reader gates once it has caught up.
    ensure!(!reader.advance()?, "a new ring is not empty");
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
        let mut count = 0;
        while count < BATCH && self.reader.advance()? {
            let block = self.reader.current();
            let mut message = [block.time_ns as u64; WORDS];
            message[1..].copy_from_slice(block.payload);
            each(&message);
            count += 1;
        }
        Ok(count)
    }

    #[inline]
    fn wait(&mut self, received: usize) {
        self.waiter.after(received);
    }
}
