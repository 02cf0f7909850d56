//! All but a reader's steady state: the archive, the end of an epoch, and errors.

use super::Reader;
use super::horizon::Horizon;
use crate::changes::Awaited;
use crate::error::{Error, Result};
use crate::history::Positions;
use crate::history::positions::published_in;
use crate::manifest::{Epoch, Manifest};
use crate::ring::consumer::{Cursor, Step};
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::segment::durable;
use crate::segment::scanner::Scanner;
use crate::{MAX_RECORD_WORDS, Partition};

impl Reader {
    #[inline(never)]
    pub(super) fn advance_slowly(&mut self) -> Result<bool> {
        if self.on_ring && self.doubts_ring() {
            self.check_ring()?;
        }
        loop {
            let token = self.changes.token();
            let unfinished =
                self.epoch.is_some_and(|epoch| epoch.end.is_none_or(|e| self.block < e));
            match unfinished.then(|| self.read_epoch()) {
                Some(Ok(true)) => return Ok(true),
                // What it was reading may have been dropped meanwhile.
                Some(Err(error)) if !self.is_cut_short()? => return Err(error),
                // It gives nothing this once, so that a caller with a limit looks at that again.
                Some(Err(_)) => return self.follow_manifest().map(|_| false),
                Some(Ok(false)) | None => {}
            }
            let ring_is_live = self.on_ring && !self.is_dormant();
            if ring_is_live || !self.follow_manifest()? {
                self.presence.start_gating()?;
                self.presence.idle(self.ring.as_ref(), self.block);
                if self.is_dormant() {
                    self.changes.found_nothing(Awaited::Blocks, token);
                }
                return Ok(false);
            }
        }
    }

    /// Whether the last [`bound`](Self::bound) let the reader go no further, and still would. This
    /// makes no system call.
    #[inline(always)]
    pub fn is_at_bound(&mut self) -> bool {
        self.changes.is_in_vain(Awaited::Bound)
    }

    /// The last block that the reader may take, if it is to go no further than the one that `limit`
    /// gives. That holds until a read gives nothing.
    ///
    /// After a rewind, the reader's ring and segments still have the blocks that were dropped, under
    /// the numbers of others. So the limit counts only up to the end of the reader's epoch.
    ///
    /// # Errors
    /// If `limit` fails, or the history that the reader has seen has ended.
    pub fn bound(&mut self, limit: impl Fn(&Partition) -> Result<u64>) -> Result<u64> {
        let token = self.changes.token();
        let bound = self.find_bound(limit)?;
        if bound <= self.block {
            self.presence.idle(self.ring.as_ref(), self.block);
            self.changes.found_nothing(Awaited::Bound, token);
        }
        Ok(bound)
    }

    fn find_bound(&mut self, limit: impl Fn(&Partition) -> Result<u64>) -> Result<u64> {
        loop {
            let limit = limit(&self.partition)?;
            let known = self.epoch;
            if self.put_back.is_some() {
                let end =
                    known.and_then(|known| self.partition.manifest().ok()?.entry(known.index)?.end);
                if end.is_none_or(|end| end > self.block) {
                    return Ok(limit.min(self.block + 1));
                }
                self.put_back = None;
            }
            self.follow_manifest()?;
            if self.epoch == known {
                return Ok(known.map_or(0, |known| known.end.unwrap_or(limit).min(limit)));
            }
        }
    }

    /// Takes note of a rewind, and tells whether it has ended the epoch before the reader's next block.
    fn is_cut_short(&mut self) -> Result<bool> {
        let Some(known) = self.epoch else { return Ok(false) };
        let now = self
            .partition
            .manifest()?
            .entry(known.index)
            .filter(|now| now.rewound && now.key == known.key);
        if now.is_some() {
            self.epoch = now;
            self.ring = None;
            self.on_ring = false;
        }
        Ok(now.is_some_and(|now| now.end <= Some(self.block)))
    }

