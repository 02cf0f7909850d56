//! Whether a partition is being kept current, which no block can tell: an idle writer and a paused one are as silent.
//!
//! A writer's keeper leaves the time in the ring. On a copy of another bus, whoever follows leaves a note of the
//! partitions whose writers its leader has vouched for. Either counts for two seconds.

use std::time::Duration;

use deltabus_support::codec::Encoder;

use crate::config::WhenDiskFails;
use crate::document::Format;
use crate::error::{Error, Result};
use crate::fence::{Fence, first_epoch_of};
use crate::history::Positions;
use crate::partition::{Partition, WriterState};
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::timestamp::Timestamp;

const FILE: &str = "pulse";
const FORMAT: Format = Format { magic: b"dbus.pls", version: 1 };
/// Three of a keeper's rests, and a little more.
const LIFETIME: Duration = Duration::from_secs(2);

/// A clock that is set, in either direction, costs one pulse.
fn is_recent(pulse: Timestamp) -> bool {
    Duration::from_nanos(Timestamp::now().as_nanos().abs_diff(pulse.as_nanos())) < LIFETIME
}

impl Fence<'_> {
    /// Notes that these partitions of a copy were current at `time`, and had their writers in action.
    ///
    /// # Errors
    /// If the note's file cannot be written.
    pub fn store_pulse(self, time: Timestamp, partitions: &[&str]) -> Result<()> {
        let mut out = Encoder::default();
        out.number(time.as_nanos() as u64).texts(partitions);
        FORMAT.write_note(&self.0.folder().open_file(FILE)?, &out.finish())
    }

    fn has_pulse(self, partition: &str) -> Result<bool> {
        let found = FORMAT.read_note(&self.0.folder().join(FILE), |input| {
            let time = Timestamp::from_nanos(input.number::<u64>()? as i64);
            Some(input.texts()?.iter().any(|name| name == partition) && is_recent(time))
        });
        Ok(found? == Some(true))
    }
}

/// Tells, again and again and without mapping anything anew, whether a partition's writer can publish.
#[derive(Debug)]
pub struct WriterWatch {
    partition: Partition,
    /// The live writer's.
    ring: Option<Ring>,
}

impl WriterWatch {
    /// How often to look, so that a dead writer is noticed quickly and an idle process stays idle.
    pub const INTERVAL: Duration = Duration::from_millis(200);

    /// A watch on whichever writer the partition has.
    pub fn new(partition: &Partition) -> Self {
        Self { partition: partition.clone(), ring: None }
    }

    /// Whether changes may be missing for lack of a writer. This makes system calls.
    ///
    /// That is so if the last writer has died, is paused, refuses blocks, waits for a stalled reader, or was an
    /// earlier leader's. On a copy it is so unless the leader has lately said otherwise. A writer that has closed has
    /// nothing more to publish.
    ///
    /// # Errors
    /// If the partition's files cannot be read.
    pub fn is_out_of_action(&mut self) -> Result<bool> {
        let ring = self.ring.take();
        let fence = Fence(self.partition.directory());
        match fence.check_open() {
            Err(Error::NotLeader { .. }) => {
                return Ok(!fence.has_pulse(self.partition.name().as_str())?);
            }
            open => open?,
        }
        match self.partition.writer_state()? {
            WriterState::Live => {}
            WriterState::Closed => {
                let term = fence.state()?.map_or(0, |state| state.term);
                // A promotion begins an epoch too, but one without blocks.
                let last = Positions(&self.partition).epochs()?.pop();
                return Ok(last.is_some_and(|(epoch, _)| epoch.number < first_epoch_of(term)));
            }
            state => return Ok(state == WriterState::Dead),
        }
        self.ring = match ring {
            Some(ring) if ring.has_its_name()? => Some(ring),
            _ => self.partition.open_ring(&*self.partition.manifest()?)?,
        };
        Ok(self.ring.as_ref().is_some_and(|ring| self.is_held_up(ring)))
    }

    fn is_held_up(&self, ring: &Ring) -> bool {
        let refuses = self.partition.config().when_disk_fails == WhenDiskFails::Refuse;
        let mut gates = ring.gates().iter().enumerate();
        refuses && ring.is_disk_failing()
            || ring.pulse().is_some_and(|pulse| !is_recent(pulse))
            || gates.any(|(slot, gate)| gate.held().is_some() && ring.slot(slot).is_stalled())
    }
}
