//! The latest trades of an instrument, which are what another file's are compared with.

use std::collections::{HashMap, VecDeque};

use deltabus::{Decimal, Side, Timestamp};

use crate::message::TOLERANCE_NS;
use crate::{Action, Trade};

/// What tells a trade from others of its instrument and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Print {
    Numbered { id: u64, size: Decimal },
    Unnumbered { aggressor: Side, price: Decimal, size: Decimal },
}

impl Print {
    fn new(id: u64, aggressor: Side, price: Decimal, size: Decimal) -> Self {
        if id == 0 {
            Self::Unnumbered { aggressor, price, size }
        } else {
            Self::Numbered { id, size }
        }
    }

    #[inline(always)]
    pub(super) fn of_action(action: &Action) -> Option<Self> {
        match *action {
            Action::Trade { trade, aggressor, price, size, .. } => {
                Some(Self::new(trade, aggressor, price, size))
            }
            Action::Execute { trade, aggressor, price, size, .. } => {
                Some(Self::new(trade, aggressor, price.unwrap_or(Decimal::ZERO), size))
            }
            _ => None,
        }
    }

    pub(super) fn of_trade(trade: &Trade) -> Self {
        Self::new(trade.id, trade.aggressor, trade.price, trade.size)
    }
}

/// The trades of an instrument's last two times.
#[derive(Debug, Default)]
pub(super) struct Tape(Vec<(Timestamp, Print)>);

impl Tape {
    pub(super) fn end(&self) -> Option<Timestamp> {
        self.0.last().map(|&(time, _)| time)
    }

    pub(super) fn push(&mut self, time: Timestamp, print: Print) {
        if let Some(end) = self.end().filter(|&end| end != time) {
            self.0.retain(|&(other, _)| other == end);
        }
        self.0.push((time, print));
    }

    /// Those that lie between another file's `first` trade and the one that it has `now`, or are that one.
    pub(super) fn clashes(
        &self,
        first: Timestamp,
        now: (Timestamp, Print),
    ) -> impl Iterator<Item = (Timestamp, Print)> {
        self.0.iter().copied().filter(move |&own| own == now || first < own.0 && own.0 < now.0)
    }
}

/// By a file's number of an instrument, the last second of the trades that it has passed over, because the bus has
/// them. Their commit times may have been raised by that much, so they may seem to lie ahead of the file.
#[derive(Debug, Default)]
pub(super) struct AppliedTrades(HashMap<u32, VecDeque<(Timestamp, Print)>>);

impl AppliedTrades {
    #[inline(never)]
    pub(super) fn push(&mut self, instrument: u32, time: Timestamp, print: Print) {
        let trades = self.0.entry(instrument).or_default();
        while trades.front().is_some_and(|&(old, _)| !is_near(old, time)) {
            trades.pop_front();
        }
        trades.push_back((time, print));
    }

    pub(super) fn contains(&self, (committed, print): (Timestamp, Print)) -> bool {
        self.0.values().flatten().any(|&(time, own)| own == print && is_near(time, committed))
    }
}

fn is_near(a: Timestamp, b: Timestamp) -> bool {
    a.as_nanos().abs_diff(b.as_nanos()) <= TOLERANCE_NS as u64
}
