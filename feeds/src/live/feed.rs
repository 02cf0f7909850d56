//! What every live feed has, whatever its protocol.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use deltabus::{Bus, JournalError, Timestamp, Worker, Writer};

use super::options::FeedOptions;
use super::publisher::Publisher;
use super::statistics::{Counters, Line, Statistics};
use crate::file::itch::message::Decoder;
use crate::file::itch::{VENUE, market_code};
use crate::live_tables::{Condition, SessionRow};
use crate::{Date, Market, Result, Summary};

/// How far the journaled sequence number may lag while only messages of other symbols come.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Market data that is pushed into one partition: a [`MoldFeed`](crate::MoldFeed), a [`SoupFeed`](crate::SoupFeed), an
/// [`ItchFeed`](crate::ItchFeed) or a [`DbnFeed`](crate::DbnFeed).
///
/// A push publishes its changes before it returns, on the caller's thread, and does no I/O. It allocates only for what
/// it meets for the first time, such as an instrument, and when a table grows. Blocks and their commit times are those
/// that a file with the same messages gives.
///
/// Once the bus has refused a block, the feed publishes no more. Make another from [its writer](Self::into_writer),
/// which goes on with that message.
pub struct Feed<P> {
    /// It is dropped first, so that it stores the last statistics while the partition is still this writer's.
    reporter: Worker,
    pub(super) counters: Arc<Counters>,
    pub(super) publisher: Publisher,
    pub(super) options: FeedOptions,
    /// Whether the source has been heard since the last tick, and at which tick it last had.
    pub(super) is_heard: bool,
    heard_at: Option<Instant>,
    is_silent: bool,
    progress_at: Option<Instant>,
    pub(super) protocol: P,
}

impl<P> Feed<P> {
    /// A feed whose session is new and has no day.
    pub(super) fn open(
        bus: &Bus,
        writer: Writer,
        options: &FeedOptions,
        protocol: impl FnOnce() -> P,
    ) -> Result<Self> {
        let mut publisher = Publisher::new(bus, writer, options)?;
        let mut session = SessionRow::zeroed();
        session.name = options.session.as_ref().and_then(|s| s.name()).unwrap_or("").parse()?;
        session.venue = options.venue.as_deref().unwrap_or("").parse()?;
        session.symbol = options.symbol.as_deref().unwrap_or("").parse()?;
        publisher.begin(session, 0);
        let counters = Arc::<Counters>::default();
        Ok(Self {
            reporter: counters.report(bus, publisher.writer.position())?,
            counters,
            publisher,
            options: options.clone(),
            is_heard: false,
            heard_at: None,
            is_silent: false,
            progress_at: None,
            protocol: protocol(),
        })
    }

    /// Gives the new session ITCH's venue and day.
    pub(super) fn date_session(&mut self) -> Result<()> {
        let midnight_ns = self.options.date.unwrap_or_else(Date::today).midnight_ns();
        let session = self.publisher.session_mut();
        session.day = Some(Timestamp::from_nanos(midnight_ns)).into();
        session.venue = self.options.venue.as_deref().unwrap_or(VENUE).parse()?;
        Ok(())
    }

    /// A decoder of ITCH for the session's day.
    pub(super) fn new_decoder(&self) -> Decoder {
        let midnight = self.publisher.session().day.get().unwrap_or_default();
        Decoder::new(midnight.as_nanos(), market_code(self.options.venue.as_deref()))
    }

    /// A decoder that knows the stocks which the partition has of the session's day.
    pub(super) fn informed_decoder(&mut self) -> Decoder {
        let mut decoder = self.new_decoder();
        self.publisher.forget_listings();
        let (session, market) = (*self.publisher.session(), self.market());
        let Publisher { writer, listings, .. } = &mut self.publisher;
        for row in writer.rows(market.instruments).iter() {
            if session.covers(&row) && row.day == session.day && row.code != 0 {
                decoder.recall(row.code as u16, row.symbol.as_str(), listings);
            }
        }
        decoder
    }

