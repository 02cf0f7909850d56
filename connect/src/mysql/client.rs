//! A connection to the server, with the name of the captured table.

use deltabus::Stop;
use deltabus_sql::{Error, Result};

use super::connection::Connection;
use super::statement::Name;
use crate::capture::Settings;
use crate::error::{fail, transient};

pub(crate) struct Mysql {
    pub(super) connection: Connection,
    pub(super) name: Name,
}

pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Mysql {
    pub(super) fn open(settings: &Settings, stop: Stop) -> Result<Self> {
        let table = &settings.tables[0];
        let schema = table.schema.as_ref().unwrap_or(&settings.endpoint.database).clone();
        if schema.is_empty() {
            fail!("name the database in the 'url', or in 'table.name' as database.table");
        }
        let mut database = Self {
            connection: Connection::open(&settings.endpoint, &settings.server_name, stop)?,
            name: Name { schema, table: table.name.clone(), ignores_case: false },
        };
        database.name.ignores_case = database.value("SELECT @@lower_case_table_names")? != "0";
        Ok(database)
    }

    pub(super) fn quoted_name(&self) -> String {
        format!("{}.{}", quoted(&self.name.schema), quoted(&self.name.table))
    }

    pub(super) fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.rows(sql, &[])
    }

    /// The first value of the first row, or nothing.
    pub(super) fn value(&self, sql: &str) -> Result<String> {
        Ok(self.rows(sql)?.into_iter().flatten().next().unwrap_or_default())
    }

    /// The rows of `sql`, whose two parameters are the table's schema and name.
    pub(super) fn about_table(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.rows(sql, &[&self.name.schema, &self.name.table])
    }

    pub(super) fn missing_table(&self) -> Error {
        transient!(
            "the database has no table {} that this user may read; check 'table.name', and GRANT SELECT on it",
            self.quoted_name()
        )
    }
}
