//! What stands in for a connector that the build lacks.

use std::collections::BTreeMap;

use deltabus_sql::{ConnectorConfig, Creation, Error, Result};

use crate::error::error;
use crate::runtime::{Connector, SinkReader, SourceWriter};

pub(crate) struct LeftOut {
    name: &'static str,
    feature: &'static str,
    connections: &'static [&'static str],
}

#[allow(dead_code, reason = "each is used only without its feature")]
impl LeftOut {
    pub(crate) const POSTGRES: Self =
        Self { name: "PostgreSQL", feature: "postgres", connections: &[] };
    pub(crate) const MYSQL: Self =
        Self { name: "MySQL and MariaDB", feature: "mysql", connections: &[] };
    pub(crate) const KAFKA: Self =
        Self { name: "Kafka", feature: "kafka", connections: &["kafka"] };
    pub(crate) const VOLUME: Self =
        Self { name: "volumes", feature: "volume", connections: &["s3"] };

    fn error(&self) -> Error {
        error!(
            "this build has no connector for {}; the cargo feature `{}` adds it, as `full` does",
            self.name, self.feature
        )
    }
}

/// Another build may run the source or the sink, so it does not fail here.
impl Connector for LeftOut {
    fn create(&self, _: &ConnectorConfig) -> Result<Creation> {
        Err(self.error())
    }

    fn set_up(&self, _: &ConnectorConfig, _: deltabus::Stop) -> Result<BTreeMap<String, String>> {
        Err(Error::transient(self.error()))
    }

    fn receive(&self, _: &ConnectorConfig, _: &mut SourceWriter) -> Result<()> {
        Err(Error::transient(self.error()))
    }

    fn send(&self, _: &ConnectorConfig, _: &mut SinkReader) -> Result<()> {
        Err(Error::transient(self.error()))
    }

    fn remove(&self, config: &ConnectorConfig) -> Result<()> {
        Err(self
            .error()
            .within(format!("what {} has set up outside the bus is left there", config.name())))
    }

    fn takes_connection(&self, kind: &str, _: &BTreeMap<String, String>) -> Result<bool> {
        if self.connections.contains(&kind) { Err(self.error()) } else { Ok(false) }
    }

    fn rows_since(&self, _: &ConnectorConfig, _: Option<deltabus::Timestamp>) -> Result<String> {
        Err(self.error())
    }
}

#[cfg(test)]
mod tests {
    use deltabus_sql::Session;

    use super::*;
    use crate::Connectors;

    #[test]
    fn a_statement_that_needs_one_names_its_feature() {
        let scratch = tempfile::tempdir().unwrap();
        let connectors =
            Connectors::default().with("kafka", LeftOut::KAFKA).with("volume", LeftOut::VOLUME);
        let mut session =
            Session::new(&deltabus::Bus::open(scratch.path()).unwrap()).with_connectors(connectors);
        for (statement, feature) in [
            ("CREATE STORAGE CONNECTION c TYPE kafka", "kafka"),
            ("CREATE EXTERNAL VOLUME v", "volume"),
        ] {
            let message = session.execute(statement).unwrap_err().to_string();
            assert!(message.contains(&format!("the cargo feature `{feature}`")), "{message}");
        }
    }
}
