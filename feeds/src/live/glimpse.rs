//! Loads a GLIMPSE snapshot.
//!
//! After a SoupBinTCP login for sequence number 1, the server sends the directory, the trading states and the resting
//! orders as ITCH. A last message of type `G` has the sequence number with which the live session goes on. Each
//! message is a block, and the books are stale until that last one.

use std::time::{Duration, Instant};

use deltabus::Timestamp;

use super::feed::Feed;
use super::sequenced::{Sequenced, Stage};
use super::statistics::Line;
use crate::file::itch::message::{DAY_NS, is_readable_or_empty, time_of_day};
use crate::live_tables::Condition;
use crate::message::TOLERANCE_NS;
use crate::wire::frames::size_by_prefix;
use crate::wire::soup::{LOGIN_BYTES, Packet, sequence_number};
use crate::{Credentials, Error, Result, Session};

const END_OF_SNAPSHOT: u8 = b'G';
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// After so many snapshots that broke off, the next is no longer waited for.
const MOST_BREAKS: u32 = 3;

impl<T> Feed<Sequenced<T>> {
    /// Gives the login to send on a new connection to the snapshot server. Live messages wait from now on, until the
    /// snapshot is loaded or [abandoned](Self::abandon_snapshot).
    pub fn request_snapshot(&mut self, credentials: &Credentials) -> [u8; LOGIN_BYTES] {
        self.counters.line(Line::Snapshot).requests.add(1);
        self.protocol.snapshot.stage = Stage::Asked;
        self.protocol.snapshot.frames.clear();
        self.protocol.snapshot.progress_at = None;
        credentials.login(Session::BLANK, 1)
    }

    /// Takes bytes from the snapshot server, and tells whether the snapshot is loaded.
    ///
    /// # Errors
    /// [`Error::LoginRejected`], or [`Error::Protocol`] if the server sends no whole snapshot or one that is older than
    /// the books. The snapshot is then abandoned, and another may be requested. Also if the bus refuses a block.
    pub fn push_snapshot(&mut self, mut bytes: &[u8]) -> Result<bool> {
        while self.protocol.snapshot.stage != Stage::Idle && !bytes.is_empty() {
            if let Err(error) = self.take_snapshot_packet(&mut bytes) {
                return self.abandon_snapshot().and(Err(error));
            }
        }
        Ok(self.protocol.snapshot.stage == Stage::Idle)
    }

    /// Whether the snapshot that is being fetched has had no message for the gap's timeout, and for five seconds. Then
    /// [abandon](Self::abandon_snapshot) it, since live messages wait for it.
    pub fn is_snapshot_stalled(&mut self, now: Instant) -> bool {
        let snapshot = &mut self.protocol.snapshot;
        let patience = self.options.gap_timeout().max(LEAST_PATIENCE);
        snapshot.stage != Stage::Idle
            && now.saturating_duration_since(*snapshot.progress_at.get_or_insert(now)) >= patience
    }

    /// Says that the connection to the snapshot server is lost. Books that it has begun to replace stay stale.
    ///
    /// # Errors
    /// If the bus refuses a block of the live messages that have waited.
    pub fn abandon_snapshot(&mut self) -> Result<()> {
        let snapshot = &mut self.protocol.snapshot;
        if std::mem::replace(&mut snapshot.stage, Stage::Idle) == Stage::Loading
            && snapshot.breaks < MOST_BREAKS
        {
            snapshot.breaks += 1;
            self.hope_for_snapshot();
        }
        if self.publisher.has_failed() {
            return Ok(());
        }
        self.drain()?;
        self.settle()
    }

    fn take_snapshot_packet(&mut self, bytes: &mut &[u8]) -> Result<()> {
        let Sequenced { snapshot, decoder, sequencer, .. } = &mut self.protocol;
        let Some(frame) = snapshot.frames.next(bytes, size_by_prefix) else { return Ok(()) };
        let line = self.counters.line(Line::Snapshot);
        line.packets.add(1);
        let packet = Packet::of(frame);
        snapshot.progress_at.take_if(|_| !matches!(packet, Some(Packet::Idle)));
        let cause = match (packet, snapshot.stage) {
            (Some(Packet::Idle), _) => return Ok(()),
            (Some(Packet::Rejected(cause)), _) => return Err(Error::LoginRejected { cause }),
            (Some(Packet::Accepted { sequence: 1, .. }), Stage::Asked) => {
                (snapshot.stage, snapshot.times) = (Stage::Loading, Default::default());
                self.start_from_nothing();
                self.publisher.session_mut().set_condition(Condition::Incomplete);
                return Ok(());
            }
            (Some(Packet::Message([END_OF_SNAPSHOT, number @ ..])), Stage::Loading) => {
                match sequence_number(number) {
                    Some(next) if next >= sequencer.next() => return self.end_snapshot(next),
                    Some(_) => "the snapshot is older than the books",
                    None => "the snapshot ends without a sequence number",
                }
            }
            (Some(Packet::Message(message)), Stage::Loading) if is_readable_or_empty(message) => {
                let publisher = &mut self.publisher;
                decoder.decode_or_skip(message, 0, &mut publisher.block, &mut publisher.listings);
                if let Some(time) = publisher
                    .block
                    .last()
                    .map(|last| last.time)
                    .filter(|_| time_of_day(message).is_some())
                {
                    let [second, latest] = snapshot.times;
                    snapshot.times = [second.max(time.min(latest)), time.max(latest)];
                }
                publisher.set_phase(decoder.phase());
                let next = sequencer.next();
                return self.publisher.publish_at(self.time_while_loading(), next);
            }
            (Some(Packet::EndOfSession), _) => "the snapshot has no last message",
            _ => "this is not GLIMPSE 5.0 over SoupBinTCP",
        };
        line.junk.add(1);
        Err(Error::Protocol { cause })
    }

    /// A snapshot's times are in no order, and the session may yet have to be fed from its start. So the partition's
    /// time stands still, unless that is of another day.
    fn time_while_loading(&self) -> Timestamp {
        let midnight = self.publisher.session().day.get().unwrap_or_default();
        let time = self.writer().time();
        let since = time.as_nanos().saturating_sub(midnight.as_nanos());
        if (0..=DAY_NS as i64).contains(&since) { time } else { midnight }
    }

    fn end_snapshot(&mut self, next: u64) -> Result<()> {
        tracing::info!(next, "the snapshot is loaded");
        // A time that lies alone would be that of the rest of the day.
        let [second, latest] = self.protocol.snapshot.times;
        let is_alone = latest.as_nanos() - second.as_nanos() > TOLERANCE_NS;
        let time = self.time_while_loading().max(if is_alone { second } else { latest });
        self.protocol.snapshot.stage = Stage::Idle;
        // The books have the messages in between, and the trades are lost. A late start has asked for that.
        let first = self.protocol.sequencer.next();
        if first > 1 && next > first {
            self.publisher.summary.miss(first, next - 1);
            self.counters.missed.add(next - first);
        }
        self.protocol.sequencer.seek(next);
        self.protocol.has_gap = true;
        self.publisher.session_mut().set_condition(Condition::Behind);
        self.publisher.publish_at(time, next)?;
        self.drain()?;
        self.settle()
    }
}
