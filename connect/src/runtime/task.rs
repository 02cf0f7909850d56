//! What sources and sinks both have while they run: notes, commits, and the request to stop.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use deltabus::{Bus, Stop, Transaction};
use deltabus_sql::{Assignment, ERROR_NOTE, Error, REPEATED_TIME, Result};

/// A running source or sink, which a `SourceWriter` and a `SinkReader` dereference to.
#[derive(Debug)]
pub struct TaskContext {
    pub(super) bus: Bus,
    pub(super) assignment: Assignment,
    /// The open block of the task's own partition.
    pub(super) own: Transaction,
    /// The notes as they are now, and the keys of those that have changed since the last commit.
    notes: BTreeMap<String, String>,
    unstored: Vec<String>,
    /// Whether the open block has more than notes.
    pub(super) has_rows: bool,
    /// When the present run of transient errors began, and with which.
    retrying: Option<(Instant, Error)>,
    is_caught_up: bool,
    stop: Stop,
}

impl TaskContext {
    pub(super) fn new(bus: Bus, assignment: Assignment, own: Transaction, stop: Stop) -> Self {
        Self {
            bus,
            notes: assignment.notes(&own),
            assignment,
            own,
            unstored: Vec::new(),
            has_rows: false,
            retrying: None,
            is_caught_up: false,
            stop,
        }
    }

    /// A text that the task has stored under `key`, such as its position in its input. `SHOW` lists the
    /// notes [`POSITION_NOTE`](deltabus_sql::POSITION_NOTE) and [`POLLS_NOTE`](deltabus_sql::POLLS_NOTE).
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Changes a note, which the next commit stores. An empty value removes the note.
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
    ///
    /// # Errors
    /// If an earlier change has doomed the block, or the partition cannot be written.
    pub fn commit(&mut self) -> Result<u64> {
        if std::mem::take(&mut self.has_rows) {
            self.clear_error();
            self.own.use_clock();
        } else {
            self.own.set_time(REPEATED_TIME);
        }
        for key in self.unstored.drain(..) {
            self.assignment.store_note(&mut self.own, &key, &self.notes[&key])?;
        }
        Ok(self.own.commit()?.block())
    }

    /// The last block that is durable, and on a [replicated](Bus::is_replicated) bus replicated too. The outside may be
    /// told of that and no later one.
    ///
    /// # Errors
    /// If the replicated position cannot be read.
    pub fn safe_block(&self) -> Result<u64> {
        let durable = self.own.durable();
        let position = self.own.position();
        Ok(if self.assignment.is_replicated() {
            self.bus.status(position.partition())?.replicated.min(durable)
        } else {
            durable
        })
    }

    /// Waits until all that is committed is durable.
    ///
    /// # Errors
    /// If the archive cannot be written.
    pub fn wait_durable(&self) -> Result<()> {
        Ok(self.own.wait_durable(self.own.position())?)
    }

    /// Whether the connector has been asked to return.
    pub fn is_stopping(&self) -> bool {
        self.stop.is_requested()
    }

    /// The signal behind [`is_stopping`](Self::is_stopping), for code that does not have the task.
    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    /// Waits for this long, or until the task is stopping.
    pub fn sleep(&self, time: Duration) {
        let started = Instant::now();
        while let Some(left) = time.checked_sub(started.elapsed()).filter(|_| !self.is_stopping()) {
            std::thread::park_timeout(left);
        }
    }

    /// Commits, and reports that a source has all that the outside had when the task began.
    ///
    /// # Errors
    /// As [`commit`](Self::commit).
    pub fn set_caught_up(&mut self) -> Result<()> {
        self.clear_error();
        self.commit()?;
        if !std::mem::replace(&mut self.is_caught_up, true) {
            self.assignment.report_caught_up(u64::MAX);
        }
        Ok(())
    }

    /// Ends a run of transient errors, once the task has got anything done.
    pub(super) fn clear_error(&mut self) {
        self.set_note(ERROR_NOTE, "");
        if let Some((since, cause)) = self.retrying.take() {
            let position = self.own.position();
            let config = self.assignment.config();
            let after = since.elapsed();
            tracing::info!(partition = position.partition(), %position, %cause, ?after, "{config} has reconnected");
            self.assignment.report_retrying(None);
        }
    }

    /// Undoes all that is not committed after a transient error, and gives how long such errors have lasted.
    pub(super) fn set_error(&mut self, error: Error) -> Result<Duration> {
        self.own.roll_back();
        self.has_rows = false;
        self.notes = self.assignment.notes(&self.own);
        self.unstored.clear();
        self.set_note(ERROR_NOTE, &error.to_string());
        self.commit()?;
        let lasted =
            self.retrying.get_or_insert_with(|| (Instant::now(), error.clone())).0.elapsed();
        self.assignment.report_retrying(Some((error, lasted)));
        Ok(lasted)
    }
}
