//! A run of lines as it lies in a segment (see `docs/formats.md`).

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut};
use deltabus_support::codec::{Decoder, Encoder};

use super::packing;
use crate::Dependency;
use crate::ring::consumer::{Cursor, Step};
use crate::ring::control::Memory;
use crate::ring::line::{LINE_WORDS, lines_for};

/// A chunk ends at the first block boundary past this size, and at twice this size at the latest.
const TARGET_WORDS: usize = 16 << 10;
const MAX_WORDS: usize = 2 * TARGET_WORDS + LINE_WORDS + 1;

/// How far ahead of its reading the archiver fetches the ring.
const LINES_AHEAD: u64 = 32;

const GROWTH_STEP_WORDS: usize = 1 << 7;

const PACKED: u32 = 1 << 31;

/// A place between two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Mark {
    /// The line where the next block starts.
    pub(crate) line: u64,
    /// The block before, and its commit time.
    pub(crate) block: u64,
    pub(crate) time_ns: i64,
}

impl Mark {
    pub(crate) fn encode(&self, out: &mut Encoder) {
        out.number(self.line).number(self.block).number(self.time_ns as u64);
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let mark = Self {
            line: input.number()?,
            block: input.number()?,
            time_ns: input.number::<u64>()? as i64,
        };
        (mark.line < 1 << 56 && mark.block < 1 << 63).then_some(mark)
    }
}

/// How far an epoch's archive has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Progress {
    /// The first line that is not in it.
    pub(crate) line: u64,
    /// The end of its last whole block.
    pub(crate) mark: Mark,
    /// The commit time of the last block that it holds any part of.
    begun_time_ns: i64,
}

impl Progress {
    pub(crate) fn at(mark: Mark) -> Self {
        Self { line: mark.line, mark, begun_time_ns: mark.time_ns }
    }

    pub(crate) fn is_inside_block(&self) -> bool {
        self.line != self.mark.line
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) first_line: u64,
    /// The archive's progress with this chunk in it.
    pub(crate) after: Progress,
    /// With [`PACKED`], if they are.
    words: u32,
    pub(crate) stored_bytes: u32,
    body_checksum: u32,
    checksum: u32,
}

pub(crate) const HEADER_BYTES: usize = 64;
const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

impl Header {
    /// It covers the epoch's id too, so a chunk of another history never passes.
    fn expected_checksum(&self, key: u64) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&key.to_le_bytes());
        hasher.update(&bytes_of(self)[..HEADER_BYTES - 4]);
        hasher.finalize()
    }

    /// Whether this is a sound header of the chunk that follows `before`.
    pub(crate) fn follows(&self, before: &Progress, key: u64) -> bool {
        let lines = self.after.line.wrapping_sub(self.first_line);
        self.checksum == self.expected_checksum(key)
            && self.first_line == before.line
            && (1..=MAX_WORDS as u64).contains(&lines)
            && self.after.mark.block.wrapping_sub(before.mark.block) <= lines
            && (before.mark.line..=self.after.line).contains(&self.after.mark.line)
            && (self.words & !PACKED) as usize <= MAX_WORDS
            && self.stored_bytes as usize <= lz4_flex::block::get_maximum_output_size(MAX_WORDS * 8)
    }
}

/// The word before each *fragment*, which is the part of one record that a chunk holds.
fn fragment_header(words: usize, ends_record: bool) -> u64 {
    (words as u64) << 1 | u64::from(ends_record)
}

/// Whether the start of a payload ends among its dependencies.
fn may_have_more_dependencies(start: &[u64]) -> bool {
    start.iter().step_by(Dependency::WORDS).all(|&word| word == Dependency::MARK)
}

