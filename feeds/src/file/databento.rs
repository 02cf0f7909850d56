//! Databento's DBN, market by order. The `dbn` crate decodes it.

use std::collections::HashMap;

use dbn::decode::{DbnDecoder, DbnMetadata};
use dbn::{MboMsg, Publisher, Record, Schema, TsSymbolMap, VersionUpgradePolicy};
use deltabus::{Decimal, Side, Timestamp};

use super::content::{Bytes, Counted, Counter};
use super::listings::Listings;
use super::{Fault, Parser};
use crate::{Action, Message};

/// The magic number, the version, and the length of the metadata.
const PRELUDE_BYTES: usize = 8;
const MAX_METADATA_BYTES: u64 = 1 << 30;
const DAY_NS: u64 = 86_400_000_000_000;

pub(super) fn recognises(head: &[u8]) -> bool {
    head.starts_with(b"DBN") && head.get(3).is_some_and(|version| *version < b'\t')
}

pub(super) struct Databento {
    decoder: DbnDecoder<Counted<Bytes>>,
    /// The bytes given to the decoder, and those that it has made records of.
    taken: Counter,
    offset: u64,
    symbols: TsSymbolMap,
    /// By publisher and id: the day on which the id was last looked up, and the instrument.
    instruments: HashMap<(u16, u32), (u64, u32)>,
    time: Timestamp,
}

impl Databento {
    pub(super) fn new(bytes: Bytes, head: &[u8]) -> Result<Self, Fault> {
        let length = head.get(4..).and_then(<[u8]>::first_chunk).ok_or(Fault::cut_off(0))?;
        let offset = PRELUDE_BYTES as u64 + u64::from(u32::from_le_bytes(*length));
        if offset > MAX_METADATA_BYTES {
            return Err(Fault::at_byte(4, "the metadata is over 1 GiB"));
        }
        let taken = Counter::default();
        let decoder =
            DbnDecoder::with_upgrade_policy(taken.count(bytes), VersionUpgradePolicy::AsIs)
                .map_err(|error| Fault::at_byte(0, error.to_string()))?;
        let metadata = decoder.metadata();
        if let Some(schema) = metadata.schema.filter(|&schema| schema != Schema::Mbo) {
            return Err(Fault::at_byte(
                0,
                format!("the schema is {schema}, which has no orders; ask for mbo"),
            ));
        }
        // A file without usable mappings still has books. Its instruments go by their ids.
        let symbols = metadata.symbol_map().unwrap_or_default();
        Ok(Self {
            decoder,
            taken,
            offset,
            symbols,
            instruments: HashMap::new(),
            time: Timestamp::default(),
        })
    }

    fn instrument(&mut self, record: &MboMsg, listings: &mut Listings) -> u32 {
        let (publisher, id, day) =
            (record.hd.publisher_id, record.hd.instrument_id, record.ts_recv / DAY_NS);
        let known = self.instruments.get(&(publisher, id)).copied();
        if let Some((_, instrument)) = known.filter(|&(looked_up, _)| looked_up == day) {
            return instrument;
        }
        let venue =
            Publisher::try_from(publisher).map_or(publisher.to_string(), |p| p.venue().to_string());
        let instrument = match (self.symbols.get_for_ts(record.ts_recv, id), known) {
            (Some(symbol), _) => listings.number(&venue, symbol),
            (None, Some((_, instrument))) => instrument,
            (None, None) => listings.number(&venue, &id.to_string()),
        };
        self.instruments.insert((publisher, id), (day, instrument));
        instrument
    }
}

fn action(record: &MboMsg) -> Result<Action, String> {
    let (id, size) = (record.order_id, Decimal::from(record.size));
    let side = match record.side as u8 {
        b'B' => Side::BID,
        b'A' => Side::ASK,
        _ => Side::NONE,
    };
    let price = || {
        Decimal::new(record.price, 9)
            .ok_or(format!("the price {} has over 17 digits", record.price))
    };
    Ok(match record.action as u8 {
        b'R' => Action::Clear,
        b'F' | b'N' => Action::Skip("fills and notices, which change no order"),
        b'A' | b'M' | b'T' if record.price == dbn::UNDEF_PRICE => {
            Action::Skip("records with no price")
        }
        b'T' => Action::Trade { price: price()?, size, aggressor: side },
        _ if record.flags.is_tob() => Action::Skip("top-of-book records"),
        b'C' => Action::Reduce { id, size },
        b'A' | b'M' if side == Side::NONE => Action::Skip("orders on an unknown side"),
        b'A' => Action::Add { id, side, price: price()?, size },
        b'M' => Action::Modify { id, side, price: price()?, size },
        _ => Action::Skip("messages of an unknown type"),
    })
}

impl Parser for Databento {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        loop {
            let offset = self.offset;
            let failed = |error: dbn::Error| Fault::at_byte(offset, error.to_string());
            let Some(record) = self.decoder.decode_ref().map_err(failed)? else {
                // The decoder drops a last record that is cut, and says nothing.
                return if self.taken.get() == offset {
                    Ok(())
                } else {
                    Err(Fault::cut_off(offset))
                };
            };
            self.offset += record.record_size() as u64;
            if !record.has::<MboMsg>() {
                let _ = self.symbols.on_record(record);
                let action = Action::Skip("records that are not market by order");
                block.push(Message { time: self.time, instrument: Message::NO_INSTRUMENT, action });
                if block.len() == 1 {
                    return Ok(());
                }
                continue;
            }
            let record = record.try_get::<MboMsg>().map_err(failed)?.clone();
            self.time = record.ts_recv.try_into().map_or(self.time, Timestamp::from_nanos);
            let action = action(&record).map_err(|cause| Fault::at_byte(offset, cause))?;
            block.push(Message {
                time: self.time,
                instrument: self.instrument(&record, listings),
                action,
            });
            if record.flags.is_last() {
                return Ok(());
            }
            Fault::check_size(block, || format!("byte {offset}"))?;
        }
    }
}
