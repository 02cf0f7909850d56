//! Follows a partition through its epochs, from the ring when it can and the archive when it must.

mod options;
mod horizon;
mod stopwatch;
mod presence;
mod vigil;
mod silence;
mod catch_up;
mod start;
mod jump;
mod peek;
mod time;
mod waiting;

pub use options::{ReaderOptions, Start};

use self::horizon::Horizon;
use self::presence::Presence;
use self::vigil::Vigil;
use crate::changes::{Awaited, Watch};
use crate::error::{Error, Result};
use crate::history::Positions;
use crate::history::named::Named;
use crate::history::positions::published_in;
use crate::manifest::Epoch;
use crate::ring::consumer::{Cursor, Short, Step};
use crate::ring::file::Ring;
use crate::ring::line::{LINE_WORDS, lines_for};
use crate::segment::scanner::Scanner;
use crate::{MAX_RECORD_WORDS, Partition, Position, WriterState};

/// A longer block ends a peek into the ring. It is long enough to be looked through by itself.
const MAX_PEEKED_WORDS: usize = 256;

/// One block, whole.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// The block's number in the partition.
    pub number: u64,
    /// The block's commit time, in UTC nanoseconds.
    pub time_ns: i64,
    /// What the writer appended.
    pub payload: &'a [u64],
}

impl<'a> Block<'a> {
    #[inline(always)]
    fn of(number: u64, record: &'a [u64]) -> Self {
        let (&time_ns, payload) = record.split_first().expect("the reader is at a block");
        Self { number, time_ns: time_ns as i64, payload }
    }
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
    horizon: Horizon,
    /// The last record and its length, if that is not 0. It starts with the last commit time in any case.
    short: (Short, usize),
    /// Otherwise the record that is being put together, or the last whole one.
    record: Vec<u64>,
    /// For [`Reader::peek`].
    peeked: Vec<u64>,
    ring: Option<Ring>,
    /// Whether the next line is expected in the ring.
    on_ring: bool,
    /// Set while the last record is put back for the next read. It holds what `on_ring` was, which
    /// is false meanwhile so that the fast paths need not ask.
    put_back: Option<bool>,
    archive: Option<Scanner>,
    changes: Watch,
    vigil: Vigil,
    thorough: bool,
    named: Option<Named>,
}

impl Reader {
    pub(crate) fn attach(partition: &Partition, options: &ReaderOptions) -> Result<Self> {
        let changes = Watch::new(partition.folder());
        let mut reader = Self {
            partition: partition.clone(),
            presence: Presence::new(partition, options)?,
            epoch: None,
            block: 0,
            cursor: Cursor::default(),
            horizon: Horizon::at(0),
            short: ([0; _], 0),
            record: Vec::with_capacity(1 << 10),
            peeked: Vec::with_capacity(MAX_PEEKED_WORDS + 8),
            ring: None,
            on_ring: false,
            put_back: None,
            archive: None,
            vigil: Vigil::new(changes.manifest_token()),
            changes,
            thorough: options.thorough,
            named: options.resumes.then(|| Named::take(partition, &options.name)).transpose()?,
        };
        reader.start_or_resume(options.start)?;
        Ok(reader)
    }

