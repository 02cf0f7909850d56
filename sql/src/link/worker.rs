//! The thread that a link runs on.

use std::thread::JoinHandle;
use std::time::Duration;

use deltabus::{Bus, WriterOptions, cores};

use super::task::Line;
use super::{Connector, Feed, Link, Outbox, Stop, Task};
use crate::definition::{Definition, REPEATED_TIME, SMALL_RING_BYTES, Watch, fail_with};
use crate::error::error;
use crate::{Connectors, Error, Result};

/// How long a link waits after a transient error, the first time and at most.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Dropping it stops its thread, and waits for that.
#[derive(Debug)]
pub(crate) struct Worker {
    definition: Definition,
    line: Line,
    stop: Stop,
    thread: Option<JoinHandle<Result<()>>>,
    /// The message of the transient error that was last told.
    told: Option<String>,
}

impl Worker {
    /// The link's relations are on the bus when it returns.
    pub(crate) fn start(
        bus: &Bus,
        definitions: &mut Watch,
        definition: &Definition,
        link: &Link,
        connectors: &Connectors,
    ) -> Result<Self> {
        let connector = connectors.of(link)?;
        let mut own = definitions
            .claim(definition, &WriterOptions::default().ring_bytes_at_most(SMALL_RING_BYTES))?
            .begin();
        own.set_time(REPEATED_TIME);
        for planned in link.relations.iter().filter(|_| !link.is_sink()) {
            if !own.tables().iter().any(|table| table.name() == planned.name) {
                planned.relation().declare(&mut own)?;
                own.block().depend_on(definitions.position());
            }
        }
        let line = Line::default();
        let stop = Stop::default();
        let task = Task::new(bus, own, link.notes.clone(), line.clone(), stop.clone())?;
        let own_definition = definition.clone();
        let link = link.clone();
        let thread = cores::spawn_background("deltabus-link", &[], move |_| {
            work(&own_definition, &link, &*connector, task)
        })?;
        Ok(Self { definition: definition.clone(), line, stop, thread: Some(thread), told: None })
    }

    pub(crate) fn definition(&self) -> &Definition {
        &self.definition
    }

    pub(crate) fn ask_to_stop(&self) {
        self.stop.ask();
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Stops it, and tells how it ended.
    pub(crate) fn join(&mut self) -> Result<()> {
        self.ask_to_stop();
        let ended = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|_| Err(error!("the connector of {} has panicked", self.definition)))
    }

    /// Whether it has caught up with what there was when it was asked this `question` first. A source
    /// answers once and for all.
    pub(crate) fn has_caught_up(&self, question: u64) -> bool {
        let mut signals = self.line.signals();
        signals.asked = question;
        signals.answered >= Some(question)
    }

    /// For how long transient errors have held it up, if they do.
    pub(crate) fn delay(&self) -> Option<Duration> {
        self.line.signals().trouble.as_ref().map(|(_, lasted)| *lasted)
    }

    /// The transient error that holds it up, unless that has been told.
    pub(crate) fn news(&mut self) -> Option<Error> {
        let error = self.line.signals().trouble.as_ref().map(|(error, _)| error.clone());
        let told =
            std::mem::replace(&mut self.told, error.as_ref().map(|error| error.message().into()));
        error.filter(|_| told != self.told).map(|error| error.within(&self.definition))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

fn work(
    definition: &Definition,
    link: &Link,
    connector: &dyn Connector,
    mut task: Task,
) -> Result<()> {
    loop {
        let outcome;
        (task, outcome) = attempt(definition, link, connector, task);
        let outcome = match outcome {
            // What fails as it is being stopped was most likely cut short, and else it fails again.
            _ if task.is_stopping() => return Ok(task.own.end().close()?),
            // The bus's own errors need a new writer, which the runner gets.
            Err(error) if error.is_transient() && error.bus_error().is_none() => {
                task.set_trouble(error)
            }
            outcome => outcome.and(Err(error!("its connector has returned before it was stopped"))),
        };
        match outcome {
            Ok(lasted) => task.sleep(lasted.clamp(FIRST_RETRY, LONGEST_RETRY)),
            Err(error) => return Err(fail_with(definition, task.own.end(), error)),
        }
    }
}

fn attempt(
    definition: &Definition,
    link: &Link,
    connector: &dyn Connector,
    task: Task,
) -> (Task, Result<()>) {
    match definition.inputs.first() {
        _ if task.is_stopping() => (task, Ok(())),
        Some(input) => {
            let mut outbox = Outbox::new(task, input.clone());
            let outcome = connector.send(link, &mut outbox).and_then(|()| outbox.close());
            (outbox.into_task(), outcome)
        }
        None => {
            let mut feed = Feed::new(task, link);
            let outcome = connector.receive(link, &mut feed);
            (feed.into_task(), outcome)
        }
    }
}
