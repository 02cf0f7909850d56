//! MoldUDP64 on one line or two, with re-requests.

use std::time::Instant;

use deltabus::{Bus, Timestamp, Writer};

use super::feed::Feed;
use super::options::FeedOptions;
use super::recovery::{Recovery, Step};
use super::sequenced::{Admission, Sequenced, Stage};
use super::statistics::Line;
use crate::Result;
use crate::file::itch::message::{is_readable_or_empty, likeness};
use crate::live_tables::Condition;
use crate::wire::mold::{END_OF_SESSION, HEADER_BYTES, Header};

/// More than one packet has, which is all that a server answers with.
const MOST_REQUESTED: u64 = 256;
/// No line is out of order by this many messages. If it goes on so far before an earlier packet, that was junk.
const MOST_DISORDER: u64 = 1 << 20;

/// ITCH 5.0 in MoldUDP64 datagrams, from one line or two. The first copy of a message wins.
///
/// Packets that follow a gap are held, and the books are stale until the other line or a re-request fills it. Push each
/// datagram, and call [`tick`](Self::tick) whenever there is none.
///
/// ```
/// use std::time::Instant;
/// use deltabus::{Bus, Timestamp};
/// use deltabus_feeds::{FeedOptions, Line, MoldFeed};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
/// # let packet = |sequence: u8| [&b"SESSION001\0\0\0\0\0\0\0"[..], &[sequence], b"\0\x01\0\x0cS\0\0\0\0\0\0\0\0\0\x01O"].concat();
///
/// let mut options = FeedOptions::default();
/// options.rerequests = true;
/// let mut feed = MoldFeed::new(&bus, bus.writer("feed-0")?, &options)?;
/// feed.push(Line::A, &packet(1), Timestamp::now())?;
/// feed.push(Line::A, &packet(3), Timestamp::now())?;
/// assert!(feed.is_stale());
///
/// let request = feed.tick(Instant::now())?; // for the caller to send
/// assert!(request.is_some());
/// feed.push(Line::Rerequest, &packet(2), Timestamp::now())?;
/// assert_eq!((feed.next_sequence(), feed.is_stale()), (4, false));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type MoldFeed = Feed<Sequenced<MoldUdp64>>;

/// The state of MoldUDP64's lines.
#[expect(missing_debug_implementations, reason = "it has no name outside, and `Feed` prints none")]
pub struct MoldUdp64 {
    /// The sequence number that each of the two lines has reached, once it has been heard.
    reached: [Option<u64>; 2],
    recovery: Recovery,
}

impl MoldFeed {
    /// A feed into the partition of `writer`, which is of `bus`. It goes on with any session that the partition has of
    /// its day, at the very next message.
    ///
    /// # Errors
    /// If an option is out of range or does not suit the session that is resumed, or the tables cannot be declared.
    pub fn new(bus: &Bus, writer: Writer, options: &FeedOptions) -> Result<Self> {
        let lines = MoldUdp64 { reached: [None; 2], recovery: Recovery::new(options) };
        Self::open_session(bus, writer, options, options.hold.saturating_add(1), lines)
    }

    /// Takes a datagram that `arrived` at that time, and publishes every message that is then due. Junk and the packets
    /// of other sessions are counted, and are no error.
    ///
    /// # Errors
    /// [`Error::Imperfect`](crate::Error::Imperfect) if the feed is strict, or if the bus refuses a block or the time
    /// of the session's first.
    #[inline]
    pub fn push(&mut self, line: Line, datagram: &[u8], arrived: Timestamp) -> Result<()> {
        self.counters.line(line).packets.add(1);
        let Some(header) = self.check(datagram) else {
            self.counters.line(line).junk.add(1);
            return Ok(());
        };
        match self.admit(header.session, header.messages() > 0)? {
            Admission::Own => {}
            Admission::Adopted => self.protocol.transport.reached = [None; 2],
            Admission::Foreign => {
                let counters = self.counters.line(line);
                let is_named = header.session.name().is_some();
                if is_named { &counters.foreign } else { &counters.junk }.add(1);
                return Ok(());
            }
        }
        if self.has_ended() {
            return Ok(());
        }
        let Sequenced { transport, sequencer, end, .. } = &mut self.protocol;
        let counters = self.counters.line(line);
        if header.count == END_OF_SESSION && header.sequence < sequencer.next() {
            counters.junk.add(1);
            return Ok(());
        }
        if let Some(reached) = transport.reached.get_mut(line as usize) {
            let farthest = header.end().saturating_add(MOST_DISORDER);
            if header.end() >= sequencer.next()
                && reached.take_if(|reached| *reached > farthest).is_some()
            {
                counters.junk.add(1);
                sequencer.drop_after(farthest);
                end.take_if(|end| *end > farthest);
            }
            counters.gaps.add(reached.is_some_and(|reached| reached < header.sequence).into());
            *reached = Some(header.end()).max(*reached);
            // A duplicate does not show that the feed is up to date.
            self.is_heard |= header.end() > sequencer.next() || header.sequence == sequencer.next();
        }
        if header.count == END_OF_SESSION {
            *end = Some(header.sequence).max(*end);
        }
        let duplicates = sequencer.duplicates;
        sequencer.insert(&header, &datagram[HEADER_BYTES..], arrived.as_nanos() as u64);
        counters.duplicates.add(sequencer.duplicates - duplicates);
        self.drain()?;
        if self.protocol.sequencer.len() > 0 {
            self.wait_behind_gap()?;
        }
        self.settle()
    }

