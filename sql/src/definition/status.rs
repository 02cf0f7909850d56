//! The state of an application, a source or a sink, as its own partition has it.

use std::collections::BTreeMap;

use deltabus::{
    Bus, Dynamic, Field, OpenBlock, Position, Rows, Schema, Table, TableOptions, Timestamp, Type,
    Value, Writer,
};

use super::{Bookkeeping, Definition, TargetState};
use crate::{Error, Result};

pub(crate) const STATUS: &str = "_status";
/// The table in which a source or a sink keeps its notes, which are keys and values as text.
pub(crate) const NOTES: &str = "_notes";
/// The note that `SHOW` lists as how far a source or a sink has got.
pub const POSITION_NOTE: &str = "position";
/// The note that `SHOW SOURCES` lists as a source's last polls. It has one on each line.
pub const POLLS_NOTE: &str = "polls";
/// The note with the transient error that holds a source or a sink up.
pub const ERROR_NOTE: &str = "error";
/// The note that a source or a sink has until its connector has [set it up](crate::ConnectorRuntime::set_up).
pub const SET_UP_NOTE: &str = "set up";
/// Every state that a [`Report`] can have.
pub(crate) const STATES: [&str; 6] =
    ["ready", "running", "retrying", "stopped", "failed", "dropping"];
/// The commit time to set for a block of bookkeeping. The writer raises it to that of the block before.
pub const REPEATED_TIME: Timestamp = Timestamp::from_nanos(i64::MIN);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Status {
    pub(crate) late: u64,
    /// The definition's count of restarts at the last failure, and that failure's message.
    pub(crate) failure: Option<(u64, String)>,
}

impl Status {
    fn read(rows: Rows<'_, Dynamic>) -> Self {
        let row = rows.iter().next().map(|record| record.values());
        let Some([_, Value::Int(late), Value::Int(restarts), failure]) = row.as_deref() else {
            return Self::default();
        };
        let failure = if let Value::Text(cause) = failure {
            Some((*restarts as u64, cause.clone()))
        } else {
            None
        };
        Self { late: *late as u64, failure }
    }

    /// It declares nothing, so that outputs which a crash has left undeclared still get the first ids.
    pub(crate) fn of(writer: &Writer) -> Self {
        let table =
            writer.tables().iter().find(|info| info.name() == STATUS).and_then(|info| info.table());
        table.map(|table| Self::read(writer.rows(table))).unwrap_or_default()
    }

    /// The failure that keeps it from running, if there is one.
    pub(crate) fn failure_of(&self, definition: &Definition) -> Option<&str> {
        self.failure
            .as_ref()
            .filter(|(restarts, _)| *restarts == definition.restarts)
            .map(|(_, cause)| cause.as_str())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct StatusTable(Table<Dynamic>);

impl StatusTable {
    pub(crate) fn open(writer: &mut Writer) -> Result<Self> {
        let number = |name| Field::new(name, Type::UInt(8));
        let schema = Schema::new([
            number("id").key(),
            number("late"),
            number("restarts"),
            Field::new("failure", Type::Text).nullable(),
        ])?;
        Ok(Self(writer.dynamic_table(
            STATUS,
            &schema,
            &TableOptions::default().sharded().capacity(1),
        )?))
    }

    pub(crate) fn write(
        self,
        block: &mut OpenBlock<'_>,
        Status { late, failure }: &Status,
    ) -> Result<()> {
        let (restarts, cause) = failure.clone().unzip();
        Ok(block.upsert(
            self.0,
            &[0.into(), (*late).into(), restarts.unwrap_or(0).into(), cause.into()],
        )?)
    }
}

/// Says in which block of its input an application has failed.
pub(crate) fn failed_at(position: Position, error: Error) -> Error {
    error.within(format!("at {position}"))
}

/// The block that [`failed_at`] has put before a failure's message, if any, and the rest.
pub(crate) fn split_failure(message: &str) -> (Option<Position>, &str) {
    let parts = message.strip_prefix("at ").and_then(|rest| rest.split_once(": "));
    parts.map_or((None, message), |(position, cause)| (position.parse().ok(), cause))
}

/// Stores a failure that would come again, and gives the error for the caller.
#[cold]
pub(crate) fn fail_with(definition: &Definition, mut writer: Writer, error: Error) -> Error {
    if error.is_transient() {
        return error.within(definition);
    }
    let position = writer.position();
    tracing::error!(partition = definition.partition, %position, cause = %error, "{definition} has failed");
    writer.set_time(REPEATED_TIME);
    // If this cannot be stored, the next run meets the same failure and tries again.
    let _ = StatusTable::open(&mut writer).and_then(|table| {
        let status = Status {
            failure: Some((definition.restarts, error.to_string())),
            ..Status::of(&writer)
        };
        writer.try_block(|block| table.write(block, &status))
    });
    error.within(format!("{definition} has failed"))
}

pub(crate) type Notes = BTreeMap<String, String>;

/// The notes that a definition was created with, and over them those in the `rows` of its table [`NOTES`].
pub(crate) fn notes_in(rows: Option<Rows<'_, Dynamic>>, definition: &Definition) -> Notes {
    let mut notes = definition.connector().map(|config| config.notes.clone()).unwrap_or_default();
    for record in rows.into_iter().flat_map(|rows| rows.iter()) {
        if let Ok([Value::Text(key), Value::Text(value)]) = <[Value; 2]>::try_from(record.values())
        {
            notes.insert(key, value);
        }
    }
    notes.retain(|_, value| !value.is_empty());
    notes
}

/// What `SHOW` says of an application, a source or a sink.
pub(crate) struct Report {
    pub(crate) state: &'static str,
    pub(crate) late: u64,
    pub(crate) notes: Notes,
    /// Why it has failed, or is retrying.
    pub(crate) failure: Option<String>,
}

impl Report {
    /// Reads the report from a copy of the tables [`STATUS`] and [`NOTES`] of the definition's partition.
    pub(crate) fn read(own: &mut Bookkeeping, definition: &Definition) -> Result<Self> {
        let status = own.rows(STATUS).map(Status::read).unwrap_or_default();
        let failure = status.failure_of(definition).map(String::from);
        let mut notes = notes_in(own.rows(NOTES), definition);
        let transient = notes.remove(ERROR_NOTE);
        let state = match definition.target {
            TargetState::Dropped => "dropping",
            _ if failure.is_some() => "failed",
            TargetState::Stopped => "stopped",
            TargetState::Running if !own.has_writer()? => "ready",
            TargetState::Running if transient.is_some() => "retrying",
            TargetState::Running => "running",
        };
        Ok(Self { state, late: status.late, notes, failure: failure.or(transient) })
    }
}

pub(crate) fn report(bus: &Bus, definition: &Definition) -> Result<Report> {
    Report::read(
        &mut Bookkeeping::attach(bus, &definition.partition, "sql", &[STATUS, NOTES])?,
        definition,
    )
}
