//! Runs sources and sinks for SQL. A [`Connector`] talks to the outside, and sees the bus only through a
//! [`SourceWriter`] or a [`SinkReader`].

mod secrets;
mod task;
mod source;
mod sink;
mod connector;
mod worker;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use deltabus::{Bus, Stop, Timestamp, Transaction, Worker, cores};
use deltabus_sql::{Assignment, ConnectorConfig, ConnectorRuntime, Creation, Result};

pub use self::connector::Connector;
pub use self::secrets::mentions_secret;
pub use self::sink::{SinkBatch, SinkReader};
pub use self::source::SourceWriter;
pub use self::task::TaskContext;
use crate::error::{error, fail};

/// The connectors that a program has, by their `'type'`. Give them to its `Session` and its `Runner`.
#[derive(Clone, Default)]
pub struct Connectors(BTreeMap<String, Arc<dyn Connector>>);

impl Connectors {
    /// Adds the connector for the sources and sinks that have this `'type'`.
    pub fn with(mut self, connector_type: &str, connector: impl Connector + 'static) -> Self {
        self.0.insert(connector_type.to_lowercase(), Arc::new(connector));
        self
    }

    fn of(&self, config: &ConnectorConfig) -> Result<&Arc<dyn Connector>> {
        let wanted = config.connector_type();
        self.0.get(wanted).ok_or_else(|| error!("the type '{wanted}' is not supported"))
    }
}

/// The first of `others` that has the same exclusive resource as `config`, and that resource.
fn rival<'a>(
    connector: &dyn Connector,
    config: &ConnectorConfig,
    others: &[&'a ConnectorConfig],
) -> Option<(&'a ConnectorConfig, String)> {
    let resource = connector.exclusive_resource(config)?;
    let other = others.iter().find(|other| {
        other.connector_type() == config.connector_type()
            && connector.exclusive_resource(other).as_ref() == Some(&resource)
    })?;
    Some((other, resource))
}

impl ConnectorRuntime for Connectors {
    fn connector_types(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    fn is_secret(&self, key: &str, value: &str) -> bool {
        secrets::is_secret(key) || mentions_secret(value)
    }

    fn check_connection(&self, kind: &str, options: &BTreeMap<String, String>) -> Result<String> {
        for (connector_type, connector) in &self.0 {
            if connector.takes_connection(kind, options)? {
                return Ok(connector_type.clone());
            }
        }
        fail!("a connection of the TYPE {kind} is not supported")
    }

    fn create(
        &self,
        config: &ConnectorConfig,
        others: &[&ConnectorConfig],
        replaces: Option<&ConnectorConfig>,
    ) -> Result<Creation> {
        let connector = self.of(config)?;
        if !config.tables().is_empty() && !connector.takes_tables() {
            fail!("a source of the type {} takes no FOR TABLES", config.connector_type());
        }
        if let Some((other, resource)) = rival(&**connector, config, others) {
            fail!("{other} uses {resource}; choose another");
        }
        match rival(&**connector, config, replaces.as_slice()) {
            Some((former, _)) => connector.take_over(config, former),
            None => connector.create(config),
        }
    }

    fn set_up(&self, config: &ConnectorConfig) -> Result<BTreeMap<String, String>> {
        self.of(config)?.set_up(config, Stop::default())
    }

    fn remove(&self, config: &ConnectorConfig, others: &[&ConnectorConfig]) -> Result<()> {
        let connector = self.of(config)?;
        if rival(&**connector, config, others).is_some() {
            Ok(())
        } else {
            connector.remove(config)
        }
    }

    fn rows_since(&self, config: &ConnectorConfig, time: Option<Timestamp>) -> Result<String> {
        self.of(config)?.rows_since(config, time)
    }

    fn start(
        &self,
        bus: &Bus,
        assignment: Assignment,
        partition: Transaction,
    ) -> Result<Worker<Result<()>>> {
        let connector = Arc::clone(self.of(assignment.config())?);
        let bus = bus.clone();
        Ok(cores::spawn_worker("deltabus-task", &[], move |stop| {
            let name = assignment.config().to_string();
            let _span = tracing::info_span!("task", name).entered();
            let task = TaskContext::new(bus, assignment, partition, stop.clone());
            // One connector's bug must not end the runner, and with it every other.
            catch_unwind(AssertUnwindSafe(|| worker::run(&*connector, task)))
                .unwrap_or_else(|_| Err(error!("the connector of {name} has panicked")))
        })?)
    }
}

impl fmt::Debug for Connectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}
