//! PostgreSQL 13 and later: logical replication with `pgoutput`, and polling.

mod fields;
mod lsn;
mod types;
mod tls;
mod socket;
mod wire;
mod catalog;
mod layout;
mod database;
mod fitness;
mod publication;
mod slot;
mod history;
mod storage;
mod setup;
mod snapshot;
mod pgoutput;
mod stream;

use std::collections::BTreeMap;

use deltabus::Stop;
use deltabus_sql::{ConnectorConfig, Creation, Result};

pub(crate) use self::database::Postgres;
use crate::capture::{ChangeLog, Settings, Tables};

impl ChangeLog for Postgres {
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()> {
        setup::prepare(self, settings, creation)
    }

    fn set_up(
        settings: &Settings,
        source: &ConnectorConfig,
        stop: Stop,
    ) -> Result<BTreeMap<String, String>> {
        setup::set_up(settings, source, stop)
    }

    fn listen(settings: &Settings, tables: &mut Tables<'_>) -> Result<()> {
        stream::listen(settings, tables)
    }

    fn remove(settings: &Settings, source: &ConnectorConfig) -> Result<()> {
        setup::remove(settings, source)
    }
}
