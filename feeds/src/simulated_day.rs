//! The simulator's market as a day of ITCH 5.0.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use deltabus::{Decimal, Side, Timestamp};

use crate::file::itch::message::DAY_NS;
use crate::simulator::{MEAN_GAP_NS, OPEN_NS};
use crate::{Action, Date, Error, Message, Result, Simulator};

/// What follows the symbol in the directory's entry of an ordinary stock with a round lot of 100.
const COMMON_STOCK: &[u8; 20] = b"QN\0\0\0\x64NCZ PNN1N\0\0\0\0N";
const TRADING: &[u8; 6] = b"T     ";
const START_OF_MESSAGES: u8 = b'O';
const START_OF_SYSTEM_HOURS: u8 = b'S';
const END_OF_MESSAGES: u8 = b'C';

/// A [`Simulator`]'s market as Nasdaq TotalView-ITCH 5.0, to feed or to [play](crate::Exchange) without any real data.
///
/// As an iterator it gives each message without its length, and never ends. It starts with a system event, the entry and
/// the trading action of each stock, and another system event. Times stop at the end of the day in New York.
///
/// ```
/// use deltabus::Timestamp;
/// use deltabus_feeds::{FileOptions, Format, MarketFile, SimulatedDay};
/// # let scratch = tempfile::tempdir()?;
/// # let path = scratch.path().join("day.itch");
///
/// let day = SimulatedDay::new(7, &["OAK", "ELM"], Timestamp::now())?;
/// let options = FileOptions::default().date(day.date());
/// day.write(std::fs::File::create(&path)?, 1_000)?;
/// assert_eq!(MarketFile::open(&path, &options)?.format(), Format::Itch);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct SimulatedDay {
    simulator: Simulator,
    block: Vec<Message>,
    /// Padded with spaces. A stock's locate code is its index plus one.
    symbols: Vec<String>,
    date: Date,
    /// The times of the open and of the latest message, since midnight.
    open_ns: u64,
    time_ns: u64,
    /// How many times longer than the simulator's own each pause is.
    stretch: f64,
    matches: u64,
    waiting: VecDeque<Vec<u8>>,
}

impl SimulatedDay {
    /// A market in these stocks that opens at this time, with about 100,000 messages a second.
    ///
    /// # Errors
    /// Unless there are 1 to 65,535 symbols of 1 to 8 ASCII characters, and the time lies in the years 1971 to 2199.
    pub fn new(seed: u64, symbols: &[impl AsRef<str>], open: Timestamp) -> Result<Self> {
        let symbols: Vec<_> =
            symbols.iter().map(|symbol| format!("{:8}", symbol.as_ref())).collect();
        let is_valid =
            |symbol: &String| symbol.len() == 8 && symbol.is_ascii() && symbol.trim() != "";
        if !(1..=usize::from(u16::MAX)).contains(&symbols.len()) || !symbols.iter().all(is_valid) {
            let advice = "give 1 to 65,535 symbols, each of 1 to 8 ASCII characters";
            return Err(Error::Invalid(advice.into()));
        }
        // In the night when clocks go back, the first hour of a date lies before its ITCH times.
        let date = [0, 3_600].into_iter().find_map(|earlier| {
            let date = Date::at((open.as_nanos() / 1_000_000_000 - earlier).try_into().ok()?)?;
            (date.midnight_ns() <= open.as_nanos()).then_some(date)
        });
        let date = date.ok_or_else(|| Error::Invalid("open in a year from 1971 to 2199".into()))?;
        let open_ns = open.as_nanos().abs_diff(date.midnight_ns());
        let mut day = Self {
            simulator: Simulator::new(seed, symbols.len() as u32),
            block: Vec::new(),
            symbols: symbols.clone(),
            date,
            open_ns,
            time_ns: open_ns,
            stretch: 1.0,
            matches: 0,
            waiting: VecDeque::new(),
        };
        day.add(b'S', 0, &[&[START_OF_MESSAGES]]);
        for (symbol, code) in symbols.iter().zip(1..=u16::MAX) {
            day.add(b'R', code, &[symbol.as_bytes(), COMMON_STOCK]);
            day.add(b'H', code, &[symbol.as_bytes(), TRADING]);
        }
        day.add(b'S', 0, &[&[START_OF_SYSTEM_HOURS]]);
        Ok(day)
    }

