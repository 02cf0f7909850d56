//! A simulated ITCH day, from the file to books that are durable, against the `itchy` crate feeding a
//! plain book that keeps no journal.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use deltabus::Bus;
use deltabus_feeds::{FileOptions, Instrument, MarketFile, Replay, ReplayOptions};

use crate::books::{Capacity, Depth, PlainBook, levels};
use crate::itch;
use crate::method::{Stage, median, private_bytes, private_bytes_roughly};
use crate::report::{Bound, Report, Target};

const PEER: &str = "itchy + HashMap + BTreeMap";
/// The simulator's books stop growing at about this many orders each.
const ORDERS_EACH: usize = 512;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let (scratch, bytes) = (stage.scratch_on_disk()?, stage.scale(100_000_000, 2_000_000_000));
    let instruments = stage.scale(100, 2_000);
    let path = scratch.path().join("01052026.itch");
    let messages = itch::write_day(&path, instruments, bytes)?;
    let (mut ours, mut theirs, mut peaks, mut resting) = (Vec::new(), Vec::new(), [0.0; 2], 0);
    for _ in 0..stage.scale(1, 3) {
        let (bus, before, start) = (stage.disk_bus()?, private_bytes()?, Instant::now());
        peaks = feed(&bus.bus, &path, messages)?.map(|peak| (peak - before) / 1e6);
        ours.push(messages as f64 / start.elapsed().as_secs_f64() / 1e6);
        let start = Instant::now();
        let plain = stage.solo(|| read_with_itchy(&path, instruments))?;
        theirs.push(messages as f64 / start.elapsed().as_secs_f64() / 1e6);
        resting = check(&bus.bus, &plain, instruments)?;
    }
    let (ours, theirs, day) =
        (median(ours), median(theirs), format!("{} GB ITCH day", bytes as f64 / 1e9));
    report.figures(
        &format!(
            "A {day}: {messages} messages, {instruments} instruments, {resting} orders at the end"
        ),
        &["million/s", "MB, 1st half", "2nd half"],
        [("deltabus feed, until durable", vec![ours, peaks[0], peaks[1]]), (PEER, vec![theirs])],
    );
    let targets = [
        (format!("feed on a {day}"), "M/s", ours, (PEER, theirs), Bound::AtLeast(1.0)),
        (
            "feed's peak memory in the day's second half".into(),
            "MB",
            peaks[1],
            ("in the first", peaks[0]),
            Bound::AtMost(1.25),
        ),
    ];
    // A short day is over before its first snapshot, which is what takes the most memory.
    for (measure, unit, ours, reference, bound) in targets.into_iter().take(stage.scale(1, 2)) {
        report.target(Target { measure, placement: None, unit, ours, reference, bound });
    }
    Ok(())
}

/// Runs as `deltabus feed` does by default. It gives the peak of memory in each half of the file.
fn feed(bus: &Bus, path: &Path, messages: u64) -> Result<[f64; 2]> {
    let file = MarketFile::open(path, &FileOptions::default())?;
    let (mut replay, mut peaks) = (Replay::new(vec![file], ReplayOptions::default())?, [0f64; 2]);
    replay.run(bus, |progress| {
        let peak = &mut peaks[usize::from(progress.messages > messages / 2)];
        *peak = peak.max(private_bytes_roughly().unwrap_or(f64::INFINITY));
        ControlFlow::Continue(())
    })?;
    ensure!(replay.summary().messages == messages, "the feed lacks messages");
    Ok(peaks)
}

fn read_with_itchy(path: &Path, instruments: u32) -> Result<PlainBook> {
    let mut book =
        PlainBook::new(Capacity { instruments, orders: ORDERS_EACH * instruments as usize });
    for message in itchy::MessageStream::from_file(path)? {
        book.apply_itch(message.map_err(|error| anyhow!("{error}"))?)
            .context("an unknown order")?;
    }
    Ok(book)
}

/// Compares every book with its queues, and counts the orders.
fn check(bus: &Bus, plain: &PlainBook, count: u32) -> Result<usize> {
    let mut replica = bus.replica("feed-0")?;
    replica.catch_up()?;
    let (orders, instruments) =
        (replica.table("orders")?, replica.table::<Instrument>("instruments")?);
    for instrument in 0..count {
        let symbol = itch::symbol(instrument);
        let row = replica.rows(instruments).iter().find(|row| row.symbol.as_str() == symbol);
        let ours = levels(replica.rows(orders), row.context("a stock is missing")?.instrument)?;
        ensure!(ours == plain.levels(instrument)?, "the books of {symbol} differ");
    }
    Ok(replica.rows(orders).len())
}
