//! A frame is one word, with a count of words in its low half and a checksum in its high half, and
//! then that many words.

use bytemuck::{cast_slice, cast_slice_mut};

/// 1 MiB.
const MAX_FRAME_WORDS: usize = 1 << 17;
/// 4 KiB, the limit for a peer that has not authenticated.
const MAX_HANDSHAKE_WORDS: usize = 1 << 9;

fn header(body: &[u64]) -> u64 {
    let mut hasher = crc32fast::Hasher::new_with_initial(body.len() as u32);
    hasher.update(cast_slice(body));
    u64::from(hasher.finalize()) << 32 | body.len() as u64
}

/// Bytes that have come, and the frames in them.
pub(crate) struct ReceiveBuffer {
    words: Vec<u64>,
    /// Where the next frame starts, in words, and where the bytes end.
    start: usize,
    end_byte: usize,
}

impl ReceiveBuffer {
    pub(crate) fn new() -> Self {
        Self { words: vec![0; 1 + MAX_HANDSHAKE_WORDS], start: 0, end_byte: 0 }
    }

    /// Raises the limit on frames, once the peer has authenticated.
    pub(crate) fn allow_large_frames(&mut self) {
        self.words.resize(1 + MAX_FRAME_WORDS, 0);
    }

    /// Free space for more bytes. There is some, unless a frame is ready.
    pub(crate) fn space(&mut self) -> &mut [u8] {
        let bytes = cast_slice_mut(&mut self.words);
        if self.start > 0 {
            bytes.copy_within(self.start * 8..self.end_byte, 0);
            self.end_byte -= self.start * 8;
            self.start = 0;
        }
        &mut bytes[self.end_byte..]
    }

    pub(crate) fn filled(&mut self, bytes: usize) {
        self.end_byte += bytes;
    }

    pub(crate) fn is_ready(&self) -> Result<bool, &'static str> {
        match self.words[self.start..self.end_byte / 8].split_first() {
            None => Ok(false),
            Some((&header, _)) if header as u32 as usize >= self.words.len() => {
                Err("a frame is too long")
            }
            Some((&header, rest)) => Ok(header as u32 as usize <= rest.len()),
        }
    }

    /// The body of the frame that is ready.
    pub(crate) fn take(&mut self) -> Result<&[u64], &'static str> {
        let found = self.words[self.start];
        let body = &self.words[self.start + 1..][..found as u32 as usize];
        self.start += 1 + body.len();
        if found == header(body) { Ok(body) } else { Err("a frame has a wrong checksum") }
    }
}

/// Frames that are yet to be sent.
#[derive(Default)]
pub(crate) struct SendBuffer {
    words: Vec<u64>,
    sent_bytes: usize,
    /// Where the frame that is being written starts.
    open: usize,
}

impl SendBuffer {
    pub(crate) fn begin(&mut self) {
        self.open = self.words.len();
        self.words.push(0);
    }

    #[inline]
    pub(crate) fn extend(&mut self, words: &[u64]) {
        self.words.extend_from_slice(words);
    }

    /// The words in the frame so far.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.words.len() - self.open - 1
    }

    pub(crate) fn end(&mut self) {
        self.words[self.open] = header(&self.words[self.open + 1..]);
    }

    pub(crate) fn unsent(&self) -> &[u8] {
        &cast_slice(&self.words)[self.sent_bytes..]
    }

    pub(crate) fn sent(&mut self, bytes: usize) {
        self.sent_bytes += bytes;
        if self.unsent().is_empty() {
            self.words.clear();
            self.words.shrink_to(2 * MAX_FRAME_WORDS);
            self.sent_bytes = 0;
        }
    }
}