/// Gathers lines into chunks.
#[derive(Debug)]
pub(crate) struct Builder {
    words: Vec<u64>,
    fragments: u64,
    tags: Vec<u8>,
    encoded: Vec<u8>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let encoded_bytes = HEADER_BYTES + lz4_flex::block::get_maximum_output_size(MAX_WORDS * 8);
        Self {
            words: Vec::with_capacity(MAX_WORDS + LINE_WORDS),
            fragments: 0,
            tags: Vec::with_capacity(MAX_WORDS + LINE_WORDS),
            encoded: vec![0; encoded_bytes],
        }
    }

    /// Takes the lines that follow `progress` and moves it past them. It gives the step that ended
    /// the chunk: `Whole` or `Partial` if the chunk is full. Or it ends before a block, and gives a
    /// dependency of that block which is not met. `is_met` also gets the block's first line. The lines before
    /// `written` are known to be in the ring.
    pub(crate) fn gather(
        &mut self,
        ring: &impl Memory,
        written: u64,
        progress: &mut Progress,
        is_met: impl Fn(Dependency, u64) -> bool,
    ) -> Result<Step, Dependency> {
        let mut cursor = Cursor { line: progress.line, inside: progress.is_inside_block() };
        self.words.clear();
        self.fragments = 0;
        loop {
            self.gather_short(ring, written, &mut cursor, progress);
            if self.words.len() >= TARGET_WORDS {
                return Ok(Step::Whole);
            }
            let header = self.words.len();
            let continued = cursor.inside;
            self.words.push(0);
            let mut step = Step::Partial;
            while step == Step::Partial && self.words.len() < 2 * TARGET_WORDS {
                step = cursor.read_line(ring, &mut self.words);
            }
            let words = self.words.len() - header - 1;
            if words == 0 {
                self.words.pop();
                return Ok(step);
            }
            if !continued && self.words.get(header + 2) == Some(&Dependency::MARK) {
                let payload = &self.words[header + 2..];
                let unmet = Dependency::all_in(payload)
                    .find(|&dependency| !is_met(dependency, progress.line));
                // Only a block's first fragment is looked at, so that must have all of its dependencies.
                let is_early = step != Step::Whole
                    && step != Step::Partial
                    && words < ring.lines().len() * LINE_WORDS
                    && may_have_more_dependencies(payload);
                if unmet.is_some() || is_early {
                    self.words.truncate(header);
                    return unmet.map_or(Ok(step), Err);
                }
            }
            self.words[header] = fragment_header(words, step == Step::Whole);
            progress.line = cursor.line;
            self.fragments += 1;
            if !continued {
                progress.begun_time_ns = self.words[header + 1] as i64;
            }
            if step == Step::Whole {
                let block = progress.mark.block + 1;
                let time_ns = progress.begun_time_ns;
                progress.mark = Mark { line: cursor.line, block, time_ns };
            }
            if step != Step::Whole || self.words.len() >= TARGET_WORDS {
                return Ok(step);
            }
        }
    }

    /// Takes a run of short blocks without dependencies, as nearly all are, until the chunk is full.
    #[inline]
    fn gather_short(
        &mut self,
        ring: &impl Memory,
        written: u64,
        cursor: &mut Cursor,
        progress: &mut Progress,
    ) {
        let mut end = *cursor;
        let mut len = self.words.len();
        let mut blocks = 0;
        let mut time_ns = 0;
        // Records are read straight into their place. The buffer grows in steps, since it is zeroed.
        while len < TARGET_WORDS {
            let Some((header, record)) =
                self.words[len..].split_first_mut().and_then(|(header, rest)| {
                    Some((header, rest.first_chunk_mut::<{ 2 * LINE_WORDS }>()?))
                })
            else {
                self.words.resize(len + GROWTH_STEP_WORDS, 0);
                continue;
            };
            let Some(words) =
                end.read_short(ring, record).filter(|_| record[1] != Dependency::MARK)
            else {
                break;
            };
            // A line that is not written yet would be taken from the writer.
            ring.prefetch_for_reading((end.line + LINES_AHEAD).min(written.saturating_sub(1)));
            *header = fragment_header(words, true);
            len += 1 + words;
            *cursor = end;
            blocks += 1;
            time_ns = record[0] as i64;
        }
        self.words.truncate(len);
        if blocks > 0 {
            let block = progress.mark.block + blocks;
            *progress = Progress::at(Mark { line: cursor.line, block, time_ns });
            self.fragments += blocks;
        }
    }

    /// The bytes of the chunk that was just gathered.
    pub(crate) fn encode(&mut self, first_line: u64, after: Progress, key: u64) -> &[u8] {
        let (front, body) = self.encoded.split_at_mut(HEADER_BYTES);
        let words = self.words.len();
        let packed = packing::suits(words, self.fragments)
            .then(|| packing::pack(&self.words, &mut self.tags, body));
        let packed = packed.filter(|&bytes| 3 * bytes <= 2 * 8 * words);
        let stored_bytes = packed.unwrap_or_else(|| {
            lz4_flex::block::compress_into(cast_slice(&self.words), body)
                .expect("the buffer fits the worst case")
        });
        let mut header = Header {
            first_line,
            after,
            words: words as u32 | packed.map_or(0, |_| PACKED),
            stored_bytes: stored_bytes as u32,
            body_checksum: crc32fast::hash(&body[..stored_bytes]),
            checksum: 0,
        };
        header.checksum = header.expected_checksum(key);
        front.copy_from_slice(bytes_of(&header));
        &self.encoded[..HEADER_BYTES + stored_bytes]
    }
}

