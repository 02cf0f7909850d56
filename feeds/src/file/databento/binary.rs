//! DBN, versions 1 to 3. The `dbn` crate decodes it.

use std::io::{self, BufRead, Chain, Cursor, Read};

use dbn::decode::{DbnDecoder, DbnMetadata};
use dbn::{MboMsg, Record as _, Schema, VersionUpgradePolicy};
use deltabus::{Decimal, Timestamp};

use super::symbols::Symbols;
use super::{Instruments, Mbo};
use crate::file::content::{Bytes, Counted, Counter};
use crate::file::listings::Listings;
use crate::file::parser::{Fault, Parser, check_size};
use crate::{Action, Message};

/// The magic number, the version, and the length of the metadata.
const PRELUDE_BYTES: usize = 8;
const MAX_METADATA_BYTES: u64 = 256 << 20;

pub(crate) fn recognises(head: &[u8]) -> bool {
    head.starts_with(b"DBN") && head.get(3).is_some_and(|version| *version < b'\t')
}

pub(crate) struct Dbn {
    decoder: DbnDecoder<Counted<Chain<Cursor<Vec<u8>>, Records>>>,
    /// The bytes given to the decoder, and those that it has made records of.
    taken: Counter,
    offset: u64,
    symbols: Symbols,
    instruments: Instruments,
    time: Timestamp,
}

/// The bytes of the records, up to the first whose length would put the next out of alignment. The
/// decoder does not check that.
struct Records {
    bytes: Bytes,
    /// What is left of the record at hand.
    left: usize,
}

impl Read for Records {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let buffer = self.bytes.fill_buf()?;
        let most = buffer.len().min(out.len());
        let mut end = self.left;
        while let Some(&quads) =
            buffer[..most].get(end).filter(|&&quads| quads >= 4 && quads % 2 == 0)
        {
            end += 4 * usize::from(quads);
        }
        if end == 0 && most > 0 {
            return Err(io::Error::other(format!(
                "no record has {} bytes",
                4 * usize::from(buffer[0])
            )));
        }
        let len = end.min(most);
        out[..len].copy_from_slice(&buffer[..len]);
        self.bytes.consume(len);
        self.left = end - len;
        Ok(len)
    }
}

impl Dbn {
    pub(crate) fn new(mut bytes: Bytes, head: &[u8]) -> Result<Self, Fault> {
        let length = head.get(4..).and_then(<[u8]>::first_chunk).ok_or(Fault::cut_off(0))?;
        let offset = PRELUDE_BYTES as u64 + u64::from(u32::from_le_bytes(*length));
        if offset > MAX_METADATA_BYTES {
            return Err(Fault::at_byte(4, "the metadata is over 256 MiB"));
        }
        // The decoder would allocate what the length says before it has seen that there is so much.
        let mut metadata = Vec::new();
        if bytes
            .by_ref()
            .take(offset)
            .read_to_end(&mut metadata)
            .map_err(|error| Fault::at_byte(0, error))?
            < offset as usize
        {
            return Err(Fault::cut_off(0));
        }
        let taken = Counter::default();
        let bytes = Cursor::new(metadata).chain(Records { bytes, left: 0 });
        let decoder =
            DbnDecoder::with_upgrade_policy(taken.count(bytes), VersionUpgradePolicy::AsIs)
                .map_err(|error| Fault::at_byte(0, error))?;
        if let Some(schema) = decoder.metadata().schema.filter(|&schema| schema != Schema::Mbo) {
            return Err(Fault::at_byte(
                0,
                format!("the schema is {schema}, which has no orders; ask for mbo"),
            ));
        }
        let symbols = Symbols::of(decoder.metadata());
        let instruments = Instruments::default();
        Ok(Self { decoder, taken, offset, symbols, instruments, time: Timestamp::default() })
    }
}

impl Parser for Dbn {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        loop {
            let origin = self.offset;
            let failed = |error: dbn::Error| Fault::at_byte(origin, error);
            let Some(record) = self.decoder.decode_ref().map_err(failed)? else {
                // The decoder drops a last record that is cut, and says nothing.
                return if self.taken.get() == origin {
                    Ok(())
                } else {
                    Err(Fault::cut_off(origin))
                };
            };
            self.offset += record.record_size() as u64;
            let is_last = if record.has::<MboMsg>() {
                let record = convert(record.try_get().map_err(failed)?, self.time)
                    .map_err(|cause| Fault::at_byte(origin, cause))?;
                self.time = record.time;
                let symbol = || self.symbols.get(record.instrument, record.time);
                self.instruments.push(&record, origin, symbol, block, listings);
                record.flags.is_last()
            } else {
                self.symbols.learn(record);
                let action = Action::Skip("records that are not market by order");
                block.push(Message {
                    time: self.time,
                    instrument: Message::NO_INSTRUMENT,
                    action,
                    origin,
                });
                block.len() == 1
            };
            if is_last {
                return Ok(());
            }
            check_size(block).map_err(|cause| Fault::at_byte(origin, cause))?;
        }
    }
}

/// A record without a time has that of the one `before`.
fn convert(record: &MboMsg, before: Timestamp) -> Result<Mbo, String> {
    let exact = |units| {
        Decimal::new(units, 9).ok_or_else(|| format!("the price {units} has over 17 digits"))
    };
    Ok(Mbo {
        time: record.ts_recv.try_into().map_or(before, Timestamp::from_nanos),
        publisher: record.hd.publisher_id,
        instrument: record.hd.instrument_id,
        action: record.action as u8,
        side: record.side as u8,
        price: Some(record.price)
            .filter(|&price| price != dbn::UNDEF_PRICE)
            .map(exact)
            .transpose()?,
        size: record.size.into(),
        order: record.order_id,
        flags: record.flags,
    })
}
