//! ITCH in a session with sequence numbers, whether MoldUDP64 or SoupBinTCP carries it.

use std::time::Instant;

use bytemuck::Zeroable;
use deltabus::{Bus, Timestamp, Writer};

use super::feed::Feed;
use super::options::FeedOptions;
use crate::file::itch::message::Decoder;
use crate::live_tables::Condition;
use crate::wire::Sequencer;
use crate::wire::frames::Frames;
use crate::{Result, Session};

/// The state of a session that the transport `T` carries.
#[expect(missing_debug_implementations, reason = "it has no name outside, and `Feed` prints none")]
pub struct Sequenced<T> {
    pub(super) transport: T,
    pub(super) decoder: Decoder,
    pub(super) sequencer: Sequencer,
    /// The session's name as it is padded on the wire, once it has been heard.
    pub(super) heard: Option<Session>,
    /// Whether the partition has a session of an earlier day, and only the source's name for its own can tell if that goes on.
    pub(super) awaits_name: bool,
    /// The sequence number after the session's last message, once it has ended at the source.
    pub(super) end: Option<u64>,
    /// Whether a gap has lasted for long enough to make the books stale.
    pub(super) has_gap: bool,
    pub(super) snapshot: Snapshot,
    /// The first tick since a snapshot came to be wanted, and whether that has been waited for long enough.
    started: Option<Instant>,
    is_snapshot_overdue: bool,
    /// Whether the log has told of another session.
    has_met_foreign: bool,
}

/// The GLIMPSE snapshot that is being fetched, if any is.
pub(super) struct Snapshot {
    pub(super) stage: Stage,
    pub(super) frames: Frames,
    /// The two latest times of its messages, the latest last.
    pub(super) times: [Timestamp; 2],
    /// The first look at the clock since it was asked for or last had a message.
    pub(super) progress_at: Option<Instant>,
    /// How many have broken off.
    pub(super) breaks: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Idle,
    /// From the login on, live messages wait, so that the snapshot is no older than the books.
    Asked,
    Loading,
}

/// What a packet's session is to the feed.
#[derive(PartialEq, Eq)]
pub(super) enum Admission {
    Own,
    /// It has just become the feed's, in the place of any other.
    Adopted,
    Foreign,
}

impl<T> Feed<Sequenced<T>> {
    /// Opens a feed that may hold `reserved` packets.
    pub(super) fn open_session(
        bus: &Bus,
        writer: Writer,
        options: &FeedOptions,
        reserved: usize,
        transport: T,
    ) -> Result<Self> {
        let mut feed = Self::open(bus, writer, options, || Sequenced {
            transport,
            decoder: Decoder::new(0, 0),
            sequencer: Sequencer::new(1, reserved),
            heard: None,
            awaits_name: false,
            end: None,
            has_gap: false,
            snapshot: Snapshot {
                stage: Stage::Idle,
                frames: Frames::new(),
                times: Default::default(),
                progress_at: None,
                breaks: 0,
            },
            started: None,
            is_snapshot_overdue: false,
            has_met_foreign: false,
        })?;
        feed.date_session()?;
        let own = *feed.publisher.session();
        let name = options.session.as_ref().and_then(Session::name);
        let of_day = feed.publisher.stored().is_some_and(|(stored, _)| stored.day == own.day);
        if (of_day || name.is_some()) && feed.has_stored(name) {
            feed.resume_session()?;
        } else {
            feed.publisher.begin(own, 1);
            feed.start_from_nothing();
            feed.protocol.awaits_name =
                name.is_none() && feed.has_stored(None) && !feed.has_stored(Some(""));
        }
        Ok(feed)
    }

    /// Whether the partition has a session that the options allow, and that has this `name` if there is one.
    fn has_stored(&self, name: Option<&str>) -> bool {
        let own = self.publisher.session();
        self.publisher.stored().is_some_and(|(stored, _)| {
            stored.venue == own.venue
                && stored.day.get().is_some()
                && (stored.day == own.day || self.options.date.is_none())
                && name.is_none_or(|name| name == stored.name.as_str())
        })
    }

