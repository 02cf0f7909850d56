//! Whether the server's log is still the one that the source has read.
//!
//! Another cluster has another system identifier, and a recovery to an earlier point has a timeline that left
//! ours before our position. A copy of the server's disk has neither, but its slot is back where it was then.
//! So whatever lies between the slot and our position is read again, and must end with the transaction that
//! we had last.

use deltabus_sql::Result;
use postgres_protocol::escape::escape_literal;

use super::fields::number;
use super::lsn::Lsn;
use super::slot::{self, Slot};
use super::wire::Wire;
use crate::capture::{Settings, Tables};

/// The note with the server's identifier, timeline and time of starting.
pub(super) const SERVER: &str = "server";
/// The note with the position of the last snapshot, or that at which an event stream began.
pub(super) const BEGAN: &str = "began";
/// The note with the end and the time of the last transaction since then.
pub(super) const LAST_COMMIT: &str = "last commit";

const RESTORED: &str = "the server was restored to an earlier state";

/// The parts of the note [`SERVER`].
fn known<'a>(tables: &'a Tables<'_>) -> Option<[&'a str; 3]> {
    Vec::from_iter(tables.writer.note(SERVER)?.split(' ')).try_into().ok()
}

pub(super) fn commit_note(end: Lsn, time: u64) -> String {
    format!("{end} {time:016x}")
}

pub(super) struct Server {
    identifier: String,
    timeline: u32,
    started: String,
    is_standby: bool,
    end: Lsn,
}

impl Server {
    /// `wire` is a connection that replicates, and `monitor` one for queries.
    pub(super) fn of(wire: &mut Wire, monitor: &mut Wire) -> Result<Self> {
        let [identifier, timeline, end] = wire.row("IDENTIFY_SYSTEM")?;
        let [started, is_standby] = monitor
            .row("SELECT extract(epoch FROM pg_postmaster_start_time()), pg_is_in_recovery()")?;
        let is_standby = is_standby == "t";
        Ok(Self {
            identifier,
            timeline: number(&timeline)?,
            started,
            is_standby,
            end: end.parse()?,
        })
    }

    /// A standby changes its timeline while it is being read, so that is left out.
    pub(super) fn to_note(&self) -> String {
        let timeline = if self.is_standby { 0 } else { self.timeline };
        format!("{} {timeline} {}", self.identifier, self.started)
    }

    /// Whether its log has all of `timeline` up to `position`.
    fn descends_from(&self, wire: &mut Wire, timeline: u32, position: Lsn) -> Result<bool> {
        if timeline == 0 || timeline >= self.timeline {
            return Ok(timeline <= self.timeline);
        }
        let [_, history] = wire.row(&format!("TIMELINE_HISTORY {}", self.timeline))?;
        Ok(history.lines().any(|line| {
            let mut words = line.split_whitespace();
            words.next().is_some_and(|word| word.parse() == Ok(timeline))
                && words
                    .next()
                    .and_then(|word| word.parse().ok())
                    .is_some_and(|left: Lsn| left >= position)
        }))
    }

    /// Says so if it is not the server that was read up to `position`, nor one that descends from that.
    pub(super) fn difference(
        &self,
        wire: &mut Wire,
        tables: &Tables<'_>,
        position: Lsn,
    ) -> Result<Option<String>> {
        Ok(match known(tables) {
            Some([identifier, ..]) if identifier != self.identifier => {
                Some("the server is another, with another system identifier".into())
            }
            Some([_, timeline, _]) if !self.descends_from(wire, number(timeline)?, position)? => {
                Some(format!("{RESTORED}, and has another timeline"))
            }
            _ => (position > self.end).then(|| RESTORED.into()),
        })
    }

    /// Says why the slot cannot go on from `position`, if it cannot.
    pub(super) fn gap(
        &self,
        wire: &mut Wire,
        settings: &Settings,
        tables: &Tables<'_>,
        position: Lsn,
    ) -> Result<Option<String>> {
        let name = &settings.slot.0;
        let note = |key| tables.writer.note(key).unwrap_or_default();
        let acknowledged = match slot::find(wire, name)? {
            Slot::At(acknowledged) if acknowledged <= position => acknowledged,
            _ => return Ok(Some(format!("the slot {name} is gone or has moved"))),
        };
        let Some([.., started]) = known(tables).filter(|_| acknowledged < position) else {
            return Ok(None);
        };
        let began: Lsn = note(BEGAN).parse()?;
        let last = match note(LAST_COMMIT).split_once(' ') {
            Some((end, _)) if end.parse::<Lsn>()? > acknowledged => note(LAST_COMMIT),
            // A snapshot does not tell which transactions it has.
            None if acknowledged < began && started != self.started && !settings.is_stream() => {
                return Ok(Some(
                    "the server has restarted with its slot before the snapshot".into(),
                ));
            }
            _ => "",
        };
        if position == began {
            return Ok(None);
        }
        let found = wire.rows(&format!(
            "SELECT lsn, encode(substr(data, 19, 8), 'hex') \
             FROM pg_logical_slot_peek_binary_changes({name}, '{position}', NULL, 'proto_version', '1', 'publication_names', {name}) \
             WHERE get_byte(data, 0) = ascii('C') AND lsn > '{began}' AND lsn <= '{position}' ORDER BY lsn DESC LIMIT 1",
            name = escape_literal(name)
        ));
        match found.map(|mut rows| rows.pop()) {
            Ok(None) => Ok((!last.is_empty()).then(|| RESTORED.into())),
            Ok(Some([end, time])) => {
                Ok((format!("{} {time}", end.parse::<Lsn>()?) != last).then(|| RESTORED.into()))
            }
            Err(error) if error.is_transient() => Err(error),
            Err(error) => Ok(Some(format!("the log cannot be read again ({error})"))),
        }
    }
}
