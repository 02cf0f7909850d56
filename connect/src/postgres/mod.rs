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
use crate::capture::{ChangeLog, Settings, Tables};
use crate::error::fail;

impl ChangeLog for Postgres {
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()> {
        if settings.tables.len() > 1 {
            fail!("a source takes one table of PostgreSQL");
        }
        slot::prepare(self, settings, creation)
    }

    fn listen(settings: &Settings, tables: &mut Tables<'_>) -> Result<()> {
        stream::listen(settings, &mut tables.get(0))
    }

    fn remove(settings: &Settings, source: &ConnectorConfig) -> Result<()> {
        slot::remove(settings, source)
    }
}
