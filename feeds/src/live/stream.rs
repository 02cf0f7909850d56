//! ITCH and DBN as plain streams of bytes, which have no sequence numbers of their own.

use std::time::Instant;

use deltabus::{Bus, Timestamp, Writer};

use super::feed::Feed;
use super::options::FeedOptions;
use super::publisher::Publisher;
use super::statistics::Line;
use crate::file::databento::events::Events;
use crate::file::databento::pushed::Pushed;
use crate::file::itch::message::{Decoder, is_readable};
use crate::file::{Fault, itch};
use crate::wire::frames::{Frames, size_by_prefix};
use crate::{Error, Result};

/// ITCH 5.0 as a file has it, with each message after two bytes of length, in pieces of any size.
///
/// A stream with a [name](FeedOptions::session) that the partition has is taken to start from its beginning again, and
/// what the partition has of it is passed over. Any other goes on with the books that are there.
///
/// ```
/// use deltabus::{Bus, Timestamp};
/// use deltabus_feeds::{FeedOptions, ItchFeed};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = Bus::open(scratch.path())?;
/// # let add_order = b"\0\x24A\0\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x07B\0\0\0\x64AAPL    \0\x30\xd4\0";
///
/// let mut feed = ItchFeed::new(&bus, bus.writer("feed-0")?, &FeedOptions::default())?;
/// feed.push(add_order, Timestamp::now())?;
/// let book = feed.writer().rows(feed.market().orders).book(0);
/// assert_eq!(book.best_bid().unwrap().price(), 320.into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type ItchFeed = Feed<Stream<Itch>>;

/// Uncompressed DBN from its metadata on, in pieces of any size. A block is published once its events have ended.
///
/// A stream with a [name](FeedOptions::session) that the partition has is taken to start from its beginning again, and
/// what the partition has of it is passed over. Any other goes on with the books that are there.
pub type DbnFeed = Feed<Stream<Dbn>>;

/// The state of a stream in the format `F`.
#[expect(missing_debug_implementations, reason = "it has no name outside, and `Feed` prints none")]
pub struct Stream<F> {
    format: F,
    /// The number of the next block, from 1, and that of the first which the partition lacks.
    next: u64,
    lacking: u64,
}

/// The state of a stream of ITCH.
#[expect(missing_debug_implementations, reason = "it has no name outside, and `Feed` prints none")]
pub struct Itch {
    frames: Frames,
    decoder: Decoder,
    offset: u64,
    /// Whether a message has come with its length. Some tools write zeros instead.
    has_lengths: bool,
}

/// The state of a stream of DBN.
#[expect(missing_debug_implementations, reason = "it has no name outside, and `Feed` prints none")]
pub struct Dbn(Events<Pushed>);

impl<F> Feed<Stream<F>> {
    fn open_stream(bus: &Bus, writer: Writer, options: &FeedOptions, format: F) -> Result<Self> {
        Self::open(bus, writer, options, || Stream { format, next: 1, lacking: 1 })
    }

    fn resume_if_named(&mut self) -> Result<()> {
        let own = self.publisher.session();
        let stored = self.publisher.stored().filter(|_| self.options.session.is_some());
        if stored.is_some_and(|(s, _)| (s.name, s.venue, s.day) == (own.name, own.venue, own.day)) {
            self.protocol.lacking = self.resume()?;
        }
        Ok(())
    }

    /// Has the decoder's block published with the next sequence number, unless the partition has it, and tells which.
    #[inline]
    fn take_block(
        &mut self,
        publish: impl FnOnce(&mut Publisher, u64) -> Result<()>,
    ) -> Result<bool> {
        let Stream { next, lacking, .. } = &mut self.protocol;
        *next += 1;
        if *next <= *lacking {
            let counted = self.publisher.block.drain(..).filter(|message| message.is_counted());
            self.publisher.summary.already_applied += counted.count() as u64;
            return Ok(false);
        }
        publish(&mut self.publisher, if self.options.session.is_some() { *next } else { 0 })?;
        Ok(true)
    }

    #[inline]
    fn finish_push(&mut self, has_published: bool, arrived: Timestamp) -> Result<()> {
        if has_published {
            self.counters.published(arrived);
        }
        self.counters.line(Line::A).packets.add(1);
        self.is_heard = true;
        self.mark_books(self.protocol.next < self.protocol.lacking && self.is_stale())
    }

    #[cold]
    fn malformed(&mut self, fault: Fault) -> Error {
        self.counters.line(Line::A).junk.add(1);
        self.publisher.fail(fault.in_file("the stream"))
    }

    /// Lets time pass, so that silence makes the books stale. A stream that has no heartbeats needs no ticks.
    ///
    /// # Errors
    /// If the bus refuses the block that marks the books.
    pub fn tick(&mut self, now: Instant) -> Result<()> {
        self.pass_time(now)?;
        self.mark_books(self.protocol.next < self.protocol.lacking && self.is_stale())
    }
}

