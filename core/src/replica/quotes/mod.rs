//! Best bid and ask, in one seqlocked cache line for each instrument that is watched.

mod quote;
mod lines;
mod listings;
mod lookout;

use std::ops::Range;
use std::sync::Arc;

use self::listings::Listings;
use self::lookout::{Lookout, Outage};
pub use self::quote::{Condition, Quote};
use super::source::{Link, Source};
use super::view::Boundary;
use crate::by_id::ById;
use crate::entry::{Entry, Kind, entries};
use crate::handle::Handle;
use crate::row::{BookKind, instrument_of};
use crate::table::{TableRef, TableState};
use crate::{PriceLevel, Reader, Rows};

/// Lets any thread read one instrument's [`Quote`] for the price of one cache line. If its replica is a
/// [`Standby`](crate::Standby) and takes over, it goes on with each block that it writes.
#[derive(Clone, Debug)]
pub struct Quotes {
    lines: lines::Receiver,
    link: Link,
    outage: Arc<Outage>,
}

impl Quotes {
    /// The quote after the last block that the replica applied.
    #[inline]
    pub fn load(&self) -> Quote {
        let mut quote = self.lines.load();
        if self.outage.is_on() && quote.condition != Condition::Unknown {
            quote.condition = Condition::Stale;
        }
        quote
    }

    /// Whether the replica, or the writer that it has become, is still there. Once that has been closed or
    /// dropped, the quote stays as it is.
    #[inline]
    pub fn is_following(&self) -> bool {
        self.link.is_fed()
    }
}

/// One instrument's book in one table.
#[derive(Clone, Copy, Debug)]
struct Watched {
    instrument: u32,
    table: Handle,
    is_selected: bool,
    /// What is known of it without a look at its levels.
    listed: Condition,
}

impl Watched {
    #[inline]
    fn quote(&self, tables: &ById<TableState>, at: &Boundary) -> Quote {
        let rows = Rows::<PriceLevel>::live(tables, at.partition_tag, self.table);
        let book = rows.book(self.instrument);
        let (bid, ask) = (book.best_bid(), book.best_ask());
        let condition = match (self.listed, bid.zip(ask)) {
            _ if !self.is_selected || matches!(rows.table, TableRef::Absent) => Condition::Unknown,
            (Condition::Tradable, Some((bid, ask))) if bid.price > ask.price => Condition::Crossed,
            (listed, _) => listed,
        };
        Quote { bid, ask, condition, position: at.position, time: at.time }
    }
}

#[derive(Debug)]
struct Subscription {
    watched: Watched,
    quote: Quote,
    lines: lines::Sender,
}

/// The replica's side of its quotes.
#[derive(Debug, Default)]
pub(super) struct QuoteBoard {
    /// In order of instrument and table.
    subscriptions: Vec<Subscription>,
    listings: Option<Listings>,
    /// Whether the replica skips the table that has the listings.
    skips_listings: bool,
    source: Source,
    lookout: Option<Lookout>,
}

impl QuoteBoard {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
    }

    pub(super) fn is_held(&self) -> bool {
        self.source.is_held()
    }

    fn find(&self, instrument: u32, table: u32) -> Result<usize, usize> {
        self.subscriptions.binary_search_by_key(&(instrument, table), |s| {
            (s.watched.instrument, s.watched.table.id)
        })
    }

    pub(super) fn subscribe(
        &mut self,
        table: Handle,
        instrument: u32,
        tables: &ById<TableState>,
        reader: &Reader,
    ) -> Quotes {
        self.listings = Listings::find(tables);
        self.skips_listings = !reader.selection.has_table(listings::TABLE);
        if self.skips_listings && self.listings.is_some() && self.is_empty() {
            tracing::warn!("no quote is tradable unless the table `instruments` is selected");
        }
        let index = self.find(instrument, table.id).unwrap_or_else(|index| {
            let is_selected = reader.selection.has_instrument(instrument);
            let listed = self.listed(tables, instrument);
            let watched = Watched { instrument, table, is_selected, listed };
            let quote = watched.quote(tables, &Boundary::of(reader));
            let lines = lines::Sender::new(&quote);
            self.subscriptions.insert(index, Subscription { watched, quote, lines });
            index
        });
        let partition = reader.journal.partition();
        let lines = self.subscriptions[index].lines.receiver(partition.name());
        let lookout = self.lookout.get_or_insert_with(|| Lookout::start(partition));
        Quotes { lines, link: self.source.link(), outage: Arc::clone(&lookout.outage) }
    }

    /// Follows the payload of the block `at`, which has been applied to `tables`.
    pub(super) fn update(&mut self, payload: &[u64], tables: &ById<TableState>, at: Boundary) {
        let listings = self.listings.as_ref().map(|listings| listings.table);
        // All listings are read first, so that a quote changes once and never shows half a block.
        for entry in entries(payload) {
            if matches!(entry.kind, Kind::Declare | Kind::Truncate) {
                return self.refresh_all(tables, at);
            } else if Some(entry.table) == listings {
                self.relist(self.of_listing(&entry, tables), tables);
            }
        }
        for entry in entries(payload) {
            let touched = match tables[entry.table as usize].info.layout.book {
                _ if Some(entry.table) == listings => self.of_listing(&entry, tables),
                BookKind::None => continue,
                _ => self.find(instrument_of(entry.row()), entry.table).map_or(0..0, |i| i..i + 1),
            };
            self.refresh(touched, tables, &at);
        }
    }

    /// Follows any change at all to `tables`, up to the block `at`.
    #[cold]
    pub(super) fn refresh_all(&mut self, tables: &ById<TableState>, at: Boundary) {
        self.listings = Listings::find(tables);
        self.relist(0..self.subscriptions.len(), tables);
        self.refresh(0..self.subscriptions.len(), tables, &at);
    }

    /// The subscriptions that a delta of the listings concerns.
    fn of_listing(&self, entry: &Entry<'_>, tables: &ById<TableState>) -> Range<usize> {
        let listed = tables[entry.table as usize].info.layout.instrument(entry.row());
        let number = |subscription: &Subscription| Some(subscription.watched.instrument.into());
        let start = self.subscriptions.partition_point(|other| number(other) < listed);
        start..self.subscriptions.partition_point(|other| number(other) <= listed)
    }

    fn listed(&mut self, tables: &ById<TableState>, instrument: u32) -> Condition {
        match &mut self.listings {
            None => Condition::Tradable,
            Some(_) if self.skips_listings => Condition::Unknown,
            Some(listings) => listings.condition(tables, instrument),
        }
    }

    fn relist(&mut self, indexes: Range<usize>, tables: &ById<TableState>) {
        for index in indexes {
            let listed = self.listed(tables, self.subscriptions[index].watched.instrument);
            self.subscriptions[index].watched.listed = listed;
        }
    }

    #[inline]
    fn refresh(&mut self, indexes: Range<usize>, tables: &ById<TableState>, at: &Boundary) {
        for Subscription { watched, quote: old, lines } in &mut self.subscriptions[indexes] {
            let new = watched.quote(tables, at);
            // An unchanged line stays in its readers' caches.
            if (new.bid, new.ask, new.condition) != (old.bid, old.ask, old.condition) {
                lines.store(&new);
                *old = new;
            }
        }
    }
}
