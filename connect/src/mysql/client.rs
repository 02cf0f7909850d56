//! A connection to the server, with the names of the captured tables.

use deltabus::Stop;
use deltabus_sql::Result;

use super::connection::Connection;
use super::statement::Name;
use crate::capture::Settings;
use crate::error::fail;

pub(crate) struct Mysql {
    pub(super) connection: Connection,
    pub(super) names: Vec<Name>,
}

impl Mysql {
    pub(super) fn open(settings: &Settings, stop: Stop) -> Result<Self> {
        let mut names = Vec::new();
        for table in &settings.tables {
            let schema = table.schema.as_ref().unwrap_or(&settings.endpoint.database).clone();
            if schema.is_empty() {
                fail!("name the database in the 'url', or with the table as database.table");
            }
            names.push(Name { schema, table: table.name.clone(), ignores_case: false });
        }
        let connection = Connection::open(&settings.endpoint, &settings.server_name, stop)?;
        let mut database = Self { connection, names };
        let ignores_case = database.value("SELECT @@lower_case_table_names")? != "0";
        database.names.iter_mut().for_each(|name| name.ignores_case = ignores_case);
        Ok(database)
    }

    pub(super) fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.rows(sql, &[])
    }

    /// The first value of the first row, or nothing.
    pub(super) fn value(&self, sql: &str) -> Result<String> {
        Ok(self.rows(sql)?.into_iter().flatten().next().unwrap_or_default())
    }

    /// The rows of `sql`, whose two parameters are the table's schema and name.
    pub(super) fn about(&self, name: &Name, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.rows(sql, &[&name.schema, &name.table])
    }
}
