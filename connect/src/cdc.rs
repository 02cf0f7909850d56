//! The connector of the type `cdc`, which hands each source to the one for its database.

use std::collections::BTreeMap;

use deltabus::Stop;
use deltabus_sql::{ConnectorConfig, ConnectorKind, Creation, Result};

use crate::dialect::Dialect;
use crate::error::fail;
use crate::runtime::{Connector, SourceWriter};

/// What a connection to a database may have as its `TYPE`.
const CONNECTIONS: [&str; 6] = ["cdc", "jdbc", "postgres", "postgresql", "mysql", "mariadb"];

pub(crate) struct Cdc;

fn connector_of(options: &BTreeMap<String, String>) -> Result<&'static dyn Connector> {
    Ok(match Dialect::of(options)?.0 {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => &crate::capture::ChangeCapture::<crate::postgres::Postgres>::NEW,
        #[cfg(not(feature = "postgres"))]
        Dialect::Postgres => &crate::left_out::LeftOut::POSTGRES,
        #[cfg(feature = "mysql")]
        Dialect::Mysql => &crate::capture::ChangeCapture::<crate::mysql::Mysql>::NEW,
        #[cfg(not(feature = "mysql"))]
        Dialect::Mysql => &crate::left_out::LeftOut::MYSQL,
    })
}

fn connector_to_create(source: &ConnectorConfig) -> Result<&'static dyn Connector> {
    if source.kind() != ConnectorKind::Source {
        fail!("a database is only captured, with CREATE SOURCE");
    }
    connector_of(&source.options())
}

impl Connector for Cdc {
    fn create(&self, source: &ConnectorConfig) -> Result<Creation> {
        connector_to_create(source)?.create(source)
    }

    fn take_over(&self, source: &ConnectorConfig, former: &ConnectorConfig) -> Result<Creation> {
        connector_to_create(source)?.take_over(source, former)
    }

    fn set_up(&self, source: &ConnectorConfig, stop: Stop) -> Result<BTreeMap<String, String>> {
        connector_of(&source.options())?.set_up(source, stop)
    }

    fn takes_tables(&self) -> bool {
        true
    }

    fn exclusive_resource(&self, source: &ConnectorConfig) -> Option<String> {
        connector_of(&source.options()).ok()?.exclusive_resource(source)
    }

    fn receive(&self, source: &ConnectorConfig, writer: &mut SourceWriter) -> Result<()> {
        connector_of(&source.options())?.receive(source, writer)
    }

    fn remove(&self, source: &ConnectorConfig) -> Result<()> {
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