    /// Reads the epoch's next block from wherever it is.
    fn read_epoch(&mut self) -> Result<bool> {
        let epoch = self.epoch.expect("an epoch is being read");
        loop {
            if self.record.len() > MAX_RECORD_WORDS {
                return Err(Error::damaged(self.partition.path(), 0, "a block is over the limit"));
            }
            match self.archive.as_mut().and_then(|a| a.read(&mut self.cursor, &mut self.record)) {
                Some(Step::Whole) => {
                    self.block += 1;
                    self.ring.iter().for_each(|ring| self.presence.advance(ring, self.block));
                    return Ok(true);
                }
                Some(_) => continue,
                None => {}
            }

            let was_on_ring = self.on_ring;
            let prefers_archive =
                self.thorough && self.archive.is_some() && self.is_behind_durable(&epoch)?;
            let step = if prefers_archive { Step::Overrun } else { self.read_ring() };
            self.on_ring = step != Step::Overrun;
            if !self.on_ring {
                // A reader that has the archive to get through holds nobody back meanwhile.
                self.stop_gating();
                if !self.is_cut_short()? && self.load_chunk(&epoch, was_on_ring)? {
                    continue;
                }
                return Ok(false);
            }
            self.hold_gate()?;
            let ring = self.ring.as_ref().expect("a line came from it");
            match step {
                Step::Whole => return Ok(true),
                Step::Partial => {}
                Step::Pending if epoch.end.is_none() => return Ok(false),
                _ => return Err(ring.damaged(self.cursor.line, "malformed stamp")),
            }
        }
    }

    /// Starts to gate the writer at the next line, if this is a gating reader.
    pub(super) fn hold_gate(&mut self) -> Result<()> {
        self.presence.start_gating()?;
        if let Some(gate) = self.ring.as_ref().and_then(|ring| self.presence.gate(ring)) {
            gate.hold(self.cursor.line);
        }
        Ok(())
    }

    fn is_behind_durable(&self, epoch: &Epoch) -> Result<bool> {
        Ok(self.block < durable::block(self.partition.folder(), epoch)?)
    }

    /// Loads the chunk with the next line, which is not in the ring. It gives `false` if the epoch
    /// may simply have no such line.
    fn load_chunk(&mut self, epoch: &Epoch, jump: bool) -> Result<bool> {
        // A line is archived before it is overwritten or noted as durable. The note is read first,
        // because the archive may grow in between.
        let durable = self.archive.is_some() && self.is_behind_durable(epoch)?;
        let Some(archive) = &mut self.archive else { return self.lapped(epoch, self.block) };
        archive.check_place(self.cursor, self.block)?;
        if jump {
            archive.approach(self.block)?;
        }
        // Only the last segment can have a torn tail, whatever the note says. It too is found first.
        let may_end = !durable && self.ring.is_none();
        let last_base = if may_end { archive.last_base()? } else { None };
        match archive.load(self.cursor.line) {
            Ok(true) => return Ok(true),
            Ok(false) if may_end && archive.base() >= last_base => return Ok(false),
            _ => Positions(&self.partition).check_kept(self.block + 1)?,
        }
        match archive.load(self.cursor.line)? {
            true => Ok(true),
            false if durable || !self.ring.as_ref().is_some_and(Ring::has_passed_archiver) => {
                Err(archive.missing(self.block + 1))
            }
            false => self.lapped(epoch, self.block),
        }
    }

    /// Fails because the blocks after `block` have gone, unless the epoch may have none.
    pub(super) fn lapped(&self, epoch: &Epoch, block: u64) -> Result<bool> {
        let published = epoch.end.or(self.ring.as_ref().map(|ring| published_in(ring, epoch)));
        let Some(published) = published else { return Ok(false) };
        let partition = self.partition.name();
        let missed = published.saturating_sub(block).max(1);
        Err(Error::Lapped { partition, first: block + 1, missed })
    }

