//! A simulated day of ITCH, in the framings that carry it.

use std::ops::Range;

use deltabus::Timestamp;
use deltabus_feeds::SimulatedDay;

pub(crate) const SESSION: &[u8; 10] = b"SESSION001";
const OPEN_NS: u64 = 34_200_000_000_000;

/// The message with sequence number `n` has the index `n - 1`. They are a microsecond apart.
pub(crate) struct Day(pub(crate) Vec<Vec<u8>>);

impl Day {
    /// The start of the day, the stocks `S1` to `S3` with their trading actions, and then orders from message 9 on.
    pub(crate) fn simulate(messages: usize) -> Self {
        let mut day = Self(Vec::new());
        let simulated = SimulatedDay::new(1, &["S1", "S2", "S3"], Timestamp::now()).unwrap();
        for message in simulated.take(messages) {
            day.add(message[0], u16::from_be_bytes([message[1], message[2]]), &[&message[11..]]);
        }
        day
    }

    pub(crate) fn add(&mut self, kind: u8, code: u16, fields: &[&[u8]]) {
        let time = (OPEN_NS + 1_000 * self.len() as u64).to_be_bytes();
        self.0.push(
            [&[kind][..], &code.to_be_bytes(), &[0; 2], &time[2..], &fields.concat()].concat(),
        );
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The messages with these sequence numbers, each after its length.
    fn framed(&self, sequences: Range<u64>) -> Vec<u8> {
        let messages = &self.0[sequences.start as usize - 1..sequences.end as usize - 1];
        let frame =
            |message: &Vec<u8>| [&(message.len() as u16).to_be_bytes()[..], message].concat();
        messages.iter().flat_map(frame).collect()
    }

    /// The first so many messages as a file.
    pub(crate) fn file(&self, messages: usize) -> Vec<u8> {
        self.framed(1..messages as u64 + 1)
    }

    /// A packet of MoldUDP64, which is a heartbeat if the range is empty.
    pub(crate) fn packet(&self, sequences: Range<u64>) -> Vec<u8> {
        let count = ((sequences.end - sequences.start) as u16).to_be_bytes();
        [&SESSION[..], &sequences.start.to_be_bytes(), &count, &self.framed(sequences)].concat()
    }
}
