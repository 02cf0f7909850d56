//! What capturing tables takes, whichever database has them.
//!
//! A listening source stores its place in the database's log in the block of each transaction. It takes a
//! *snapshot* when it is new, and again when the log cannot say what happened to the rows, as after
//! `ALTER TABLE`. A snapshot writes only what differs, so one that is cut short is simply taken again.

mod text;
mod logins;
mod endpoint;
mod schedule;
mod settings;
mod column;
mod table;
mod tables;
mod database;
mod polling;

use std::collections::BTreeMap;
use std::marker::PhantomData;

use deltabus::Stop;
use deltabus_sql::{ConnectorConfig, Creation, Result};

pub(crate) use self::column::Column;
pub(crate) use self::database::{ChangeLog, Cursor, Database, EachRow};
pub(crate) use self::endpoint::{Endpoint, Tls};
pub(crate) use self::settings::{Captured, Operation, Settings};
pub(crate) use self::table::{Image, Table, note_key};
pub(crate) use self::tables::Tables;
pub(crate) use self::text::{format_value, parse_value};
use crate::dialect::Dialect;
use crate::error::fail;
use crate::options::Options;
use crate::runtime::{Connector, SourceWriter};

pub(crate) struct ChangeCapture<D>(PhantomData<fn() -> D>);

impl<D> ChangeCapture<D> {
    pub(crate) const NEW: Self = Self(PhantomData);
}

/// Checks a new source against the database's tables.
fn examine<D: ChangeLog>(
    source: &ConnectorConfig,
    former: Option<&ConnectorConfig>,
) -> Result<Creation> {
    if !source.fields().is_empty() {
        fail!(
            "the database gives the columns their types; list only names, as (id, name AS owner)"
        );
    }
    let mut settings = Settings::of(source)?;
    settings.predecessor = former.cloned();
    let mut database = D::connect(&settings, Stop::default())?;
    let mut creation = table::creation(&settings);
    for index in 0..settings.tables.len() {
        let columns = database.columns(index)?;
        table::plan(&settings, index, &columns, &mut creation)?;
        if let Some(polling) = &settings.polling {
            polling.check(&settings, &columns, &mut creation)?;
        }
    }
    if source.tables().is_empty() {
        creation.fields = creation.tables.remove(0);
    }
    if settings.polling.is_none() {
        database.prepare(&settings, &mut creation)?;
    }
    Ok(creation)
}

impl<D: ChangeLog> Connector for ChangeCapture<D> {
    fn create(&self, source: &ConnectorConfig) -> Result<Creation> {
        examine::<D>(source, None)
    }

    fn take_over(&self, source: &ConnectorConfig, former: &ConnectorConfig) -> Result<Creation> {
        examine::<D>(source, Some(former))
    }

    fn set_up(&self, source: &ConnectorConfig, stop: Stop) -> Result<BTreeMap<String, String>> {
        D::set_up(&Settings::of(source)?, source, stop)
    }

    fn exclusive_resource(&self, source: &ConnectorConfig) -> Option<String> {
        let Settings { endpoint, polling: None, slot, server_id, .. } =
            Settings::of(source).ok()?
        else {
            return None;
        };
        let what = match Dialect::of(&source.options()).ok()?.0 {
            Dialect::Postgres => format!("the slot {}", slot.0),
            Dialect::Mysql => format!("the 'database.server.id' {}", server_id?),
        };
        Some(format!("{what} at {}:{}", endpoint.host, endpoint.port))
    }

    fn receive(&self, source: &ConnectorConfig, writer: &mut SourceWriter) -> Result<()> {
        let settings = Settings::of(source)?;
        let mut tables = Tables::new(&settings, writer);
        if let Some(polling) = &settings.polling {
            return polling.run::<D>(&settings, &mut tables.get(0));
        }
        while !tables.writer.is_stopping() {
            D::listen(&settings, &mut tables)?;
        }
        Ok(())
    }

    fn remove(&self, source: &ConnectorConfig) -> Result<()> {
        let settings = Settings::of(source)?;
        if settings.polling.is_some() { Ok(()) } else { D::remove(&settings, source) }
    }

    fn takes_connection(&self, _: &str, all: &BTreeMap<String, String>) -> Result<bool> {
        let (dialect, url) = Dialect::of(all)?;
        let mut options = Options(all.clone());
        Endpoint::of(url, dialect, &mut options, &mut Vec::new())?;
        ["url", "jdbc.driver.name", "pool.properties"]
            .into_iter()
            .for_each(|key| _ = options.take(key));
        options.finish("a connection to a database").map(|()| true)
    }
}
