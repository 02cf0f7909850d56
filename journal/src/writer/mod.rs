//! Appends blocks to an epoch, and closes it.

mod claim;
mod copy;
mod room;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

pub use self::claim::Claim;
use self::room::{Interrupt, Room};
use crate::archive::archiver::Archiver;
use crate::archive::syncer::ThreadHook;
use crate::config::RING_BYTES;
use crate::error::{Error, Result};
use crate::manifest::Epoch;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::line::lines_for;
use crate::ring::producer::{Producer, short_lines};
use crate::{MAX_BLOCK_BYTES, Position, Wait, Waiter};

/// What a writer does when a gating reader, such as the archiver, is a whole ring behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Waits for room.
    Wait(Wait),
    /// Fails with [`Error::RingFull`], and changes nothing. A block that is larger than the ring
    /// could never pass, so it still waits.
    Fail,
}

/// How a writer runs.
#[derive(Clone, Debug)]
pub struct WriterOptions {
    when_full: WhenFull,
    interrupt: Option<Interrupt>,
    pub(crate) on_thread_start: ThreadHook,
    most_ring_bytes: u64,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self {
            when_full: WhenFull::Wait(Wait::Sleep),
            interrupt: None,
            on_thread_start: ThreadHook::default(),
            most_ring_bytes: u64::MAX,
        }
    }
}

impl WriterOptions {
    /// What to do when the ring is full. The default is to wait, giving up the core if it is long.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Has a writer that is held up by a full ring ask `interrupt` now and then. If that breaks, the block
    /// fails with [`Error::Interrupted`], and changes nothing. One that is larger than the ring still waits.
    pub fn interrupt(
        self,
        interrupt: impl Fn() -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Self { interrupt: Some(Interrupt(Arc::new(interrupt))), ..self }
    }

    /// Has each of the writer's background threads call `hook` when it starts, as to choose its cores.
    pub fn on_thread_start(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_thread_start: ThreadHook(Some(Arc::new(hook))), ..self }
    }

    /// Keeps its ring to this size, rounded up to a power of two, if the bus's is larger.
    pub fn ring_bytes_at_most(self, bytes: u32) -> Self {
        Self {
            most_ring_bytes: u64::from(bytes).next_power_of_two().max(*RING_BYTES.start()),
            ..self
        }
    }
}

/// The one writer of a partition. Dropping it closes it, but only [`close`](Self::close) can
/// report a failure.
#[derive(Debug)]
pub struct Writer {
    producer: Producer<Ring>,
    epoch: Epoch,
    time_ns: i64,
    room: Room,
    closed: bool,
}

impl Writer {
    /// The claim that the writer holds.
    pub fn claim(&self) -> &Claim {
        &self.room.claim
    }

    /// The position of the last block that was published.
    #[inline]
    pub fn position(&self) -> Position {
        self.claim()
            .partition
            .position(self.epoch.name.number, self.epoch.base + self.producer.records())
    }

    /// The epoch that it writes.
    pub fn epoch(&self) -> crate::EpochName {
        self.epoch.name
    }

    /// The commit time of the last block, in UTC nanoseconds.
    #[inline]
    pub fn time_ns(&self) -> i64 {
        self.time_ns
    }

    /// Publishes a block. Its commit time is raised to the previous block's if that is later.
    /// If this fails, no reader ever sees the block. A payload whose length is a constant becomes a
    /// straight run of stores.
    #[inline(always)]
    pub fn append(&mut self, time_ns: i64, payload: &[u64]) -> Result<()> {
        if let Some(lines) = short_lines(payload)
            && !self.room.is_refusing()
            && self.producer.has_room(lines)
        {
            self.time_ns = time_ns.max(self.time_ns);
            self.producer.publish_short(self.time_ns as u64, payload);
            return Ok(());
        }
        self.append_any(time_ns, payload)
    }

