//! Feeds a file to deltabus, and checks the books that it leaves.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use deltabus::Bus;
use deltabus_feeds::{FileOptions, Instrument, MarketFile, Replay, ReplayOptions};
use deltabus_journal::Directory;
use rustix::time::{ClockId, clock_gettime};

use super::Day;
use crate::books::{Depth, Level, PlainBook, levels};
use crate::itch;
use crate::method::{private_bytes, private_bytes_roughly};

/// What one run of the feed took.
pub struct Fed {
    pub elapsed: Duration,
    /// The time of all threads together.
    pub processor_time: Duration,
    /// The most memory that it took in each half of the file.
    pub peak_bytes: [f64; 2],
    pub file_bytes: u64,
    pub segment_bytes: u64,
}

/// Runs as `deltabus feed` does by default, on a file of this many messages.
pub fn feed(bus: &Bus, path: &Path, messages: u64) -> Result<Fed> {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
    let bytes_before = private_bytes()?;
    let mut peaks = [bytes_before; 2];
    let used_before = used()?;
    let start = Instant::now();

    let file = MarketFile::open(path, &FileOptions::default())?;
    let mut replay = Replay::new(vec![file], ReplayOptions::default())?;
    replay.run(bus, |progress| {
        let peak = &mut peaks[usize::from(progress.messages > messages / 2)];
        *peak = peak.max(private_bytes_roughly().unwrap_or(f64::INFINITY));
        ControlFlow::Continue(())
    })?;

    let elapsed = start.elapsed();
    let processor_time = used()? - used_before;
    let taken = replay.summary().messages;
    ensure!(taken == messages, "the feed took {taken} of {messages} messages");
    Ok(Fed {
        elapsed,
        processor_time,
        peak_bytes: peaks.map(|peak| peak - bytes_before),
        file_bytes: fs::metadata(path)?.len(),
        segment_bytes: segment_bytes(bus)?,
    })
}

fn segment_bytes(bus: &Bus) -> Result<u64> {
    let directory = Directory::open_existing(bus.path())?;
    let mut bytes = 0;
    for name in bus.partitions()? {
        let segments = directory.partition(&name)?.archive().segments()?;
        bytes += segments.iter().map(|segment| segment.bytes).sum::<u64>();
    }
    Ok(bytes)
}

/// Compares every book and its queues with the plain one's, and gives each instrument's levels.
pub fn check(bus: &Bus, day: &Day<'_>, plain: &PlainBook) -> Result<Vec<Vec<Level>>> {
    let mut replica = bus.replica("feed-0")?;
    replica.catch_up()?;
    let orders = replica.table("orders")?;
    let instruments = replica.table::<Instrument>("instruments")?;
    let book = |instrument| {
        let symbol = itch::symbol(instrument);
        let row = replica.rows(instruments).iter().find(|row| row.symbol.as_str() == symbol);
        let ours = levels(replica.rows(orders), row.context("a stock is missing")?.instrument)?;
        ensure!(ours == plain.levels(instrument)?, "the books of {symbol} differ");
        Ok(ours)
    };
    (0..day.instruments).map(book).collect()
}
