//! A file, its next block, and which of that block's messages the bus lacks.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use deltabus::Timestamp;

use super::bookmark::{Applied, Bookmark};
use super::clock::{Block, Clock};
use super::control::Control;
use super::tape::{AppliedTrades, Print};
use crate::file::Span;
use crate::message::Role;
use crate::prefix::{Prefix, PrefixHasher};
use crate::{Action, Error, Instrument, MarketFile, Message, Result};

/// How many of the last messages that were checked have their prefixes kept.
const RECENT_MESSAGES: usize = 1 << 10;

/// A file, with its next block read ahead.
#[derive(Debug)]
pub(super) struct Cursor {
    pub(super) file: MarketFile,
    pub(super) block: Block,
    /// The messages before the block, and those up to its end.
    pub(super) before: PrefixHasher,
    pub(super) read: PrefixHasher,
    pub(super) clock: Clock,
    /// The commit time of the first block.
    pub(super) start: Timestamp,
    /// The part of a capture that has been sent or passed over.
    pub(super) passed: Option<Span>,
    /// Whether the bus has any of this capture's messages from another.
    pub(super) has_repeats: bool,
    /// Whether a gap has been sent, which has marked the books that were on the bus.
    pub(super) has_had_gap: bool,
    /// By the file's number of an instrument, plus one. The first is for messages about none. An
    /// instrument that is not selected has no route.
    pub(super) routes: Vec<Option<Route>>,
    /// The shards that its routes lead to.
    pub(super) shards: Vec<usize>,
    /// In the order of `routes`.
    pub(super) beginnings: Vec<Beginning>,
    /// In the order of `routes`, how many messages had been read when each instrument appeared.
    pub(super) appeared_after: Vec<u64>,
    /// The bookmarks that the bus had of this file, each with its partition.
    pub(super) bookmarks: Vec<(String, Bookmark)>,
    pub(super) applied_trades: AppliedTrades,
    /// The keys of the bookmarks whose instruments have appeared.
    pub(super) appeared_keys: HashSet<u64>,
    /// Whether the rest of what the bus has is to be checked before any message is sent.
    pub(super) is_check_ahead_due: bool,
    /// The stored prefixes that the file has yet to match.
    pub(super) expected: BTreeSet<Prefix>,
    /// By their count of messages modulo its length, the file's last prefixes in both versions. They are
    /// noted only while any is expected.
    recent: Vec<[Prefix; 2]>,
    /// The prefixes that end with the last checked message that the bus has. It may be long before the recent ones.
    last_applied: [Prefix; 2],
}

/// Where the messages of one instrument of one file go.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) instrument: u32,
    pub(super) shard: usize,
    /// The bus has the instrument's messages among the file's first so many.
    pub(super) applied_messages: u64,
    /// From this time on the file's clock, its messages go by way of a [placement](super::placement).
    pub(super) review_at: Timestamp,
    /// Whether its instrument and shard are final, and whether it has sent a change of its book.
    pub(super) is_placed: bool,
    pub(super) has_begun: bool,
    /// Whether the bus is known to lack messages about the instrument from before the route's first.
    pub(super) follows_gap: bool,
    /// The instrument and the key of the bookmark that it resumes from.
    pub(super) bookmark: Option<(u32, u64)>,
    /// The instrument as this file lists it, if it has a name.
    pub(super) listing: Option<Box<Instrument>>,
    /// The sequence numbers that the bus has from other captures.
    pub(super) repeated: Vec<Range<u64>>,
}

impl Route {
    const AT_ONCE: Timestamp = Timestamp::from_nanos(i64::MIN);

    pub(super) fn new(instrument: u32, shard: usize) -> Self {
        Self {
            instrument,
            shard,
            applied_messages: 0,
            review_at: Self::AT_ONCE,
            is_placed: false,
            has_begun: false,
            follows_gap: false,
            bookmark: None,
            listing: None,
            repeated: Vec::new(),
        }
    }
}

/// How a message gets to its shard.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Direct {
        instrument: u32,
        shard: usize,
    },
    /// By way of a placement, which needs the message's number in its file.
    Reviewed {
        number: u64,
    },
}

/// A file's first change of one book. It goes by the file alone, so it is the same however often the feed is resumed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Beginning {
    /// The number of that message, or the greatest if there has been none.
    pub(super) number: u64,
    /// Whether the file builds the book from nothing.
    pub(super) is_afresh: bool,
    /// Whether it changes a level of a book that it has not given.
    pub(super) needs_book: bool,
}

impl Beginning {
    const AWAITED: Self = Self { number: u64::MAX, is_afresh: false, needs_book: false };

