//! An inbox's slots, and the doorbell by which all clients wake one service.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;

use deltabus_support::prefetch;

use super::mapping::Mapping;
use super::slot::{Slot, checksum};
use super::{Hello, WINDOW};
use crate::history::Safety;
use crate::wake::{Alarm, Bell, producer_barrier};

/// With only as many as the window, a client that keeps it full would write the line beside the one that the
/// service reads.
const SLOTS: u64 = 2 * WINDOW;
/// Slots are whole cache lines.
const LINE_WORDS: usize = 8;
/// A reply's words follow its epoch and its block.
const REPLY_START: usize = 2;
/// The other side has last lap's slots in its cache, and taking one only when it is needed would stall.
const SLOTS_AHEAD: u64 = 8;

/// What comes with every reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyHeader {
    /// What became of the command, in the service's own code.
    pub outcome: u16,
    /// The epoch of `block`.
    pub epoch: u64,
    /// The command's block, or a later one.
    pub block: u64,
}

/// One mapping of an inbox. Its clones share the mapping. The [module](super) has the protocol.
#[derive(Clone, Debug)]
pub struct Inbox {
    mapping: Mapping,
    /// The words from one slot to the next.
    command_stride: usize,
    reply_stride: usize,
}

impl Inbox {
    /// Makes an empty inbox for the client of `hello`, and gives the descriptor to pass to its service.
    ///
    /// # Errors
    /// If the memory or a descriptor cannot be had.
    pub fn create(hello: &Hello) -> io::Result<(Self, OwnedFd)> {
        let [command_stride, reply_stride] = strides(hello);
        let (mapping, descriptor) =
            Mapping::create(SLOTS as usize * (command_stride + reply_stride))?;
        let inbox = Self { mapping, command_stride, reply_stride };
        if hello.safety == Safety::Published {
            inbox.release(u64::MAX);
        }
        Ok((inbox, descriptor))
    }

    pub(super) fn open(hello: &Hello, descriptor: OwnedFd) -> io::Result<Self> {
        let [command_stride, reply_stride] = strides(hello);
        let mapping = Mapping::open(descriptor, SLOTS as usize * (command_stride + reply_stride))?;
        Ok(Self { mapping, command_stride, reply_stride })
    }