impl ItchFeed {
    /// A feed into the partition of `writer`, which is of `bus`.
    ///
    /// # Errors
    /// If an option is out of range or does not suit the stream that is resumed, or the tables cannot be declared.
    pub fn new(bus: &Bus, writer: Writer, options: &FeedOptions) -> Result<Self> {
        let (frames, decoder) = (Frames::new(), Decoder::new(0, 0));
        let format = Itch { frames, decoder, offset: 0, has_lengths: false };
        let mut feed = Self::open_stream(bus, writer, options, format)?;
        feed.date_session()?;
        feed.resume_if_named()?;
        feed.protocol.format.decoder = feed.informed_decoder();
        Ok(feed)
    }

    /// Publishes each message that ends in these bytes, and keeps the start of the next. They `arrived` at that time.
    ///
    /// # Errors
    /// [`Error::Malformed`] with the byte if the stream is not ITCH 5.0, [`Error::Imperfect`] if the feed is strict,
    /// or if the bus refuses a block or the first block's time. The messages before stay.
    pub fn push(&mut self, mut bytes: &[u8], arrived: Timestamp) -> Result<()> {
        let mut has_published = false;
        while !self.has_ended() {
            let Itch { frames, decoder, offset, has_lengths } = &mut self.protocol.format;
            let size = |start: &[u8]| match size_by_prefix(start)? {
                2 if !*has_lengths => Some(2 + itch::length(*start.first_chunk()?).unwrap_or(1)),
                size => Some(size),
            };
            let Some(frame) = frames.next(&mut bytes, size) else { break };
            let (origin, message) = (*offset, &frame[2..]);
            *offset += frame.len() as u64;
            *has_lengths |= frame[..2] != [0, 0];
            // A length of zero ends a session, and another may follow.
            if message.is_empty() {
                continue;
            }
            if !is_readable(message) || itch::length([frame[0], frame[1], frame[2]]).is_none() {
                let (kind, length) = (message[0].escape_ascii(), message.len());
                let cause = format!("no ITCH 5.0 message has type '{kind}' and length {length}");
                return Err(self.malformed(Fault::at_byte(origin, cause)));
            }
            decoder.decode(
                message,
                origin,
                &mut self.publisher.block,
                &mut self.publisher.listings,
            );
            if self.protocol.next >= self.protocol.lacking {
                self.publisher.set_phase(decoder.phase());
            }
            let kind = Some(message[0]);
            has_published |= self.take_block(|publisher, next| {
                publisher.publish_itch(next, kind, || bytes.get(2..))
            })?;
        }
        self.finish_push(has_published, arrived)
    }

    /// Says that no more bytes will come.
    ///
    /// # Errors
    /// [`Error::Malformed`] if the stream has ended inside a message.
    pub fn finish(&mut self) -> Result<()> {
        let Itch { frames, offset, .. } = &self.protocol.format;
        let fault =
            frames.is_inside_frame().then(|| Fault::at_byte(*offset, "it ends inside a message"));
        self.publisher.is_finished = !self.has_ended();
        fault.map_or(Ok(()), |fault| Err(self.malformed(fault)))
    }
}

impl DbnFeed {
    /// A feed into the partition of `writer`, which is of `bus`.
    ///
    /// # Errors
    /// If an option is out of range or does not suit the stream that is resumed, or the tables cannot be declared.
    pub fn new(bus: &Bus, writer: Writer, options: &FeedOptions) -> Result<Self> {
        let mut events = Events::new(Pushed::new());
        events.begin_block();
        let mut feed = Self::open_stream(bus, writer, options, Dbn(events))?;
        feed.resume_if_named()?;
        Ok(feed)
    }

    /// Publishes each block that ends in these bytes, and keeps the rest. They `arrived` at that time.
    ///
    /// # Errors
    /// [`Error::Malformed`] with the byte if the stream is not DBN of a known schema, [`Error::Imperfect`] if the feed
    /// is strict, or if the bus refuses a block or the first block's time. The blocks before stay.
    pub fn push(&mut self, mut bytes: &[u8], arrived: Timestamp) -> Result<()> {
        let mut has_published = false;
        while !self.has_ended() {
            let Dbn(events) = &mut self.protocol.format;
            match events.extend_block(&mut self.publisher.block, &mut self.publisher.listings) {
                Ok(true) => {
                    events.begin_block();
                    has_published |= self.take_block(Publisher::publish)?;
                }
                Ok(false) if bytes.is_empty() => break,
                Ok(false) => events.records.take(&mut bytes).map_err(|f| self.malformed(f))?,
                Err(fault) => return Err(self.malformed(fault)),
            }
        }
        self.finish_push(has_published, arrived)
    }

    /// Says that no more bytes will come, and publishes the events that are still open.
    ///
    /// # Errors
    /// [`Error::Malformed`] if the stream has ended inside a record, or if the bus refuses the block.
    pub fn finish(&mut self) -> Result<()> {
        if self.has_ended() {
            return Ok(());
        }
        self.protocol.format.0.records.check_end().map_err(|fault| self.malformed(fault))?;
        self.protocol.format.0.begin_block();
        self.publisher.is_finished = true;
        if self.publisher.block.is_empty() {
            Ok(())
        } else {
            self.take_block(Publisher::publish).map(drop)
        }
    }
}
