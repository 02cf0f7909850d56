//! Runs statements and prints their results.

use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use deltabus::{Bus, Error, Field, JournalError, Type, Value};
use deltabus_format::{Align, Grid, row_to_json, value_to_text, write_csv};
use deltabus_sql::{Outcome, Script, Session, Statement};

use crate::failure::{Failure, Result};
use crate::{output, progress, signal};

/// A long script gives the partition up this often, for long enough that another command can take it.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const PAUSE_BETWEEN_TURNS: Duration = Duration::from_millis(10);
/// A shorter wait than this prints no note.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// More rows than this may wait on a pager for any length of time, so the partition is released first.
const FEW_ROWS: usize = 100;

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub(super) enum Format {
    /// For people
    #[default]
    Table,
    /// One object a line
    Json,
    /// A header, and then one row a line
    Csv,
}

pub(super) struct Console<'a> {
    path: &'a Path,
    format: Format,
    is_raw_text: bool,
    /// None until there is a bus.
    session: Option<Session>,
    released_at: Instant,
}

fn session_on(bus: Bus) -> Session {
    let told = Mutex::new(String::new());
    let session =
        Session::new(&progress::watch(bus)).with_connectors(deltabus_connect::connectors());
    session.with_interrupt(signal::flow).with_wait_hook(move |what, waited| {
        let mut told = told.lock().unwrap_or_else(PoisonError::into_inner);
        if waited >= QUIET_WAIT && *told != what {
            output::note(format!("waiting for {what}"));
            *told = what.into();
        }
        signal::flow()
    })
}

fn grid(columns: &[Field], rows: Vec<Vec<Value>>) -> Grid {
    let align = |column: &Field| match column.kind() {
        Type::Int(_) | Type::UInt(_) | Type::Float(_) => Align::Right,
        Type::Decimal | Type::WideDecimal { .. } | Type::Numeric => Align::Right,
        _ => Align::Left,
    };
    let heads: Vec<_> = columns.iter().map(|column| (column.name(), align(column))).collect();
    let mut grid = Grid::new(&heads);
    for row in rows {
        grid.push(columns.iter().zip(row).map(|(column, value)| match value {
            Value::Null => "NULL".into(),
            value => value_to_text(column.kind(), value),
        }));
    }
    grid
}

impl<'a> Console<'a> {
    pub(super) fn new(path: &'a Path, format: Format, is_raw_text: bool) -> Self {
        Self { path, format, is_raw_text, session: None, released_at: Instant::now() }
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.session.as_ref().is_some_and(Session::is_in_transaction)
    }

    /// Runs the statements that are whole, up to the first that fails.
    pub(super) fn run_all(&mut self, script: &mut Script) -> Result {
        script.try_for_each(|statement| {
            if signal::received() {
                return Err(Failure::Interrupted);
            } else if self.released_at.elapsed() >= LONGEST_TURN && !self.is_in_transaction() {
                self.release()?;
                std::thread::sleep(PAUSE_BETWEEN_TURNS);
            }
            let outcome = self.execute(&statement).map_err(|error| {
                if signal::received() { Failure::Interrupted } else { error.into() }
            })?;
            self.print(outcome)
        })
    }

    /// A statement that only reads creates no bus. Where there is none, it sees an empty one.
    pub(super) fn execute(&mut self, statement: &Statement) -> deltabus_sql::Result<Outcome> {
        if let Some(session) = &mut self.session {
            return session.run(statement);
        }
        let bus = match Bus::open_existing(self.path) {
            Err(missing @ Error::Journal(JournalError::NoBus { .. }))
                if statement.only_reads()? =>
            {
                output::warn(&missing);
                let scratch = tempfile::tempdir().map_err(|_| missing)?;
                return Session::new(&Bus::open(scratch.path())?).run(statement);
            }
            Err(Error::Journal(JournalError::NoBus { .. })) => Bus::open(self.path)?,
            opened => opened?,
        };
        self.session.insert(session_on(bus)).run(statement)
    }

    pub(super) fn print(&mut self, outcome: Outcome) -> Result {
        outcome.warnings().iter().for_each(output::warn);
        if outcome.columns().is_empty() {
            return Ok(());
        } else if outcome.rows().len() > FEW_ROWS {
            self.release()?;
        }
        // The lock is given back, since on a plain terminal the editor's thread prompts through it.
        let mut out = output::results();
        let columns = outcome.columns().to_vec();
        let rows = outcome.into_rows();
        match self.format {
            Format::Json => rows
                .into_iter()
                .try_for_each(|row| writeln!(out, "{}", row_to_json(&columns, row)))?,
            Format::Csv => write_csv(&mut out, &columns, rows, !self.is_raw_text)?,
            Format::Table => write!(out, "{}", grid(&columns, rows))?,
        }
        Ok(out.flush()?)
    }

    /// Lets other commands write while there is nothing to run.
    pub(super) fn release(&mut self) -> Result {
        self.released_at = Instant::now();
        Ok(self.session.as_mut().map_or(Ok(()), Session::release)?)
    }

    /// Makes all that was committed durable, however the statements have ended.
    pub(super) fn close(mut self, outcome: Result) -> Result {
        let was_in_transaction = self.is_in_transaction();
        self.session.iter_mut().for_each(Session::roll_back);
        self.release()?;
        match outcome {
            Ok(()) if was_in_transaction => Err(Failure::Message("the input ended inside a transaction, which has been rolled back; end it with COMMIT".into())),
            Err(Failure::Interrupted) => {
                output::warn("a signal came, and nothing after the last commit has taken effect");
                Ok(())
            }
            outcome => outcome,
        }
    }
}
