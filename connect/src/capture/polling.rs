//! Polling: asking again and again for the rows whose polling column has reached its last value.
//!
//! The rows that have exactly that value are asked for each time, since more of them can come. Those that
//! the bus has already give no delta.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use deltabus::{Timestamp, Type, Value};
use deltabus_format::format_time;
use deltabus_sql::{Creation, POLLS_NOTE, POSITION_NOTE, Result};

use super::column::find;
use super::schedule::Polling;
use super::{Column, Database, Settings, Table, format_value, parse_value};
use crate::error::{error, fail};

/// A number that is missing, and since when.
type Gap = Option<(i128, Instant)>;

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
            _ if self.gap_timeout.is_some() => {
                fail!("'wait.on.missed.record' needs a 'polling.column' of integers");
            }
            Ok(
                Type::Timestamp
                | Type::Date
                | Type::Numeric
                | Type::WideDecimal { .. }
                | Type::Float(8)
                | Type::Text,
            ) => {}
            _ => {
                fail!("the 'polling.column' {name} must be a timestamp, a number or text");
            }
        }
        if !columns.iter().any(|column| column.is_key) {
            creation.warnings.push(format!(
                "{} has no primary key, so a row that is updated is polled as another row",
                table.name
            ));
        }
        self.pause().map(drop)
    }

    pub(super) fn run<D: Database>(
        &self,
        settings: &Settings,
        table: &mut Table<'_>,
    ) -> Result<()> {
        let mut gap = None;
        // A schedule starts with a wait, during which there is nothing to catch up with.
        let mut is_due = self.cron.is_none();
        let mut database = None;
        while !table.writer.is_stopping() {
            if std::mem::replace(&mut is_due, true) {
                let database = match &mut database {
                    Some(database) => database,
                    none => none.insert(D::connect(settings, table.writer.stop())?),
                };
                self.poll(database, table, &mut gap)?;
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
    ) -> Result<()> {
        let started = Timestamp::now();
        let columns = database.columns(0)?;
        let ordinals = table.adopt_present(&columns)?;
        let found = find(&columns, &self.column)
            .and_then(|index| Some((&columns[index].name, ordinals[index]?)));
        let (name, ordinal) = found.ok_or_else(|| {
            error!("the column {} that is polled was renamed or dropped", self.column)
        })?;
        let kind = table.kind(ordinal).clone();
        let from = table.writer.note(POSITION_NOTE).and_then(|text| parse_value(text, &kind));
        let mut last = from.clone();
        let mut rows = 0;
        database.read(table, Some((name, from.as_ref())), &mut |table, row| {
            // Numbers that are missing at the first poll are of rows that were deleted long ago.
            if table.writer.is_stopping()
                || from.is_some() && self.must_wait(last.as_ref(), &row[ordinal], gap)
            {
                return Ok(ControlFlow::Break(()));
            }
            rows += u64::from(table.writer.merge(&row)?);
            if row[ordinal] != Value::Null && Some(&row[ordinal]) != last.as_ref() {
                table.writer.set_note(
                    POSITION_NOTE,
                    &format_value(last.insert(row[ordinal].clone()), &kind),
                );
            }
            table.writer.commit_if_large().map(ControlFlow::Continue)
        })?;
        table.writer.keep_unmerged();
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

    fn must_wait(&self, last: Option<&Value>, next: &Value, gap: &mut Gap) -> bool {
        let (Some(gap_timeout), Some(&Value::Int(last)), &Value::Int(next)) =
            (self.gap_timeout, last, next)
        else {
            return false;
        };
        if next <= last + 1 {
            return false;
        }
        *gap = gap.filter(|(missing, _)| *missing == last + 1).or(Some((last + 1, Instant::now())));
        gap.is_some_and(|(_, since)| since.elapsed() < gap_timeout)
    }
}
