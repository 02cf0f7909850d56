//! Nasdaq TotalView-ITCH 5.0, as a file of messages that each follow a length of two bytes, or as a
//! capture of MoldUDP64 packets.

// Each module may use only those above it.
mod message;
pub(super) mod capture;
pub(super) mod mold;

use std::io::{self, BufRead, ErrorKind, Read};

use self::message::{DAY_NS, Decoder, can_have, length_of, number};
use super::content::Bytes;
use super::listings::Listings;
use super::parser::{Fault, Parser};
use crate::Message;

/// Whether the content starts with a whole message, and any second one starts plausibly too.
pub(super) fn recognises(head: &[u8]) -> bool {
    let first_length = |bytes: &[u8]| {
        let length = length_of(*bytes.get(2)?)?;
        let prefix = number(&bytes[..2]) as usize;
        let time = number(bytes.get(7..13)?);
        ((prefix == 0 || prefix == length) && time < DAY_NS).then_some(2 + length)
    };
    let rest = first_length(head).and_then(|length| head.get(length..));
    rest.is_some_and(|rest| {
        rest.first().is_none_or(|&high_byte_of_length| high_byte_of_length == 0)
    })
}

pub(super) struct Itch {
    bytes: Bytes,
    offset: u64,
    decoder: Decoder,
    /// For a message that lies across the end of the buffer.
    message: Vec<u8>,
}

impl Itch {
    pub(super) fn new(bytes: Bytes, midnight_ns: i64) -> Self {
        Self { bytes, offset: 0, decoder: Decoder::new(midnight_ns), message: Vec::new() }
    }

    /// Decodes a message that the buffer does not hold whole, unless the file ends.
    #[cold]
    fn decode_across_buffers(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        if self.read()? {
            self.decoder.decode(&self.message, self.offset, block, listings);
            self.offset += 2 + self.message.len() as u64;
        }
        Ok(())
    }

    /// Reads the next message into `self.message`, unless the file ends.
    #[cold]
    fn read(&mut self) -> Result<bool, Fault> {
        let offset = self.offset;
        let failed = |error: io::Error| match error.kind() {
            ErrorKind::UnexpectedEof => Fault::cut_off(offset),
            _ => Fault::at_byte(offset, error),
        };
        if self.bytes.fill_buf().map_err(failed)?.is_empty() {
            return Ok(false);
        }
        let mut start = [0; 3];
        self.bytes.read_exact(&mut start).map_err(failed)?;
        let length = length(start).ok_or_else(|| {
            let kind = start[2].escape_ascii();
            let length = number(&start[..2]);
            Fault::at_byte(
                offset,
                format!("no ITCH 5.0 message has type '{kind}' and length {length}"),
            )
        })?;
        self.message.resize(length, 0);
        self.message[0] = start[2];
        self.bytes.read_exact(&mut self.message[1..]).map_err(failed)?;
        Ok(true)
    }
}

/// The length of a message, from its prefix and its type. Some tools write zeros for the prefix.
#[inline(always)]
fn length([high, low, kind]: [u8; 3]) -> Option<usize> {
    match u16::from_be_bytes([high, low]).into() {
        0 => length_of(kind),
        length => can_have(kind, length).then_some(length),
    }
}

impl Parser for Itch {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        let buffer = self.bytes.buffer();
        let length = buffer.first_chunk().copied().and_then(length);
        if let Some(message) = length.and_then(|length| buffer.get(2..2 + length)) {
            self.decoder.decode(message, self.offset, block, listings);
            let taken = 2 + message.len();
            self.offset += taken as u64;
            self.bytes.consume(taken);
            return Ok(());
        }
        self.decode_across_buffers(block, listings)
    }
}