    /// Sets the mean time between two events in the market. The trades of one sweep are one event.
    pub fn interval(mut self, mean: Duration) -> Self {
        self.stretch = mean.as_nanos() as f64 / MEAN_GAP_NS as f64;
        self
    }

    /// The day that its times are of, which a feed must be told.
    pub fn date(&self) -> Date {
        self.date
    }

    /// Writes a file of so many `messages`, the last of which ends the day.
    ///
    /// # Errors
    /// If `file` fails.
    pub fn write(mut self, file: impl Write, messages: u64) -> io::Result<()> {
        let mut file = BufWriter::new(file);
        for left in (0..messages).rev() {
            if left == 0 {
                self.waiting.clear();
                self.add(b'S', 0, &[&[END_OF_MESSAGES]]);
            }
            let message = self.next().expect("the day never ends");
            file.write_all(&(message.len() as u16).to_be_bytes())?;
            file.write_all(&message)?;
        }
        file.flush()
    }

    fn add_event(&mut self, Message { time, instrument, action, .. }: Message) {
        // Over a very long day, a price may wander out of ITCH's range.
        let units = |number: Decimal, scale| {
            let units = number.to_units(scale).expect("the simulator has whole shares and cents");
            (units.clamp(1, u32::MAX.into()) as u32).to_be_bytes()
        };
        let (shares, limit) = (|size| units(size, 0), |price| units(price, 4));
        let code = instrument as u16 + 1;
        let since_open = (time.as_nanos() - OPEN_NS) as f64 * self.stretch;
        self.time_ns = self.open_ns.saturating_add(since_open as u64);
        match action {
            Action::Add { id, side, price, size } => {
                let side = if side == Side::BID { b"B" } else { b"S" };
                let symbol = self.symbols[instrument as usize].clone().into_bytes();
                self.add(
                    b'A',
                    code,
                    &[&id.to_be_bytes(), side, &shares(size), &symbol, &limit(price)],
                );
            }
            Action::Execute { id, size, .. } => {
                self.matches += 1;
                self.add(
                    b'E',
                    code,
                    &[&id.to_be_bytes(), &shares(size), &self.matches.to_be_bytes()],
                );
            }
            Action::Reduce { id, size } => {
                self.add(b'X', code, &[&id.to_be_bytes(), &shares(size)]);
            }
            Action::Delete { id } => self.add(b'D', code, &[&id.to_be_bytes()]),
            Action::Replace { id, new_id, price, size } => {
                let [id, new_id] = [id, new_id].map(u64::to_be_bytes);
                self.add(b'U', code, &[&id, &new_id, &shares(size), &limit(price)]);
            }
            other => unreachable!("the simulator sent {other:?}"),
        }
    }

    /// Adds a message of this `kind`, with its header and its `fields`.
    fn add(&mut self, kind: u8, locate_code: u16, fields: &[&[u8]]) {
        let time = self.time_ns.min(DAY_NS - 1).to_be_bytes();
        let header = [&[kind][..], &locate_code.to_be_bytes(), &[0; 2], &time[2..]];
        self.waiting.push_back(header.iter().chain(fields).copied().flatten().copied().collect());
    }
}

impl Iterator for SimulatedDay {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        while self.waiting.is_empty() {
            self.simulator.next_block(&mut self.block);
            (0..self.block.len()).for_each(|at| self.add_event(self.block[at]));
        }
        self.waiting.pop_front()
    }
}
