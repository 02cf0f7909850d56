//! Chooses the partition for an instrument of a file, so that its messages keep their times.
//!
//! Commit times never go back within a partition. So a file that lies before the end of an instrument's partition
//! goes to another, where the instrument gets another row. That row takes the book over with the file's first
//! change of it.

use deltabus::{Shards, Timestamp};

use super::batch::Arrival;
use super::bookmark::Bookmark;
use super::cursor::{Cursor, Route};
use super::directory::{Directory, Home, day_of, name_of};
use super::history::History;
use super::shard::Shard;
use crate::message::TOLERANCE_NS;
use crate::{Action, Error, Instrument, Message, Result, TradingState};

const NEVER: Timestamp = Timestamp::from_nanos(i64::MAX);

/// Sends a message whose route is under review. Each route is, until it has changed its book.
pub(super) struct Placement<'a> {
    pub(super) directory: &'a mut Directory,
    pub(super) history: &'a mut History,
    pub(super) ousted: &'a mut Vec<(usize, usize, Timestamp)>,
    /// How many partitions share the instruments.
    pub(super) regular: usize,
    pub(super) shards: &'a mut Vec<Shard>,
    pub(super) cursor: &'a mut Cursor,
    /// The cursor's index.
    pub(super) file: usize,
}

impl Placement<'_> {
    /// Sends the file's message of this `number`, after all that must come before it.
    #[inline(never)]
    pub(super) fn send(&mut self, message: Message, number: u64) -> Result<()> {
        let index = message.instrument.wrapping_add(1) as usize;
        let Some(mut route) = self.cursor.routes[index].take() else { return Ok(()) };
        let sent = self.review(&mut route, index, message, number);
        self.cursor.routes[index] = Some(route);
        sent
    }

    fn review(
        &mut self,
        route: &mut Route,
        index: usize,
        mut message: Message,
        number: u64,
    ) -> Result<()> {
        if !route.is_placed {
            self.place(route, index, &message)?;
        }
        if let (Action::State(_), Some(listed)) = (message.action, &route.listing) {
            self.directory.note_announcement(listed);
        }
        if route.listing.is_none() {
            if message.action == Action::Unannounced {
                self.halt_unannounced(&message);
            }
            if matches!(message.action, Action::Gap { .. })
                && !std::mem::replace(&mut self.cursor.has_had_gap, true)
            {
                self.mark_all_stale(&message);
            }
            message.action = message.action.of_no_instrument();
        } else if route.has_begun {
            if message.action.changes_book() {
                return Err(self.overlap(route, &message));
            }
        } else if self.cursor.beginnings[index].number <= number {
            self.begin(route, index, &message)?;
        } else if message.action == Action::Restart {
            // An extract lists stocks whose orders it lacks, so the book is emptied only before the first of those.
            return Ok(());
        }
        self.push(route, message);
        Ok(())
    }

    /// The latest time that counts as the file's own, within the tolerance.
    fn latest(&self) -> Timestamp {
        Timestamp::from_nanos(self.cursor.clock.now.as_nanos().saturating_add(TOLERANCE_NS))
    }

    fn push(&mut self, route: &Route, message: Message) {
        let messages = &mut self.shards[route.shard].batch.messages;
        messages.push(Message { instrument: route.instrument, ..message });
    }

    fn push_to(&mut self, home: &Home, message: Message) {
        let messages = &mut self.shards[home.shard].batch.messages;
        messages.push(Message { instrument: home.row.instrument, ..message });
    }

    /// Gives the route its instrument and shard, and has the shard write its bookmark.
    fn place(&mut self, route: &mut Route, index: usize, message: &Message) -> Result<()> {
        if self.cursor.clock.is_in_future() {
            let (file, location) = self.cursor.file.locate(message.origin);
            return Err(Error::InFuture { file, location });
        }
        let now = self.cursor.clock.now;
        let mut listing = None;
        let mut actions = Vec::new();
        if let Some(&listed) = route.listing.as_deref() {
            let former = self.former_home(route, &listed);
            let home = self.take_home(route, listed, former, message)?;
            (route.instrument, route.shard) = (home.row.instrument, home.shard);
            let is_listed = route.bookmark.is_some_and(|(number, _)| number == route.instrument);
            listing = (!is_listed).then(|| Box::new(home.row.with_listing(&listed)));

            let goes_on = route.bookmark.is_some() || !self.cursor.beginnings[index].is_afresh;
            let left = former.filter(|former| goes_on && former.shard != home.shard);
            let left = left.map(|left| left.row).filter(|row| !row.is_of_another_day(&listed));
            actions.extend(left.iter().flat_map(states));
            let is_after_gap = route.follows_gap && route.bookmark.is_none() && goes_on;
            actions.extend(is_after_gap.then_some(Action::Stale));
        } else {
            route.shard = Shard::for_newcomer(self.shards, route.shard, now);
        }
        let file = &self.cursor.file;
        let key = match route.bookmark {
            Some((number, key)) if number == route.instrument => key,
            _ => Bookmark::key(file.fingerprint, day_of(file), route.instrument),
        };
        let batch = &mut self.shards[route.shard].batch;
        batch.arrivals.push(Arrival { block: batch.blocks.len(), key, listing });
        if !self.cursor.shards.contains(&route.shard) {
            self.cursor.shards.push(route.shard);
        }
        actions.into_iter().for_each(|action| self.push(route, message.derive(action)));
        route.is_placed = true;
        Ok(())
    }

    /// The row that the route would go on with: that which this replay has fed, or that of its bookmark, or that
    /// which has the book at this time.
    fn former_home(&self, route: &Route, listed: &Instrument) -> Option<Home> {
        let homes = self.directory.homes_of(&name_of(listed)).iter().copied();
        let resumed = route.bookmark.map(|(number, _)| number);
        let started = homes.clone().filter(|home| home.row.start() <= Some(self.latest()));
        (homes.clone().find(|home| home.is_in_use))
            .or_else(|| homes.clone().find(|home| Some(home.row.instrument) == resumed))
            .or_else(|| started.max_by_key(|home| home.row.rank()))
    }

    /// Takes the `former` row for the route if its partition has not got further, or else one in a partition that has
    /// not. `listed` is the file's own row.
    fn take_home(
        &mut self,
        route: &Route,
        listed: Instrument,
        former: Option<Home>,
        message: &Message,
    ) -> Result<Home> {
        let now = self.cursor.clock.now;
        let name = name_of(&listed);
        let shard = match former {
            Some(former) if self.shards[former.shard].can_go_on(now) => former.shard,
            Some(former) if former.is_in_use => {
                let (file, location) = self.cursor.file.locate(message.origin);
                return Err(Error::TimeGoesBack { file, location, symbol: name.1 });
            }
            _ => Shard::for_newcomer(
                self.shards,
                Shards::index_of(listed.instrument, self.regular),
                now,
            ),
        };
        let homes = self.directory.homes_of(&name);
        let found = homes.iter().position(|home| home.shard == shard);
        let mut row = listed;
        row.instrument = match found {
            None if !homes.is_empty() => self.directory.new_number(),
            _ => route.instrument,
        };
        let homes = self.directory.homes.entry(name).or_default();
        let home = match found {
            Some(at) => &mut homes[at],
            None => homes.push_mut(Home { row, shard, is_in_use: false, feeder: None }),
        };
        home.is_in_use = true;
        if home.row.is_of_another_day(&listed) {
            home.row = home.row.with_listing(&listed);
        }
        Ok(*home)
    }

    /// Hands the book to the route's row, before the first change of it that this replay sends.
    fn begin(&mut self, route: &mut Route, index: usize, message: &Message) -> Result<()> {
        let now = self.cursor.clock.now;
        let beginning = self.cursor.beginnings[index];
        let is_first = beginning.number > route.applied_messages;
        let name = route.listing.as_deref().map(name_of).unwrap_or_default();
        let homes = self.directory.homes_of(&name);
        let Some(own) = homes.iter().position(|home| home.row.instrument == route.instrument)
        else {
            return Ok(());
        };
        let row = homes[own].row;
        let others = homes.iter().filter(|home| home.row.instrument != route.instrument);
        let (earlier, later): (Vec<Home>, Vec<Home>) =
            others.partition(|home| home.row.start() <= Some(self.latest()));
        let previous = earlier.into_iter().max_by_key(|home| home.row.rank());
        let previous = previous.filter(|home| {
            home.row.rank() > row.rank()
                && (home.row.day.get().is_none() || !home.row.is_of_another_day(&row))
        });
        let moved_from =
            route.bookmark.map(|(number, _)| number).filter(|&number| number != route.instrument);

        let mut actions = Vec::from_iter(row.superseded.get().then_some(Action::Superseded(false)));
        let starts_empty = is_first && beginning.is_afresh;
        // Within the tolerance a file may get the row of a later one, whose book it would wipe out.
        if starts_empty && row.since.get() > Some(now) {
            return Err(self.overlap(route, message));
        }
        if starts_empty && self.cursor.file.day.is_some() {
            actions.push(Action::Restart);
        }
        if let Some(Home { row: old, shard, .. }) = previous {
            let partition = &self.shards[shard].name;
            let due = self.latest();
            if moved_from != Some(old.instrument)
                && self.history.has_changed(partition, old.instrument, due)?
            {
                return Err(self.overlap(route, message));
            }
            if !starts_empty {
                actions.push(Action::Inherit { rebuilt: old.rebuilt.get() });
                actions.extend(self.history.book(partition, old.instrument)?);
                actions.extend(
                    (old.is_incomplete() || self.cursor.has_had_gap).then_some(Action::Stale),
                );
            }
        }
        let is_lost = !is_first && moved_from.is_some() && previous.is_none();
        // A row that has gone on past this file lacks its changes, and may have the book that it goes on from.
        let passed = later.iter().filter(|home| home.row.day == row.day);
        let passed: Vec<_> = passed.filter(|home| home.row.rebuilt.get() < Some(now)).collect();
        let lacks_start = route.follows_gap || previous.is_none() && !passed.is_empty();
        if is_lost || lacks_start && is_first && !starts_empty {
            actions.push(Action::Stale);
        }
        for home in passed.into_iter().filter(|home| !home.row.is_incomplete()) {
            self.push_to(home, message.derive(Action::Stale));
        }
        let takes_over = is_first || moved_from.is_some() || previous.is_some();
        if takes_over {
            actions.push(Action::Begin { needs_book: beginning.needs_book });
        }
        for action in actions {
            self.push(route, Message { time: now, ..message.derive(action) });
        }

        let home = &mut self.directory.homes.entry(name).or_default()[own];
        if takes_over {
            home.row.since = Some(now).into();
        }
        if starts_empty {
            home.row.rebuilt = Some(now).into();
        }
        let other_file =
            home.feeder.replace((self.file, index)).filter(|&(file, _)| file != self.file);
        self.ousted.extend(other_file.map(|(file, index)| (file, index, now)));
        let next_start = later.iter().filter_map(|home| home.row.start()).min();
        route.review_at = next_start
            .map_or(NEVER, |start| Timestamp::from_nanos(start.as_nanos().saturating_add(1)));
        route.has_begun = true;
        self.cursor.file.follow();
        Ok(())
    }

    /// Marks the books of a capture's venue and day, also those that only earlier files have named.
    fn mark_all_stale(&mut self, gap: &Message) {
        let (latest, file) = (self.latest(), &self.cursor.file);
        let of_venue = self.directory.homes.iter().filter(|((venue, _), _)| venue == file.venue());
        let mut homes: Vec<_> = of_venue
            .flat_map(|(_, homes)| homes)
            .filter(|home| home.row.day.get() == day_of(file))
            .collect();
        homes.sort_by_key(|home| home.row.instrument);
        for home in homes.into_iter().filter(|home| home.row.start() <= Some(latest)) {
            let stale = Message { instrument: home.row.instrument, ..gap.derive(Action::Stale) };
            self.shards[home.shard].batch.messages.push(stale);
        }
    }

    /// Halts the stocks that have had no trading action, when system hours start in a later piece of their day.
    fn halt_unannounced(&mut self, start: &Message) {
        let (venue, day) = (self.cursor.file.venue().to_owned(), day_of(&self.cursor.file));
        if !self.directory.announced.contains(&(venue.clone(), day)) {
            return;
        }
        let mut halted = Vec::new();
        for (_, homes) in self.directory.homes.iter_mut().filter(|(name, _)| name.0 == venue) {
            let of_day = |home: &&mut Home| home.row.code != 0 && home.row.day.get() == day;
            let is_silent =
                |home: &Home| home.row.since.get().is_none() && home.row.announced.get().is_none();
            if homes.iter_mut().filter(of_day).all(|home| is_silent(home)) {
                for home in homes.iter_mut().filter(of_day) {
                    home.row.halt_unless_announced();
                    halted.push(*home);
                }
            }
        }
        halted.sort_by_key(|home| home.row.instrument);
        halted.iter().for_each(|home| self.push_to(home, *start));
    }

    fn overlap(&self, route: &Route, message: &Message) -> Error {
        let (file, location) = self.cursor.file.locate(message.origin);
        let (venue, symbol) = route.listing.as_deref().map(name_of).unwrap_or_default();
        Error::Overlap { file, location, what: "book", symbol, venue }
    }
}

/// What gives another row the round lot and the halts of this one.
fn states(row: &Instrument) -> impl Iterator<Item = Action> + use<> {
    let is_halted = row.operational_halt.get();
    let unusual = Some(row.state).filter(|&state| state != TradingState::TRADING && !is_halted);
    let actions = [
        (row.round_lot > 0).then_some(Action::List { round_lot: row.round_lot }),
        row.announced.get().or(unusual).map(Action::State),
        is_halted.then_some(Action::OperationalHalt(true)),
    ];
    actions.into_iter().flatten()
}
