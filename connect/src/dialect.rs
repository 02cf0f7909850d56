//! Which database a source's URL names.

use std::collections::BTreeMap;

use deltabus_sql::Result;

use crate::error::error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    Mysql,
}

impl Dialect {
    /// Reads the option `url`, and gives the dialect and the URL without any `jdbc:` before it.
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
}
