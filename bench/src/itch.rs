//! A simulated day as an ITCH 5.0 file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, bail};
use deltabus::{Decimal, Side};
use deltabus_feeds::{Action, Message, Simulator};

use crate::tape::{PRICE_SCALE, units};

const DAY_NS: i64 = 86_400_000_000_000;

pub fn symbol(instrument: u32) -> String {
    format!("S{instrument}")
}

/// Writes at least `bytes`, and counts the messages. An instrument's locate code is its number plus one.
pub fn write_day(path: &Path, instruments: u32, bytes: u64) -> Result<u64> {
    let (mut file, mut simulator) =
        (BufWriter::with_capacity(1 << 20, File::create(path)?), Simulator::new(1, instruments));
    let names: Vec<_> =
        (0..instruments).map(|instrument| format!("{:8}", symbol(instrument))).collect();
    let (mut block, mut encoded, mut written, mut messages) = (Vec::new(), Vec::new(), 0, 0);
    while written < bytes {
        simulator.next_block(&mut block);
        for message in &block {
            messages += 1;
            encode(message, &names[message.instrument as usize], messages, &mut encoded)?;
            file.write_all(&(encoded.len() as u16).to_be_bytes())?;
            file.write_all(&encoded)?;
            written += 2 + encoded.len() as u64;
        }
    }
    file.into_inner()?.sync_all()?;
    Ok(messages)
}

fn encode(message: &Message, name: &str, number: u64, out: &mut Vec<u8>) -> Result<()> {
    let shares = |size: Decimal| units(size, 0).map(u32::to_be_bytes);
    let limit = |price: Decimal| units(price, PRICE_SCALE).map(u32::to_be_bytes);
    let mut write = |kind: u8, id: u64, rest: &[&[u8]]| {
        let (code, time) = (
            (message.instrument as u16 + 1).to_be_bytes(),
            (message.time.as_nanos() % DAY_NS).to_be_bytes(),
        );
        out.clear();
        [&[kind][..], &code, &[0; 2], &time[2..], &id.to_be_bytes()]
            .iter()
            .chain(rest)
            .for_each(|part| out.extend(*part));
    };
    match message.action {
        Action::Add { id, side, price, size } => {
            let side = if side == Side::BID { b"B" } else { b"S" };
            write(b'A', id, &[side, &shares(size)?, name.as_bytes(), &limit(price)?]);
        }
        Action::Execute { id, size, .. } => {
            write(b'E', id, &[&shares(size)?, &number.to_be_bytes()]);
        }
        Action::Reduce { id, size } => write(b'X', id, &[&shares(size)?]),
        Action::Delete { id } => write(b'D', id, &[]),
        Action::Replace { id, new_id, price, size } => {
            write(b'U', id, &[&new_id.to_be_bytes(), &shares(size)?, &limit(price)?]);
        }
        other => bail!("the simulator sent {other:?}"),
    }
    Ok(())
}
