//! Polling: asking again and again for the rows whose polling column has reached a value.
//!
//! Rows do not commit in the order of that column. So a poll starts at the position of some seconds ago, which
//! finds a row that is a little late at once. Now and then it is a *full read* instead, which finds any other,
//! whatever its column says. Rows that the bus has already give no delta.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use deltabus::{Timestamp, Type, Value};
use deltabus_format::format_time;
use deltabus_sql::{Creation, POLLS_NOTE, POSITION_NOTE, Result};

use super::column::find;
use super::schedule::Polling;
use super::{Column, Database, Settings, Table, format_value, parse_value};
use crate::error::{error, fail};
use crate::runtime::TaskContext;

/// The notes with the value that polls start at, and with a time and the position then, which they will.
const START: &str = "overlap start";
const NEXT_START: &str = "next overlap start";
/// The note with the time when the last full read ended, and the pause that its cost calls for.
const FULL_READ: &str = "full read";
/// The note of a source whose full reads delete rows.
const DELETES: &str = "deletes";

/// The pause after a full read, as a multiple of the time that it took.
const PAUSE_PER_READ: i64 = 50;
/// A table of up to this many rows is read in full each time.
const FEW_ROWS: u64 = 1_000;
const DAY_NS: i64 = 86_400_000_000_000;

/// A number that is missing, and since when.
type Gap = Option<(i128, Instant)>;

/// Whether later rows can be expected to have this value or more. That is not so of an infinity, or of a
/// time that no zone has reached.
fn is_position(value: &Value, now: Timestamp) -> bool {
    let tomorrow = now.as_nanos() + DAY_NS;
    match *value {
        Value::Null => false,
        Value::Float(number) => number.is_finite(),
        Value::Timestamp(time) => (0..tomorrow).contains(&time.as_nanos()),
        Value::Date(days) => (0..=tomorrow / DAY_NS).contains(&days.into()),
        _ => true,
    }
}

/// How old a note is that starts with a time, and the rest of it. It is of any age if the clock has gone back.
fn dated<'a>(task: &'a TaskContext, key: &str, now: Timestamp) -> Option<(Duration, &'a str)> {
    let (time, rest) = task.note(key)?.split_once(' ')?;
    let age = u64::try_from(now.as_nanos() - time.parse::<i64>().ok()?);
    Some((age.map_or(Duration::MAX, Duration::from_nanos), rest))
}

fn set_dated(task: &mut TaskContext, key: &str, rest: impl std::fmt::Display) {
    task.set_note(key, &format!("{} {rest}", Timestamp::now().as_nanos()));
}

impl Polling {
    pub(super) fn check(
        &self,
        settings: &Settings,
        columns: &[Column],
        creation: &mut Creation,
    ) -> Result<()> {
        let name = &self.column;
        let table = &settings.tables[0];
        let index = find(columns, name)
            .ok_or_else(|| error!("the table {} has no column {name} to poll", table.name))?;
        if !table.columns.is_empty()
            && !table.columns.iter().any(|(own, _)| find(columns, own) == Some(index))
        {
            fail!("the list of columns must have {name}, which is polled");
        }
        match &columns[index].kind {
            Ok(Type::Int(_) | Type::UInt(_)) => {}
            Ok(
                Type::Timestamp
                | Type::Date
                | Type::Numeric
                | Type::WideDecimal { .. }
                | Type::Float(8)
                | Type::Text,
            ) => creation.warnings.extend(self.gap_timeout.map(|_| {
                "only integers have gaps to wait for; late rows are found without 'wait.on.missed.record'".into()
            })),
            _ => {
                fail!("the 'polling.column' {name} must be a timestamp, a number or text");
            }
        }
        // It is a note, since a source of 0.1.0 may hold rows that its database has purged on purpose.
        if self.deletes.unwrap_or(true) {
            creation.notes.insert(DELETES.into(), "true".into());
        }
        self.pause().map(drop)
    }

    pub(super) fn run<D: Database>(
        &self,
        settings: &Settings,
        table: &mut Table<'_>,
    ) -> Result<()> {
        let (mut gap, mut is_first) = (None, true);
        // A schedule starts with a wait, during which there is nothing to catch up with.
        let mut is_due = self.cron.is_none();
        let mut database = None;
        while !table.writer.is_stopping() {
            if std::mem::replace(&mut is_due, true) {
                let database = match &mut database {
                    Some(database) => database,
                    none => none.insert(D::connect(settings, table.writer.stop())?),
                };
                self.poll(database, table, &mut gap, std::mem::take(&mut is_first))?;
            }
            table.writer.set_caught_up()?;
            let pause = self.pause()?;
            // Servers close connections that are idle for long, and that must not cost a poll.
            database = database.filter(|_| pause < Duration::from_secs(10));
            table.writer.sleep(pause);
        }
        Ok(())
    }

