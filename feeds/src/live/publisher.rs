//! Journals a decoder's blocks, each together with how far the session has got.

use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Zeroable;
use deltabus::{Bus, JournalError, OpenBlock, Timestamp, Writer};

use super::clock::{Clock, Verdict};
use super::instruments::Instruments;
use super::options::FeedOptions;
use super::staleness::Staleness;
use crate::file::Listings;
use crate::file::itch::message::time_of_day;
use crate::live_tables::{Condition, SequenceRow, SessionRow, Tables};
use crate::message::TOLERANCE_NS;
use crate::summary::Flaw;
use crate::{Action, Error, Market, Message, Result, Summary};

/// Waits a little after a block that the disk has refused, and tells whether to try that again.
pub(crate) type Patience = Arc<dyn Fn(&JournalError) -> bool + Send + Sync>;

/// What a block is written from. Writing changes none of it, so a block can be tried again.
struct State {
    staleness: Staleness,
    tables: Tables,
    instruments: Instruments,
    strict: bool,
    /// The session as the next block is to leave it, and as the partition has it.
    session: SessionRow,
    written: SessionRow,
    /// Whether those may differ.
    has_news: bool,
    /// Whether nothing of the session has been published.
    is_new: bool,
    /// Whether the books of its day are to be emptied.
    must_empty: bool,
    /// The first sequence number that has not been taken, or 0 if the session cannot be resumed.
    next: u64,
}

/// A writer, until it is [given back](Publisher::into_writer).
pub(super) struct LentWriter(Option<Writer>);

impl Deref for LentWriter {
    type Target = Writer;

    #[inline]
    fn deref(&self) -> &Writer {
        self.0.as_ref().expect("giving it back ends the publisher")
    }
}

impl DerefMut for LentWriter {
    #[inline]
    fn deref_mut(&mut self) -> &mut Writer {
        self.0.as_mut().expect("giving it back ends the publisher")
    }
}

pub(super) struct Publisher {
    pub(super) writer: LentWriter,
    /// A decoder fills these two.
    pub(super) block: Vec<Message>,
    pub(super) listings: Listings,
    pub(super) summary: Summary,
    pub(super) patience: Option<Patience>,
    /// Whether a stream, which has no message for that, is known to have come to its end.
    pub(super) is_finished: bool,
    state: State,
    clock: Clock,
    limit: u64,
    /// Whether it has passed over messages of other symbols since the last block.
    has_passed_over: bool,
    /// A decoder cannot take a message back, so nothing may follow one that was refused.
    has_failed: bool,
}

/// A writer that is dropped closes its partition, and readers would take its books for final.
impl Drop for Publisher {
    fn drop(&mut self) {
        if self.writer.0.is_some()
            && let Err(cause) = self.leave_behind()
        {
            tracing::warn!(%cause, "a feed was dropped, and could not mark its books as stale");
        }
    }
}

impl Publisher {
    /// A publisher that has no session yet.
    pub(super) fn new(bus: &Bus, mut writer: Writer, options: &FeedOptions) -> Result<Self> {
        options.check()?;
        let market = Market::declare(&mut writer, options.capacity)?;
        let tables = Tables::declare(&mut writer)?;
        let rows = writer.rows(market.instruments);
        let state = State {
            staleness: Staleness { market, table: tables.stale },
            tables,
            instruments: Instruments::new(bus, writer.position().partition(), rows)?,
            strict: options.strict,
            session: SessionRow::zeroed(),
            written: writer.rows(tables.session).iter().next().unwrap_or(SessionRow::zeroed()),
            has_news: false,
            is_new: true,
            must_empty: false,
            next: 0,
        };
        Ok(Self {
            writer: LentWriter(Some(writer)),
            block: Vec::new(),
            listings: Listings::of_venue(options.venue.clone()),
            summary: Summary::default(),
            patience: None,
            is_finished: false,
            state,
            clock: Clock::default(),
            limit: options.limit.unwrap_or(u64::MAX),
            has_passed_over: false,
            has_failed: false,
        })
    }

    pub(super) fn into_writer(mut self) -> Writer {
        self.writer.0.take().expect("only this takes it")
    }

