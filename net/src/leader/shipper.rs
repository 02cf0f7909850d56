//! Sends one partition to one follower: a snapshot if it needs one, and then blocks.

use std::path::PathBuf;
use std::time::Instant;

use deltabus::{Alarm, JournalError, Waitable};
use deltabus_journal::{EpochName, Partition, Reader, ReaderOptions, SnapshotReader, Start};
use deltabus_support::worker::lock;

use super::dependencies::{self, BlockId, DependencyGate};
use crate::Result;
use crate::context::NodeContext;
use crate::log::log;
use crate::wire::{DataKind, Fragmenter, PeerMessage, SendBuffer};

/// A partition's turn ends after about this much, so that the others get theirs.
const TURN_WORDS: usize = 1 << 14;

pub(super) struct PartitionShipper {
    pub(super) name: String,
    partition: Partition,
    index: usize,
    /// The last block in the offer.
    pub(super) offered: u64,
    /// The last block that the follower has or has been sent.
    pub(super) sent: u64,
    transfer: Transfer,
}

enum Transfer {
    /// The follower has not said where it is.
    AwaitingResume,
    Snapshot(Box<SnapshotTransfer>),
    Blocks(Box<BlockTransfer>),
}

struct SnapshotTransfer {
    file: SnapshotReader,
    path: PathBuf,
    sent_frames: u64,
    /// The blocks of other partitions that must be sent before the snapshot is installed.
    dependencies: Vec<BlockId>,
}

struct BlockTransfer {
    reader: Reader,
    gate: DependencyGate,
    /// Whether the gate has held the reader's current block back.
    is_held_back: bool,
    /// The epoch that the follower was last told of.
    announced: Option<EpochName>,
}

impl PartitionShipper {
    pub(super) fn offer(
        partition: Partition,
        index: usize,
        output: &mut SendBuffer,
    ) -> Result<Self> {
        let name = partition.name().to_string();
        let history = partition.positions().epochs()?;
        let offered = history.last().map_or(0, |&(_, last)| last);
        PeerMessage::Offer { partition: name.clone(), history }.write(output);
        Ok(Self { name, partition, index, offered, sent: 0, transfer: Transfer::AwaitingResume })
    }

    pub(super) fn last_sent(&self) -> BlockId {
        BlockId { partition_hash: self.partition.name().stable_hash(), block: self.sent }
    }

    pub(super) fn can_resume(&self, block: u64) -> bool {
        matches!(self.transfer, Transfer::AwaitingResume) && block <= self.offered
    }

    /// Goes on after `block`. A follower that lacks blocks that are gone gets the newest sound snapshot first. Any other
    /// gets every block, since a snapshot has no events.
    pub(super) fn resume(&mut self, context: &NodeContext, block: u64) -> Result<()> {
        self.sent = block;
        let partition = &self.partition;
        let wants_snapshot = partition.positions().gaps()?.iter().any(|&(_, last)| last > block);
        let damaged = lock(&context.damaged_snapshots).clone();
        for snapshot in partition.snapshots().list()?.into_iter().rev() {
            if wants_snapshot
                && snapshot.block > block
                && !damaged.contains(&snapshot.path)
                && let Ok(file) = partition.snapshots().open(&snapshot)
            {
                let dependencies = dependencies::of_snapshot(partition)?;
                let transfer =
                    SnapshotTransfer { file, path: snapshot.path, sent_frames: 0, dependencies };
                self.transfer = Transfer::Snapshot(Box::new(transfer));
                return Ok(());
            }
        }
        self.begin_blocks()
    }

    fn begin_blocks(&mut self) -> Result<()> {
        let start = match self.sent {
            0 => Start::Beginning,
            block => Start::After(self.partition.positions().of(block)?),
        };
        self.transfer = Transfer::Blocks(Box::new(BlockTransfer {
            reader: self
                .partition
                .reader(&ReaderOptions::default().name("shipper").start(start))?,
            gate: DependencyGate::new(&self.partition),
            is_held_back: false,
            announced: None,
        }));
        Ok(())
    }

