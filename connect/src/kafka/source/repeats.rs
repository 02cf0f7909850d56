//! Finds the events that a Debezium connector sends again after a restart.
//!
//! A table with a key ends up right in spite of them, but a stream or a table without one would get their rows twice.
//! Each partition's events come in the order of the database's log, so one that lies behind is a repeat. Some logs can
//! mislead, as MySQL's does when it is compressed. So a repeat is a bad record, and is never dropped in silence.

use std::cmp::Ordering;

use deltabus_format::Object;
use md5::{Digest, Md5};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::wrapper::Unwrapper;
use crate::runtime::SourceWriter;

/// A connector takes longer than this to start again, and far less for the next row of a statement.
const RESTART_MS: i64 = 1_000;
const REPEAT: &str = "it repeats an event, as Debezium does after a restart";
const SECOND_SNAPSHOT: &str = "it is from a second snapshot, whose rows may be there already";
const UNORDERED: &str =
    "it has no key, so Debezium could repeat it unnoticed in another of the topic's partitions";

/// The furthest position in the database's log that a partition has had.
#[derive(Serialize, Deserialize)]
struct Mark {
    position: Vec<u64>,
    is_snapshot: bool,
    /// The latest time at which the database has made a change, and when the connector sent the last event.
    changed_ms: i64,
    sent_ms: i64,
    /// Events share a position in a snapshot, in PostgreSQL's `COPY` and in Oracle's transactions. These are a hash
    /// of the first there, how many there were, and how many of them a connector that is repeating has yet to send.
    first: String,
    events: u64,
    to_come: u64,
}

impl Mark {
    /// The mark of a partition that has had only this event, if that has a position.
    fn of(envelope: &Object<'_>) -> Option<Self> {
        let source = Object::parse(envelope.get("source")?.get().as_bytes()).ok()?;
        let is_snapshot = text(envelope, "op")? == "r";
        // An incremental snapshot is asked for, and its rows have no order in the log.
        if is_snapshot && text(&source, "snapshot") == Some("incremental") {
            return None;
        }
        // A snapshot's `source` has the time at which it was taken.
        let members = &["op", "before", "after", "source"][..if is_snapshot { 3 } else { 4 }];
        let raw = |name: &&str| envelope.get(name).map_or("", RawValue::get);
        let time = |object| text(object, "ts_ms").and_then(|ms| ms.parse().ok()).unwrap_or(0);
        Some(Self {
            position: position(&source, is_snapshot)?,
            is_snapshot,
            changed_ms: time(&source),
            sent_ms: time(envelope),
            first: hex::encode(Md5::digest(String::from_iter(members.iter().map(raw)))),
            events: 1,
            to_come: 0,
        })
    }

    /// Moves past the next `event`, and tells what is wrong with that.
    fn pass(&mut self, event: Self, has_key: bool) -> Option<&'static str> {
        let pause_ms = event.sent_ms.saturating_sub(self.sent_ms);
        let may_have_restarted = pause_ms >= RESTART_MS;
        self.sent_ms = event.sent_ms;
        // A log that was reset, or is another server's, goes back with later changes.
        let is_old = event.changed_ms < self.changed_ms
            || event.changed_ms == self.changed_ms && (may_have_restarted || self.to_come > 0);
        // Only rows without a key can be alike.
        let is_first_again = event.first == self.first && (has_key || may_have_restarted);
        self.to_come = match event.position.cmp(&self.position) {
            _ if self.is_snapshot && !event.is_snapshot => {
                *self = event;
                return None;
            }
            order if event.is_snapshot && !(self.is_snapshot && order.is_eq()) => {
                return Some(SECOND_SNAPSHOT);
            }
            Ordering::Less if is_old => self.events,
            Ordering::Equal if is_first_again => self.events - 1,
            Ordering::Equal if self.to_come > 0 => self.to_come - 1,
            Ordering::Equal => {
                self.events += 1;
                self.changed_ms = self.changed_ms.max(event.changed_ms);
                return None;
            }
            _ => {
                *self = Self { changed_ms: self.changed_ms.max(event.changed_ms), ..event };
                return None;
            }
        };
        Some(REPEAT)
    }
}

/// A member that is a number or a string, as it is written.
fn text<'a>(object: &Object<'a>, name: &str) -> Option<&'a str> {
    Some(object.get(name)?.get().trim_matches('"'))
}

/// Where the event lies in its database's log, as numbers that rise in the order of commits.
fn position(source: &Object<'_>, is_snapshot: bool) -> Option<Vec<u64>> {
    let text = |name| text(source, name);
    let (parts, radix) = match text("connector")? {
        // The last commit before the change, if there was one, and the change.
        "postgresql" => (text("sequence")?.replace("null", "0"), 10),
        "mysql" | "mariadb" => {
            ([text("file")?.rsplit('.').next()?, text("pos")?, text("row")?].join(" "), 10)
        }
        "sqlserver" => {
            let [change, event] = ["change_lsn", "event_serial_no"].map(text);
            ([text("commit_lsn")?, change.unwrap_or("0"), event.unwrap_or("0")].join(" "), 16)
        }
        "oracle" => (text(if is_snapshot { "scn" } else { "commit_scn" })?.into(), 10),
        _ => return None,
    };
    let numbers = parts.split(|c: char| !c.is_digit(radix)).filter(|digits| !digits.is_empty());
    numbers.map(|digits| u64::from_str_radix(digits, radix).ok()).collect()
}

#[derive(Default)]
pub(super) struct Repeats(Unwrapper);

/// What a record is, and where its partition is once it has been taken or set aside.
pub(super) struct Sighting {
    /// Why the record is bad.
    pub(super) fault: Option<String>,
    note: String,
    mark: Mark,
}

impl Repeats {
    /// Judges a record of a topic with so many `partitions`, unless it has no position.
    pub(super) fn look_at(
        &mut self,
        record: &BorrowedMessage<'_>,
        partitions: usize,
        writer: &SourceWriter,
    ) -> Option<Sighting> {
        let event = Mark::of(&self.0.open(record.payload()).ok()?.0.object().ok()??)?;
        let note = format!("mark {}", record.partition());
        let has_key = record.key().is_some();
        let stored = writer.note(&note).and_then(|text| serde_json::from_str::<Mark>(text).ok());
        let (fault, mark) = match stored {
            Some(mut mark) => (mark.pass(event, has_key), mark),
            None => (None, event),
        };
        let fault = fault.or((!has_key && partitions > 1).then_some(UNORDERED)).map(|fault| {
            format!(
                "{fault}; a table with a PRIMARY KEY can take that, and so can 'repeated.events' = 'take'"
            )
        });
        Some(Sighting { fault, note, mark })
    }
}

impl Sighting {
    pub(super) fn store(self, writer: &mut SourceWriter) {
        let mark = serde_json::to_string(&self.mark).expect("it has only numbers and text");
        writer.set_note(&self.note, &mark);
    }
}
