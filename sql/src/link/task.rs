//! What sources and sinks both have while they run: notes, and a line to their runner.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use deltabus::{Bus, Dynamic, Field, Rows, Schema, Table, TableOptions, Transaction, Type, Value};

use crate::definition::{Bookkeeping, Definition, REPEATED_TIME};
use crate::{Error, Result};

pub(crate) const NOTES: &str = "_notes";
/// The note with the transient error that holds the link up.
pub(crate) const ERROR: &str = "error";

type Notes = BTreeMap<String, String>;

/// Tells any thread whether a task is to stop.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Whether it is.
    pub fn is_asked(&self) -> bool {
        // Relaxed, here and below: the flag carries no data.
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn ask(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// What a task and its runner tell each other.
#[derive(Debug, Default)]
pub(super) struct Signals {
    /// How often the runner has asked whether it has caught up, and the last of those that it has.
    pub(super) asked: u64,
    pub(super) answered: Option<u64>,
    /// The transient error that it last met, and for how long it had been meeting them by then.
    pub(super) trouble: Option<(Error, Duration)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Line(Arc<Mutex<Signals>>);

impl Line {
    pub(super) fn signals(&self) -> MutexGuard<'_, Signals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A source or a sink at work. A [`Feed`](super::Feed) and an [`Outbox`](super::Outbox) dereference to it.
pub struct Task {
    pub(super) bus: Bus,
    pub(super) own: Transaction,
    table: Table<Dynamic>,
    /// Those that the link was created with, all as they are now, and those that are not stored so.
    first_notes: Notes,
    notes: Notes,
    unstored: Vec<String>,
    /// Whether the open block has more than notes.
    pub(super) has_rows: bool,
    is_clustered: bool,
    troubled_since: Option<Instant>,
    is_caught_up: bool,
    pub(super) line: Line,
    stop: Stop,
}

fn read(rows: Rows<'_, Dynamic>) -> Notes {
    let note = |row| match <[Value; 2]>::try_from(row) {
        Ok([Value::Text(key), Value::Text(value)]) => Some((key, value)),
        _ => None,
    };
    rows.iter().filter_map(|record| note(record.values())).collect()
}

/// A link's notes, as they are published.
pub(crate) fn notes_of(bus: &Bus, definition: &Definition) -> Result<Notes> {
    Ok(notes_in(&Bookkeeping::attach(bus, &definition.partition, "sql", &[NOTES])?, definition))
}

/// The same, where `own` has the table [`NOTES`] of the link's partition.
pub(crate) fn notes_in(own: &Bookkeeping, definition: &Definition) -> Notes {
    let mut notes = definition.link().map(|link| link.notes.clone()).unwrap_or_default();
    notes.extend(own.rows(NOTES).into_iter().flat_map(read));
    notes.retain(|_, value| !value.is_empty());
    notes
}

impl Task {
    /// It commits whatever `own` has declared.
    pub(super) fn new(
        bus: &Bus,
        mut own: Transaction,
        first_notes: Notes,
        line: Line,
        stop: Stop,
    ) -> Result<Self> {
        let schema =
            Schema::new([Field::new("key", Type::Text).key(), Field::new("value", Type::Text)])?;
        let table =
            own.dynamic_table(NOTES, &schema, &TableOptions::default().sharded().capacity(8))?;
        own.commit()?;
        let mut task = Self {
            bus: bus.clone(),
            own,
            table,
            first_notes,
            notes: Notes::new(),
            unstored: Vec::new(),
            has_rows: false,
            is_clustered: bus.is_clustered()?,
            troubled_since: None,
            is_caught_up: false,
            line,
            stop,
        };
        task.reset();
        Ok(task)
    }

    /// Forgets all that is not committed.
    pub(super) fn reset(&mut self) {
        self.own.roll_back();
        self.notes = self.first_notes.clone();
        self.has_rows = false;
        self.notes.extend(read(self.own.rows(self.table)));
        self.unstored.clear();
    }

    /// Something that the link has stored, such as its place in its input. `SHOW` lists the notes
    /// `position` and `polls`, the latter as one poll a line.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Changes a note, which the next commit stores. An empty one is none.
    pub fn set_note(&mut self, key: &str, value: &str) {
        if self.note(key).unwrap_or_default() == value {
            return;
        }
        match self.notes.get_mut(key) {
            Some(old) => value.clone_into(old),
            None => _ = self.notes.insert(key.into(), value.into()),
        }
        if !self.unstored.iter().any(|other| other == key) {
            self.unstored.push(key.into());
        }
    }

    /// Publishes the rows and the notes that have changed, as one block, and gives the number of the
    /// partition's last block.
    pub fn commit(&mut self) -> Result<u64> {
        if std::mem::take(&mut self.has_rows) {
            self.clear_trouble();
            self.own.use_clock();
        } else {
            self.own.set_time(REPEATED_TIME);
        }
        for key in self.unstored.drain(..) {
            let value = self.notes[&key].as_str().into();
            self.own.block().upsert(self.table, &[key.into(), value])?;
        }
        Ok(self.own.commit()?.block())
    }

    /// The last block that is durable, and in a cluster replicated too. The outside may be told of that
    /// and no later one.
    pub fn safe_block(&self) -> Result<u64> {
        let durable = self.own.durable();
        let position = self.own.position();
        Ok(if self.is_clustered {
            self.bus.status(position.partition())?.replicated.min(durable)
        } else {
            durable
        })
    }

    /// Waits until all that is committed is durable.
    pub fn wait_durable(&self) -> Result<()> {
        Ok(self.own.wait_durable(self.own.position())?)
    }

    pub(super) fn is_clustered(&self) -> bool {
        self.is_clustered
    }

    /// Whether it is to return.
    pub fn is_stopping(&self) -> bool {
        self.stop.is_asked()
    }

    /// The same, for code that does not have the task.
    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    /// Waits for this long, or until it is stopping.
    pub fn sleep(&self, time: Duration) {
        let started = Instant::now();
        while let Some(left) = time.checked_sub(started.elapsed()).filter(|_| !self.is_stopping()) {
            std::thread::park_timeout(left);
        }
    }

    /// Says that a source has committed all that the outside had when the task began. It commits.
    pub fn set_caught_up(&mut self) -> Result<()> {
        self.clear_trouble();
        self.commit()?;
        if !std::mem::replace(&mut self.is_caught_up, true) {
            self.line.signals().answered = Some(u64::MAX);
        }
        Ok(())
    }

    /// It counts as gone once the task has got anything done.
    pub(super) fn clear_trouble(&mut self) {
        self.set_note(ERROR, "");
        if self.troubled_since.take().is_some() {
            self.line.signals().trouble = None;
        }
    }

    /// Takes note of a transient error, and gives how long there have been such.
    pub(super) fn set_trouble(&mut self, error: Error) -> Result<Duration> {
        self.reset();
        self.set_note(ERROR, error.message());
        self.commit()?;
        let lasted = self.troubled_since.get_or_insert_with(Instant::now).elapsed();
        self.line.signals().trouble = Some((error, lasted));
        Ok(lasted)
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("position", &self.own.position()).finish_non_exhaustive()
    }
}
