//! The thread of a source or a sink, which calls its connector again after each transient error.

use std::time::Duration;

use deltabus_sql::{ConnectorConfig, Result, SET_UP_NOTE};

use super::{Connector, SinkReader, SourceWriter, TaskContext};
use crate::error::error;

/// How long a task waits after a transient error, the first time and at most.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Sets up what a crash of its statement has left undone.
fn finish_set_up(
    connector: &dyn Connector,
    config: &ConnectorConfig,
    task: &mut TaskContext,
) -> Result<()> {
    if task.note(SET_UP_NOTE).is_none() {
        return Ok(());
    }
    task.wait_durable()?;
    for (key, value) in connector.set_up(config, task.stop())? {
        task.set_note(&key, &value);
    }
    task.set_note(SET_UP_NOTE, "");
    task.commit()?;
    task.wait_durable()
}

/// Runs a task until it is stopped or fails.
pub(super) fn run(connector: &dyn Connector, mut task: TaskContext) -> Result<()> {
    let config = task.assignment.config().clone();
    let position = task.own.position();
    let partition = position.partition();
    tracing::info!(partition, %position, "{config} is running");
    while !task.is_stopping() {
        let outcome;
        if let Err(error) = finish_set_up(connector, &config, &mut task) {
            outcome = Err(error);
        } else if config.is_sink() {
            let mut reader = SinkReader::new(task);
            outcome = connector.send(&config, &mut reader).and_then(|()| reader.close());
            task = reader.into_task();
        } else {
            let mut writer = SourceWriter::new(task);
            outcome = connector.receive(&config, &mut writer);
            task = writer.into_task();
        }
        let retrying = match outcome {
            // What fails as it is being stopped was most likely cut short, and else it fails again.
            _ if task.is_stopping() => break,
            // The bus's own errors need a new writer, which the runner gets.
            Err(error) if error.is_transient() && error.bus_error().is_none() => {
                tracing::debug!(partition, position = %task.own.position(), cause = %error, "{config} will retry");
                task.set_error(error)
            }
            outcome => outcome.and(Err(error!("its connector has returned before it was stopped"))),
        };
        match retrying {
            Ok(lasted) => task.sleep(lasted.clamp(FIRST_RETRY, LONGEST_RETRY)),
            Err(error) => return Err(task.assignment.fail(task.own, error)),
        }
    }
    let position = task.own.position();
    task.own.end().close()?;
    tracing::info!(partition, %position, "{config} has stopped");
    Ok(())
}
