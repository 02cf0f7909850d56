//! Takes a partition, begins an epoch, appends blocks and closes.

use rustix::rand::{GetRandomFlags, getrandom};

use crate::archive::appender::Appender;
use crate::archive::archiver::Archiver;
use crate::codec::Encoder;
use crate::error::{Context, Error, Result};
use crate::lock::{Locks, Role};
use crate::manifest::{Epoch, Manifest};
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::line::lines_for;
use crate::ring::producer::Producer;
use crate::ring::seat::GATING;
use crate::{Directory, MAX_BLOCK_BYTES, Partition, Position, Wait, Waiter, recovery};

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
    background_cores: Vec<usize>,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { when_full: WhenFull::Wait(Wait::Sleep), background_cores: Vec::new() }
    }
}

impl WriterOptions {
    /// What to do when the ring is full. The default is to wait, giving up the core if it is long.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// The cores of the archiver. The default is all of the process's, less those of pinned threads.
    pub fn background_cores(self, cores: impl IntoIterator<Item = usize>) -> Self {
        Self { background_cores: cores.into_iter().collect(), ..self }
    }
}

/// The sole right to write to a partition, before an epoch begins. All earlier epochs have ended,
/// so a reader now sees the whole history.
#[derive(Debug)]
pub struct Claim {
    partition: Partition,
    manifest: Manifest,
    locks: Locks,
}

impl Partition {
    /// Takes the partition, creating it if need be, and ends the epoch of a writer that died.
    pub fn claim(&self) -> Result<Claim> {
        // The stored configuration may have changed since the bus was opened.
        let partition = Self::new(Directory::open_existing(self.directory().path())?, self.name());
        if !partition.exists() {
            partition.config().check_room(1)?;
        }
        partition.create_folders()?;
        let locks = Locks::open(partition.folder())?;
        if !locks.try_take(Role::Writer)? {
            return Err(Error::WriterExists { partition: self.name(), pid: locks.signature() });
        }
        locks.sign()?;

        let mut manifest = partition.manifest()?;
        recovery::end_abandoned_epoch(&partition, &mut manifest)?;
        partition.remove_rings(&manifest.ring_directory)?;
        partition.remove_rings(&partition.config().ring_directory)?;
        Ok(Claim { partition, manifest, locks })
    }
}

impl Claim {
    /// The partition that is claimed.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Stores, durably, what a reader must know before it can read from the middle of the journal.
    pub fn store_catalog(&self, catalog: Encoder) -> Result<()> {
        self.partition.store_catalog(catalog)
    }

    /// Begins a new epoch.
    pub fn begin(mut self, options: &WriterOptions) -> Result<Writer> {
        let mut id = [0; 8];
        getrandom(&mut id, GetRandomFlags::empty())
            .context("draw an id for", self.partition.path())?;
        let (number, base) = (self.manifest.epochs.len() as u64 + 1, self.manifest.settled());
        let epoch = Epoch { number, id: u64::from_le_bytes(id), base, end: None };

        let ring = self.partition.create_ring(&epoch)?;
        let archiver = self.announce(epoch, &ring, options).inspect_err(|_| {
            let _ = self.partition.remove_rings(&self.partition.config().ring_directory);
        })?;
        let writer = Writer {
            producer: Producer::new(ring),
            epoch,
            time_ns: self.manifest.time_ns,
            when_full: options.when_full,
            archiver,
            claim: self,
            closed: false,
        };
        writer.hold_gates_of_live_readers()?;
        Ok(writer)
    }

    /// Starts the archiver, then makes the epoch known, durably.
    fn announce(
        &mut self,
        epoch: Epoch,
        ring: &Ring,
        options: &WriterOptions,
    ) -> Result<Option<Archiver>> {
        let config = self.partition.config();
        let mut archiver = None;
        if config.archive {
            self.partition.segments().create()?;
            let appender = Appender::new(&self.partition, epoch, self.manifest.time_ns, None)?;
            let cores = &options.background_cores;
            archiver = Some(Archiver::start(appender, ring.clone(), config.sync_interval, cores)?);
        }
        self.manifest.epochs.push(epoch);
        self.manifest.ring_directory.clone_from(&config.ring_directory);
        self.manifest.write(self.partition.folder())?;
        Ok(archiver)
    }
}

/// The one writer of a partition. Dropping it closes it, but only [`close`](Self::close) can
/// report a failure.
#[derive(Debug)]
pub struct Writer {
    producer: Producer<Ring>,
    epoch: Epoch,
    time_ns: i64,
    when_full: WhenFull,
    archiver: Option<Archiver>,
    claim: Claim,
    closed: bool,
}