    #[inline(never)]
    fn append_any(&mut self, time_ns: i64, payload: &[u64]) -> Result<()> {
        self.reserve(payload.len())?;
        if self.producer.has_room(lines_for(1 + payload.len())) {
            self.time_ns = time_ns.max(self.time_ns);
            self.producer.publish(self.time_ns as u64, payload);
        } else {
            self.stream(time_ns, payload);
        }
        Ok(())
    }

    /// Publishes a block that is larger than the ring.
    #[cold]
    fn stream(&mut self, time_ns: i64, payload: &[u64]) {
        self.time_ns = time_ns.max(self.time_ns);
        let stalled = |producer: &mut _| self.room.wait_inside_block(producer);
        self.producer.stream(self.time_ns as u64, payload, stalled);
    }

    /// Whether a payload of `words` would be taken at once.
    #[inline(always)]
    fn has_room(&mut self, words: usize) -> bool {
        words <= MAX_BLOCK_BYTES / 8
            && !self.room.is_refusing()
            && self.producer.has_room(lines_for(1 + words))
    }

    /// Makes room for a payload of `words`, waiting if so configured.
    #[inline]
    pub fn reserve(&mut self, words: usize) -> Result<()> {
        if self.has_room(words) { Ok(()) } else { self.reserve_slowly(words) }
    }

    #[cold]
    fn reserve_slowly(&mut self, words: usize) -> Result<()> {
        if words > MAX_BLOCK_BYTES / 8 {
            return Err(Error::BlockTooLarge { bytes: words * 8 });
        }
        if self.room.refuses {
            self.room.check_disk()?;
        }
        let lines = lines_for(1 + words);
        let fits = lines <= self.producer.memory().lines().len() as u64;
        if fits { self.room.make(&mut self.producer, lines) } else { Ok(()) }
    }

    /// The number of the last block that is synced to disk. On a memory-only bus it is 0.
    #[inline]
    pub fn durable(&self) -> u64 {
        self.room.archiver.as_ref().map_or(0, Archiver::durable)
    }

    /// Waits until `position` is durable, and has the archiver sync at once for it. It fails while
    /// the disk does, or once that has stalled; the block stays published, and may be waited for
    /// again. A block with [needs](crate::Need) first waits for its sources' own syncs.
    pub fn wait_durable(&self, position: Position) -> Result<()> {
        let Some(archiver) = &self.room.archiver else {
            return Err(Error::Invalid("nothing becomes durable on a memory-only bus".into()));
        };
        let own = self.position();
        if position.partition() != own.partition() || position.block() > own.block() {
            return Err(Error::UnknownPosition {
                position,
                cause: format!("the writer is at {own}"),
            });
        }
        let (started, mut waiter) = (Instant::now(), Waiter::new(Wait::Sleep));
        archiver.hurry();
        while archiver.durable() < position.block() {
            self.room.check_disk()?;
            if archiver.stalled_for(started) >= self.claim().partition.config().stall_timeout {
                return Err(self
                    .room
                    .disk_unavailable(format!("no sync has come in {:.1?}", started.elapsed())));
            }
            waiter.pause();
        }
        Ok(())
    }

    /// Makes every block durable, ends the epoch and removes the ring. If the archive cannot be
    /// finished, the ring stays for the next writer to recover.
    pub fn close(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        let archived = self.room.archiver.take().map_or(Ok(()), Archiver::finish);
        let (block, ring) = (self.position().block(), self.producer.memory());
        let folder = self.claim().partition.folder();
        if folder.is_deleted() {
            // No next writer will come to remove the ring.
            ring.end();
            ring.remove();
        }
        folder.check_anchor()?;
        archived.map_err(|cause| self.room.archiver_failed(cause))?;
        let Claim { partition, manifest, .. } = &mut self.room.claim;
        ring.end();
        manifest.end_epoch(block, self.time_ns);
        manifest.write(partition.folder())?;
        ring.remove();
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
