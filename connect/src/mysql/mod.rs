//! MySQL 8 and MariaDB 10.5 and later: the binary log, and polling.

mod position;
mod words;
mod statement;
mod json;
mod types;
mod connection;
mod client;
mod layout;
mod logged;
mod query;
mod dump;
mod server;
mod binlog;

use deltabus_sql::{ConnectorConfig, Creation, Result};

pub(crate) use self::client::Mysql;
use crate::capture::{ChangeLog, Settings, Tables};
use crate::error::fail;

impl ChangeLog for Mysql {
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()> {
        if settings.tables.len() > 1 {
            fail!("a source takes one table of MySQL or MariaDB");
        }
        server::prepare(self, settings, creation)
    }

    fn listen(settings: &Settings, tables: &mut Tables<'_>) -> Result<()> {
        binlog::listen(settings, &mut tables.get(0))
    }

    fn remove(_: &Settings, _: &ConnectorConfig) -> Result<()> {
        Ok(())
    }
}
