//! The messages of a capture of MoldUDP64.
//!
//! Nasdaq sends each packet on two lines, so one that comes early is held for a while, in case the other line fills
//! the gap before it. Several files of one session are read as one capture.

use std::collections::{HashSet, VecDeque};

use super::message::Decoder;
use super::packets::{Packet, Packets};
use crate::file::listings::Listings;
use crate::file::parser::{Fault, ORIGIN_BITS, Parser, Span};
use crate::prefix::hash_bytes;
use crate::wire::Sequencer;
use crate::wire::mold::HEADER_BYTES;
use crate::{Date, Message, Session};

/// A gap is final once this many packets have come after it.
const MAX_HELD: usize = 4_096;

pub(crate) struct Mold {
    /// The files that have not ended. All but the first are in the order of their next packets.
    files: VecDeque<Packets>,
    decoder: Decoder,
    market: u8,
    /// The day of the session, and whether the user gave it.
    date: Date,
    is_date_given: bool,
    session: Session,
    earlier_sessions: HashSet<Session>,
    /// A hash of the first session's name.
    name_hash: u64,
    /// The lowest sequence number of the first session, and whether it is too late for a lower one.
    first: u64,
    has_started: bool,
    sequencer: Sequencer,
    /// The first sequence number that never came, or 0.
    missing: u64,
    /// What comes once no packet is held: another session, the end of the file or a fault.
    after: Option<Result<Option<Packet>, Fault>>,
    /// The other packets in the files that have ended.
    others: u64,
}

impl Mold {
    pub(crate) fn new(packets: Packets, date: Date, is_date_given: bool, market: u8) -> Self {
        let (session, first) = (packets.start.session, packets.start.sequence);
        Self {
            files: [packets].into(),
            decoder: Decoder::new(date.midnight_ns(), market),
            market,
            date,
            is_date_given,
            session,
            earlier_sessions: HashSet::new(),
            name_hash: hash_bytes(&session.0),
            first,
            has_started: false,
            sequencer: Sequencer::new(first, 0),
            missing: 0,
            after: None,
            others: 0,
        }
    }

    /// Adds a file of the same session, which starts no earlier than those before it. Neither has given a block.
    pub(crate) fn join(&mut self, other: Self) {
        for mut packets in other.files {
            packets.part = self.files.len();
            self.files.push_back(packets);
        }
    }

    /// The next packet of the file in which that has the lowest sequence number.
    fn read(&mut self) -> Result<Option<Packet>, Fault> {
        let Self { files, session, .. } = self;
        let mut at = 0;
        while at + 1 < files.len() && files[at].rank(session) > files[at + 1].rank(session) {
            files.swap(at, at + 1);
            at += 1;
        }
        while let Some(file) = files.front_mut() {
            if let Some(packet) = file.next()? {
                return Ok(Some(packet));
            }
            self.others += file.others;
            files.pop_front();
        }
        Ok(None)
    }

    /// Holds the first packets until it is clear which of them is the lowest. Sessions count from 1.
    #[cold]
    fn start(&mut self) {
        self.has_started = true;
        self.sequencer.seek(0);
        while self.first > 1 && self.sequencer.len() <= MAX_HELD && self.after.is_none() {
            match self.read() {
                Ok(Some(packet))
                    if packet.header.session == self.session && packet.header.sequence > 0 =>
                {
                    self.first = self.first.min(packet.header.sequence);
                    self.insert(&packet);
                }
                after => self.after = Some(after),
            }
        }
        self.sequencer.seek(self.first);
    }

    /// Goes on with another session.
    fn begin(&mut self, first: &Packet) {
        let captured = Date::at(first.datagram.seconds).filter(|_| !self.is_date_given);
        self.date = captured.unwrap_or(self.date);
        self.decoder = Decoder::new(self.date.midnight_ns(), self.market);
        self.session = first.header.session;
        self.sequencer.seek(first.header.sequence);
        self.insert(first);
    }

    fn insert(&mut self, packet: &Packet) {
        let origin = (packet.part as u64) << ORIGIN_BITS | packet.datagram.offset;
        self.sequencer.insert(&packet.header, &packet.datagram.payload[HEADER_BYTES..], origin);
    }

    /// Gives up the gap before the held packets if it is final, and adds it to `block`. Otherwise it reads on, unless
    /// the block has a gap already. It tells whether it has done either.
    fn advance(&mut self, block: &mut Vec<Message>) -> Result<bool, Fault> {
        let cannot_wait = self.after.is_some() || self.sequencer.len() > MAX_HELD;
        if !self.has_started {
            self.start();
        } else if let Some((gap, origin)) = self.sequencer.gap().filter(|_| cannot_wait) {
            self.decoder.gap(gap.start, gap.end - 1, origin, block);
            if self.missing == 0 {
                self.missing = gap.start;
            }
            self.sequencer.seek(gap.end);
        } else if !block.is_empty() {
            return Ok(false);
        } else if let Some(after) = self.after.take() {
            let Some(first) = after? else { return Ok(false) };
            self.earlier_sessions.insert(self.session);
            if self.earlier_sessions.contains(&first.header.session) {
                let cause = "the capture mixes MoldUDP64 sessions; filter it to one feed";
                return Err(Fault::at_byte(first.datagram.offset, cause).in_part(first.part));
            }
            self.begin(&first);
        } else {
            match self.read() {
                // Sessions count from 1. A tool has blanked these numbers, so they say nothing.
                Ok(Some(packet)) if packet.header.sequence == 0 && self.sequencer.len() == 0 => {
                    self.first = 0;
                    self.sequencer.seek(0);
                    self.insert(&packet);
                }
                Ok(Some(packet)) if packet.header.session == self.session => self.insert(&packet),
                after => self.after = Some(after),
            }
        }
        Ok(true)
    }
}

impl Parser for Mold {
    fn next_block(
        &mut self,
        block: &mut Vec<Message>,
        listings: &mut Listings,
    ) -> Result<(), Fault> {
        loop {
            if let Some((message, origin)) = self.sequencer.next_message() {
                self.decoder.decode_or_skip(message, origin, block, listings);
                return Ok(());
            }
            if !self.advance(block)? {
                return Ok(());
            }
        }
    }

    fn next_itch(&mut self) -> Result<Option<&[u8]>, Fault> {
        let mut gaps = Vec::new();
        while !self.sequencer.is_ready() && self.advance(&mut gaps)? {
            if let Some(gap) = gaps.first() {
                let cause = format!("the capture lacks message {}", self.missing);
                return Err(Fault::at_byte(gap.origin, cause));
            }
        }
        Ok(self.sequencer.next_message().map(|(message, _)| message))
    }

    fn ignored(&self) -> Vec<(&'static str, u64)> {
        let others = self.others + self.files.iter().map(|file| file.others).sum::<u64>();
        vec![
            ("duplicate packets", self.sequencer.duplicates),
            ("packets that are not whole MoldUDP64", others),
        ]
    }

    fn span(&self) -> Option<Span> {
        let span = Span {
            session: self.name_hash,
            first: self.first,
            next: self.sequencer.next(),
            missing: self.missing,
        };
        (self.first > 0 && self.earlier_sessions.is_empty()).then_some(span)
    }
}