    #[cold]
    fn note(&mut self, message: &Message, number: u64, has_days: bool) {
        match message.action {
            Action::Restart if has_days => self.is_afresh = true,
            Action::Stale => self.is_afresh = false,
            action if action.changes_book() => {
                self.number = number;
                self.is_afresh |=
                    matches!(action, Action::Restart | Action::Clear | Action::Quote { .. });
                self.needs_book = matches!(action, Action::Level { .. });
            }
            _ => {}
        }
    }
}

/// How many of a block's selected messages the bus has, and how many it lacks. Implied ones do not count.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) already_applied: u64,
    pub(super) new: u64,
    /// Whether it lacks any, even an implied one.
    pub(super) is_lacking: bool,
}

impl Cursor {
    pub(super) fn new(mut file: MarketFile) -> Result<Self> {
        let mut block = Block { span: file.span(), ..Block::default() };
        let mut clock = Clock::new();
        clock.advance(&mut file, &mut block)?;
        let start =
            PrefixHasher::new(block.messages.first().map(|first| first.time).unwrap_or_default());
        let mut cursor = Self {
            file,
            passed: block.span.map(|span| Span { next: span.first, ..span }),
            block,
            before: start,
            read: start,
            start: clock.time,
            clock,
            has_repeats: false,
            has_had_gap: false,
            routes: Vec::new(),
            shards: Vec::new(),
            beginnings: Vec::new(),
            appeared_after: Vec::new(),
            bookmarks: Vec::new(),
            applied_trades: AppliedTrades::default(),
            appeared_keys: HashSet::new(),
            is_check_ahead_due: false,
            expected: BTreeSet::new(),
            recent: Vec::new(),
            last_applied: Default::default(),
        };
        cursor.note_block();
        Ok(cursor)
    }

    #[inline(always)]
    pub(super) fn has_ended(&self) -> bool {
        self.block.messages.is_empty()
    }

    /// Takes note that the block has been sent or passed over.
    #[inline(always)]
    pub(super) fn pass(&mut self) {
        if self.block.span.is_some() {
            self.passed = self.block.span;
        }
    }

    #[inline(always)]
    pub(super) fn advance(&mut self) -> Result<()> {
        self.pass();
        self.clock.advance(&mut self.file, &mut self.block)?;
        self.note_block();
        Ok(())
    }

    #[inline(always)]
    fn note_block(&mut self) {
        self.before = self.read;
        if self.beginnings.len() <= self.block.listed {
            self.beginnings.resize(self.block.listed + 1, Beginning::AWAITED);
        }
        for message in &self.block.messages {
            self.read.add(message);
            let beginning = &mut self.beginnings[message.instrument.wrapping_add(1) as usize];
            if beginning.number == u64::MAX {
                let number = self.read.messages.max(self.before.messages + 1);
                beginning.note(message, number, self.file.day.is_some());
            }
        }
    }

    /// Hashes the block again, with the names of the instruments that it brings. A block that has a new listing
    /// needs this before the cursor advances. Other blocks are spared the search for first messages.
    #[inline(never)]
    pub(super) fn hash_names(&mut self) {
        self.read = self.before;
        for message in &self.block.messages {
            self.read.add_with_name(message, self.file.name_hashes());
        }
    }

    /// Forgets what a router has found.
    pub(super) fn forget_routes(&mut self) {
        self.routes.clear();
        self.bookmarks.clear();
        self.appeared_keys.clear();
    }

    /// Has each route placed again, as if the feed were resumed at this block.
    #[cold]
    pub(super) fn reopen_routes(&mut self) {
        for route in self.routes.iter_mut().flatten().filter(|route| route.is_placed) {
            route.applied_messages = route.applied_messages.max(self.before.messages);
            (route.review_at, route.is_placed, route.has_begun) = (Route::AT_ONCE, false, false);
        }
    }

    /// Gives `lacking` each of the block's selected messages that the bus lacks, and counts them. Every listing must
    /// have its route.
    #[inline(always)]
    pub(super) fn select(
        &mut self,
        mut lacking: impl FnMut(&mut Self, &Message, Way) -> Result<()>,
    ) -> Result<Tally> {
        if !self.expected.is_empty() {
            self.check_block()?;
        }
        if self.has_repeats {
            self.pass_over_repeats();
        }
        let mut tally = Tally::default();
        let first = self.before.messages + 1;
        let mut numbered = self.before.messages;
        let messages = std::mem::take(&mut self.block.messages);
        for message in &messages {
            numbered += u64::from(message.role != Role::Derived);
            let number = if numbered < first { first } else { numbered };
            let Some(route) = &self.routes[message.instrument.wrapping_add(1) as usize] else {
                continue;
            };
            let counted = u64::from(message.is_counted());
            if number > route.applied_messages {
                tally.new += counted;
                tally.is_lacking = true;
                let way = match self.clock.now.as_nanos() < route.review_at.as_nanos() {
                    true => Way::Direct { instrument: route.instrument, shard: route.shard },
                    false => Way::Reviewed { number },
                };
                lacking(self, message, way)?;
            } else {
                tally.already_applied += counted;
                if let Some(print) = Print::of_action(&message.action) {
                    self.applied_trades.push(message.instrument, self.clock.now, print);
                }
            }
        }
        self.block.messages = messages;
        Ok(tally)
    }

