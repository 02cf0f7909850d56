//! One partition on its way to one follower.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use deltabus::JournalError;
use deltabus_journal::{EpochName, Partition, Reader, ReaderOptions, SnapshotReader, Start};
use deltabus_support::worker::lock;

use super::Hub;
use super::order::{self, Order, Sent};
use crate::Result;
use crate::wire::{Data, Message, Outbox, Packer};

/// A lane's turn ends after about this much, so that the others get theirs.
const TURN_WORDS: usize = 1 << 14;
/// A partition without a writer takes system calls to read, so it is read only this often.
const DORMANT_INTERVAL: Duration = Duration::from_millis(5);
/// A dead writer's ring can be replaced with no sign in it.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Lane {
    pub(super) name: String,
    partition: Partition,
    number: usize,
    /// The last block in the offer, and the last that the follower has or has been sent.
    pub(super) offered: u64,
    pub(super) sent: u64,
    source: Source,
}

enum Source {
    /// The follower has not said where it is.
    Awaited,
    Snapshot(Box<Snapshot>),
    Blocks(Box<Blocks>),
}

struct Snapshot {
    file: SnapshotReader,
    path: PathBuf,
    /// The count of frames that have been sent.
    frames: u64,
    /// What other lanes must have sent before it is installed.
    goals: Vec<(u64, u64)>,
}

struct Blocks {
    reader: Reader,
    order: Order,
    /// Whether the reader's block has yet to be sent.
    is_held: bool,
    /// The epoch that the follower was last told of.
    announced: Option<EpochName>,
    read_at: Instant,
    probe_at: Instant,
}

impl Lane {
    pub(super) fn offer(partition: Partition, number: usize, outbox: &mut Outbox) -> Result<Self> {
        let (name, history) = (partition.name().to_string(), partition.positions().epochs()?);
        let offered = history.last().map_or(0, |&(_, last)| last);
        Message::Offer { partition: name.clone(), history }.write(outbox);
        Ok(Self { name, partition, number, offered, sent: 0, source: Source::Awaited })
    }

    /// Its entry in [`Sent`].
    pub(super) fn progress(&self) -> (u64, u64) {
        (self.partition.name().stable_hash(), self.sent)
    }

    pub(super) fn can_resume(&self, block: u64) -> bool {
        matches!(self.source, Source::Awaited) && block <= self.offered
    }

    /// A follower that is new, or needs blocks that are gone, gets the newest snapshot first.
    pub(super) fn resume(&mut self, hub: &Hub, block: u64) -> Result<()> {
        self.sent = block;
        // Partitions that need each other can only be kept in order block by block.
        let needs_snapshot = block == 0
            && !self.partition.upstream().reaches(self.partition.name())?
            || self.partition.positions().gaps()?.iter().any(|&(_, last)| last > block);
        let (snapshots, unsound) = (self.partition.snapshots().list()?, lock(&hub.unsound).clone());
        let usable = snapshots
            .into_iter()
            .rev()
            .filter(|s| needs_snapshot && s.block > block && !unsound.contains(&s.path));
        let mut opened = usable.filter_map(|snapshot| {
            Some((self.partition.snapshots().open(&snapshot).ok()?, snapshot.path))
        });
        match opened.next() {
            Some((file, path)) => {
                let goals = order::before_snapshot(&self.partition)?;
                self.source = Source::Snapshot(Box::new(Snapshot { file, path, frames: 0, goals }));
            }
            None => self.read_on()?,
        }
        Ok(())
    }

    fn read_on(&mut self) -> Result<()> {
        let start = if self.sent == 0 {
            Start::Beginning
        } else {
            Start::After(self.partition.positions().of(self.sent)?)
        };
        let (reader, now) = (
            self.partition.reader(&ReaderOptions::default().name("shipper").start(start))?,
            Instant::now(),
        );
        self.source = Source::Blocks(Box::new(Blocks {
            reader,
            order: Order::new(&self.partition),
            is_held: false,
            announced: None,
            read_at: now,
            probe_at: now,
        }));
        Ok(())
    }

    /// Adds what is ready to `outbox`, and tells how many records that was.
    #[inline]
    pub(super) fn fill(
        &mut self,
        hub: &Hub,
        sent: &Sent,
        now: Instant,
        outbox: &mut Outbox,
    ) -> Result<usize> {
        match &mut self.source {
            Source::Awaited => Ok(0),
            Source::Blocks(blocks) => {
                let count = blocks.fill(self.number, sent, now, outbox)?;
                self.sent += count as u64;
                Ok(count)
            }
            Source::Snapshot(snapshot) => {
                let Snapshot { file, path, frames, goals } = &mut **snapshot;
                let ban = |error: &JournalError| {
                    lock(&hub.unsound).extend(
                        matches!(error, JournalError::Damaged { .. }).then(|| path.clone()),
                    );
                };
                if let Some(frame) = file.read().inspect_err(ban)? {
                    let mut packer = Packer::new(outbox, Data::Snapshot, self.number, *frames);
                    packer.push(&[], frame);
                    packer.finish();
                    *frames += 1;
                    return Ok(1);
                }
                if !goals.iter().all(|&(hash, block)| sent.has(hash, block)) {
                    return Ok(0);
                }
                let (block, mut history) =
                    (file.position().block(), self.partition.positions().epochs()?);
                history.truncate(history.partition_point(|&(_, last)| last < block) + 1);
                history.iter_mut().for_each(|(_, last)| *last = block.min(*last));
                let sources = self.partition.upstream().names()?;
                Message::Install { lane: self.number, time_ns: file.time_ns(), history, sources }
                    .write(outbox);
                self.sent = block;
                self.read_on().map(|()| 1)
            }
        }
    }
}

impl Blocks {
    #[inline]
    fn fill(
        &mut self,
        lane: usize,
        sent: &Sent,
        now: Instant,
        outbox: &mut Outbox,
    ) -> Result<usize> {
        let Self { reader, order, is_held, announced, read_at, probe_at } = self;
        if now < *read_at {
            return Ok(0);
        }
        let (mut count, mut words, mut has_block) =
            (0, 0, std::mem::take(is_held) || reader.advance()?);
        if !has_block && reader.is_dormant() {
            *read_at = now + DORMANT_INTERVAL;
        } else if !has_block && now >= *probe_at {
            *probe_at = now + PROBE_INTERVAL;
            reader.writer_state()?;
        }
        loop {
            // An epoch that has no block yet is announced too, so that the follower has a live ring.
            if let Some(epoch) = reader.epoch().filter(|_| reader.epoch() != *announced) {
                Message::Epoch { lane, epoch }.write(outbox);
                *announced = Some(epoch);
            }
            let mut packer = Packer::new(outbox, Data::Blocks, lane, reader.block());
            while has_block && reader.epoch() == *announced {
                let block = reader.current();
                let allowed = order.allows(block.number, block.payload, sent, now);
                if !allowed.inspect_err(|_| packer.finish())? {
                    (*is_held, has_block) = (true, false);
                    break;
                }
                packer.push(&[block.time_ns as u64], block.payload);
                (count, words) = (count + 1, words + 2 + block.payload.len());
                has_block =
                    words < TURN_WORDS && reader.advance().inspect_err(|_| packer.finish())?;
            }
            packer.finish();
            if !has_block {
                return Ok(count);
            }
        }
    }
}
