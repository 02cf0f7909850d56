//! The two programs of itch-book that `scripts/peers/itch-book` builds. Their times are those that they
//! print, which leave out their start and their end.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use deltabus::Side;

use super::Day;
use crate::books::Level;
use crate::itch;

/// The program for users: it maps the file, and tracks each book's best bid and ask.
pub const REPLAY: &str = "itch-book replay";
/// Its author's benchmark with each store of orders that can be the fastest. It tracks nothing, and
/// reads the file into memory before it starts its clock.
const BENCHMARKS: [(&str, &str); 3] = [
    ("itch-book from memory, pooled", "pooled"),
    ("itch-book from memory, inline", "inline"),
    ("itch-book from memory, flat hash", "flathash"),
];
/// How many stocks' best bids and asks the replay prints.
const QUOTES: usize = 5;

/// The directory of the programs.
pub struct ItchBook(PathBuf);

impl ItchBook {
    pub fn find() -> Option<Self> {
        env::var_os("DELTABUS_ITCH_BOOK").map(|directory| Self(directory.into()))
    }

    /// The nanoseconds for each message in every configuration. `books` are what the day must leave.
    pub fn time_all(
        &self,
        day: &Day<'_>,
        books: &[Vec<Level>],
    ) -> Result<Vec<(&'static str, f64)>> {
        let printed = self.run("itch-replay", day, "--book")?;
        check(&printed, day.messages, books).with_context(|| format!("{REPLAY}:\n{printed}"))?;
        let mut times = vec![(REPLAY, figure(&printed, "elapsed")? * 1e9 / day.messages as f64)];
        for (name, store) in BENCHMARKS {
            let printed = self.run("book_throughput", day, store)?;
            ensure!(!printed.contains("anomalies"), "{name}: {printed}");
            let ns =
                printed.split_once("ns/msg").and_then(|(head, _)| head.split_whitespace().last());
            times.push((name, ns.context("itch-book printed no time")?.parse()?));
        }
        Ok(times)
    }

    fn run(&self, program: &str, day: &Day<'_>, mode: &str) -> Result<String> {
        let program = self.0.join(program);
        let output = Command::new(&program).arg(day.path).arg(mode).output();
        let output = output.with_context(|| format!("cannot run {}", program.display()))?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// Compares the replay's counts, and the best bids and asks that it shows, with `books`.
fn check(printed: &str, messages: u64, books: &[Vec<Level>]) -> Result<()> {
    let queues = books.iter().flatten().flat_map(|level| &level.queue);
    let orders: usize = queues.map(Vec::len).sum();
    let faults = ["missing", "dup refs", "rejected", "clamped"].map(|label| (label, 0.0));
    let counts = [("messages", messages as f64), ("live", orders as f64)];
    for (label, expected) in counts.into_iter().chain(faults) {
        ensure!(figure(printed, label)? == expected, "`{label}` should be {expected}");
    }

    let mut quotes = 0;
    for line in printed.lines() {
        let words = line.split([' ', '(', ')']).filter(|word| !word.is_empty());
        let &[symbol, _, bid, bid_size, "x", ask, ask_size] = &words.collect::<Vec<_>>()[..] else {
            continue;
        };
        let book = (0..).zip(books).find(|&(instrument, _)| itch::symbol(instrument) == symbol);
        let (_, levels) = book.with_context(|| format!("there is no stock {symbol}"))?;
        for (side, price, size) in [(Side::BID, bid, bid_size), (Side::ASK, ask, ask_size)] {
            // A price has four decimal places, and an empty side has none.
            let shown = price.replace('.', "").parse().ok().zip(size.parse().ok());
            let best = levels.iter().find(|level| level.side == side);
            ensure!(shown == best.map(|level| (level.price, level.size)), "{symbol} differs");
        }
        quotes += 1;
    }
    ensure!(quotes == QUOTES.min(books.len()), "it shows {quotes} stocks");
    Ok(())
}

/// The first number on the line that starts with `label`.
fn figure(printed: &str, label: &str) -> Result<f64> {
    let rest = printed.lines().find_map(|line| line.strip_prefix(label));
    let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    number.with_context(|| format!("itch-book printed no `{label}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_count_or_quote_is_noticed() {
        let printed = "missing 0\ndup refs 0\nrejected 0\nclamped 0\nlive 1 orders\n\
                       S0   1   320.1400 (  25) x -   (   0)\nmessages 3\n";
        let queue = Some(vec![(1, 25)]);
        let books = [vec![Level { side: Side::BID, price: 3_201_400, size: 25, queue }]];
        check(printed, 3, &books).unwrap();
        for (right, wrong) in [("live 1", "live 2"), ("missing 0", "missing 1"), ("25", "26")] {
            assert!(check(&printed.replace(right, wrong), 3, &books).is_err());
        }
    }
}