    /// Counts the block as applied for each route that another capture has brought its sequence number.
    #[inline(never)]
    fn pass_over_repeats(&mut self) {
        let Some(sequence) = self.block.span.map(|span| span.next - 1) else { return };
        for message in &self.block.messages {
            if let Some(route) = &mut self.routes[message.instrument.wrapping_add(1) as usize]
                && route.repeated.iter().any(|range| range.contains(&sequence))
            {
                route.applied_messages = route.applied_messages.max(self.read.messages);
            }
        }
    }

    /// Notes what a partition has of one of the file's instruments, to check the file against.
    pub(super) fn expect(&mut self, partition: &str, Applied { bookmark, prefix }: Applied) {
        self.bookmarks.push((partition.into(), bookmark));
        self.expected.extend([Prefix(bookmark.place), prefix]);
        self.recent.resize(RECENT_MESSAGES, Default::default());
    }

    /// Reads the file a second time, as far as it takes to check the `expected` prefixes, and gives the cursor
    /// that did so. It gives none for a pipe.
    pub(super) fn check_copy(
        &self,
        expected: BTreeSet<Prefix>,
        control: &Control,
    ) -> Result<Option<Self>> {
        let Some(file) = self.file.reopen()? else { return Ok(None) };
        let bookmarks = self.bookmarks.clone();
        let recent = vec![Default::default(); RECENT_MESSAGES];
        let mut copy = Self { expected, bookmarks, recent, ..Self::new(file)? };
        while !copy.expected.is_empty() && !copy.has_ended() && !control.is_stopped() {
            copy.hash_names();
            copy.check_block()?;
            // A malformed file ends here. The cursor that feeds it reports the fault when it gets there.
            if copy.advance().is_err() {
                copy.block.messages.clear();
            }
        }
        Ok(Some(copy))
    }

    /// Checks each expected prefix that ends in the block. It may end inside it, since a file that was cut
    /// off or differs has other blocks.
    #[inline(never)]
    fn check_block(&mut self) -> Result<()> {
        let mut hasher = self.before;
        for message in self.block.messages.iter().filter(|message| message.role != Role::Derived) {
            hasher.add_with_name(message, self.file.name_hashes());
            let own = [hasher.prefix(), hasher.prefix_of_version_1()];
            self.recent[hasher.messages as usize % RECENT_MESSAGES] = own;
            if let Some(Some(route)) = self.routes.get(message.instrument.wrapping_add(1) as usize)
                && hasher.messages <= route.applied_messages
            {
                self.last_applied = own;
            }
            while let Some(&stored) = self.expected.first()
                && stored.messages() <= hasher.messages
            {
                self.check(stored)?;
                self.expected.pop_first();
            }
        }
        Ok(())
    }

    /// Fails if the file's own prefix of that length is not `stored`. It gives `false` if that is not kept.
    pub(super) fn check(&self, stored: Prefix) -> Result<bool> {
        let kept = [&self.recent[stored.messages() as usize % RECENT_MESSAGES], &self.last_applied];
        match kept.into_iter().find(|own| own[0].messages() == stored.messages()) {
            Some(own) if !own.contains(&stored) => Err(self.differs()),
            own => Ok(own.is_some()),
        }
    }

    pub(super) fn differs(&self) -> Error {
        Error::FileDiffers { file: self.file.name().into() }
    }

    /// Whether the file has ended, and the bus has more of it.
    pub(super) fn has_ended_early(&self) -> bool {
        self.has_ended()
            && self.expected.last().is_some_and(|stored| stored.messages() > self.read.messages)
    }
}

/// Tells the caller how many `messages` have been sent, and how far the files have been read.
pub(super) fn report(cursors: &[Cursor], messages: u64, control: &Control) {
    let sizes = || cursors.iter().map(|cursor| cursor.file.bytes());
    control.report(|progress| {
        progress.messages = messages;
        progress.bytes = sizes().map(|(read, _)| read).sum();
        progress.total_bytes = sizes().map(|(_, total)| total).sum();
    });
}