    fn poll(
        &self,
        database: &mut impl Database,
        table: &mut Table<'_>,
        gap: &mut Gap,
        is_first: bool,
    ) -> Result<()> {
        let started = Timestamp::now();
        let columns = database.columns(0)?;
        let width = table.blank().len();
        let ordinals = table.adopt_present(&columns)?;
        let found = find(&columns, &self.column)
            .and_then(|index| Some((&columns[index].name, ordinals[index]?)));
        let (name, ordinal) = found.ok_or_else(|| {
            error!("the column {} that is polled was renamed or dropped", self.column)
        })?;
        let kind = table.kind(ordinal).clone();
        let noted = |key| table.writer.note(key).and_then(|text| parse_value(text, &kind));
        let position = noted(POSITION_NOTE).filter(|value| is_position(value, started));
        // A new column may have given every row a value.
        let is_due = table.blank().len() > width || self.is_full_read_due(table.writer, started);
        // Without a key, only a full read can tell an updated row from a new one.
        let needs_all = !table.writer.has_key() && table.writer.note(DELETES).is_some();
        if needs_all && !is_due && !is_first {
            return Ok(());
        }
        let from = noted(START).filter(|_| !is_due && !needs_all);
        let mut last = None;
        let mut is_whole = true;
        let mut read = 0;
        let mut rows = 0;
        database.read(table, Some((name, from.as_ref())), &mut |table, row| {
            let value = &row[ordinal];
            if table.writer.is_stopping()
                || self.must_wait(position.as_ref(), last.as_ref(), value, gap)
            {
                is_whole = false;
                return Ok(ControlFlow::Break(()));
            }
            read += 1;
            rows += u64::from(table.writer.merge(&row)?);
            if is_position(value, started) && Some(value) != last.as_ref() {
                last = Some(value.clone());
            }
            table.writer.commit_if_large().map(ControlFlow::Continue)
        })?;
        if from.is_none() && is_whole && table.writer.note(DELETES).is_some() {
            table.writer.delete_unmerged()?;
        } else {
            table.writer.keep_unmerged();
        }
        if table.writer.is_stopping() {
            return Ok(());
        } else if from.is_none() {
            let took = Timestamp::now().as_nanos() - started.as_nanos();
            set_dated(
                table.writer,
                FULL_READ,
                if read > FEW_ROWS { took * PAUSE_PER_READ } else { 0 },
            );
        }
        // Numbers that were there are not waited for, even if their rows have been deleted.
        let last = match (position, last) {
            (Some(Value::Int(old)), Some(Value::Int(new))) if self.gap_timeout.is_some() => {
                Some(Value::Int(old.max(new)))
            }
            (position, last) => last.or(position),
        };
        if let Some(last) = last {
            self.advance(table.writer, &format_value(&last, &kind), started);
        }
        let earlier = table.writer.note(POLLS_NOTE).unwrap_or_default().lines();
        let latest = format!("{} {rows} rows", format_time(started));
        let polls = [latest.as_str()]
            .into_iter()
            .chain(earlier)
            .take(self.history)
            .collect::<Vec<_>>()
            .join("\n");
        table.writer.set_note(POLLS_NOTE, &polls);
        table.writer.commit().map(drop)
    }

    fn is_full_read_due(&self, task: &TaskContext, now: Timestamp) -> bool {
        dated(task, FULL_READ, now).is_none_or(|(age, pause_ns)| {
            age >= self.full_interval.unwrap_or(Duration::from_nanos(pause_ns.parse().unwrap_or(0)))
        })
    }

    /// Polls start at a position once one of them, which `started` a whole overlap after that was reached,
    /// has found what was late.
    fn advance(&self, task: &mut TaskContext, position: &str, started: Timestamp) {
        task.set_note(POSITION_NOTE, position);
        let start = match dated(task, NEXT_START, started) {
            _ if self.overlap.is_zero() => position,
            Some((age, _)) if age < self.overlap => return,
            Some((_, next)) => next,
            None => position,
        }
        .to_owned();
        task.set_note(START, &start);
        set_dated(task, NEXT_START, position);
    }

    /// Numbers that are missing at the first poll, or before the `position`, are not waited for.
    fn must_wait(
        &self,
        position: Option<&Value>,
        last: Option<&Value>,
        next: &Value,
        gap: &mut Gap,
    ) -> bool {
        let (Some(gap_timeout), Some(&Value::Int(position)), &Value::Int(next)) =
            (self.gap_timeout, position, next)
        else {
            return false;
        };
        let last = if let Some(&Value::Int(last)) = last { last.max(position) } else { position };
        if next <= last + 1 {
            return false;
        }
        *gap = gap.filter(|(missing, _)| *missing == last + 1).or(Some((last + 1, Instant::now())));
        gap.is_some_and(|(_, since)| since.elapsed() < gap_timeout)
    }
}
