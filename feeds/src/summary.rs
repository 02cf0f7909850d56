use std::collections::BTreeMap;

/// What a feed applied and skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The messages that were taken, whether or not they changed anything.
    pub messages: u64,
    /// The blocks that were published.
    pub blocks: u64,
    /// The trades that were recorded.
    pub trades: u64,
    /// The messages that were passed over because the bus already had them.
    pub already_applied: u64,
    /// The blocks whose commit time was raised to that of the block before.
    pub times_raised: u64,
    /// The messages about an order that was not in the book.
    pub unknown_orders: u64,
    /// The new orders whose id was already in the book. Each replaced the old one.
    pub duplicate_orders: u64,
    /// The messages that took more off an order than it had.
    pub overfills: u64,
    /// The messages that the tables do not record, by reason.
    pub skipped: BTreeMap<&'static str, u64>,
}

impl Summary {
    pub(crate) fn skip(&mut self, reason: &'static str) {
        *self.skipped.entry(reason).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.blocks += other.blocks;
        self.trades += other.trades;
        self.already_applied += other.already_applied;
        self.times_raised += other.times_raised;
        self.unknown_orders += other.unknown_orders;
        self.duplicate_orders += other.duplicate_orders;
        self.overfills += other.overfills;
        for (reason, count) in &other.skipped {
            *self.skipped.entry(reason).or_default() += count;
        }
    }
}