    fn resume_session(&mut self) -> Result<()> {
        let next = self.resume()?;
        self.protocol.sequencer.seek(next);
        self.protocol.decoder = self.informed_decoder();
        self.protocol.decoder.resume(self.publisher.session().phase);
        if self.has_ended() {
            tracing::info!("the partition has the whole session; name another to feed that");
        }
        Ok(())
    }

    /// Has the next message meet empty books.
    pub(super) fn start_from_nothing(&mut self) {
        self.publisher.start_from_nothing();
        self.protocol.decoder = self.new_decoder();
    }

    /// Judges the session of a packet. Until a message has come, any packet may pass for a heartbeat, so one that
    /// `has_messages` may still take over.
    #[inline]
    pub(super) fn admit(&mut self, session: Session, has_messages: bool) -> Result<Admission> {
        if self.protocol.heard == Some(session) {
            return Ok(Admission::Own);
        }
        self.admit_other(session, has_messages)
    }

    #[cold]
    fn admit_other(&mut self, session: Session, has_messages: bool) -> Result<Admission> {
        let Some(name) = session.name() else { return Ok(Admission::Foreign) };
        let own = self.publisher.session().name;
        if name == own.as_str() {
            self.protocol.heard = Some(session);
            return Ok(Admission::Own);
        }
        let is_unnamed = own.as_str().is_empty() && self.protocol.heard.is_none();
        let is_in_doubt = !self.is_under_way() && !self.protocol.sequencer.has_messages();
        if self.options.session.is_some() || !(is_unnamed || is_in_doubt && has_messages) {
            if !std::mem::replace(&mut self.protocol.has_met_foreign, true) {
                tracing::warn!(%own, other = name, "another session is heard, and is ignored");
            }
            return Ok(Admission::Foreign);
        }
        self.protocol.sequencer.drop_earliest(0);
        (self.protocol.heard, self.protocol.end) = (Some(session), None);
        if std::mem::take(&mut self.protocol.awaits_name) {
            self.hope_for_snapshot();
        }
        let is_blank = self.publisher.is_new() && self.protocol.snapshot.stage == Stage::Idle;
        if is_blank && self.has_stored(Some(name)) {
            return self.resume_session().map(|()| Admission::Adopted);
        } else if is_blank {
            self.protocol.sequencer.seek(1);
            self.publisher.session_mut().ended = false.into();
        }
        // A snapshot would journal the name of a heartbeat that may be a stranger's.
        self.publisher.session_mut().name = if has_messages { name } else { "" }.parse()?;
        Ok(Admission::Adopted)
    }

    /// Whether the partition has the session under its name. A snapshot alone does not give it one.
    #[inline]
    pub(super) fn is_under_way(&self) -> bool {
        !self.publisher.is_new() && self.publisher.session().name != Zeroable::zeroed()
    }

    /// Prepares for the messages that are due. If those start the session, they replace any snapshot that broke off.
    #[inline]
    pub(super) fn expect_messages(&mut self) {
        if self.protocol.sequencer.next() == 1
            && self.publisher.session().condition() == Condition::Incomplete
        {
            self.start_from_nothing();
            self.publisher.session_mut().set_condition(Condition::Behind);
        }
    }