    /// Adds what is ready to `output`, and tells how many records that was. `sent` has the last block
    /// that was sent of each partition.
    #[inline]
    pub(super) fn fill(
        &mut self,
        context: &NodeContext,
        sent: &[BlockId],
        now: Instant,
        output: &mut SendBuffer,
    ) -> Result<usize> {
        match &mut self.transfer {
            Transfer::AwaitingResume => Ok(0),
            Transfer::Blocks(blocks) => {
                let count = blocks.fill(self.index, sent, now, output)?;
                self.sent += count as u64;
                Ok(count)
            }
            Transfer::Snapshot(snapshot) => {
                if snapshot.send_frame(context, self.index, output)? {
                    return Ok(1);
                }
                if !snapshot.dependencies.iter().all(|dependency| dependency.is_within(sent)) {
                    return Ok(0);
                }
                let block = snapshot.file.position().block();
                let time_ns = snapshot.file.time_ns();
                // The history ends where the snapshot lies.
                let mut history = self.partition.positions().epochs()?;
                history.truncate(history.partition_point(|&(_, last)| last < block) + 1);
                history.iter_mut().for_each(|(_, last)| *last = block.min(*last));
                let upstream = self.partition.upstream().names()?;
                PeerMessage::Install { index: self.index, time_ns, history, upstream }
                    .write(output);
                self.sent = block;
                self.begin_blocks().map(|()| 1)
            }
        }
    }

    /// The reader, if its next block is all that the shipper waits for.
    fn awaited(&mut self) -> Option<&mut Reader> {
        match &mut self.transfer {
            Transfer::Blocks(blocks) if !blocks.is_held_back => Some(&mut blocks.reader),
            _ => None,
        }
    }
}

impl Waitable for PartitionShipper {
    fn arm(&mut self, alarm: &mut Alarm) {
        self.awaited().into_iter().for_each(|reader| reader.arm(alarm));
    }

    fn has_work(&mut self) -> bool {
        self.awaited().is_some_and(Reader::has_work)
    }
}

impl SnapshotTransfer {
    /// Adds the snapshot's next frame to `output`, and tells whether there was one.
    fn send_frame(
        &mut self,
        context: &NodeContext,
        index: usize,
        output: &mut SendBuffer,
    ) -> Result<bool> {
        let frame = self.file.read();
        if let Err(error @ JournalError::Damaged { .. }) = &frame {
            log!(context.options, warn, "skipping a damaged snapshot", cause = error);
            lock(&context.damaged_snapshots).insert(self.path.clone());
        }
        let Some(frame) = frame? else { return Ok(false) };
        let mut fragmenter = Fragmenter::new(output, DataKind::Snapshot, index, self.sent_frames);
        fragmenter.push(&[], frame);
        fragmenter.finish();
        self.sent_frames += 1;
        Ok(true)
    }
}

impl BlockTransfer {
    #[inline]
    fn fill(
        &mut self,
        index: usize,
        sent: &[BlockId],
        now: Instant,
        output: &mut SendBuffer,
    ) -> Result<usize> {
        let Self { reader, gate, is_held_back, announced } = self;
        let mut has_block = std::mem::take(is_held_back) || reader.advance()?;
        let mut count = 0;
        let mut words = 0;
        loop {
            // An epoch that has no block yet is announced too, so that the follower has a live ring.
            if let Some(epoch) = reader.epoch().filter(|&epoch| Some(epoch) != *announced) {
                PeerMessage::Epoch { index, epoch }.write(output);
                *announced = Some(epoch);
            }
            // An error ends the connection, so a frame that it leaves open is never sent.
            let mut fragmenter = Fragmenter::new(output, DataKind::Blocks, index, reader.block());
            while has_block && reader.epoch() == *announced {
                let block = reader.current();
                if !gate.allows(block.number, block.payload, sent, now)? {
                    *is_held_back = true;
                    break;
                }
                fragmenter.push(&[block.time_ns as u64], block.payload);
                count += 1;
                words += 2 + block.payload.len();
                has_block = words < TURN_WORDS && reader.advance()?;
            }
            fragmenter.finish();
            if !has_block || *is_held_back {
                return Ok(count);
            }
        }
    }
}
