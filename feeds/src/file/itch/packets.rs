//! The MoldUDP64 packets of ITCH in one capture file, as they were captured.

use std::collections::VecDeque;

use super::capture::{Capture, Datagram};
use super::message::{is_readable_or_empty, likeness};
use crate::file::content::Bytes;
use crate::file::parser::Fault;
use crate::wire::mold::Header;
use crate::{Date, Session};

/// The packets that are read before any is given, to tell their protocol.
const FIRST_PACKETS: usize = 64;
/// A session whose [`likeness`] has reached this is ITCH, and is not looked at further.
const TRUSTED: i64 = 1_000;
const MAX_SESSIONS: usize = 1 << 10;
const OTHER_PROTOCOL: &str =
    "this MoldUDP64 session carries another protocol than ITCH 5.0; capture TotalView-ITCH alone";

pub(super) struct Packet {
    pub(super) datagram: Datagram,
    /// Which of the files that are read as one it is from.
    pub(super) part: usize,
    pub(super) header: Header,
    /// Whether every message can be read as ITCH, and the sum of their [`likeness`].
    is_readable: bool,
    likeness: i64,
}

impl Packet {
    /// None if the datagram is not exactly a packet. One of the `trusted` session gets no likeness.
    fn of(datagram: Datagram, trusted: Option<Session>) -> Option<Self> {
        let is_trusted = trusted.is_some_and(|session| datagram.payload.starts_with(&session.0));
        let mut all_readable = true;
        let mut sum = 0;
        let header = Header::of_packet(&datagram.payload, |message| {
            all_readable &= is_readable_or_empty(message);
            sum += if is_trusted { 0 } else { likeness(message) };
        })?;
        Some(Self { datagram, part: 0, header, is_readable: all_readable, likeness: sum })
    }
}

/// What the first packets of a file say.
pub(crate) struct Start {
    pub(super) session: Session,
    /// The lowest of their sequence numbers in that session.
    pub(super) sequence: u64,
    /// The day on which the first was captured.
    pub(crate) date: Option<Date>,
}

pub(crate) struct Packets {
    capture: Capture,
    pub(crate) start: Start,
    pub(super) part: usize,
    /// What has been read ahead. None is the end of the file.
    ahead: VecDeque<Result<Option<Packet>, Fault>>,
    /// The session of the last packet that had messages.
    session: Option<Session>,
    /// For each session, the sum of its messages' [`likeness`].
    likeness: Vec<(Session, i64)>,
    trusted: Option<Session>,
    /// How many packets were passed over.
    pub(super) others: u64,
}

impl Packets {
    pub(crate) fn new(bytes: Bytes) -> Result<Self, Fault> {
        let mut packets = Self {
            capture: Capture::new(bytes)?,
            start: Start { session: Session::BLANK, sequence: 0, date: None },
            part: 0,
            ahead: VecDeque::new(),
            session: None,
            likeness: Vec::new(),
            trusted: None,
            others: 0,
        };
        let Some(first) = packets.read()? else {
            let none = "the capture has no whole MoldUDP64 packet of ITCH 5.0 messages";
            let is_other = packets.likeness.iter().any(|&(_, likeness)| likeness < 0);
            return Err(Fault::at_byte(0, if is_other { OTHER_PROTOCOL } else { none }));
        };
        let (session, offset) = (first.header.session, first.datagram.offset);
        let date = Date::at(first.datagram.seconds);
        packets.start = Start { session, sequence: first.header.sequence, date };
        packets.ahead.push_back(Ok(Some(first)));
        while packets.ahead.len() < FIRST_PACKETS
            && matches!(packets.ahead.back(), Some(Ok(Some(_))))
        {
            let next = packets.read();
            if let Ok(Some(packet)) = &next
                && packet.header.session == session
            {
                packets.start.sequence = packets.start.sequence.min(packet.header.sequence);
            }
            packets.ahead.push_back(next);
        }
        packets.check_protocol(&session, offset)?;
        Ok(packets)
    }

    /// The next packet. Any 20 bytes pass for one without messages, so that counts only in a session that is under way.
    fn read(&mut self) -> Result<Option<Packet>, Fault> {
        while let Some(datagram) = self.capture.next()? {
            match Packet::of(datagram, self.trusted) {
                Some(packet)
                    if packet.is_readable
                        && self.session == self.trusted
                        && self.trusted == Some(packet.header.session) =>
                {
                    return Ok(Some(packet));
                }
                Some(packet) if packet.header.messages() > 0 => {
                    let room = self.likeness.len() < MAX_SESSIONS;
                    match self
                        .likeness
                        .iter_mut()
                        .find(|(session, _)| *session == packet.header.session)
                    {
                        Some((_, sum)) => {
                            *sum += packet.likeness;
                            self.trusted =
                                (*sum >= TRUSTED).then_some(packet.header.session).or(self.trusted);
                        }
                        None => {
                            self.likeness
                                .extend(room.then_some((packet.header.session, packet.likeness)));
                        }
                    }
                    if packet.is_readable {
                        self.session = Some(packet.header.session);
                        return Ok(Some(packet));
                    }
                }
                Some(packet) if self.session == Some(packet.header.session) => {
                    return Ok(Some(packet));
                }
                _ => {}
            }
            self.others += 1;
        }
        Ok(None)
    }

    fn check_protocol(&self, session: &Session, offset: u64) -> Result<(), Fault> {
        let is_other = self.likeness.iter().any(|(name, sum)| name == session && *sum < 0);
        if is_other { Err(Fault::at_byte(offset, OTHER_PROTOCOL)) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<Packet>, Fault> {
        let part = self.part;
        let mut next = self.ahead.pop_front().unwrap_or_else(|| self.read());
        if let Ok(Some(packet)) = &mut next {
            packet.part = part;
            if self.trusted != Some(packet.header.session) {
                self.check_protocol(&packet.header.session, packet.datagram.offset)
                    .map_err(|fault| fault.in_part(part))?;
            }
        }
        next.map_err(|fault| fault.in_part(part))
    }

    /// Orders the files of a `session` by their next packets. An end or a fault comes first, and another session last.
    pub(super) fn rank(&mut self, session: &Session) -> (bool, u64) {
        if self.ahead.is_empty() {
            let next = self.read();
            self.ahead.push_back(next);
        }
        match &self.ahead[0] {
            Ok(Some(packet)) => (packet.header.session != *session, packet.header.sequence),
            _ => (false, 0),
        }
    }
}