    #[inline(always)]
    fn command_slot(&self, sequence: u64) -> Slot<'_> {
        let start = (sequence % SLOTS) as usize * self.command_stride;
        Slot(&self.mapping.words()[start..start + self.command_stride])
    }

    #[inline(always)]
    fn reply_slot(&self, sequence: u64) -> Slot<'_> {
        let start =
            SLOTS as usize * self.command_stride + (sequence % SLOTS) as usize * self.reply_stride;
        Slot(&self.mapping.words()[start..start + self.reply_stride])
    }

    /// Sends a command, and tells whether the service sleeps, so that its [`Doorbell`] must be rung. The caller
    /// is the client, and has taken the reply of the command a [`WINDOW`] before.
    #[inline(always)]
    #[must_use]
    pub fn put_command(&self, sequence: u64, command: &[u64]) -> bool {
        self.pass_command(sequence, command, true)
    }

    /// Sends a command as [`put_command`](Self::put_command) does, that was taken from another inbox. Unless it
    /// `is_intact`, the service finds it damaged too.
    #[inline(always)]
    #[must_use]
    pub fn pass_command(&self, sequence: u64, command: &[u64], is_intact: bool) -> bool {
        let slot = self.command_slot(sequence);
        slot.fill(0, command);
        slot.stamp(sequence, checksum(command) ^ u16::from(!is_intact));
        prefetch::write(self.command_slot(sequence + SLOTS_AHEAD).0.as_ptr());
        producer_barrier();
        // Relaxed, here and below: the two halves of the barrier order it with the stamp.
        let wants_ring = &self.mapping.header().wants_ring;
        wants_ring.load(Ordering::Relaxed) != 0 && wants_ring.swap(0, Ordering::Relaxed) != 0
    }

    /// Whether the client has sent this command.
    #[inline(always)]
    pub fn has_command(&self, sequence: u64) -> bool {
        self.command_slot(sequence).tag(sequence).is_some()
    }

    /// Copies a command into `out`, with zeros for the words that the client does not have, and tells whether
    /// it is as it was sent. It gives `None` if it has not been sent.
    #[inline(always)]
    pub fn get_command(&self, sequence: u64, out: &mut [u64]) -> Option<bool> {
        let slot = self.command_slot(sequence);
        let tag = slot.tag(sequence)?;
        slot.read(0, out);
        Some(tag == checksum(out))
    }

    /// Says that the commands after this one are probably there too, and are soon to be read.
    #[inline(always)]
    pub fn prefetch_after(&self, sequence: u64) {
        prefetch::read(self.command_slot(sequence + SLOTS_AHEAD).0.as_ptr());
    }

    /// Writes a reply, as far as the client has room for it. The caller is the service, and then
    /// [rings](Self::bell) or [releases](Self::release).
    #[inline(always)]
    pub fn put_reply(&self, sequence: u64, header: ReplyHeader, reply: &[u64]) {
        let slot = self.reply_slot(sequence);
        slot.fill(0, &[header.epoch, header.block]);
        slot.fill(REPLY_START, reply);
        slot.stamp(sequence, header.outcome);
        prefetch::write(self.reply_slot(sequence + SLOTS_AHEAD).0.as_ptr());
    }

    /// Copies a reply into `out`, if it is there and released.
    #[inline(always)]
    pub fn get_reply(&self, sequence: u64, out: &mut [u64]) -> Option<ReplyHeader> {
        if sequence > self.released() {
            return None;
        }
        let header = self.reply_header(sequence)?;
        self.reply_slot(sequence).read(REPLY_START, out);
        Some(header)
    }

    #[inline(always)]
    pub(super) fn reply_header(&self, sequence: u64) -> Option<ReplyHeader> {
        let slot = self.reply_slot(sequence);
        let outcome = slot.tag(sequence)?;
        let mut position = [0; REPLY_START];
        slot.read(0, &mut position);
        Some(ReplyHeader { outcome, epoch: position[0], block: position[1] })
    }

    /// The last reply that the client can have taken, or 0. No service may have the inbox meanwhile.
    pub(super) fn last_reply(&self) -> u64 {
        let written = (0..SLOTS).map(|index| self.reply_slot(index).sequence()).max();
        written.unwrap_or(0).min(self.released())
    }

    /// Empties the replies' slots, which neither side uses meanwhile.
    pub(super) fn clear_replies(&self) {
        (0..SLOTS).for_each(|index| self.reply_slot(index).stamp(0, 0));
    }

    /// Lets the client take the replies up to this one, and wakes it.
    pub fn release(&self, sequence: u64) {
        // Pairs with the load in `released`: a reply that an earlier service left there has been replaced by then.
        self.mapping.header().released.store(sequence, Ordering::Release);
        self.bell().ring();
    }

    #[inline(always)]
    fn released(&self) -> u64 {
        // Pairs with the store in `release`.
        self.mapping.header().released.load(Ordering::Acquire)
    }

    /// What the client sleeps on while it waits for a reply.
    #[inline(always)]
    pub fn bell(&self) -> &Bell {
        &self.mapping.header().bell
    }

    /// Asks the client to ring the [`Doorbell`] after its next command.
    pub fn ask_for_ring(&self) {
        // Relaxed: the sleeper's barrier follows. A line that is not written stays in the client's cache.
        let wants_ring = &self.mapping.header().wants_ring;
        if wants_ring.load(Ordering::Relaxed) == 0 {
            wants_ring.store(1, Ordering::Relaxed);
        }
    }
}

fn strides(hello: &Hello) -> [usize; 2] {
    [hello.command_words, REPLY_START + hello.reply_words]
        .map(|words| (1 + words).next_multiple_of(LINE_WORDS))
}

/// The one word that a service sleeps on, and that all of its clients have mapped. Whether to ring it is in each
/// client's own inbox, so one that scribbles on it cannot keep the others from ringing.
#[derive(Clone, Debug)]
pub struct Doorbell(Mapping);

impl Doorbell {
    /// Makes one, and gives the descriptor to pass to clients.
    ///
    /// # Errors
    /// If the memory or a descriptor cannot be had.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        Mapping::create(0).map(|(mapping, descriptor)| (Self(mapping), descriptor))
    }

    pub(super) fn open(descriptor: OwnedFd) -> io::Result<Self> {
        Mapping::open(descriptor, 0).map(Self)
    }

    /// Wakes the service.
    pub fn ring(&self) {
        self.0.header().rings.increment_and_wake();
    }

    /// Makes any later ring end the sleep. Call it before [`Inbox::ask_for_ring`].
    pub fn watch(&self, alarm: &mut Alarm) {
        let rings = &self.0.header().rings;
        alarm.watch(rings, rings.load());
    }
}
