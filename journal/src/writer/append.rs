//! Begins an epoch, appends blocks to it, and closes it.

use std::sync::Arc;
use std::time::Instant;

use super::back_pressure::BackPressure;
use super::claim::Claim;
use super::keeper::Keeper;
use super::options::WriterOptions;
use crate::archiver::shared::Shared;
use crate::archiver::{Archiver, SyncHandle};
use crate::error::{Error, Result};
use crate::lock::Role;
use crate::manifest::{Epoch, EpochName};
use crate::position::Position;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::line::lines_for;
use crate::ring::producer::{Producer, short_lines};
use crate::ring::samples::{Sampler, now_ns};
use crate::ring::slot::{GATING, SHADOW};
use crate::wait::{Wait, Waiter};
use crate::{MAX_BLOCK_BYTES, rescued};

/// The one writer of a partition. Dropping it closes it, but only [`close`](Self::close) can
/// report a failure.
#[derive(Debug)]
pub struct Writer {
    producer: Producer<Ring>,
    epoch: Epoch,
    time_ns: i64,
    sampler: Sampler,
    back_pressure: BackPressure,
    closed: bool,
}

impl Claim {
    /// Begins a new epoch.
    ///
    /// # Errors
    /// [`Error::SharedMemory`] if its ring does not fit, or any failure of the disk.
    pub fn begin(self, options: &WriterOptions) -> Result<Writer> {
        let name = self.next_epoch()?;
        self.begin_as(name, options)
    }

    /// Begins, or goes on with, the copy of an epoch that was written on another bus.
    ///
    /// # Errors
    /// [`Error::SharedMemory`] if its ring does not fit, or any failure of the disk.
    pub fn begin_as(mut self, name: EpochName, options: &WriterOptions) -> Result<Writer> {
        self.locks.check_own()?;
        let epoch = self.manifest.next(name, self.fresh)?;
        self.locks.try_take(Role::Publisher)?;
        let bytes = self.partition.config().ring_bytes.min(options.most_ring_bytes);
        let ring = self.partition.create_ring(&epoch, bytes, |_| {})?;
        let refuses = self.shadow.is_none();
        let shared = Arc::new(Shared::new(&ring));
        let threads = Keeper::start(&self, epoch, &shared, &options.on_thread_start)
            .and_then(|keeper| Ok((keeper, self.announce(epoch, &shared, options)?)));
        let (keeper, archiver) = threads.inspect_err(|_| ring.remove())?;
        let writer = Writer {
            producer: Producer::new(ring),
            epoch,
            time_ns: self.manifest.time_ns,
            sampler: Sampler::new(epoch.base),
            back_pressure: BackPressure::new(
                self, epoch, shared, keeper, archiver, refuses, options,
            ),
            closed: false,
        };
        // Gating readers of the previous epoch gate this one from its first line. One that starts
        // to gate after this look finds the ring, because the manifest is already written.
        for slot in [SHADOW].into_iter().chain(GATING) {
            let locks = &writer.claim().locks;
            if locks.is_held(Role::Gating(slot))? && !locks.is_evicted(slot) {
                writer.producer.memory().gates()[slot].hold(0);
            }
        }
        tracing::debug!(position = %writer.position(), "began an epoch");
        Ok(writer)
    }
}

impl Writer {
    /// The claim that the writer holds.
    pub fn claim(&self) -> &Claim {
        &self.back_pressure.claim
    }

    /// The position of the last block that was published.
    #[inline]
    pub fn position(&self) -> Position {
        self.claim()
            .partition
            .position(self.epoch.name.number, self.epoch.base + self.producer.records())
    }

    /// The epoch that is being written.
    pub fn epoch(&self) -> EpochName {
        self.epoch.name
    }

    /// The commit time of the last block, in UTC nanoseconds.
    #[inline]
    pub fn time_ns(&self) -> i64 {
        self.time_ns
    }

    /// Publishes a block. Its commit time is raised to the previous block's if that is later.
    /// A payload whose length is a constant becomes a straight run of stores.
    ///
    /// # Errors
    /// If [`reserve`](Self::reserve) would fail. No reader ever sees the block then.
    #[inline(always)]
    pub fn append(&mut self, time_ns: i64, payload: &[u64]) -> Result<()> {
        if let Some(lines) = short_lines(payload)
            && !self.back_pressure.is_alerted()
            && self.producer.has_capacity(lines)
        {
            self.time_ns = time_ns.max(self.time_ns);
            self.producer.publish_short(self.time_ns as u64, payload);
            self.tell_readers();
            return Ok(());
        }
        self.append_any(time_ns, payload)
    }

    #[inline(never)]
    fn append_any(&mut self, time_ns: i64, payload: &[u64]) -> Result<()> {
        self.reserve(payload.len())?;
        if self.producer.has_capacity(lines_for(1 + payload.len())) {
            self.time_ns = time_ns.max(self.time_ns);
            self.producer.publish(self.time_ns as u64, payload);
        } else {
            self.stream(time_ns, payload);
        }
        self.tell_readers();
        Ok(())
    }

    /// All that follows a block, and so delays it for no reader that spins.
    #[inline(always)]
    fn tell_readers(&mut self) {
        if self.producer.records() == self.sampler.due {
            self.take_sample();
        }
        self.producer.memory().wake_readers();
    }

    #[cold]
    fn take_sample(&mut self) {
        let latencies = self.producer.memory().latencies().expect("a writer makes its own ring");
        self.sampler.take(&latencies.samples, now_ns());
    }

