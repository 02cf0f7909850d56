//! Puts the MoldUDP64 packets of a capture in order, each message once.
//!
//! A packet is a session's name, the sequence number of its first message, a count, and that many
//! messages with their lengths. Nasdaq sends each packet on two lines, so one that comes early is
//! held for a while, in case the other line fills the gap before it.

use std::collections::{BTreeMap, HashSet};

use super::capture::{Capture, Datagram};
use super::message::{Decoder, can_have, number};
use crate::file::content::Bytes;
use crate::file::listings::Listings;
use crate::file::parser::{Fault, Parser};
use crate::{Date, Message};

const HEADER_BYTES: usize = 20;
const END_OF_SESSION: u64 = 0xffff;
/// A gap is final once this many packets have come after it.
const MAX_HELD: usize = 4_096;

type Session = [u8; 10];

struct Packet {
    datagram: Datagram,
    session: Session,
    /// The sequence number of the next message in it, and of the one after its last.
    sequence: u64,
    end: u64,
    /// Where that next message's length is.
    at: usize,
}

impl Packet {
    /// None if the datagram is not exactly a packet of ITCH messages.
    fn of(datagram: Datagram) -> Option<Self> {
        let (header, mut rest) = datagram.payload.split_at_checked(HEADER_BYTES)?;
        let session = *header.first_chunk()?;
        let sequence = number(&header[10..18]);
        let count = number(&header[18..]) % END_OF_SESSION;
        for _ in 0..count {
            let length = number(rest.split_off(..2)?) as usize;
            rest.split_off(..length)?.first().filter(|&&kind| can_have(kind, length))?;
        }
        let end = sequence.checked_add(count)?;
        let is_whole = rest.is_empty();
        is_whole.then_some(Self { datagram, session, sequence, end, at: HEADER_BYTES })
    }

    fn take_message(&mut self) -> &[u8] {
        let start = self.at + 2;
        let payload = &self.datagram.payload;
        self.at = start + number(&payload[self.at..start]) as usize;
        self.sequence += 1;
        &payload[start..self.at]
    }
}

pub(crate) struct Mold {
    capture: Capture,
    decoder: Decoder,
    /// The day of the session, and whether the user gave it.
    date: Option<Date>,
    is_date_given: bool,
    session: Session,
    earlier_sessions: HashSet<Session>,
    /// The sequence number that is due.
    next: u64,
    current: Option<Packet>,
    held: BTreeMap<u64, Packet>,
    /// What comes once no packet is held: another session, the end of the file or a fault.
    after: Option<Result<Option<Packet>, Fault>>,
    duplicates: u64,
    others: u64,
}

impl Mold {
    /// The day is the one `given`, or that of the capture, or the one `named`.
    pub(crate) fn new(
        bytes: Bytes,
        given: Option<Date>,
        named: Option<Date>,
    ) -> Result<Self, Fault> {
        let mut mold = Self {
            capture: Capture::new(bytes)?,
            decoder: Decoder::new(0),
            date: given.or(named),
            is_date_given: given.is_some(),
            session: Session::default(),
            earlier_sessions: HashSet::new(),
            next: 0,
            current: None,
            held: BTreeMap::new(),
            after: None,
            duplicates: 0,
            others: 0,
        };
        let none =
            || Fault::at_byte(0, "the capture has no whole MoldUDP64 packet of ITCH 5.0 messages");
        let first = mold.read(false)?.ok_or_else(none)?;
        mold.begin(first);
        Ok(mold)
    }

    pub(crate) fn date(&self) -> Option<Date> {
        self.date
    }

    /// The next packet. Any 20 bytes pass for one without messages, so that counts only in a
    /// session that is under way.
    fn read(&mut self, is_under_way: bool) -> Result<Option<Packet>, Fault> {
        while let Some(datagram) = self.capture.next()? {
            match Packet::of(datagram) {
                Some(packet)
                    if packet.end > packet.sequence
                        || is_under_way && packet.session == self.session =>
                {
                    return Ok(Some(packet));
                }
                _ => self.others += 1,
            }
        }
        Ok(None)
    }

    fn begin(&mut self, first: Packet) {
        self.date = Date::at(first.datagram.seconds).filter(|_| !self.is_date_given).or(self.date);
        self.decoder = Decoder::new(self.date.unwrap_or(Date::UNKNOWN).midnight_ns());
        self.session = first.session;
        self.next = first.sequence;
        self.current = Some(first);
    }

    /// Makes the packet that is due the current one, and tells whether there is one.
    fn advance(&mut self, block: &mut Vec<Message>) -> Result<bool, Fault> {
        loop {
            let cannot_wait = self.after.is_some() || self.held.len() > MAX_HELD;
            if let Some(first) =
                self.held.first_entry().filter(|first| cannot_wait || *first.key() <= self.next)
            {
                let packet = first.remove();
                if packet.sequence > self.next {
                    self.decoder.gap(self.next, packet.sequence - 1, packet.datagram.offset, block);
                    self.next = packet.sequence;
                }
                self.duplicates +=
                    u64::from(packet.sequence < packet.end && packet.end <= self.next);
                self.current = Some(packet);
                return Ok(true);
            }
            if !block.is_empty() {
                return Ok(false);
            }
            if let Some(after) = self.after.take() {
                let Some(first) = after? else { return Ok(false) };
                self.earlier_sessions.insert(self.session);
                if self.earlier_sessions.contains(&first.session) {
                    let cause = "the capture mixes MoldUDP64 sessions; filter it to one feed";
                    return Err(Fault::at_byte(first.datagram.offset, cause));
                }
                self.begin(first);
                return Ok(true);
            }
            match self.read(true) {
                // Sessions count from 1. A tool has blanked these numbers, so they say nothing.
                Ok(Some(packet)) if packet.sequence == 0 && self.held.is_empty() => {
                    self.next = 0;
                    self.current = Some(packet);
                    return Ok(true);
                }
                Ok(Some(packet)) if packet.session == self.session => self.hold(packet),
                after => self.after = Some(after),
            }
        }
    }

    /// Of two packets that start alike, it keeps the longer.
    fn hold(&mut self, packet: Packet) {
        let twin_end = self.held.get(&packet.sequence).map(|twin| twin.end);
        self.duplicates +=
            u64::from(twin_end.is_some_and(|end| end.min(packet.end) > packet.sequence));
        if twin_end.is_none_or(|end| end < packet.end) {
            self.held.insert(packet.sequence, packet);
        }
    }
}

impl Parser for Mold {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        loop {
            while let Some(packet) =
                self.current.as_mut().filter(|packet| packet.sequence < packet.end)
            {
                let is_due = packet.sequence == self.next;
                let offset = packet.datagram.offset;
                let message = packet.take_message();
                if is_due {
                    self.decoder.decode(message, offset, block, listings);
                    self.next += 1;
                    return Ok(());
                }
            }
            if !self.advance(block)? {
                return Ok(());
            }
        }
    }

    fn ignored(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("duplicate packets", self.duplicates),
            ("packets that are not whole MoldUDP64", self.others),
        ]
    }
}
