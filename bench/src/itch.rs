//! A simulated day as an ITCH 5.0 file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use deltabus::{Decimal, Side};
use deltabus_feeds::{Action, Message, Simulator};

use crate::tape::{PRICE_SCALE, units};

const DAY_NS: i64 = 86_400_000_000_000;
const START_OF_MESSAGES: u8 = b'O';
const END_OF_MESSAGES: u8 = b'C';
/// What follows the symbol in the directory's entry of an ordinary stock with a round lot of 100.
const COMMON_STOCK: &[u8; 20] = b"QN\0\0\0\x64NCZ PNN1N\0\0\0\0N";

pub fn symbol(instrument: u32) -> String {
    format!("S{instrument}")
}

/// Writes at least `bytes`, and counts the messages. An instrument's locate code is its number plus one.
///
/// The day opens with a directory of its stocks, and has the system events that begin and end one.
pub fn write_day(path: &Path, instruments: u32, bytes: u64) -> Result<u64> {
    let file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    let mut day = Day { file, time_ns: 0, bytes: 0, messages: 0 };
    let names: Vec<_> =
        (0..instruments).map(|instrument| format!("{:8}", symbol(instrument))).collect();

    day.system_event(START_OF_MESSAGES)?;
    for (instrument, name) in (0..).zip(&names) {
        day.write(b'R', locate_code(instrument), &[name.as_bytes(), COMMON_STOCK])?;
    }
    let mut simulator = Simulator::new(1, instruments);
    let mut block = Vec::new();
    while day.bytes < bytes {
        simulator.next_block(&mut block);
        for message in &block {
            day.order_message(message, &names[message.instrument as usize])?;
        }
    }
    day.system_event(END_OF_MESSAGES)?;
    day.file.into_inner()?.sync_all()?;
    Ok(day.messages)
}

fn locate_code(instrument: u32) -> u16 {
    instrument as u16 + 1
}

struct Day {
    file: BufWriter<File>,
    /// The time of the latest message, since midnight.
    time_ns: i64,
    bytes: u64,
    messages: u64,
}

impl Day {
    fn system_event(&mut self, code: u8) -> Result<()> {
        self.write(b'S', 0, &[&[code]])
    }

    fn order_message(&mut self, message: &Message, name: &str) -> Result<()> {
        let shares = |size: Decimal| units(size, 0).map(u32::to_be_bytes);
        let limit = |price: Decimal| units(price, PRICE_SCALE).map(u32::to_be_bytes);
        let code = locate_code(message.instrument);
        self.time_ns = message.time.as_nanos() % DAY_NS;
        match message.action {
            Action::Add { id, side, price, size } => {
                let side = if side == Side::BID { b"B" } else { b"S" };
                let name = name.as_bytes();
                self.write(
                    b'A',
                    code,
                    &[&id.to_be_bytes(), side, &shares(size)?, name, &limit(price)?],
                )
            }
            Action::Execute { id, size, .. } => {
                let match_number = self.messages.to_be_bytes();
                self.write(b'E', code, &[&id.to_be_bytes(), &shares(size)?, &match_number])
            }
            Action::Reduce { id, size } => {
                self.write(b'X', code, &[&id.to_be_bytes(), &shares(size)?])
            }
            Action::Delete { id } => self.write(b'D', code, &[&id.to_be_bytes()]),
            Action::Replace { id, new_id, price, size } => {
                let [id, new_id] = [id, new_id].map(u64::to_be_bytes);
                self.write(b'U', code, &[&id, &new_id, &shares(size)?, &limit(price)?])
            }
            other => bail!("the simulator sent {other:?}"),
        }
    }

    /// Writes a message's length, its header and its fields.
    fn write(&mut self, kind: u8, locate_code: u16, fields: &[&[u8]]) -> Result<()> {
        let time = self.time_ns.to_be_bytes();
        let header = [&[kind][..], &locate_code.to_be_bytes(), &[0; 2], &time[2..]];
        let parts = || header.iter().chain(fields);
        let length: usize = parts().map(|part| part.len()).sum();
        self.file.write_all(&(length as u16).to_be_bytes())?;
        parts().try_for_each(|part| self.file.write_all(part))?;
        self.bytes += 2 + length as u64;
        self.messages += 1;
        Ok(())
    }
}