    pub(super) fn market(&self) -> Market {
        self.state.staleness.market
    }

    /// The session that the partition has, if it can be resumed, and its next sequence number.
    pub(super) fn stored(&self) -> Option<(SessionRow, u64)> {
        let row = self.writer.rows(self.state.tables.sequence).iter().next()?;
        Some((self.state.written, row.next))
    }

    /// Makes ready for a new session. Nothing of it is journaled before its first message.
    pub(super) fn begin(&mut self, session: SessionRow, next: u64) {
        let state = &mut self.state;
        (state.session, state.next) = (session, next);
        (state.is_new, state.has_news, state.must_empty) = (true, true, false);
    }

    /// Goes on with the [stored](Self::stored) session instead, and gives its next sequence number.
    pub(super) fn resume(&mut self) -> Result<u64> {
        let (stored, next) = self.stored().expect("the caller has seen the stored session");
        if stored.symbol != self.state.session.symbol {
            let (name, symbol) = (stored.name, stored.symbol.as_str());
            let fed = if symbol.is_empty() { "all symbols" } else { symbol };
            return Err(Error::Invalid(format!(
                "the partition has session {name} for {fed}; keep to that, or use another partition"
            )));
        }
        self.begin(stored, next);
        (self.state.is_new, self.state.has_news) = (false, false);
        tracing::info!(session = %stored.name, next, "going on with the session");
        Ok(next)
    }

    /// Has the next block empty the books of the session's day. It forgets the decoder's listings.
    pub(super) fn start_from_nothing(&mut self) {
        (self.state.must_empty, self.state.has_news) = (true, true);
        self.forget_listings();
    }

    pub(super) fn forget_listings(&mut self) {
        self.listings = Listings::of_venue(self.listings.venue.take());
        self.state.instruments.forget_routes();
    }

    #[inline]
    pub(super) fn session(&self) -> &SessionRow {
        &self.state.session
    }

    /// The session, to be journaled in the next block.
    pub(super) fn session_mut(&mut self) -> &mut SessionRow {
        self.state.has_news = true;
        &mut self.state.session
    }

    #[inline]
    pub(super) fn is_new(&self) -> bool {
        self.state.is_new
    }

    #[inline]
    pub(super) fn is_at_limit(&self) -> bool {
        self.summary.messages >= self.limit
    }

    #[inline]
    pub(super) fn set_phase(&mut self, phase: u8) {
        if phase != self.state.session.phase {
            self.session_mut().phase = phase;
        }
    }

    /// Makes the books stale for a while or clears them, unless they are incomplete. It journals any news.
    #[inline]
    pub(super) fn set_behind(&mut self, is_behind: bool) -> Result<()> {
        match (self.state.session.condition(), is_behind) {
            (Condition::Whole, true) => self.session_mut().set_condition(Condition::Behind),
            (Condition::Behind, false) => self.session_mut().set_condition(Condition::Whole),
            _ => {}
        }
        if self.state.has_news && !self.state.is_new { self.publish_progress() } else { Ok(()) }
    }

    /// Makes the books of an unfinished session stale, as the partition has it. This journals no progress, so it may
    /// follow a block that was refused.
    pub(super) fn leave_behind(&mut self) -> Result<()> {
        let State { staleness, tables, instruments, session, written, is_new, .. } =
            &mut self.state;
        let is_complete = written.ended.get() || self.is_finished && !self.has_failed;
        if *is_new || is_complete || written.condition() != Condition::Whole {
            return Ok(());
        }
        *session = *written;
        session.set_condition(Condition::Behind);
        let time = self.writer.time();
        self.writer.set_time(time);
        self.writer.block(|block| {
            staleness.change(block, &instruments.all, Condition::Whole, session)?;
            block.upsert(tables.session, *session)
        })?;
        Ok(())
    }

    /// Gives up the messages from `first` up to and without `next`.
    #[cold]
    pub(super) fn miss(&mut self, first: u64, next: u64) -> Result<()> {
        let last = next - 1;
        if self.state.strict {
            return Err(self.refuse(first, Flaw::Gap { first, last }));
        }
        tracing::warn!(first, last, "a sequence gap cannot be filled, so the books are stale");
        self.summary.miss(first, last);
        self.session_mut().set_condition(Condition::Incomplete);
        self.state.next = next;
        Ok(())
    }

