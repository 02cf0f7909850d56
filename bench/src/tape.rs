//! The load for books: market messages, resolved in advance so that each changes one order.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use deltabus::{Decimal, Side};
use deltabus_feeds::{Action, FileOptions, MarketFile, Message, Simulator};

const MSFT: &str = "lobster/MSFT_2012-06-21_34200000_37800000_message_50.csv";
const SIMULATED_MESSAGES: usize = 140_000;
/// Prices are whole numbers of ten-thousandths.
pub const PRICE_SCALE: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Change {
    #[default]
    Add,
    /// The order loses this much, and some of it is left.
    Reduce(u32),
    Delete,
}

/// A change and the order as it leaves it, from which each book takes what suits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub time_ns: i64,
    pub instrument: u32,
    pub change: Change,
    pub id: u64,
    pub side: Side,
    pub price: i64,
    pub size: u32,
}

/// The steps of instrument 0, from an empty book.
pub struct Tape {
    /// `MSFT` or `simulated`.
    pub name: &'static str,
    pub steps: Vec<Step>,
    /// The orders at the end, each as the step that would add it.
    pub resting: Vec<Step>,
    messages: usize,
}

impl Tape {
    pub fn load() -> Result<Self> {
        let mut messages = Vec::new();
        let mut block = Vec::new();
        let Some(directory) = market_data() else {
            let mut simulator = Simulator::new(1, 1);
            while messages.len() < SIMULATED_MESSAGES {
                simulator.next_block(&mut block);
                messages.append(&mut block);
            }
            return Self::resolve("simulated", &messages);
        };
        let mut file = MarketFile::open(directory.join(MSFT), &FileOptions::default())?;
        while file.next_block(&mut block)? {
            messages.append(&mut block);
        }
        Self::resolve("MSFT", &messages)
    }

    /// Leaves out what changes no book: trades, and messages about orders from before the start.
    fn resolve(name: &'static str, messages: &[Message]) -> Result<Self> {
        let mut resolver = Resolver::default();
        messages.iter().try_for_each(|message| resolver.take(message))?;
        let Resolver { steps, orders, .. } = resolver;
        ensure!(!steps.is_empty(), "no {name} message changes a book");
        Ok(Self { name, steps, resting: orders.into_values().collect(), messages: messages.len() })
    }

    pub fn describe(&self) -> String {
        let steps = self.steps.len();
        let messages = self.messages;
        let name = self.name;
        let reason = if name == "MSFT" { "" } else { " DELTABUS_MARKET_DATA is not set." };
        format!("Load: {steps} changes to the book from {messages} {name} messages.{reason}")
    }

    /// The steps that empty the book after the last one.
    pub fn clearing(&self) -> Vec<Step> {
        self.resting.iter().map(|&order| Step { change: Change::Delete, ..order }).collect()
    }

    /// The steps and their clearing, which can be played again and again.
    pub fn cycle(&self) -> Vec<Step> {
        [self.steps.as_slice(), &self.clearing()].concat()
    }

    /// The clearing and then the steps, which can follow the steps again and again. Its times never
    /// go back.
    pub fn encore(&self) -> Vec<Step> {
        let time_ns = self.steps[0].time_ns;
        let clearing = self.clearing().into_iter().map(|step| Step { time_ns, ..step });
        clearing.chain(self.steps.iter().copied()).collect()
    }

    /// Copies of the steps on many instruments, each in order, in a seeded random interleaving.
    pub fn spread(&self, instruments: u32) -> impl Iterator<Item = Step> {
        let mut next = vec![0; instruments as usize];
        let mut random = fastrand::Rng::with_seed(1);
        (0..).map_while(move |index| {
            let instrument = random.u32(..instruments);
            let step = self.steps.get(next[instrument as usize])?;
            next[instrument as usize] += 1;
            Some(Step { instrument, time_ns: self.steps[0].time_ns + index, ..*step })
        })
    }
}

/// The directory of real market data, if there is one.
pub fn market_data() -> Option<PathBuf> {
    env::var_os("DELTABUS_MARKET_DATA").filter(|directory| !directory.is_empty()).map(PathBuf::from)
}

