//! A file, its next block, and which of that block's messages the bus lacks.

use std::collections::{BTreeSet, HashSet};

use deltabus::Timestamp;

use super::bookmark::{Applied, Bookmark};
use super::control::Control;
use crate::prefix::{Prefix, PrefixHasher};
use crate::{Error, Instrument, MarketFile, Message, Result};

/// How many of the last messages that were checked have their prefixes kept.
const RECENT_MESSAGES: usize = 1 << 10;

/// A file, with its next block read ahead.
#[derive(Debug)]
pub(super) struct Cursor {
    pub(super) file: MarketFile,
    /// Empty at the end of the file.
    pub(super) block: Vec<Message>,
    /// The messages before the block, and those up to its end.
    before: PrefixHasher,
    pub(super) read: PrefixHasher,
    /// The latest time of any block so far. Files are merged by it.
    pub(super) clock: Timestamp,
    /// By the file's number of an instrument, plus one. The first is for messages about none. An
    /// instrument that is not selected has no route.
    pub(super) routes: Vec<Option<Route>>,
    /// In the order of `routes`, how many messages had been read when each instrument appeared.
    pub(super) appeared_after: Vec<u64>,
    /// The bookmarks that the bus had of this file, each with its shard.
    pub(super) bookmarks: Vec<(usize, Bookmark)>,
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
    /// The key of its bookmark, until its first message is sent.
    pub(super) key: Option<u64>,
    /// The instrument as this file lists it, if the bus has nothing of it from this file.
    pub(super) listing: Option<Box<Instrument>>,
}

/// How many of a block's selected messages the bus has, and how many it lacks. Implied ones do not count.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) already_applied: u64,
    pub(super) new: u64,
    /// The time of the last message that the bus lacks, if it lacks any.
    pub(super) time: Option<Timestamp>,
}

impl Cursor {
    pub(super) fn new(mut file: MarketFile) -> Result<Self> {
        let mut block = Vec::new();
        file.next_block(&mut block)?;
        let start = PrefixHasher::new(block.first().map(|first| first.time).unwrap_or_default());
        let mut cursor = Self {
            file,
            block,
            before: start,
            read: start,
            clock: Timestamp::from_nanos(i64::MIN),
            routes: Vec::new(),
            appeared_after: Vec::new(),
            bookmarks: Vec::new(),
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
    pub(super) fn advance(&mut self) -> Result<()> {
        self.file.next_block(&mut self.block)?;
        self.note_block();
        Ok(())
    }

    #[inline(always)]
    fn note_block(&mut self) {
        self.before = self.read;
        for message in &self.block {
            self.read.add(message);
        }
        self.clock = self.block.last().map_or(self.clock, |last| last.time.max(self.clock));
    }

    /// Hashes the block again, with the names of the instruments that it brings. A block that has a new listing
    /// needs this before the cursor advances. Other blocks are spared the search for first messages.
    #[inline(never)]
    pub(super) fn hash_names(&mut self) {
        self.read = self.before;
        for message in &self.block {
            self.read.add_with_name(message, self.file.name_hashes());
        }
    }

    /// Gives `lacking` each of the block's selected messages that the bus lacks, with its route, and
    /// counts them. Every listing must have its route.
    #[inline(always)]
    pub(super) fn select(
        &mut self,
        mut lacking: impl FnMut(&Message, &mut Route),
    ) -> Result<Tally> {
        if !self.expected.is_empty() {
            self.check_block()?;
        }
        let mut tally = Tally::default();
        let mut number = self.before.messages;
        for message in &self.block {
            number += 1;
            let index = message.instrument.wrapping_add(1) as usize;
            let Some(route) = &mut self.routes[index] else { continue };
            let counted = u64::from(!message.action.is_implied());
            if number > route.applied_messages {
                tally.new += counted;
                tally.time = Some(message.time);
                lacking(message, route);
            } else {
                tally.already_applied += counted;
            }
        }
        Ok(tally)
    }

    /// Notes what a shard has of one of the file's instruments, to check the file against.
    pub(super) fn expect(&mut self, shard: usize, Applied { bookmark, prefix }: Applied) {
        self.bookmarks.push((shard, bookmark));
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
        while !copy.expected.is_empty() && !copy.block.is_empty() && !control.is_stopped() {
            copy.hash_names();
            copy.check_block()?;
            // A malformed file ends here. The cursor that feeds it reports the fault when it gets there.
            if copy.advance().is_err() {
                copy.block.clear();
            }
        }
        Ok(Some(copy))
    }

    /// Checks each expected prefix that ends in the block. It may end inside it, since a file that was cut
    /// off or differs has other blocks.
    #[inline(never)]
    fn check_block(&mut self) -> Result<()> {
        let mut hasher = self.before;
        for message in &self.block {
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
        self.block.is_empty()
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