/// A chunk that has been read back.
#[derive(Debug, Default)]
pub(crate) struct Body {
    words: Vec<u64>,
    /// Where the next fragment's header is, and the line that the fragment starts at.
    next: usize,
    line: u64,
}

impl Body {
    /// Decodes `stored`, which follows `header`. If that is not sound, the body is left empty.
    pub(crate) fn decode(&mut self, header: &Header, stored: &[u8]) -> bool {
        self.words.resize((header.words & !PACKED) as usize, 0);
        self.next = 0;
        self.line = header.first_line;
        let sound = crc32fast::hash(stored) == header.body_checksum
            && match header.words & PACKED {
                0 => lz4_flex::block::decompress_into(stored, cast_slice_mut(&mut self.words))
                    .is_ok_and(|bytes| bytes == self.words.len() * 8),
                _ => packing::unpack(stored, &mut self.words).is_some(),
            }
            && self.count_lines() == Some(header.after.line - header.first_line);
        if !sound {
            self.words.clear();
        }
        sound
    }

    fn count_lines(&self) -> Option<u64> {
        let mut rest = &self.words[..];
        let mut lines = 0;
        while let Some(&header) = rest.split_off_first() {
            let words = rest.split_off(..(header >> 1) as usize)?.len();
            if words == 0 || header & 1 == 0 && words % LINE_WORDS != 0 {
                return None;
            }
            lines += lines_for(words);
        }
        Some(lines)
    }

    /// The whole records after the last one that was read.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = &[u64]> {
        let mut rest = self.words.get(self.next..).unwrap_or_default();
        std::iter::from_fn(move || {
            let header = *rest.split_off_first().filter(|&header| header & 1 == 1)?;
            rest.split_off(..(header >> 1) as usize)
        })
    }

    /// Appends to `out` what the chunk holds of the record at `cursor`, from the cursor's line on.
    /// It gives `None` if the chunk ends before that line, which must not lie before the chunk.
    #[inline]
    pub(crate) fn read(&mut self, cursor: &mut Cursor, out: &mut Vec<u64>) -> Option<Step> {
        loop {
            let header = *self.words.get(self.next)?;
            let fragment = &self.words[self.next + 1..][..(header >> 1) as usize];
            let first_line = self.line;
            self.next += 1 + fragment.len();
            self.line += lines_for(fragment.len());
            if cursor.line < self.line {
                out.extend_from_slice(
                    &fragment[(cursor.line - first_line) as usize * LINE_WORDS..],
                );
                *cursor = Cursor { line: self.line, inside: header & 1 == 0 };
                return Some(if cursor.inside { Step::Partial } else { Step::Whole });
            }
        }
    }
}
