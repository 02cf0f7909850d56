//! PostgreSQL 13 and later: logical replication with `pgoutput`, and polling.

mod fields;
mod lsn;
mod types;
mod tls;
mod wire;
mod database;
mod storage;
mod slot;
mod stream;

use deltabus_sql::{ConnectorConfig, Creation, Result};

pub(crate) use self::database::Postgres;
use crate::capture::{ChangeLog, Settings, Table};

impl ChangeLog for Postgres {
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()> {
        slot::prepare(self, settings, creation)
    }

    fn listen(settings: &Settings, table: &mut Table<'_>) -> Result<()> {
        stream::listen(settings, table)
    }

    fn remove(settings: &Settings, source: &ConnectorConfig) -> Result<()> {
        slot::remove(settings, source)
    }
}