    /// Publishes the decoder's block at its own time. The session then goes on at `next`.
    #[inline]
    pub(super) fn publish(&mut self, next: u64) -> Result<()> {
        let time = self.block.last().map_or(self.writer.time(), |last| last.time);
        self.publish_at(time, next)
    }

    /// Publishes the block of an ITCH message of this `kind`, as [`publish`](Self::publish) does, unless its time lies
    /// alone. `following` gives as much of the next message as has come.
    #[inline]
    pub(super) fn publish_itch<'a>(
        &mut self,
        next: u64,
        kind: Option<u8>,
        following: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Result<()> {
        let time = self.block.last().map_or(self.writer.time(), |last| last.time);
        let published = (!self.state.is_new).then(|| self.writer.time());
        let mut next_time = None;
        let verdict = self.clock.judge(time, published, kind == Some(b'S'), || {
            let midnight = self.state.session.day.get()?.as_nanos();
            next_time = Some(Timestamp::from_nanos(midnight + time_of_day(following()?)? as i64));
            next_time
        });
        if verdict == Verdict::True {
            return self.publish_at(time, next);
        }
        let at = next.saturating_sub(1);
        if self.state.strict && verdict == Verdict::Lone {
            return Err(self.refuse(at, "its time lies far from its neighbours'"));
        }
        self.count_lone_time(at);
        self.publish_at(published.or(next_time).unwrap_or(time), next)
    }

    #[cold]
    fn count_lone_time(&mut self, sequence: u64) {
        self.summary.lone_times += 1;
        self.summary.first_lone_time.get_or_insert_with(|| {
            tracing::warn!(sequence, "a message's time lies far ahead, so it gets a neighbour's");
            format!("message {sequence}")
        });
    }

    #[inline]
    pub(super) fn publish_at(&mut self, time: Timestamp, next: u64) -> Result<()> {
        let rows = self.writer.rows(self.state.staleness.market.instruments);
        let State { instruments, session, .. } = &mut self.state;
        let routed = instruments.route(&self.block, &self.listings.all, session, rows);
        self.block.clear();
        routed.map_err(|error| self.fail(error))?;
        self.state.next = next;
        let Instruments { messages, arrivals, .. } = &self.state.instruments;
        if messages.is_empty() && arrivals.is_empty() && !self.state.has_news {
            self.has_passed_over = true;
            return Ok(());
        }
        let is_raised = time < self.writer.time();
        self.commit(time)?;
        self.summary.times_raised += u64::from(is_raised);
        self.summary.blocks += 1;
        Ok(())
    }

    /// Journals what has changed since the last block, if anything of the session has been published.
    #[cold]
    pub(super) fn publish_progress(&mut self) -> Result<()> {
        if self.state.is_new || !self.state.has_news && !self.has_passed_over {
            return Ok(());
        }
        self.state.instruments.messages.clear();
        self.state.instruments.arrivals.clear();
        self.commit(self.writer.time())
    }

    #[inline]
    fn commit(&mut self, time: Timestamp) -> Result<()> {
        if self.has_failed || self.state.is_new {
            self.check_start(time)?;
        }
        self.writer.set_time(time);
        let counted = (self.summary.messages, self.summary.trades);
        if let Err(error) = self.state.write(&mut self.writer, &mut self.summary) {
            self.retry(error).inspect_err(|_| {
                self.has_failed = true;
                (self.summary.messages, self.summary.trades) = counted;
            })?;
        }
        self.has_passed_over = false;
        if self.state.has_news {
            self.note_news_written();
        }
        Ok(())
    }

    #[cold]
    fn check_start(&mut self, time: Timestamp) -> Result<()> {
        if self.has_failed {
            return Err(Error::Invalid("the feed has failed; make another from its writer".into()));
        }
        if time.as_nanos().saturating_add(TOLERANCE_NS) < self.writer.time().as_nanos() {
            let partition = self.writer.position().partition().into();
            return Err(self.fail(Error::PartitionIsLater { partition }));
        }
        Ok(())
    }

