//! The thread that tells a service's inputs which of their blocks it still needs.

use std::time::Duration;

use deltabus_journal::Partition;
use deltabus_support::worker::{LastError, Stop, Worker};

use crate::{Position, Result, Writer, cores};

#[derive(Debug)]
pub(super) struct Retention {
    /// The inputs' positions as of a block of the service's, until that is durable.
    noted: Vec<Position>,
    noted_block: u64,
    /// The positions that the thread was last given.
    sent: Vec<Position>,
    queue: rtrb::Producer<Position>,
    worker: Worker,
}

impl Retention {
    /// The inputs have stored `positions` already.
    pub(super) fn start(writer: &Writer, positions: Vec<Position>) -> Result<Self> {
        let (queue, mut waiting) = rtrb::RingBuffer::new(2 * positions.len());
        let own = writer.partition().clone();
        let work = move |stop: &Stop| {
            let failure = LastError::default();
            let mut goes_on = true;
            while goes_on {
                goes_on = stop.sleep(Duration::from_secs(1));
                while let Ok(position) = waiting.pop() {
                    let kept = own.directory().keep_for(own.name().as_str(), position);
                    failure.set("storing an input's position", kept.err());
                }
            }
        };
        let worker = cores::spawn_worker("deltabus-inputs", &writer.background_cores, work)?;
        Ok(Self { noted: positions.clone(), noted_block: 0, sent: positions, queue, worker })
    }

    /// Lets go of what the last call has noted, once that is durable, and then notes `positions`. The writer has
    /// published them.
    pub(super) fn advance(&mut self, writer: &Writer, positions: impl Iterator<Item = Position>) {
        if writer.durable() < self.noted_block {
            return;
        }
        for ((noted, sent), position) in self.noted.iter_mut().zip(&mut self.sent).zip(positions) {
            if noted != sent && self.queue.push(*noted).is_ok() {
                *sent = *noted;
            }
            *noted = position;
        }
        self.noted_block = writer.position().block();
    }

    /// Lets go of all up to `positions`, which are durable.
    pub(super) fn finish(
        self,
        own: &Partition,
        mut positions: impl Iterator<Item = Position>,
    ) -> Result<()> {
        drop(self.worker);
        Ok(positions
            .try_for_each(|position| own.directory().keep_for(own.name().as_str(), position))?)
    }
}
