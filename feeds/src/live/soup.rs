//! A SoupBinTCP client of ITCH.

use std::time::Instant;

use deltabus::{Bus, Timestamp, Writer};

use super::feed::Feed;
use super::options::FeedOptions;
use super::sequenced::{Admission, Sequenced, Stage};
use super::statistics::Line;
use crate::file::itch::message::is_readable_or_empty;
use crate::wire::frames::{Frames, size_by_prefix};
use crate::wire::soup::{CLIENT_HEARTBEAT, LOGIN_BYTES, LOGOUT, Packet};
use crate::{Credentials, Error, Result, Session};

/// ITCH 5.0 from a SoupBinTCP server, in pieces of any size.
///
/// On each new connection send the [`login`](Self::login), and push all that comes back. Send a
/// [`HEARTBEAT`](Self::HEARTBEAT) every second, and call [`tick`](Self::tick) whenever nothing has come.
pub type SoupFeed = Feed<Sequenced<SoupBinTcp>>;

/// The state of a SoupBinTCP connection.
#[expect(missing_debug_implementations, reason = "it has no name outside, and `Feed` prints none")]
pub struct SoupBinTcp {
    frames: Frames,
    /// The sequence number of the connection's next message, once the login is accepted.
    sequence: Option<u64>,
}

impl SoupFeed {
    /// The packet that keeps a connection alive, also one to a snapshot server.
    pub const HEARTBEAT: &[u8] = CLIENT_HEARTBEAT;
    /// The packet that ends a connection.
    pub const LOGOUT: &[u8] = LOGOUT;

    /// A feed into the partition of `writer`, which is of `bus`. It goes on with any session that the partition has of
    /// its day, at the very next message.
    ///
    /// # Errors
    /// If an option is out of range or does not suit the session that is resumed, or the tables cannot be declared.
    pub fn new(bus: &Bus, writer: Writer, options: &FeedOptions) -> Result<Self> {
        let connection = SoupBinTcp { frames: Frames::new(), sequence: None };
        Self::open_session(bus, writer, options, 0, connection)
    }

    /// Gives the packet to send first on a new connection. It asks for the first message that the partition lacks.
    pub fn login(&mut self, credentials: &Credentials) -> [u8; LOGIN_BYTES] {
        self.counters.line(Line::A).requests.add(1);
        self.forget_connection();
        let session = self.publisher.session().name.as_str().parse().unwrap_or(Session::BLANK);
        credentials.login(session, self.next_sequence())
    }

    fn forget_connection(&mut self) {
        self.protocol.transport.frames.clear();
        self.protocol.transport.sequence = None;
    }

    /// Whether the server has accepted the last login.
    pub fn is_logged_in(&self) -> bool {
        self.protocol.transport.sequence.is_some()
    }

    /// Says that the connection is lost. The books are stale until another has been accepted.
    ///
    /// # Errors
    /// If the bus refuses the block that marks the books.
    pub fn disconnect(&mut self) -> Result<()> {
        self.forget_connection();
        self.lose_source();
        self.settle()
    }

    /// Publishes each message that ends in these bytes, and keeps the start of the next. They `arrived` at that time.
    ///
    /// # Errors
    /// [`Error::LoginRejected`], or [`Error::Protocol`] if the server breaks the protocol, has another session, or
    /// turns out to have a new one that [wants a snapshot](Self::wants_snapshot). The caller may then connect again.
    /// Also while a snapshot is being fetched, [`Error::Imperfect`] if the feed is
    /// strict, or if the bus refuses a block or the time of the session's first.
    pub fn push(&mut self, mut bytes: &[u8], arrived: Timestamp) -> Result<()> {
        if self.protocol.snapshot.stage != Stage::Idle {
            return Err(Error::Invalid("live bytes must wait until the snapshot is loaded".into()));
        }
        let blocks = self.summary().blocks;
        while !bytes.is_empty() && !self.has_ended() && self.protocol.end.is_none() {
            self.take_packet(&mut bytes)?;
        }
        if self.summary().blocks > blocks {
            self.counters.published(arrived);
        }
        self.is_heard |= self.is_logged_in();
        self.settle()
    }

    #[inline]
    fn take_packet(&mut self, bytes: &mut &[u8]) -> Result<()> {
        if self.is_logged_in() {
            self.expect_messages();
        }
        let Sequenced { transport, decoder, sequencer, end, .. } = &mut self.protocol;
        let Some(frame) = transport.frames.next(bytes, size_by_prefix) else { return Ok(()) };
        let line = self.counters.line(Line::A);
        line.packets.add(1);
        match (Packet::of(frame), &mut transport.sequence) {
            (Some(Packet::Message(message)), Some(sequence)) => {
                *sequence += 1;
                let next = *sequence;
                if next <= sequencer.next() {
                    line.duplicates.add(1);
                } else if is_readable_or_empty(message) {
                    let publisher = &mut self.publisher;
                    decoder.decode_or_skip(
                        message,
                        0,
                        &mut publisher.block,
                        &mut publisher.listings,
                    );
                    sequencer.seek(next);
                    publisher.set_phase(decoder.phase());
                    let following = || bytes.get(2..)?.strip_prefix(b"S");
                    publisher.publish_itch(next, message.first().copied(), following)?;
                } else {
                    line.junk.add(1);
                    self.miss_until(next)?;
                }
            }
            (Some(Packet::Idle), _) => {}
            (Some(Packet::EndOfSession), Some(sequence)) => *end = Some(*sequence),
            (Some(Packet::Accepted { session, sequence }), None) => {
                self.start(session, sequence)?;
            }
            (Some(Packet::Rejected(cause)), None) => return Err(Error::LoginRejected { cause }),
            _ => {
                line.junk.add(1);
                self.disconnect()?;
                return Err(Error::Protocol { cause: "this is not SoupBinTCP" });
            }
        }
        Ok(())
    }

    /// Takes note that the server starts at this sequence number. It has no earlier ones, or it would have sent those.
    #[cold]
    fn start(&mut self, session: Session, sequence: u64) -> Result<()> {
        let was_only_for_name = self.protocol.awaits_name;
        if self.admit(session, true)? == Admission::Foreign {
            self.counters.line(Line::A).foreign.add(1);
            return Err(Error::Protocol { cause: "the server has another session than the feed" });
        }
        if was_only_for_name && self.wants_snapshot() {
            return Err(Error::Protocol {
                cause: "the server has a new session, whose snapshot comes first",
            });
        }
        self.protocol.transport.sequence = Some(sequence);
        if sequence > self.next_sequence() && !self.has_ended() {
            self.counters.line(Line::A).gaps.add(1);
            self.miss_until(sequence)?;
        }
        Ok(())
    }

    /// Lets time pass, so that silence makes the books stale.
    ///
    /// # Errors
    /// If the bus refuses the block that marks the books.
    pub fn tick(&mut self, now: Instant) -> Result<()> {
        self.pass_session_time(now)?;
        self.settle()
    }
}