    /// Publishes the held messages that are due, unless a snapshot is being fetched. Their origins are their times of
    /// arrival.
    #[inline]
    pub(super) fn drain(&mut self) -> Result<()> {
        if self.protocol.snapshot.stage != Stage::Idle || !self.protocol.sequencer.is_ready() {
            return Ok(());
        }
        if self.options.strict && self.next_sequence() > 1 && self.awaits_snapshot() {
            return Ok(());
        }
        self.expect_messages();
        if !self.is_under_way()
            && let Some(name) = self.protocol.heard.as_ref().and_then(Session::name)
        {
            self.publisher.session_mut().name = name.parse()?;
        }
        let mut packet = None;
        while !self.has_ended()
            && let Some((message, origin)) = self.protocol.sequencer.next_message()
        {
            let arrived = Timestamp::from_nanos(origin as i64);
            if let Some(earlier) = packet.replace(arrived).filter(|&earlier| earlier != arrived) {
                self.counters.published(earlier);
            }
            let Self { publisher, .. } = self;
            self.protocol.decoder.decode_or_skip(
                message,
                0,
                &mut publisher.block,
                &mut publisher.listings,
            );
            let kind = message.first().copied();
            let Sequenced { decoder, sequencer, .. } = &mut self.protocol;
            publisher.set_phase(decoder.phase());
            publisher.publish_itch(sequencer.next(), kind, || sequencer.peek())?;
        }
        packet.into_iter().for_each(|arrived| self.counters.published(arrived));
        Ok(())
    }

    /// Gives up the messages before `next`.
    #[cold]
    pub(super) fn miss_until(&mut self, next: u64) -> Result<()> {
        let first = self.protocol.sequencer.next();
        self.publisher.miss(first, next)?;
        self.counters.missed.add(next - first);
        self.protocol.sequencer.seek(next);
        self.hope_for_snapshot();
        Ok(())
    }

    /// Begins the wait for a snapshot anew.
    pub(super) fn hope_for_snapshot(&mut self) {
        (self.protocol.started, self.protocol.is_snapshot_overdue) = (None, false);
    }

    /// Brings the books' flags up to date, and ends the session if that is complete.
    #[inline]
    pub(super) fn settle(&mut self) -> Result<()> {
        let may_be_mended =
            self.wants_snapshot() && !self.publisher.is_new() && !self.protocol.is_snapshot_overdue;
        let Sequenced { sequencer, end, has_gap, snapshot, .. } = &mut self.protocol;
        let is_paused = snapshot.stage != Stage::Idle;
        *has_gap &= sequencer.gap().is_some();
        if end.is_some_and(|end| sequencer.next() >= end)
            && !(is_paused || may_be_mended)
            && !self.publisher.session().ended.get()
        {
            let session = self.publisher.session_mut();
            session.ended = true.into();
            tracing::info!(session = %session.name, "the session has ended");
        }
        self.mark_books(self.protocol.has_gap || is_paused)
    }

    #[inline]
    pub(super) fn pass_session_time(&mut self, now: Instant) -> Result<()> {
        let waited = now.saturating_duration_since(*self.protocol.started.get_or_insert(now));
        self.protocol.is_snapshot_overdue = waited >= self.options.gap_timeout();
        self.pass_time(now)
    }

    /// Whether the caller should connect to the snapshot server now: the options have
    /// [`snapshots`](crate::FeedOptions::snapshots), and the session is new or has a gap that cannot be filled. With no
    /// [`date`](crate::FeedOptions::date) and a partition that has an earlier day, it must be heard before it counts as new.
    #[inline]
    pub fn wants_snapshot(&self) -> bool {
        let is_incomplete = self.publisher.session().condition() == Condition::Incomplete;
        self.options.snapshots
            && self.protocol.snapshot.stage == Stage::Idle
            && (self.publisher.is_new() && !self.protocol.awaits_name || is_incomplete)
            && !self.has_ended()
    }

    /// Whether a snapshot is being fetched, or there is still hope for a first one. A strict feed waits for any, since a
    /// live message may be about an order that its books lack.
    pub(crate) fn awaits_snapshot(&self) -> bool {
        let Sequenced { snapshot, is_snapshot_overdue, .. } = &self.protocol;
        snapshot.stage != Stage::Idle
            || self.wants_snapshot()
                && (self.next_sequence() == 1 || self.options.strict)
                && !is_snapshot_overdue
    }

    /// The sequence number of the first message that the partition lacks.
    pub fn next_sequence(&self) -> u64 {
        self.protocol.sequencer.next()
    }
}
