//! What stands in for a connector that the build lacks.

use std::collections::BTreeMap;

use deltabus_sql::{Connector, Creation, Error, Feed, Link, Outbox, Result};

use crate::error::error;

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

/// Another build may run the link, so it does not fail here.
impl Connector for LeftOut {
    fn create(&self, _: &Link) -> Result<Creation> {
        Err(self.error())
    }

    fn check(&self, _: &Link) -> Result<()> {
        Err(self.error())
    }

    fn receive(&self, _: &Link, _: &mut Feed) -> Result<()> {
        Err(Error::transient(self.error()))
    }

    fn send(&self, _: &Link, _: &mut Outbox) -> Result<()> {
        Err(Error::transient(self.error()))
    }

    fn remove(&self, link: &Link) -> Result<()> {
        Err(self
            .error()
            .within(format!("what {} has set up outside the bus is left there", link.name())))
    }

    fn takes_connection(&self, kind: &str, _: &BTreeMap<String, String>) -> Result<bool> {
        if self.connections.contains(&kind) { Err(self.error()) } else { Ok(false) }
    }

    fn rows_since(&self, _: &Link, _: Option<deltabus::Timestamp>) -> Result<String> {
        Err(self.error())
    }
}

#[cfg(test)]
mod tests {
    use deltabus_sql::{Connectors, Session};

    use super::*;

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
