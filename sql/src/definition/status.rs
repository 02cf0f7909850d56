//! How an application, a source or a sink stands, as its own partition has it.

use deltabus::{
    Bus, Dynamic, Field, OpenBlock, Rows, Schema, Table, TableOptions, Timestamp, Type, Value,
    Writer,
};

use super::{Bookkeeping, Definition, Wanted};
use crate::{Error, Result};

pub(crate) const STATUS: &str = "_status";
/// Every state that a [`Report`] can have.
pub(crate) const STATES: [&str; 6] =
    ["ready", "running", "retrying", "stopped", "failed", "dropping"];
/// The time of a bookkeeping block, which is raised to that of the one before.
pub(crate) const REPEATED_TIME: Timestamp = Timestamp::from_nanos(i64::MIN);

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

    pub(crate) fn read(self, writer: &Writer) -> Status {
        Status::read(writer.rows(self.0))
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

/// Stores a failure that would come again, and gives the error for the caller.
#[cold]
pub(crate) fn fail_with(definition: &Definition, mut writer: Writer, error: Error) -> Error {
    if error.is_transient() {
        return error.within(definition);
    }
    writer.set_time(REPEATED_TIME);
    // If this cannot be stored, the next run meets the same failure and tries again.
    let _ = StatusTable::open(&mut writer).and_then(|table| {
        let status = Status {
            failure: Some((definition.restarts, error.to_string())),
            ..table.read(&writer)
        };
        writer.try_block(|block| table.write(block, &status))
    });
    error.within(format!("{definition} has failed"))
}

pub(crate) struct Report {
    pub(crate) state: &'static str,
    pub(crate) late: u64,
    pub(crate) failure: Option<String>,
}

impl Report {
    /// `own` has the table [`STATUS`] of the definition's partition.
    pub(crate) fn read(own: &mut Bookkeeping, definition: &Definition) -> Result<Self> {
        let status = own.rows(STATUS).map(Status::read).unwrap_or_default();
        let failure = status.failure_of(definition).map(String::from);
        let state = match definition.wanted {
            Wanted::Dropped => "dropping",
            _ if failure.is_some() => "failed",
            Wanted::Stopped => "stopped",
            Wanted::Running if own.has_writer()? => "running",
            Wanted::Running => "ready",
        };
        Ok(Self { state, late: status.late, failure })
    }

    /// Takes in the transient error that holds a source or a sink up, if there is one.
    pub(crate) fn troubled_by(self, trouble: Option<String>) -> Self {
        let state =
            if self.state == "running" && trouble.is_some() { "retrying" } else { self.state };
        Self { state, failure: self.failure.or(trouble), ..self }
    }
}

pub(crate) fn report(bus: &Bus, definition: &Definition) -> Result<Report> {
    Report::read(
        &mut Bookkeeping::attach(bus, &definition.partition, "sql", &[STATUS])?,
        definition,
    )
}
