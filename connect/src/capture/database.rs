//! What each database must be able to do.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use deltabus::{Stop, Value};
use deltabus_sql::{ConnectorConfig, Creation, Result};

use super::{Column, Settings, Table, Tables};
use crate::error::transient;

/// The order that rows are read in: by this column, from this value on.
pub(crate) type Cursor<'a> = (&'a str, Option<&'a Value>);

/// Takes a row, with a value for each of the bus table's ordinals. It breaks if it wants no more.
pub(crate) type EachRow<'a> = dyn FnMut(&mut Table<'_>, Vec<Value>) -> Result<ControlFlow<()>> + 'a;

/// A connection that queries a source's tables.
pub(crate) trait Database: Sized {
    /// Opens a connection, which gives up waiting for the server once `stop` is requested.
    fn connect(settings: &Settings, stop: Stop) -> Result<Self>;

    /// The present columns of the table that has this index in the settings.
    fn columns(&mut self, index: usize) -> Result<Vec<Column>>;

    fn read(
        &mut self,
        table: &mut Table<'_>,
        cursor: Option<Cursor<'_>>,
        each: &mut EachRow<'_>,
    ) -> Result<()>;

    /// Makes the bus's table equal to what this connection sees, unless the task is stopping. A snapshot
    /// does so for each table in one transaction, and is then no longer due.
    fn copy(&mut self, table: &mut Table<'_>) -> Result<()> {
        tracing::info!(table = table.name(), "taking a snapshot of the table");
        self.read(table, None, &mut |table, row| {
            table.writer.merge(&row)?;
            table.writer.commit_if_large()?;
            Ok(if table.writer.is_stopping() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        if table.writer.is_stopping() {
            return Err(transient!("it was stopped during its snapshot"));
        }
        table.writer.delete_unmerged()
    }
}

/// A database whose log of changes can be followed.
pub(crate) trait ChangeLog: Database {
    /// Checks that the log has what a source needs, and notes the place where it begins, unless `set_up` does.
    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()>;

    /// Makes what the source [needs](Creation::needs_set_up) in the database, and gives further notes.
    fn set_up(_: &Settings, _: &ConnectorConfig, _: Stop) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    /// Follows the log. It returns when the task is stopping, or a snapshot is to be taken first.
    fn listen(settings: &Settings, tables: &mut Tables<'_>) -> Result<()>;

    /// Removes what `set_up` has made.
    fn remove(settings: &Settings, source: &ConnectorConfig) -> Result<()>;
}
