//! Follows a partition through its epochs, from the ring when it can and the archive when it must.

mod options;
mod presence;
mod start;

pub use options::{ReaderOptions, Start};

use self::presence::Presence;
use crate::archive::durable;
use crate::archive::scanner::Scanner;
use crate::error::{Error, Result};
use crate::manifest::{Epoch, Manifest};
use crate::ring::consumer::{Cursor, Step};
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::status::published_in;
use crate::{MAX_RECORD_WORDS, Partition, Position, WriterState};

/// One block, whole.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// Its number in the partition.
    pub number: u64,
    /// Its commit time, in UTC nanoseconds.
    pub time_ns: i64,
    /// What the writer appended.
    pub payload: &'a [u64],
}

/// Gives a partition's blocks whole, in order and once, or an error that says what it missed.
///
/// While it keeps up with a live writer, it makes no system call and does not allocate.
#[derive(Debug)]
pub struct Reader {
    partition: Partition,
    presence: Presence,
    /// The epoch that is being read, as the manifest last showed it. None before the first.
    epoch: Option<Epoch>,
    /// The last block that was read.
    block: u64,
    cursor: Cursor,
    /// The record that is being put together, or the last whole one.
    record: Vec<u64>,
    ring: Option<Ring>,
    /// Whether the next line is expected in the ring.
    on_ring: bool,
    archive: Option<Scanner>,
}

impl Partition {
    /// Attaches a reader. If the partition has had no writer yet, the reader waits for the first.
    pub fn reader(&self, options: &ReaderOptions) -> Result<Reader> {
        let mut reader = Reader {
            partition: self.clone(),
            presence: Presence::new(self, options)?,
            epoch: None,
            block: 0,
            cursor: Cursor::default(),
            record: Vec::with_capacity(1 << 10),
            ring: None,
            on_ring: false,
            archive: None,
        };
        reader.start(options.start)?;
        Ok(reader)
    }
}