impl Writer {
    /// The claim that the writer holds.
    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    /// The position of the last block that was published.
    #[inline]
    pub fn position(&self) -> Position {
        self.claim.partition.position(self.epoch.number, self.epoch.base + self.producer.records())
    }

    /// The commit time of the last block, in UTC nanoseconds.
    #[inline]
    pub fn time_ns(&self) -> i64 {
        self.time_ns
    }

    /// Publishes a block. Its commit time is raised to the previous block's if that is later.
    /// If this fails, no reader ever sees the block.
    #[inline]
    pub fn append(&mut self, time_ns: i64, payload: &[u64]) -> Result<()> {
        self.reserve(payload.len())?;
        let time_ns = time_ns.max(self.time_ns);
        let Self { producer, when_full, archiver, claim, .. } = self;
        // Only a block larger than the ring stalls here. Only the archiver's failure ends its wait,
        // and that fails every later block too, so none follows an unfinished one.
        producer.publish(time_ns as u64, payload, |producer| {
            wait_for_room(producer, 1, *when_full, archiver.as_ref(), &claim.locks)
        })?;
        self.time_ns = time_ns;
        Ok(())
    }

    /// Makes sure that a payload of `words` will not be refused, waiting if so configured.
    #[inline]
    pub fn reserve(&mut self, words: usize) -> Result<()> {
        self.archiver.as_ref().map_or(Ok(()), Archiver::check)?;
        if words <= MAX_BLOCK_BYTES / 8 && self.producer.has_room(lines_for(1 + words)) {
            return Ok(());
        }
        self.reserve_slowly(words)
    }

    #[cold]
    fn reserve_slowly(&mut self, words: usize) -> Result<()> {
        if words > MAX_BLOCK_BYTES / 8 {
            return Err(Error::BlockTooLarge { bytes: words * 8 });
        }
        let Self { producer, when_full, archiver, claim, .. } = self;
        let lines = lines_for(1 + words);
        if lines > producer.memory().lines().len() as u64 {
            return Ok(());
        }
        if *when_full != WhenFull::Fail {
            return wait_for_room(producer, lines, *when_full, archiver.as_ref(), &claim.locks);
        }
        open_gates_of_dead_readers(producer, lines, &claim.locks);
        let partition = claim.partition.name();
        if producer.has_room(lines) { Ok(()) } else { Err(Error::RingFull { partition }) }
    }

    /// Gating readers of the previous epoch gate this one from its first line. One that takes its
    /// seat after this look finds the ring, because the manifest is already written.
    fn hold_gates_of_live_readers(&self) -> Result<()> {
        for seat in GATING {
            if self.claim.locks.is_held(Role::Reader(seat))? {
                self.producer.memory().gates()[seat].hold(0);
            }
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
        self.archiver.take().map_or(Ok(()), Archiver::finish)?;
        let block = self.position().block();
        let Claim { partition, manifest, .. } = &mut self.claim;
        self.producer.memory().end();
        manifest.end_epoch(block, self.time_ns);
        manifest.write(partition.folder())?;
        partition.remove_rings(&manifest.ring_directory)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

#[cold]
fn wait_for_room(
    producer: &mut Producer<Ring>,
    lines: u64,
    when_full: WhenFull,
    archiver: Option<&Archiver>,
    locks: &Locks,
) -> Result<()> {
    /// A live reader frees lines within microseconds, so the kernel is asked only after a while.
    const ROUNDS_PER_PROBE: u32 = 64;

    let mut waiter = Waiter::new(match when_full {
        WhenFull::Wait(wait) => wait,
        WhenFull::Fail => Wait::Sleep,
    });
    loop {
        for _ in 0..ROUNDS_PER_PROBE {
            waiter.pause();
            if producer.has_room(lines) {
                return Ok(());
            }
            archiver.map_or(Ok(()), Archiver::check)?;
        }
        open_gates_of_dead_readers(producer, lines, locks);
    }
}

fn open_gates_of_dead_readers(producer: &Producer<Ring>, lines: u64, locks: &Locks) {
    for seat in producer.gates_in_the_way(lines).filter(|seat| GATING.contains(seat)) {
        // Holding the seat meanwhile keeps a new reader from closing the gate that is opened here.
        // A lock that cannot be examined counts as held: waiting loses nothing.
        if locks.try_take(Role::Reader(seat)).unwrap_or(false) {
            producer.memory().gates()[seat].open();
            let _ = locks.release(Role::Reader(seat));
        }
    }
}
