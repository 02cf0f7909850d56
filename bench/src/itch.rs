//! A simulated day as an ITCH 5.0 file.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use deltabus::Timestamp;
use deltabus_feeds::SimulatedDay;

/// 2026-01-05 14:30 UTC.
const OPEN: Timestamp = Timestamp::from_nanos(1_767_623_400_000_000_000);
/// With its length, on average.
const MESSAGE_BYTES: u64 = 30;

pub fn symbol(instrument: u32) -> String {
    format!("S{instrument}")
}

/// Writes about so many `bytes`, and counts the messages.
pub fn write_day(path: &Path, instruments: u32, bytes: u64) -> Result<u64> {
    let symbols: Vec<_> = (0..instruments).map(symbol).collect();
    let (file, messages) = (File::create(path)?, bytes / MESSAGE_BYTES);
    SimulatedDay::new(1, &symbols, OPEN)?.write(&file, messages)?;
    file.sync_all()?;
    Ok(messages)
}