/// The most orders that rest at once.
pub fn peak_orders(steps: &[Step]) -> usize {
    let mut resting = 0;
    let counts = steps.iter().map(|step| {
        match step.change {
            Change::Add => resting += 1,
            Change::Delete => resting -= 1,
            Change::Reduce(_) => {}
        }
        resting
    });
    counts.max().unwrap_or(0)
}

#[derive(Default)]
struct Resolver {
    time_ns: i64,
    steps: Vec<Step>,
    orders: BTreeMap<u64, Step>,
}

impl Resolver {
    fn take(&mut self, message: &Message) -> Result<()> {
        self.time_ns = message.time.as_nanos();
        match message.action {
            Action::Add { id, side, price, size } | Action::Modify { id, side, price, size } => {
                self.add(id, side, price, size)?;
            }
            Action::Replace { id, new_id, price, size } => {
                if let Some(order) = self.delete(id) {
                    self.add(new_id, order.side, price, size)?;
                }
            }
            Action::Reduce { id, size } | Action::Execute { id, size, .. } => {
                self.reduce(id, units(size, 0)?);
            }
            Action::Delete { id } => _ = self.delete(id),
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, id: u64, side: Side, price: Decimal, size: Decimal) -> Result<()> {
        self.delete(id);
        let time_ns = self.time_ns;
        let price = units(price, PRICE_SCALE)?;
        let size = units(size, 0)?;
        let step = Step { time_ns, instrument: 0, change: Change::Add, id, side, price, size };
        self.orders.insert(id, step);
        self.steps.push(step);
        Ok(())
    }

    fn reduce(&mut self, id: u64, by: u32) {
        match self.orders.get_mut(&id) {
            Some(order) if order.size > by => {
                order.size -= by;
                let change = Change::Reduce(by);
                self.steps.push(Step { time_ns: self.time_ns, change, ..*order });
            }
            _ => _ = self.delete(id),
        }
    }

    fn delete(&mut self, id: u64) -> Option<Step> {
        let order = self.orders.remove(&id)?;
        self.steps.push(Step { time_ns: self.time_ns, change: Change::Delete, ..order });
        Some(order)
    }
}

/// A decimal as a whole number of units.
pub fn units<T: TryFrom<i64>>(value: Decimal, scale: u32) -> Result<T> {
    let units = value.to_units(scale).and_then(|units| units.try_into().ok());
    units.with_context(|| format!("{value} does not fit the peers' books"))
}

#[cfg(test)]
impl Tape {
    /// A short tape that needs no market data.
    pub fn sample() -> Self {
        let mut simulator = Simulator::new(3, 1);
        let mut messages = vec![];
        let mut block = vec![];
        while messages.len() < 5_000 {
            simulator.next_block(&mut block);
            messages.append(&mut block);
        }
        Self::resolve("simulated", &messages).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use deltabus::Timestamp;

    use super::*;

    #[test]
    fn unknown_orders_are_left_out_and_a_full_reduction_is_a_delete() {
        let actions = [
            Action::Delete { id: 9 },
            Action::Add { id: 1, side: Side::BID, price: 30.into(), size: 100.into() },
            Action::Reduce { id: 1, size: 40.into() },
            Action::Reduce { id: 1, size: 60.into() },
        ];
        let time = Timestamp::from_nanos(1);
        let messages = actions.map(|action| Message::new(time, 0, action));
        let tape = Tape::resolve("simulated", &messages).unwrap();
        let changes: Vec<_> = tape.steps.iter().map(|step| (step.change, step.size)).collect();
        assert_eq!(changes, [(Change::Add, 100), (Change::Reduce(40), 60), (Change::Delete, 60)]);
    }

    #[test]
    fn spreading_keeps_each_instruments_order() {
        let tape = Tape::sample();
        let steps = tape.spread(7).filter(|step| step.instrument == 3).take(100);
        let changes = |step: Step| (step.change, step.id);
        assert!(steps.map(changes).eq(tape.steps[..100].iter().copied().map(changes)));
    }
}