impl Reader {
    /// The next block, if one is published. It never waits.
    #[inline]
    pub fn read(&mut self) -> Result<Option<Block<'_>>> {
        Ok(self.advance()?.then(|| self.current()))
    }

    /// Moves to the next block, if one is published, for [`current`](Self::current) to give.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if !self.cursor.inside {
            self.record.clear();
        }
        if self.on_ring {
            match self.read_ring() {
                Step::Whole => return Ok(true),
                Step::Pending if self.ring.as_ref().is_some_and(|ring| !ring.has_ended()) => {
                    return Ok(false);
                }
                _ => {}
            }
        }
        self.advance_slowly()
    }

    /// The block that [`advance`](Self::advance) has just moved to.
    ///
    /// # Panics
    /// If the last call of `advance` found none.
    #[inline]
    pub fn current(&self) -> Block<'_> {
        let whole = self.record.split_first().filter(|_| !self.cursor.inside);
        let (&time_ns, payload) = whole.expect("the reader is at a block");
        Block { number: self.block, time_ns: time_ns as i64, payload }
    }

    /// The position of the last block that was read.
    #[inline]
    pub fn position(&self) -> Position {
        self.partition.position(self.epoch.map_or(0, |epoch| epoch.number), self.block)
    }

    /// The partition that is being read.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Whether the reader has no live ring, so that each read costs system calls.
    #[inline]
    pub fn is_dormant(&self) -> bool {
        self.ring.as_ref().is_none_or(Ring::has_ended)
    }

    /// The last block that is published now.
    pub fn published(&self) -> Result<u64> {
        if let (Some(ring), Some(epoch)) = (&self.ring, &self.epoch)
            && !ring.has_ended()
        {
            return Ok(published_in(ring, epoch));
        }
        let manifest = self.partition.manifest()?;
        self.partition.published(&manifest, self.partition.open_ring(&manifest)?.as_ref())
    }

    /// Whether the partition has a writer. This makes system calls, so ask now and then.
    ///
    /// It also finds what an idle reader cannot see: a ring that was damaged or removed under it.
    pub fn writer_state(&mut self) -> Result<WriterState> {
        if let Some(ring) = self.ring.clone() {
            // The head is loaded first, so every line before it must show as written.
            let written = ring.head().load().line;
            let step = { self.cursor }.read_line(&ring, &mut Vec::new());
            if step == Step::Pending && self.cursor.line < written {
                return Err(ring.damaged(self.cursor.line, "malformed stamp"));
            }
            if self.partition.manifest()?.open_epoch() != self.epoch {
                ring.end();
            }
        }
        self.partition.writer_state()
    }

    /// Reads lines until a record ends or none is ready.
    #[inline]
    fn read_ring(&mut self) -> Step {
        let Some(ring) = &self.ring else { return Step::Overrun };
        let first_line = self.cursor.line;
        let mut step = self.cursor.read_line(ring, &mut self.record);
        while step == Step::Partial && self.record.len() <= MAX_RECORD_WORDS {
            step = self.cursor.read_line(ring, &mut self.record);
        }
        if self.cursor.line != first_line {
            if let Some(gate) = self.presence.gate(ring) {
                gate.hold(self.cursor.line);
            }
            if step == Step::Whole {
                self.block += 1;
                self.presence.advance(ring, self.block);
            }
        }
        step
    }

    /// All but the steady state: the archive, the end of an epoch, and errors.
    #[inline(never)]
    fn advance_slowly(&mut self) -> Result<bool> {
        loop {
            let unfinished =
                self.epoch.is_some_and(|epoch| epoch.end.is_none_or(|e| self.block < e));
            if unfinished && self.read_epoch()? {
                return Ok(true);
            }
            let ring_is_live = self.on_ring && !self.is_dormant();
            if ring_is_live || !self.follow_manifest()? {
                return Ok(false);
            }
        }
    }

    /// Reads the epoch's next block from wherever it is.
    fn read_epoch(&mut self) -> Result<bool> {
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
            let step = self.read_ring();
            self.on_ring = step != Step::Overrun;
            match (step, &self.ring) {
                (Step::Whole, _) => return Ok(true),
                (Step::Partial, _) => {}
                (Step::Pending, Some(ring)) => {
                    if let Some(gate) = self.presence.gate(ring) {
                        gate.hold(self.cursor.line);
                    }
                    return match self.epoch.and_then(|epoch| epoch.end) {
                        Some(_) => Err(ring.damaged(self.cursor.line, "malformed stamp")),
                        None => Ok(false),
                    };
                }
                (Step::Malformed, Some(ring)) => {
                    return Err(ring.damaged(self.cursor.line, "malformed stamp"));
                }
                _ => {
                    if !self.load_chunk(was_on_ring)? {
                        return Ok(false);
                    }
                }
            }
        }
    }

    /// Loads the chunk with the next line, which is not in the ring. It gives `false` if the epoch
    /// may simply have no such line.
    fn load_chunk(&mut self, jump: bool) -> Result<bool> {
        let epoch = self.epoch.expect("an epoch is being read");
        let Some(archive) = &mut self.archive else {
            let published = epoch.end.or(self.ring.as_ref().map(|ring| published_in(ring, &epoch)));
            let Some(published) = published else { return Ok(false) };
            let missed = published.saturating_sub(self.block).max(1);
            // This reader can never go on, so it must not hold the writer back.
            self.ring.iter().filter_map(|ring| self.presence.gate(ring)).for_each(|g| g.open());
            return Err(Error::Lapped {
                partition: self.partition.name(),
                first: self.block + 1,
                missed,
            });
        };
        if jump {
            archive.jump(self.block)?;
        }
        // A line is archived before it is overwritten or noted as durable. The note is read first,
        // because the archive may grow in between.
        let promised =
            self.ring.is_some() || self.block < durable::read(self.partition.folder(), &epoch)?;
        match archive.load(self.cursor.line)? {
            false if promised => Err(archive.missing(self.block + 1)),
            loaded => Ok(loaded),
        }
    }

    /// Looks whether the epoch has ended and whether another follows. It tells if anything changed.
    fn follow_manifest(&mut self) -> Result<bool> {
        let manifest = self.partition.manifest()?;
        let ended = |cause| Err(Error::HistoryEnded { position: self.position(), cause });
        let next = match self.epoch {
            None if self.partition.config().archive => manifest.epoch(1),
            None => manifest.epochs.iter().copied().find(|e| e.end.is_none_or(|e| e > self.block)),
            Some(known) => {
                let Some(epoch) = manifest.epoch(known.number).filter(|e| e.id == known.id) else {
                    return ended("the partition was replaced");
                };
                match epoch.end {
                    None => return Ok(false),
                    Some(end) if end < self.block => return ended("its last blocks were lost"),
                    Some(end) if end > self.block => {
                        self.epoch = Some(epoch);
                        return Ok(true);
                    }
                    Some(_) => {}
                }
                let next = manifest.epoch(known.number + 1);
                if next.is_some() && !self.partition.config().archive && self.block > known.base {
                    self.leave(epoch);
                    let cause = "a memory-only partition starts empty with each writer";
                    return Err(Error::HistoryEnded { position: self.position(), cause });
                }
                self.leave(epoch);
                next
            }
        };
        next.map_or(Ok(false), |next| self.enter(&manifest, next).map(|()| true))
    }

    /// Lets go of an epoch that has ended, and of its unfinished block.
    fn leave(&mut self, ended: Epoch) {
        (self.epoch, self.ring, self.on_ring, self.archive) = (Some(ended), None, false, None);
        self.cursor = Cursor::default();
        self.record.clear();
    }

    /// Goes to the start of `epoch`.
    fn enter(&mut self, manifest: &Manifest, epoch: Epoch) -> Result<()> {
        self.ring = if epoch.end.is_none() { self.partition.open_ring(manifest)? } else { None };
        (self.epoch, self.block) = (Some(epoch), epoch.base);
        let scanner = || Scanner::new(self.partition.segments(), epoch);
        self.archive = self.partition.config().archive.then(scanner);
        self.on_ring = self.ring.is_some();
        if let Some(ring) = &self.ring {
            self.presence.enter(&self.partition, ring, self.block);
            if let Some(gate) = self.presence.gate(ring) {
                // A reader that has the archive to get through first holds nobody back meanwhile.
                match ring.line(0).stamp().compare(0) {
                    std::cmp::Ordering::Greater => gate.open(),
                    _ => gate.hold(0),
                }
            }
        }
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(gate) = self.ring.as_ref().and_then(|ring| self.presence.gate(ring)) {
            gate.open();
        }
    }
}
