//! Puts a new reader at its start.

use super::{Reader, Start};
use crate::Position;
use crate::error::{Error, Result};
use crate::manifest::{Epoch, Manifest};
use crate::ring::control::Memory;

impl Reader {
    pub(super) fn start(&mut self, start: Start) -> Result<()> {
        let manifest = self.partition.manifest()?;
        let (position, block) = match start {
            Start::Beginning if self.partition.config().archive => {
                return manifest.epoch(1).map_or(Ok(()), |first| self.enter(&manifest, first));
            }
            Start::Beginning | Start::Now => return self.start_in_last_epoch(&manifest, start),
            Start::At(position) => (position, position.block().saturating_sub(1)),
            Start::After(position) => (position, position.block()),
        };
        let epoch = self.check(&manifest, position)?;
        // `At` may name the last block of an earlier epoch by the epoch that it is the base of.
        let holds_block = |candidate: &&Epoch| candidate.base <= block;
        let earlier = &manifest.epochs[..epoch.number as usize];
        self.enter(&manifest, *earlier.iter().rfind(holds_block).expect("the first base is 0"))?;
        self.skip_to(block)
    }

    fn start_in_last_epoch(&mut self, manifest: &Manifest, start: Start) -> Result<()> {
        let Some(&epoch) = manifest.epochs.last() else { return Ok(()) };
        self.enter(manifest, epoch)?;
        match &self.ring {
            Some(_) if start == Start::Beginning => {}
            Some(ring) => {
                let gate = self.presence.gate(ring);
                let head = gate.map_or_else(|| ring.head().load(), |gate| gate.join(ring.head()));
                (self.cursor.line, self.block) =
                    (head.line, epoch.base.saturating_add(head.records));
                self.presence.advance(ring, self.block);
            }
            None if self.archive.is_some() => {
                self.skip_to(self.partition.published(manifest, None)?)?;
            }
            // What a memory-only partition held has gone with its ring. Wait for the next writer.
            None => (self.epoch, self.block) = (None, manifest.settled()),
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
        let Some(epoch) = manifest.epoch(position.epoch()) else {
            return unknown(format!("the partition has had {} epochs", manifest.epochs.len()));
        };
        let last = epoch.end.map_or_else(|| self.published(), Ok)?;
        if !(epoch.base..=last).contains(&position.block()) {
            return unknown(format!("that epoch runs from after block {} to {last}", epoch.base));
        }
        Ok(epoch)
    }

    /// Moves to the end of `block`, which is published and in the epoch that was just entered.
    fn skip_to(&mut self, block: u64) -> Result<()> {
        if self.epoch.is_some_and(|epoch| epoch.end == Some(block)) {
            self.block = block;
        } else if let Some(archive) = &mut self.archive {
            let mark = archive.seek(block)?;
            // The slow path finds out where that line is, and moves the gate to it.
            (self.cursor.line, self.block, self.on_ring) = (mark.line, mark.block, false);
        }
        while self.block < block {
            if !self.advance()? {
                let cause = "the blocks before it cannot be read".into();
                let position = self.partition.position(self.position().epoch(), block);
                return Err(Error::UnknownPosition { position, cause });
            }
        }
        Ok(())
    }
}
