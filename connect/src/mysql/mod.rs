//! MySQL 8 and MariaDB 10.5 and later: the binary log, and polling.

mod position;
mod words;
mod statement;
mod renames;
mod json;
mod types;
mod connection;
mod client;
mod layout;
mod logged;
mod query;
mod dump;
mod server;
mod cascade;
mod followed;
mod binlog;
mod listen;

use deltabus_sql::{ConnectorConfig, Creation, Result};

pub(crate) use self::client::Mysql;
use crate::capture::{ChangeLog, Settings, Tables};

impl ChangeLog for Mysql {
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()> {
        listen::prepare(self, settings, creation)
    }

    fn listen(settings: &Settings, tables: &mut Tables<'_>) -> Result<()> {
        listen::listen(settings, tables)
    }

    fn remove(_: &Settings, _: &ConnectorConfig) -> Result<()> {
        Ok(())
    }
}