    #[cold]
    fn note_news_written(&mut self) {
        let state = &mut self.state;
        if state.is_new {
            tracing::info!(session = %state.session.name, "the session's first block is published");
        }
        state.written = state.session;
        (state.has_news, state.is_new, state.must_empty) = (false, false, false);
    }

    /// Tries a block again if there is hope. Its messages have been counted.
    #[cold]
    fn retry(&mut self, mut error: deltabus::Error) -> Result<()> {
        let at = self.state.next.saturating_sub(1);
        loop {
            match (&error, self.summary.first_flaw) {
                (_, Some((flaw, _))) if self.state.strict => return Err(self.refuse(at, flaw)),
                (deltabus::Error::TimeAhead { .. }, _) if self.state.is_new => {
                    return Err(Error::FeedInFuture);
                }
                (deltabus::Error::TimeAhead { .. }, _) => {
                    self.count_lone_time(at);
                    let time = self.writer.time();
                    self.writer.set_time(time);
                }
                (deltabus::Error::Journal(cause @ JournalError::DiskUnavailable { .. }), _)
                    if self.patience.as_ref().is_some_and(|waits| waits(cause)) => {}
                _ => return Err(error.into()),
            }
            match self.state.write(&mut self.writer, &mut Summary::default()) {
                Ok(()) => return Ok(()),
                Err(again) => error = again,
            }
        }
    }

    fn refuse(&mut self, sequence: u64, flaw: impl Display) -> Error {
        let (file, location) = ("the feed".into(), format!("message {sequence}"));
        self.fail(Error::Imperfect { file, location, cause: flaw.to_string() })
    }

    /// Publishes nothing more, because of this error.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) -> Error {
        self.has_failed = true;
        error
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed
    }
}

impl State {
    #[inline]
    fn write(&self, writer: &mut Writer, summary: &mut Summary) -> deltabus::Result<()> {
        let Instruments { messages, arrivals, .. } = &self.instruments;
        let published = writer.block(|block| {
            if self.has_news || !arrivals.is_empty() {
                self.write_news(block, summary)?;
            }
            for message in messages {
                match self.session.condition() {
                    Condition::Whole => self.staleness.market.apply(block, message, summary)?,
                    _ => self.staleness.apply(block, message, summary)?,
                }
            }
            if self.strict && summary.first_flaw.is_some() {
                return Err(deltabus::Error::Interrupted);
            }
            let row = SequenceRow { session: self.session.name, next: self.next };
            if self.next > 0 { block.upsert(self.tables.sequence, row) } else { Ok(()) }
        });
        published.map(drop)
    }

    /// Writes what has become of the session, and lists the instruments that arrive.
    #[inline(never)]
    fn write_news(&self, block: &mut OpenBlock<'_>, summary: &mut Summary) -> deltabus::Result<()> {
        let Self { staleness, tables, instruments, session, written, .. } = self;
        let mut before = written.condition();
        if self.is_new || self.must_empty {
            // The books that are stale now stay so, unless they are emptied.
            before = Condition::Whole;
            block.delete_where(tables.stale, |_| true)?;
        }
        for &instrument in instruments.all.iter().take_while(|_| self.must_empty) {
            let row = block.rows(staleness.market.instruments).get(&instrument);
            if row.is_some_and(|row| session.covers(&row) && row.day == session.day) {
                let time = session.day.get().unwrap_or_default();
                let restart = Message::new(time, instrument, Action::Restart);
                staleness.market.apply(block, &restart, summary)?;
                // Its code may now be another stock's. If it is listed again, it gets its own.
                block.modify(staleness.market.instruments, &instrument, |row| row.code = 0)?;
            }
        }
        if before != session.condition() {
            staleness.change(block, &instruments.all, before, session)?;
        }
        if written.name != session.name || self.is_new {
            block.delete(tables.session, &written.name)?;
            block.delete(tables.sequence, &written.name)?;
        }
        block.upsert(tables.session, *session)?;
        for &row in &instruments.arrivals {
            staleness.market.open(block, row, summary)?;
            if session.condition() != Condition::Whole {
                staleness.mark_again(block, row.instrument)?;
            }
        }
        Ok(())
    }
}
