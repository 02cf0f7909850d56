//! Puts the packets of one MoldUDP64 session in order, and gives each message once.
//!
//! Captures and live lines both go through it. It holds a packet that comes early, and says what is missing before
//! that. Its owner decides how long to wait.

use std::collections::VecDeque;
use std::ops::Range;

use super::frames::size_by_prefix;
use super::mold::Header;

/// What an Ethernet frame carries. The buffer of a longer packet grows, once.
const USUAL_PACKET_BYTES: usize = 1_500;

/// What is left of a packet. That of a heartbeat has no messages, and only shows how far the session has got.
struct Held {
    sequences: Range<u64>,
    origin: u64,
    /// The messages with their lengths, and where the first that is left starts.
    bytes: Vec<u8>,
    at: usize,
}

pub(crate) struct Sequencer {
    next: u64,
    /// In the order of their first sequence numbers.
    held: VecDeque<Held>,
    spare: Vec<Vec<u8>>,
    /// The packets that had messages, and none that was new.
    pub(crate) duplicates: u64,
}

impl Sequencer {
    /// A sequencer that awaits `next`, and allocates nothing while it holds up to `reserved` packets.
    pub(crate) fn new(next: u64, reserved: usize) -> Self {
        Self {
            next,
            held: VecDeque::with_capacity(reserved),
            spare: (0..reserved).map(|_| Vec::with_capacity(USUAL_PACKET_BYTES)).collect(),
            duplicates: 0,
        }
    }

    /// The sequence number that is due.
    #[inline]
    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    /// Makes this sequence number the one that is due.
    #[inline]
    pub(crate) fn seek(&mut self, next: u64) {
        self.next = next;
    }

    /// How many packets it holds.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.held.len()
    }

    /// Whether it holds any message.
    pub(crate) fn has_messages(&self) -> bool {
        self.held.iter().any(|held| !held.sequences.is_empty())
    }

    /// Takes a packet that [`Header::of_packet`] has checked. `origin` comes back with each of its `messages`. Of two
    /// packets that start alike, it keeps the longer.
    #[inline]
    pub(crate) fn insert(&mut self, header: &Header, messages: &[u8], origin: u64) {
        let sequences = header.sequence..header.end();
        if sequences.end <= self.next {
            self.duplicates += u64::from(!sequences.is_empty());
            return;
        }
        let at = self.held.partition_point(|held| held.sequences.start < sequences.start);
        if let Some(twin) = self.held.get(at).filter(|held| held.sequences.start == sequences.start)
        {
            self.duplicates += u64::from(!twin.sequences.is_empty() && !sequences.is_empty());
            if twin.sequences.end >= sequences.end {
                return;
            }
            self.spare.extend(self.held.remove(at).map(|twin| twin.bytes));
        }
        let mut bytes = self.spare.pop().unwrap_or_default();
        bytes.clear();
        bytes.extend_from_slice(messages);
        self.held.insert(at, Held { sequences, origin, bytes, at: 0 });
    }

    /// Drops the packets that have nothing new, and tells whether the message that is due has come.
    #[inline]
    pub(crate) fn is_ready(&mut self) -> bool {
        while let Some(spent) = self.held.pop_front_if(|held| held.sequences.end <= self.next) {
            self.duplicates += u64::from(!spent.sequences.is_empty());
            self.spare.push(spent.bytes);
        }
        self.held.front().is_some_and(|held| held.sequences.start <= self.next)
    }

    /// Takes the message that is due, with its packet's origin, if that has come.
    #[inline]
    pub(crate) fn next_message(&mut self) -> Option<(&[u8], u64)> {
        let is_ready = self.is_ready();
        let held = self.held.front_mut().filter(|_| is_ready)?;
        let mut start = held.at;
        while held.sequences.start <= self.next {
            start = held.at;
            held.at += size_by_prefix(&held.bytes[start..]).expect("the packet was checked");
            held.sequences.start += 1;
        }
        self.next += 1;
        Some((&held.bytes[start + 2..held.at], held.origin))
    }

    /// The message that is due, if that has come. It stays due.
    pub(crate) fn peek(&mut self) -> Option<&[u8]> {
        let is_ready = self.is_ready();
        let held = self.held.front().filter(|_| is_ready)?;
        let mut rest = &held.bytes[held.at..];
        let mut frames = std::iter::from_fn(|| rest.split_off(..size_by_prefix(rest)?));
        frames.nth((self.next - held.sequences.start) as usize).map(|frame| &frame[2..])
    }

    /// The sequence numbers that are missing before the first packet that it holds, and that packet's origin.
    #[inline]
    pub(crate) fn gap(&self) -> Option<(Range<u64>, u64)> {
        let first = self.held.front().filter(|first| first.sequences.start > self.next)?;
        Some((self.next..first.sequences.start, first.origin))
    }

    /// Drops the latest messages until it holds at most `most` packets. It still knows that they are missing.
    pub(crate) fn drop_latest(&mut self, most: usize) {
        while self.held.len() > most.max(1) {
            let Some(dropped) = self.held.pop_back() else { return };
            self.spare.push(dropped.bytes);
            if let Some(last) = self.held.back_mut() {
                let end = last.sequences.end.max(dropped.sequences.end);
                last.sequences = end..end;
            }
        }
    }

    /// Drops the packets that start after `sequence`, and forgets them.
    pub(crate) fn drop_after(&mut self, sequence: u64) {
        while let Some(dropped) = self.held.pop_back_if(|held| held.sequences.start > sequence) {
            self.spare.push(dropped.bytes);
        }
    }

    /// Drops the earliest packets until it holds at most `most`.
    pub(crate) fn drop_earliest(&mut self, most: usize) {
        let excess = self.held.len().saturating_sub(most);
        self.spare.extend(self.held.drain(..excess).map(|held| held.bytes));
    }
}