    /// Looks whether the epoch has ended and whether another follows. It tells if anything changed.
    fn follow_manifest(&mut self) -> Result<bool> {
        self.changes.reset();
        let token = self.changes.manifest_token();
        let manifest = self.partition.manifest()?;
        let position = self.position();
        let ended = |cause| Err(Error::HistoryEnded { position, cause });
        let next = match self.epoch {
            None if self.partition.config().archive => manifest.entry(1),
            None => {
                let next = manifest
                    .epochs
                    .iter()
                    .find(|epoch| epoch.end.is_none_or(|end| end > self.block));
                next.map(|next| self.check_history_starts_with(&manifest, next).map(|()| *next))
                    .transpose()?
            }
            Some(known) => {
                let Some(epoch) = manifest.entry(known.index).filter(|e| e.key == known.key) else {
                    Positions(&self.partition).check_kept(self.block + 1)?;
                    return ended("the partition was replaced");
                };
                match epoch.end {
                    None => return self.follow_ring(&manifest),
                    Some(end) if end < self.block && epoch.rewound => {
                        return Err(Error::Rewound { position, to: end });
                    }
                    Some(end) if end < self.block => return ended("its last blocks were lost"),
                    Some(end) if end > self.block => {
                        self.epoch = Some(epoch);
                        self.ring.take_if(|ring| ring.is_superseded());
                        self.on_ring &= self.ring.is_some();
                        return Ok(true);
                    }
                    Some(_) => self.leave(epoch),
                }
                let next = manifest.entry(known.index + 1);
                if next.is_some_and(|next| next.fresh)
                    && self.block > history_base(&manifest, &epoch)
                {
                    return ended("the next writer of the memory-only partition started empty");
                }
                next
            }
        };
        let Some(next) = next else { return Ok(false) };
        self.vigil.token = Some(token);
        self.enter(&manifest, next).map(|()| true)
    }

    /// Goes on in the open epoch's ring, if that has taken the place of the reader's or was missing. It
    /// tells whether it has.
    fn follow_ring(&mut self, manifest: &Manifest) -> Result<bool> {
        if self.ring.as_ref().is_some_and(|ring| !ring.is_superseded()) {
            return Ok(false);
        }
        let ring = match self.partition.open_shared_ring(manifest) {
            Err(Error::Damaged { .. }) if self.thorough => None,
            ring => ring?.filter(|ring| !ring.is_superseded()),
        };
        let Some(ring) = ring else { return Ok(false) };
        self.presence.enter(&self.partition, &ring, self.block);
        self.presence.gate(&ring).into_iter().for_each(|gate| gate.hold(self.cursor.line));
        self.ring = Some(ring);
        Ok(true)
    }

    /// On a memory-only bus, fails if a standby carried blocks over into `epoch`.
    pub(super) fn check_history_starts_with(
        &self,
        manifest: &Manifest,
        epoch: &Epoch,
    ) -> Result<()> {
        match history_base(manifest, epoch) {
            base if base == epoch.base => Ok(()),
            base => Err(Error::Lapped {
                partition: self.partition.name(),
                first: base + 1,
                missed: epoch.base - base,
            }),
        }
    }

    /// Lets go of an epoch that has ended, and of its unfinished block.
    fn leave(&mut self, ended: Epoch) {
        self.epoch = Some(ended);
        self.ring = None;
        self.on_ring = false;
        self.archive = None;
        self.cursor = Cursor::default();
        self.horizon = Horizon::at(0);
        self.record.clear();
    }

    /// Goes to the start of `epoch`.
    pub(super) fn enter(&mut self, manifest: &Manifest, epoch: Epoch) -> Result<()> {
        self.ring = match epoch.end.map_or_else(|| self.partition.open_ring(manifest), |_| Ok(None))
        {
            Err(Error::Damaged { .. }) if self.thorough => None,
            ring => ring?,
        };
        self.epoch = Some(epoch);
        self.block = epoch.base;
        let scanner = || Scanner::new(&self.partition, epoch);
        self.archive = self.partition.config().archive.then(scanner);
        self.on_ring = self.ring.is_some() && !self.thorough;
        let Some(ring) = &self.ring else { return Ok(()) };
        self.presence.enter(&self.partition, ring, self.block);
        if ring.line(0).stamp().compare(0).is_gt() {
            self.stop_gating();
            return Ok(());
        }
        self.hold_gate()
    }
}

/// The last block before the history that `epoch` is part of.
fn history_base(manifest: &Manifest, epoch: &Epoch) -> u64 {
    manifest.up_to(epoch).iter().rfind(|epoch| epoch.fresh).map_or(0, |epoch| epoch.base)
}
