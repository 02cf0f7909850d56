//! MySQL 8 and MariaDB 10.5 and later: the binary log, and polling.

mod position;
mod words;
mod statement;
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
use crate::capture::{ChangeLog, Settings, Table};

impl ChangeLog for Mysql {
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()> {
        server::prepare(self, settings, creation)
    }

    fn listen(settings: &Settings, table: &mut Table<'_>) -> Result<()> {
        binlog::listen(settings, table)
    }

    fn remove(_: &Settings, _: &ConnectorConfig) -> Result<()> {
        Ok(())
    }
}
