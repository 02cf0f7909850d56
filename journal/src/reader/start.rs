//! Puts a new reader at its start.

use super::{Reader, ReaderOptions, Start};
use crate::error::{Error, Result};
use crate::fence::split_term;
use crate::history::named::Named;
use crate::history::{Positions, Snapshots};
use crate::manifest::{Epoch, Manifest};
use crate::ring::control::Memory;
use crate::{Partition, Position};

impl Reader {
    /// Attaches to the history as it is once a rewind that is under way has ended.
    pub(crate) fn attach_despite_rewinds(
        partition: &Partition,
        options: &ReaderOptions,
    ) -> Result<Self> {
        let mut history = partition.watch_history();
        loop {
            match Self::attach(partition, options) {
                // A named reader is told only once that its stored position was dropped.
                Err(told @ Error::Rewound { .. }) if options.resumes => return Err(told),
                Err(_) if history.has_changed() => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn start_or_resume(&mut self, start: Start) -> Result<()> {
        match self.named.as_ref().map(Named::read).transpose()?.flatten() {
            None => self.start(start)?,
            Some((0, ..)) => self.start(Start::Beginning)?,
            Some((index, key, block)) => self.resume(index, key, block)?,
        }
        // From now on, what it has not read is kept for it.
        if self.named.is_some() {
            self.store_position()?;
        }
        let manifest = self.partition.manifest()?;
        if manifest.open_epoch().is_none() && self.block == manifest.last_ended() {
            self.presence.start_gating()?;
        }
        Ok(())
    }

    fn resume(&mut self, index: u64, key: u64, stored: u64) -> Result<()> {
        let epoch = self.partition.manifest()?.entry(index);
        let position = self.partition.position(epoch.map_or(0, |epoch| epoch.name.number), stored);
        let Some(epoch) = epoch.filter(|epoch| epoch.key == key || epoch.is_stub()) else {
            return Err(Error::UnknownPosition {
                position,
                cause: "it is of another history".into(),
            });
        };
        // A failover or a loss of power may have taken the last blocks that it read. It has read all the rest.
        let block = stored.min(self.last_block_of(&epoch)?);
        if block < stored {
            // It is told once, and goes on from there the next time.
            self.named.iter().try_for_each(|named| named.write(Some(epoch), block))?;
            return Err(Error::Rewound { position, to: block });
        }
        self.start(Start::After(self.partition.position(position.epoch(), block)))
    }

    fn start(&mut self, start: Start) -> Result<()> {
        let partition = &self.partition;
        let manifest = self.partition.manifest()?;
        let after = |block| {
            if block == 0 {
                Ok(Start::Beginning)
            } else {
                Positions(partition).of(block).map(Start::After)
            }
        };
        let (position, block) = match start {
            Start::Beginning if partition.config().archive => {
                Positions(partition).check_kept(1)?;
                return manifest.entry(1).map_or(Ok(()), |first| self.enter(&manifest, first));
            }
            Start::Beginning | Start::Now => return self.start_in_last_epoch(&manifest, start),
            Start::Oldest => return self.start(after(Positions(partition).pruned()?)?),
            Start::Snapshot => {
                let snapshots = Snapshots(partition).list()?;
                let newest = snapshots.iter().rev().find_map(|s| Snapshots(partition).open(s).ok());
                return self.start(newest.map_or(Start::Oldest, |s| Start::After(s.position())));
            }
            Start::Time(time) => {
                let before = Self::position_at(partition, time.as_nanos().saturating_sub(1))?;
                return self.start(if before.epoch() == 0 {
                    Start::Beginning
                } else {
                    Start::After(before)
                });
            }
            Start::At(position) => (position, position.block().saturating_sub(1)),
            Start::After(position) => (position, position.block()),
        };
        let epoch = self.check(&manifest, position)?;
        Positions(&self.partition).check_kept(block + 1)?;
        // `At` may name the last block of an earlier epoch by the epoch that it is the base of.
        let earlier = manifest.up_to(&epoch);
        self.enter(
            &manifest,
            *earlier.iter().rfind(|e| e.base <= block).expect("the first base is 0"),
        )?;
        self.skip_to(block)
    }

    fn start_in_last_epoch(&mut self, manifest: &Manifest, start: Start) -> Result<()> {
        let Some(&epoch) = manifest.epochs.last() else { return Ok(()) };
        self.enter(manifest, epoch)?;
        match self.ring.clone() {
            Some(_) if start == Start::Beginning => {
                self.check_history_starts_with(manifest, &epoch)?;
            }
            Some(ring) => {
                self.presence.start_gating()?;
                let gate = self.presence.gate(&ring);
                let head = gate
                    .map_or_else(|| ring.head().load(), |gate| gate.join(ring.head()))
                    .plausible();
                self.cursor.line = head.line;
                self.block = epoch.base.saturating_add(head.records);
                self.presence.advance(&ring, self.block);
            }
            None if self.archive.is_some() => {
                self.skip_to(Positions(&self.partition).published_with(manifest, None)?)?;
            }
            // What a memory-only partition held has gone with its ring. Wait for the next writer.
            None => (self.epoch, self.block) = (None, manifest.last_ended()),
        }
        Ok(())
    }

    /// The epoch of `position`, if the position is in this partition's history.
    fn check(&self, manifest: &Manifest, position: Position) -> Result<Epoch> {
        let unknown = |cause| Err(Error::UnknownPosition { position, cause });
        let name = self.partition.name();
        if position.partition() != name.as_str() {
            return unknown(format!("the reader is for partition {name}"));
        }
        let Some(epoch) = manifest.find(position) else {
            if position.epoch() < manifest.last_number() {
                // Its epoch may have been pruned.
                Positions(&self.partition).check_kept(position.block().saturating_add(1))?;
            }
            let last = manifest.last_number();
            let own = manifest.epochs.iter().map(|epoch| epoch.name.number);
            return unknown(match split_term(own, position.epoch()) {
                Some(term) => format!(
                    "the history has split in term {term}, which had two leaders, and the position is the other's; here the partition is in epoch {last}"
                ),
                None => format!("the partition is in epoch {last}"),
            });
        };
        let last = self.last_block_of(&epoch)?;
        if !(epoch.base..=last).contains(&position.block()) {
            return unknown(format!("that epoch runs from after block {} to {last}", epoch.base));
        }
        Ok(epoch)
    }

    fn last_block_of(&self, epoch: &Epoch) -> Result<u64> {
        match epoch.end.map_or_else(|| self.published(), Ok) {
            Err(Error::Damaged { .. }) if self.thorough => Positions(&self.partition).archived(),
            last => last,
        }
    }

    /// Moves to the end of `block`, which is published and in the epoch that was just entered.
    fn skip_to(&mut self, block: u64) -> Result<()> {
        let epoch = self.epoch.expect("an epoch was entered");
        if epoch.end == Some(block) {
            self.block = block;
        } else if let Some(archive) = &mut self.archive {
            let mark = archive.seek_block(block)?;
            // The slow path finds out where that line is, and moves the gate to it.
            self.cursor.line = mark.line;
            self.block = mark.block;
            self.on_ring = false;
        } else if let Some(line) = self.find_in_ring(block - epoch.base) {
            (self.cursor.line, self.block) = line;
            self.hold_gate()?;
        } else {
            self.lapped(&epoch, block)?;
        }
        while self.block < block {
            if !self.advance()? {
                let position = self.partition.position(epoch.name.number, block);
                return Err(Error::UnknownPosition {
                    position,
                    cause: "the blocks before it cannot be read".into(),
                });
            }
        }
        Ok(())
    }

    /// Walks back from the head to the end of the epoch's first `records`, or stays at the head if
    /// that is before them. It gives the line and the block there, unless the line is overwritten.
    fn find_in_ring(&self, records: u64) -> Option<(u64, u64)> {
        let ring = self.ring.as_ref()?;
        let mut at = ring.head().load().plausible();
        while at.records > records {
            at.line = at.line.checked_sub(1)?;
            let stamp =
                Some(ring.line(at.line).stamp()).filter(|stamp| stamp.compare(at.line).is_eq())?;
            at.records -= u64::from(stamp.is_first());
        }
        Some((at.line, self.epoch?.base + at.records))
    }
}
