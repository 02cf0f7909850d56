//! Which database a source's URL names.

use std::collections::BTreeMap;

use deltabus_sql::{Connector, Creation, Feed, Form, Link, Result};

use crate::error;

/// What a connection to a database may have as its `TYPE`.
const CONNECTIONS: [&str; 6] = ["cdc", "jdbc", "postgres", "postgresql", "mysql", "mariadb"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    Mysql,
}

impl Dialect {
    /// With the URL, less any `jdbc:` before it.
    pub(crate) fn of(options: &BTreeMap<String, String>) -> Result<(Self, &str)> {
        let url = options
            .get("url")
            .ok_or_else(|| error!("a database needs a 'url', or a 'datasource.name' that has one"))?
            .trim();
        let url = url
            .split_at_checked(5)
            .filter(|(prefix, _)| prefix.eq_ignore_ascii_case("jdbc:"))
            .map_or(url, |(_, rest)| rest);
        match url.split(':').next().unwrap_or_default().to_lowercase().as_str() {
            "postgres" | "postgresql" => Ok((Self::Postgres, url)),
            "mysql" | "mariadb" => Ok((Self::Mysql, url)),
            name @ ("oracle" | "sqlserver" | "mssql") => Err(error!(
                "a direct URL for {} is not supported; capture it with Debezium, and read those change events with a Kafka source that has 'value.format' = 'debezium-json'",
                if name == "oracle" { "Oracle" } else { "SQL Server" }
            )),
            _ => Err(error!(
                "that 'url' is not supported; write postgresql://host:port/database or mysql://host:port/database"
            )),
        }
    }

    fn connector(self) -> &'static dyn Connector {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres => &crate::capture::ChangeCapture::<crate::postgres::Postgres>::NEW,
            #[cfg(not(feature = "postgres"))]
            Self::Postgres => &crate::left_out::LeftOut::POSTGRES,
            #[cfg(feature = "mysql")]
            Self::Mysql => &crate::capture::ChangeCapture::<crate::mysql::Mysql>::NEW,
            #[cfg(not(feature = "mysql"))]
            Self::Mysql => &crate::left_out::LeftOut::MYSQL,
        }
    }
}

/// Hands a source to the connector of its database.
pub(crate) struct ByUrl;

fn connector_of(options: &BTreeMap<String, String>) -> Result<&'static dyn Connector> {
    Ok(Dialect::of(options)?.0.connector())
}

fn connector_to_create(source: &Link) -> Result<&'static dyn Connector> {
    if source.form() != Form::Source {
        return Err(error!("a database is only captured, with CREATE SOURCE"));
    }
    connector_of(&source.options())
}

impl Connector for ByUrl {
    fn create(&self, source: &Link) -> Result<Creation> {
        connector_to_create(source)?.create(source)
    }

    fn check(&self, source: &Link) -> Result<()> {
        connector_to_create(source)?.check(source)
    }

    fn claim(&self, source: &Link) -> Option<String> {
        connector_of(&source.options()).ok()?.claim(source)
    }

    fn receive(&self, source: &Link, feed: &mut Feed) -> Result<()> {
        connector_of(&source.options())?.receive(source, feed)
    }

    fn remove(&self, source: &Link) -> Result<()> {
        connector_of(&source.options())?.remove(source)
    }

    fn takes_connection(&self, kind: &str, options: &BTreeMap<String, String>) -> Result<bool> {
        if CONNECTIONS.contains(&kind) {
            connector_of(options)?.takes_connection(kind, options).map(|_| true)
        } else {
            Ok(false)
        }
    }
}
