//! What capturing a table takes, whichever database has it.
//!
//! A listening source stores its place in the database's log in the block of each transaction. It takes a
//! *snapshot* when it is new, and again when the log cannot say what happened to the rows, as after
//! `ALTER TABLE`. A snapshot writes only what differs, so one that is cut short is simply taken again.

mod endpoint;
mod polling;
mod settings;
mod table;
mod text;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::ControlFlow;

use deltabus::{Type, Value};
use deltabus_sql::{Connector, Creation, Feed, Link, Result};

pub(crate) use self::endpoint::{Endpoint, Tls};
pub(crate) use self::settings::{Operation, Settings};
pub(crate) use self::table::{Image, Table};
pub(crate) use self::text::{format_value, parse_value};
use crate::dialect::Dialect;
use crate::error;
use crate::options::Options;

/// A column of the database's table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// The bus's type for it, or the database's name of one that the bus lacks.
    pub(crate) kind: Result<Type, String>,
    pub(crate) is_key: bool,
}

/// The order that rows are read in: by this column, from this value on.
pub(crate) type Cursor<'a> = (&'a str, Option<&'a Value>);

/// Takes a row, with a value for each of the bus table's slots. It breaks if it wants no more.
pub(crate) type EachRow<'a> = dyn FnMut(&mut Table<'_>, Vec<Value>) -> Result<ControlFlow<()>> + 'a;

pub(crate) trait Database: Sized {
    /// A connection for queries. It gives up waiting for the server once `feed` is stopping.
    fn connect(settings: &Settings, feed: Option<&Feed>) -> Result<Self>;

    fn columns(&mut self) -> Result<Vec<Column>>;

    fn read(
        &mut self,
        table: &mut Table<'_>,
        cursor: Option<Cursor<'_>>,
        each: &mut EachRow<'_>,
    ) -> Result<()>;

    /// Checks that the log has what a source needs, and notes the place where it begins.
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()>;

    /// Follows the log. It returns when the feed is stopping, or a snapshot is to be taken first.
    fn listen(settings: &Settings, table: &mut Table<'_>) -> Result<()>;

    /// Removes what `prepare` has made.
    fn remove(settings: &Settings, source: &Link) -> Result<()>;

    /// Makes the bus's table equal to what this connection sees, unless the feed is stopping.
    fn copy(&mut self, table: &mut Table<'_>) -> Result<()> {
        self.read(table, None, &mut |table, row| {
            table.feed.restate(&row)?;
            table.feed.commit_if_large()?;
            Ok(if table.feed.is_stopping() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        if table.feed.is_stopping() {
            return Err(deltabus_sql::Error::transient("it was stopped during its snapshot"));
        }
        table.feed.delete_unstated()?;
        table.set_snapshot_due(false);
        Ok(())
    }
}

pub(crate) struct ChangeCapture<D>(PhantomData<fn() -> D>);

impl<D> ChangeCapture<D> {
    pub(crate) const NEW: Self = Self(PhantomData);
}

/// Checks a new source against the database's table.
fn examine<D: Database>(source: &Link) -> Result<(Settings, D, Creation)> {
    if !source.fields().is_empty() {
        return Err(error!(
            "the database gives the columns their types; list only names, as (id, name AS owner)"
        ));
    }
    let settings = Settings::of(source)?;
    let mut database = D::connect(&settings, None)?;
    let (columns, mut creation) = (database.columns()?, table::creation(&settings));
    creation.fields = table::fields(&settings, &columns)?;
    settings
        .polling
        .iter()
        .try_for_each(|polling| polling.check(&settings, &columns, &mut creation))?;
    Ok((settings, database, creation))
}

impl<D: Database> Connector for ChangeCapture<D> {
    fn create(&self, source: &Link) -> Result<Creation> {
        let (settings, mut database, mut creation) = examine::<D>(source)?;
        if settings.polling.is_none() {
            database.prepare(&settings, &mut creation)?;
        }
        Ok(creation)
    }

    fn check(&self, source: &Link) -> Result<()> {
        examine::<D>(source).map(drop)
    }

    fn claim(&self, source: &Link) -> Option<String> {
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

    fn receive(&self, source: &Link, feed: &mut Feed) -> Result<()> {
        let settings = Settings::of(source)?;
        let mut table = Table::new(&settings, feed);
        if let Some(polling) = &settings.polling {
            return polling.run::<D>(&settings, &mut table);
        }
        while !table.feed.is_stopping() {
            D::listen(&settings, &mut table)?;
        }
        Ok(())
    }

    fn remove(&self, source: &Link) -> Result<()> {
        let settings = Settings::of(source)?;
        if settings.polling.is_some() { Ok(()) } else { D::remove(&settings, source) }
    }

    fn takes_connection(&self, _: &str, all: &BTreeMap<String, String>) -> Result<bool> {
        let ((dialect, url), mut options) = (Dialect::of(all)?, Options(all.clone()));
        Endpoint::of(url, dialect, &mut options, &mut Vec::new())?;
        ["url", "jdbc.driver.name", "pool.properties"]
            .into_iter()
            .for_each(|key| _ = options.take(key));
        options.finish("a connection to a database").map(|()| true)
    }
}