    /// The next block, if one is published. It never waits.
    ///
    /// # Errors
    /// If the reader has missed blocks that no archive has ([`Error::Lapped`], [`Error::Gone`]), the
    /// history that it read has changed ([`Error::HistoryEnded`], [`Error::Rewound`]), or a file is damaged.
    #[inline]
    pub fn read(&mut self) -> Result<Option<Block<'_>>> {
        Ok(self.advance()?.then(|| self.current()))
    }

    /// Moves to the next block, if one is published, for [`current`](Self::current) to give.
    ///
    /// # Errors
    /// Whenever [`read`](Self::read) would fail.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        self.presence.check_own()?;
        if self.on_ring
            && let Some(ring) = &self.ring
        {
            if let Some(words) = self.cursor.read_short(ring, &mut self.short.0) {
                self.short.1 = words;
                self.block += 1;
                self.presence.pass(ring, self.cursor.line, self.block);
                self.horizon.pass(ring, self.cursor.line, words);
                return Ok(true);
            }
            if self.cursor.is_at_end(ring) && !ring.has_ended() {
                self.horizon = Horizon::at(self.cursor.line);
                self.presence.idle(Some(ring), self.block);
                if !self.doubts_silence() {
                    return Ok(false);
                }
            }
        }
        if self.changes.is_in_vain(Awaited::Blocks) { Ok(false) } else { self.advance_by_lines() }
    }

    #[inline(never)]
    fn advance_by_lines(&mut self) -> Result<bool> {
        if let Some(on_ring) = self.put_back.take() {
            self.on_ring = on_ring;
            self.block += 1;
            return Ok(true);
        }
        self.short.1 = 0;
        if !self.cursor.inside {
            self.record.clear();
        }
        if self.on_ring {
            match self.read_ring() {
                Step::Whole => return Ok(self.take_record()),
                Step::Pending if !self.is_dormant() && !self.doubts_silence() => return Ok(false),
                _ => {}
            }
        }
        // Handing the result on whole would copy the space of an error, and stall, for each archived block.
        match self.advance_slowly() {
            Ok(true) => Ok(self.take_record()),
            other => other.inspect_err(|_| self.stop_gating()),
        }
    }

    /// Makes the record that has been put together the current block, and gives `true`.
    #[inline(always)]
    fn take_record(&mut self) -> bool {
        self.short.0[0] = self.record[0];
        if let Ok(line) = <&[u64; LINE_WORDS]>::try_from(&self.record[..]) {
            self.short.0[..LINE_WORDS].copy_from_slice(line);
            self.short.1 = LINE_WORDS;
        }
        true
    }

    /// The block that [`advance`](Self::advance) has just moved to. If it found none, this means
    /// nothing, and may panic.
    #[inline(always)]
    pub fn current(&self) -> Block<'_> {
        let record = if self.short.1 > 0 { &self.short.0[..self.short.1] } else { &self.record };
        Block::of(self.block, record)
    }

    /// The commit time of the [current](Self::current) block.
    #[inline(always)]
    pub fn current_time_ns(&self) -> i64 {
        self.short.0[0] as i64
    }

    /// The payload of the [current](Self::current) block, if that fills exactly one line of the ring.
    #[inline(always)]
    pub fn current_line(&self) -> Option<&[u64; LINE_WORDS - 1]> {
        self.short.0[1..].first_chunk().filter(|_| self.short.1 == LINE_WORDS)
    }

    /// The position of the last block that was read.
    #[inline]
    pub fn position(&self) -> Position {
        self.partition.position(self.epoch.map_or(0, |epoch| epoch.name.number), self.block)
    }

    /// The number of the last block that was read.
    #[inline(always)]
    pub fn block(&self) -> u64 {
        self.block
    }

    /// The epoch that the reader is in, once there is one.
    #[inline]
    pub fn epoch(&self) -> Option<crate::EpochName> {
        self.epoch.map(|epoch| epoch.name)
    }

    /// Stores the position of a [named](ReaderOptions::resume) reader, durably.
    ///
    /// # Errors
    /// If the reader does not resume by name, or the disk fails.
    pub fn store_position(&self) -> Result<()> {
        self.presence.check_own()?;
        let unnamed =
            || Error::Invalid("only a reader that resumes by name can store its position".into());
        self.named.as_ref().ok_or_else(unnamed)?.write(self.epoch, self.block)
    }

    /// Has the next read look at the partition's files if it needs to, even if no change was announced.
    pub fn look_again(&mut self) {
        self.changes.reset();
    }

    /// Lets the writer go on without this reader, which has failed and reads no more.
    pub fn stop_gating(&mut self) {
        self.presence.stop_gating(self.ring.as_ref());
    }

    /// The line after the last block, if the reader is on `ring`.
    pub(crate) fn line_after_block(&self, ring: &Ring) -> Option<u64> {
        let begun = if self.cursor.inside { lines_for(self.record.len()) } else { 0 };
        let is_on_it = self.on_ring && self.ring.as_ref()?.key() == ring.key();
        is_on_it.then(|| self.cursor.line - begun)
    }

    /// The ring that the reader has mapped, which may have lost its name.
    pub(crate) fn ring(&self) -> Option<&Ring> {
        self.ring.as_ref()
    }

    /// The partition that is being read.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Whether the reader has no live ring, and so learns of blocks from the partition's files.
    #[inline]
    pub fn is_dormant(&self) -> bool {
        self.ring.as_ref().is_none_or(Ring::has_ended)
    }

    /// The last block that is published now.
    ///
    /// # Errors
    /// If the reader has no live ring, and the partition's files cannot be read.
    pub fn published(&self) -> Result<u64> {
        if let (Some(ring), Some(epoch)) = (&self.ring, &self.epoch)
            && !ring.has_ended()
        {
            return Ok(published_in(ring, epoch));
        }
        Positions(&self.partition).published()
    }

    /// Whether the partition has a writer. This makes system calls, so ask now and then.
    ///
    /// It also finds at once what an idle reader finds only in time: a ring that was damaged or removed under it.
    ///
    /// # Errors
    /// [`Error::Damaged`] if the ring has been damaged.
    pub fn writer_state(&mut self) -> Result<WriterState> {
        self.presence.check_own()?;
        self.look_again();
        self.check_ring()?;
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
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stop_gating();
    }
}