    /// The header of a whole packet of ITCH. Nasdaq's other protocols are told apart until a session is under way.
    #[inline]
    fn check(&self, datagram: &[u8]) -> Option<Header> {
        let is_trusted = self.is_under_way();
        let mut all_readable = true;
        let mut sum = 0;
        let header = Header::of_packet(datagram, |message| {
            all_readable &= is_readable_or_empty(message);
            sum += if is_trusted { 0 } else { likeness(message) };
        })?;
        (all_readable && sum >= 0 && header.sequence > 0).then_some(header)
    }

    /// Keeps the held packets within their limit, and notes whether any line can still fill the gap.
    #[inline(never)]
    fn wait_behind_gap(&mut self) -> Result<()> {
        let most = self.options.hold;
        if self.options.rerequests || self.protocol.snapshot.stage != Stage::Idle {
            self.protocol.sequencer.drop_latest(most);
        } else if self.awaits_snapshot() {
            self.protocol.sequencer.drop_earliest(most);
        }
        while self.protocol.sequencer.len() > most && self.give_up_gap()? {}
        let Sequenced { transport, sequencer, has_gap, .. } = &mut self.protocol;
        *has_gap |= self.publisher.session().condition() == Condition::Behind;
        *has_gap |= transport.reached.iter().flatten().all(|&reached| reached > sequencer.next());
        Ok(())
    }

    /// Goes on after the first gap, and tells whether there was one.
    fn give_up_gap(&mut self) -> Result<bool> {
        let Some((gap, _)) = self.protocol.sequencer.gap() else { return Ok(false) };
        self.miss_until(gap.end)?;
        self.drain().map(|()| true)
    }

    /// Lets time pass: silence makes the books stale, and a gap is asked for or given up. It gives any datagram that is
    /// to be sent to the re-request server. Call it whenever the sockets are empty, and at least once a millisecond
    /// while the feed [has a gap](Self::has_gap).
    ///
    /// # Errors
    /// [`Error::Imperfect`](crate::Error::Imperfect) if a strict feed gives a gap up, or if the bus refuses a block.
    #[inline]
    pub fn tick(&mut self, now: Instant) -> Result<Option<[u8; HEADER_BYTES]>> {
        self.pass_session_time(now)?;
        let mut request = None;
        if self.has_gap() && !self.awaits_snapshot() {
            request = self.recover(now)?;
        } else {
            self.protocol.transport.recovery.rest();
        }
        self.settle().map(|()| request)
    }

    #[inline(never)]
    fn recover(&mut self, now: Instant) -> Result<Option<[u8; HEADER_BYTES]>> {
        let Sequenced { transport, sequencer, heard, has_gap, .. } = &mut self.protocol;
        let Some(((gap, _), session)) = sequencer.gap().zip(*heard) else { return Ok(None) };
        let step = transport.recovery.step(gap.start, *has_gap, now);
        *has_gap |= step != Step::Hope;
        match step {
            Step::Hope | Step::Wait => {}
            Step::Request => {
                self.counters.line(Line::Rerequest).requests.add(1);
                let count = MOST_REQUESTED.min(gap.end - gap.start) as u16;
                return Ok(Some(Header { session, sequence: gap.start, count }.to_bytes()));
            }
            // The books are incomplete now, so no later gap is worth another wait.
            Step::GiveUp => while self.give_up_gap()? {},
        }
        Ok(None)
    }

    /// Whether messages are known to be missing, and are still waited for.
    #[inline]
    pub fn has_gap(&self) -> bool {
        self.protocol.sequencer.gap().is_some() && !self.has_ended()
    }
}