    /// Publishes a block that is larger than the ring.
    #[cold]
    fn stream(&mut self, time_ns: i64, payload: &[u64]) {
        self.time_ns = time_ns.max(self.time_ns);
        let stalled = |producer: &mut Producer<Ring>| {
            // The reader that is in the way may have gone to sleep before the block began.
            producer.memory().wake_readers();
            self.back_pressure.wait_inside_block(producer);
        };
        self.producer.stream(self.time_ns as u64, payload, stalled);
    }

    /// Whether a payload of `words` would be taken at once.
    #[inline(always)]
    fn has_capacity(&mut self, words: usize) -> bool {
        words <= MAX_BLOCK_BYTES / 8
            && !self.back_pressure.is_alerted()
            && self.producer.has_capacity(lines_for(1 + words))
    }

    /// Whether a payload of `words` is larger than the ring, so that nothing can refuse it once it has begun.
    pub fn may_outgrow_ring(&self, words: usize) -> bool {
        lines_for(1 + words) > self.producer.memory().lines().len() as u64
    }

    /// Frees enough of the ring for a payload of `words`, waiting if so configured.
    ///
    /// # Errors
    /// [`Error::BlockTooLarge`], [`Error::DiskUnavailable`] while the disk fails, an error of
    /// [`check_writable`](Self::check_writable), or, as the [`WriterOptions`] say, [`Error::RingFull`] or [`Error::Interrupted`].
    #[inline]
    pub fn reserve(&mut self, words: usize) -> Result<()> {
        if self.has_capacity(words) { Ok(()) } else { self.reserve_slowly(words) }
    }

    #[cold]
    fn reserve_slowly(&mut self, words: usize) -> Result<()> {
        self.claim().locks.check_own()?;
        if words > MAX_BLOCK_BYTES / 8 {
            return Err(Error::BlockTooLarge { bytes: words * 8 });
        }
        self.back_pressure.heed_alerts(&mut self.producer)?;
        let lines = lines_for(1 + words);
        let fits = lines <= self.producer.memory().lines().len() as u64;
        if fits { self.back_pressure.free(&mut self.producer, lines) } else { Ok(()) }
    }

    /// Checks that the writer still has its bus. Unless it fails, this costs one load.
    ///
    /// # Errors
    /// [`Error::Moved`] within a second after the bus was moved or deleted, and [`Error::NotLeader`] within a second
    /// after its [fence](crate::Access::WhileHeld) has lost its holder.
    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.back_pressure.keeper.failure().filter(Error::ends_writer).map_or(Ok(()), Err)
    }

    /// The number of the last block that is synced to disk. On a memory-only bus it is 0.
    #[inline]
    pub fn durable(&self) -> u64 {
        self.back_pressure.archiver.as_ref().map_or(0, Archiver::durable)
    }

    pub(crate) fn sync_handle(&self) -> Option<SyncHandle> {
        self.back_pressure.archiver.as_ref().map(Archiver::sync_handle)
    }

    /// Waits until `position` is durable, and has the archiver sync at once for it. A block with
    /// [dependencies](crate::Dependency) first waits for the syncs of their partitions.
    ///
    /// # Errors
    /// [`Error::DiskUnavailable`] while the disk fails, or once it has stalled. The block stays
    /// published, and may be waited for again. It also fails on a memory-only bus.
    pub fn wait_durable(&self, position: Position) -> Result<()> {
        self.claim().locks.check_own()?;
        let Some(archiver) = &self.back_pressure.archiver else {
            return Err(Error::MemoryOnly { purpose: "in which a block could become durable" });
        };
        let own = self.position();
        if position.partition() != own.partition() || position.block() > own.block() {
            return Err(Error::UnknownPosition {
                position,
                cause: format!("the writer is at {own}"),
            });
        }
        let started = Instant::now();
        let mut waiter = Waiter::new(Wait::Sleep);
        archiver.hurry();
        while archiver.durable() < position.block() {
            self.back_pressure.check_disk()?;
            if archiver.stalled_for(started) >= self.claim().partition.config().stall_timeout {
                return Err(self
                    .back_pressure
                    .disk_unavailable(format!("no sync has come in {:.1?}", started.elapsed())));
            }
            waiter.pause();
        }
        Ok(())
    }

    /// Makes every block durable, ends the epoch and removes the ring.
    ///
    /// # Errors
    /// If the archive cannot be finished. The ring then stays for the next writer to recover.
    pub fn close(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.closed, true) {
            return Ok(());
        }
        self.claim().locks.check_own()?;
        self.back_pressure.keeper.stop();
        self.back_pressure.keeper.follow_ring(&mut self.producer);
        let archived = self.back_pressure.archiver.take().map_or(Ok(()), Archiver::finish);
        let block = self.position().block();
        let ring = self.producer.memory();
        let folder = self.claim().partition.folder();
        if folder.is_deleted() {
            // No next writer will come to remove the ring.
            ring.end();
            ring.remove();
        }
        folder.check_anchor()?;
        archived.map_err(|cause| self.back_pressure.archiver_failed(cause))?;
        let Claim { partition, manifest, .. } = &mut self.back_pressure.claim;
        ring.end();
        manifest.end_epoch(block, self.time_ns);
        manifest.write(partition.folder())?;
        ring.remove();
        rescued::remove_all(partition.folder());
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.claim().locks.is_inherited()
            && let Err(cause) = self.finish()
        {
            let position = self.position();
            tracing::warn!(partition = %position.partition(), %position, %cause, "a dropped writer could not close");
        }
    }
}