    /// Goes on with the stored session, and gives its next sequence number. Books that were left stale stay so until
    /// the source is heard.
    pub(super) fn resume(&mut self) -> Result<u64> {
        let next = self.publisher.resume()?;
        self.is_silent = self.publisher.session().condition() == Condition::Behind;
        Ok(next)
    }

    /// Keeps the books stale until the source is heard again.
    pub(super) fn lose_source(&mut self) {
        (self.is_heard, self.is_silent) = (false, true);
    }

    /// Sets the books' flags. `lacks_messages` if some are known to be missing.
    #[inline]
    pub(super) fn mark_books(&mut self, lacks_messages: bool) -> Result<()> {
        self.is_silent &= !self.is_heard;
        let has_ended = self.publisher.session().ended.get();
        self.publisher.set_behind((lacks_messages || self.is_silent) && !has_ended)?;
        self.counters.set_stale(self.is_stale());
        Ok(())
    }

    /// Looks for silence, and journals the sequence number if that has moved without a block.
    #[inline]
    pub(super) fn pass_time(&mut self, now: Instant) -> Result<()> {
        if std::mem::take(&mut self.is_heard) {
            (self.heard_at, self.is_silent) = (Some(now), false);
        }
        let silence = now.saturating_duration_since(*self.heard_at.get_or_insert(now));
        let heartbeat = self.options.heartbeat;
        if !self.is_silent && silence > heartbeat.saturating_add(heartbeat / 2) && !self.has_ended()
        {
            self.is_silent = true;
            tracing::warn!(?silence, "the source is silent, so its books are stale");
        }
        if now.saturating_duration_since(*self.progress_at.get_or_insert(now)) >= PROGRESS_INTERVAL
        {
            self.progress_at = Some(now);
            self.publisher.writer.check_writable()?;
            self.publisher.publish_progress()?;
        }
        Ok(())
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Has a block that the disk refuses tried again, for as long as `waits` says so.
    pub(crate) fn wait_for_disk(
        &mut self,
        waits: impl Fn(&JournalError) -> bool + Send + Sync + 'static,
    ) {
        self.publisher.patience = Some(Arc::new(waits));
    }

    /// Whether it will publish nothing more, because the session is complete or the limit is reached.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.publisher.session().ended.get() || self.publisher.is_at_limit()
    }

    /// Whether all of its books are stale, because of a gap, silence or a snapshot that is under way.
    pub fn is_stale(&self) -> bool {
        self.publisher.session().condition() != Condition::Whole
    }

    /// The writer, whose rows have every message that was published.
    pub fn writer(&self) -> &Writer {
        &self.publisher.writer
    }

    /// The handles of the tables that it writes.
    pub fn market(&self) -> Market {
        self.publisher.market()
    }

    /// What has been applied, skipped and missed.
    pub fn summary(&self) -> &Summary {
        &self.publisher.summary
    }

    /// What has been counted on each line. [`Statistics::of`] gives it to other processes.
    pub fn statistics(&self) -> Statistics {
        self.counters.read()
    }

    /// Adds to the packets that were dropped before they could be pushed, as the caller's network stack counts them.
    pub fn count_drops(&mut self, line: Line, packets: u64) {
        self.counters.line(line).drops.add(packets);
    }

    /// Gives the writer back, with the partition still open. Its [time is set](Writer::set_time) to the last message's.
    pub fn into_writer(self) -> Writer {
        drop(self.reporter);
        self.publisher.into_writer()
    }

    /// Closes the partition, and waits until all is durable. The books now fall behind, so it leaves them stale, unless
    /// the session has ended or the stream was finished. So does a feed that is dropped. One that resumes the session
    /// clears them.
    ///
    /// # Errors
    /// If the last blocks cannot be written or synced.
    pub fn close(mut self) -> Result<()> {
        let has_failed = self.publisher.has_failed();
        let published = if has_failed { Ok(()) } else { self.publisher.publish_progress() };
        let marked = self.publisher.leave_behind();
        self.counters.set_stale(self.is_stale());
        self.into_writer().close()?;
        published.and(marked)
    }
}

impl<P> fmt::Debug for Feed<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed")
            .field("position", &self.writer().position())
            .field("session", &self.publisher.session().name)
            .finish_non_exhaustive()
    }
}
