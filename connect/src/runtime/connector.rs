//! What a type of source or sink must do.

use std::collections::BTreeMap;

use deltabus::{Stop, Timestamp};
use deltabus_sql::{ConnectorConfig, Creation, Result};

use super::{SinkReader, SourceWriter};
use crate::error::fail;

/// Brings rows to the bus or takes them away, for the sources and sinks of one `'type'`.
///
/// `receive` and `send` run on a thread of their own, until the task [is
/// stopping](crate::TaskContext::is_stopping). After a [transient](deltabus_sql::Error::transient) error they
/// are called again, with all that was not committed undone. Any other error fails the source or the sink
/// until it is restarted.
pub trait Connector: Send + Sync {
    /// Checks a new source or sink against the outside. One that it replaces is still there. What must not
    /// outlast a crash without an owner is left to [`set_up`](Self::set_up).
    ///
    /// # Errors
    /// An error fails the statement, and keeps what was to be replaced.
    fn create(&self, config: &ConnectorConfig) -> Result<Creation>;

    /// Is called in place of [`create`](Self::create) if the `former` source or sink, which this one replaces,
    /// has the same [resource](Self::exclusive_resource). That then passes to this one, and is not removed.
    ///
    /// # Errors
    /// An error fails the statement, and keeps what was to be replaced.
    fn take_over(&self, config: &ConnectorConfig, _former: &ConnectorConfig) -> Result<Creation> {
        self.create(config)
    }

    /// Makes what a source or a sink [needs](Creation::needs_set_up) outside, and gives further notes. By then
    /// its definition is durable, and one that it replaces has stopped. After a crash it is called again, by
    /// the runner, which may request the `stop`.
    ///
    /// # Errors
    /// An error undoes the statement, and puts back what was replaced.
    fn set_up(&self, _config: &ConnectorConfig, _stop: Stop) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    /// Whether a source may list several [tables](ConnectorConfig::tables). If so, `create` gives the
    /// [columns of each](Creation::tables), and `receive` [selects](SourceWriter::select) among them.
    fn takes_tables(&self) -> bool {
        false
    }

    /// Names what a source or a sink uses outside that no other of the bus may, such as a replication slot.
    fn exclusive_resource(&self, _config: &ConnectorConfig) -> Option<String> {
        None
    }

    /// Runs a source: writes what the outside has, until the task is stopping.
    ///
    /// # Errors
    /// A transient error is retried, and any other fails the source. The default always fails.
    fn receive(&self, config: &ConnectorConfig, _writer: &mut SourceWriter) -> Result<()> {
        fail!("there is no source of the type {}", config.connector_type())
    }

    /// Runs a sink: sends its table out, until the task is stopping.
    ///
    /// # Errors
    /// A transient error is retried, and any other fails the sink. The default always fails.
    fn send(&self, config: &ConnectorConfig, _reader: &mut SinkReader) -> Result<()> {
        fail!("there is no sink of the type {}", config.connector_type())
    }

    /// Removes what `create` and `set_up` have made, as far as they got.
    ///
    /// # Errors
    /// An error becomes a warning of the `DROP`, which succeeds all the same.
    fn remove(&self, _config: &ConnectorConfig) -> Result<()> {
        Ok(())
    }

    /// Whether the connector takes connections of this `TYPE`.
    ///
    /// # Errors
    /// If the connector takes the `TYPE`, but an option is wrong.
    fn takes_connection(&self, _kind: &str, _options: &BTreeMap<String, String>) -> Result<bool> {
        Ok(false)
    }

    /// A condition in SQL that holds for the rows of an external table which the outside gets from `time`
    /// on, or from now on. A table stream starts there, however far the source has got.
    ///
    /// # Errors
    /// An error fails `CREATE TABLE STREAM`. The default always fails.
    fn rows_since(&self, config: &ConnectorConfig, _time: Option<Timestamp>) -> Result<String> {
        fail!("an external table of the type {} takes no table stream", config.connector_type())
    }
}
