//! Simulated ITCH days, from the file to books that are durable, against books that keep no journal.

mod itch_book;
mod itchy;
mod ours;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use crate::method::{Stage, median};
use crate::report::{Bound, Report, Target};
use crate::{itch, tape};
use itch_book::ItchBook;
use ours::Fed;

const ITCHY: &str = "itchy + HashMap + BTreeMap";
const REAL_FILE: &str = "itch/AAPL_01302020_first10k.itch";
const REAL_MESSAGES: u64 = 10_000;

/// A simulated day.
struct Day<'a> {
    path: &'a Path,
    instruments: u32,
    messages: u64,
}

/// What the rounds on one day gave.
struct Rounds {
    messages: u64,
    ours: Vec<Fed>,
    /// Each peer's nanoseconds for a message, in each round. All peers have one thread.
    peers: Vec<(&'static str, Vec<f64>)>,
}

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let itch_book = ItchBook::find();
    if itch_book.is_none() {
        report.note("DELTABUS_ITCH_BOOK is not set, so itch-book is not compared.");
    }
    let itch_book = itch_book.as_ref();

    let few = race(stage, itch_book, 10, stage.scale(100_000_000, 500_000_000))?;
    few.judge(report, "10 stocks", 0.6);

    let many = race(stage, itch_book, 2_000, stage.scale(100_000_000, 2_000_000_000))?;
    many.judge(report, "2,000 stocks", 1.5);
    report.target(many.speed_target("2,000 stocks, against itchy", ITCHY, 1.0));
    // A short day is over before its first snapshot, which is what takes the most memory.
    if stage.scale(false, true) {
        report.target(many.memory_target());
    }

    if let Some(directory) = tape::market_data() {
        let fed = ours::feed(&stage.disk_bus()?.bus, &directory.join(REAL_FILE), REAL_MESSAGES)?;
        report.target(size_target("10,000 real AAPL messages", &fed));
    }
    Ok(())
}

fn race(
    stage: &Stage,
    itch_book: Option<&ItchBook>,
    instruments: u32,
    bytes: u64,
) -> Result<Rounds> {
    let scratch = stage.scratch_on_disk()?;
    let path = scratch.path().join("01052026.itch");
    let messages = itch::write_day(&path, instruments, bytes)?;
    let day = Day { path: &path, instruments, messages };
    let mut rounds = Rounds { messages, ours: Vec::new(), peers: Vec::new() };
    for _ in 0..stage.scale(1, 3) {
        let bus = stage.disk_bus()?;
        rounds.ours.push(ours::feed(&bus.bus, &path, messages)?);

        let start = Instant::now();
        let plain = stage.solo(|| itchy::read(&day))?;
        rounds.record(ITCHY, start.elapsed().as_nanos() as f64 / messages as f64);
        let books = ours::check(&bus.bus, &day, &plain)?;

        if let Some(itch_book) = itch_book {
            // A program inherits the core of the thread that starts it.
            for (name, ns) in stage.solo(|| itch_book.time_all(&day, &books))? {
                rounds.record(name, ns);
            }
        }
    }
    Ok(rounds)
}

impl Rounds {
    fn record(&mut self, peer: &'static str, ns: f64) {
        match self.peers.iter_mut().find(|(name, _)| *name == peer) {
            Some((_, trials)) => trials.push(ns),
            None => self.peers.push((peer, vec![ns])),
        }
    }

    fn ours(&self, figure: impl Fn(&Fed) -> f64) -> f64 {
        median(self.ours.iter().map(figure))
    }

    fn our_millions_per_second(&self) -> f64 {
        self.messages as f64 / self.ours(|fed| fed.elapsed.as_secs_f64()) / 1e6
    }

    /// Each peer's median nanoseconds for a message.
    fn peers(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.peers.iter().map(|(name, trials)| (*name, median(trials.iter().copied())))
    }

    /// Prints the figures, and holds ours to `ratio` times the speed of itch-book, if that took part.
    fn judge(&self, report: &mut Report, stocks: &str, ratio: f64) {
        let messages = self.messages;
        let ours = vec![
            self.our_millions_per_second(),
            self.ours(|fed| fed.processor_time.as_nanos() as f64) / messages as f64,
            self.ours(|fed| fed.peak_bytes[0]) / 1e6,
            self.ours(|fed| fed.peak_bytes[1]) / 1e6,
        ];
        let peers = self.peers().map(|(name, ns)| (name, vec![1e3 / ns, ns]));
        let gigabytes = self.ours[0].file_bytes as f64 / 1e9;
        report.figures(
            &format!("An ITCH day of {stocks}: {gigabytes:.1} GB, {messages} messages"),
            &["million/s", "CPU ns each", "MB 1st half", "2nd half"],
            [("deltabus feed, until durable", ours)].into_iter().chain(peers),
        );
        if self.peers().any(|(name, _)| name == itch_book::REPLAY) {
            let (fastest, _) =
                self.peers().min_by(|a, b| a.1.total_cmp(&b.1)).expect("it took part");
            for (which, peer) in
                [("the fastest bare book", fastest), ("itch-book's program", itch_book::REPLAY)]
            {
                report.target(self.speed_target(
                    &format!("{stocks}, against {which}"),
                    peer,
                    ratio,
                ));
            }
        }
        report.target(size_target(stocks, &self.ours[0]));
    }

    fn speed_target(&self, measure: &str, peer: &'static str, ratio: f64) -> Target {
        let (_, peer_ns) = self.peers().find(|(name, _)| *name == peer).expect("it took part");
        Target {
            measure: format!("feed until durable, {measure}"),
            placement: None,
            unit: "M/s",
            ours: self.our_millions_per_second(),
            reference: (peer, 1e3 / peer_ns),
            bound: Bound::AtLeast(ratio),
        }
    }

    fn memory_target(&self) -> Target {
        Target {
            measure: "feed's peak memory in the day's second half".into(),
            placement: None,
            unit: "MB",
            ours: self.ours(|fed| fed.peak_bytes[1]) / 1e6,
            reference: ("in the first", self.ours(|fed| fed.peak_bytes[0]) / 1e6),
            bound: Bound::AtMost(1.25),
        }
    }
}

fn size_target(load: &str, fed: &Fed) -> Target {
    Target {
        measure: format!("the segments' size, {load}"),
        placement: None,
        unit: "kB",
        ours: fed.segment_bytes as f64 / 1e3,
        reference: ("the raw ITCH file", fed.file_bytes as f64 / 1e3),
        bound: Bound::AtMost(0.9),
    }
}
