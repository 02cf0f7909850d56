//! MySQL 8 and MariaDB 10.5 and later: the binary log, and polling.

mod binlog;
mod connection;
mod dump;
mod layout;
mod logged;
mod place;
mod server;
mod statement;
mod types;
mod words;

use deltabus::Value;
use deltabus_sql::{Creation, Error, Feed, Link, Result};

use self::connection::Connection;
use self::statement::Name;
use self::types::{Form, value_of};
use crate::capture::{Column, Cursor, Database, EachRow, Settings, Table, format_value};
use crate::error;

pub(crate) struct Mysql {
    connection: Connection,
    name: Name,
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Mysql {
    fn quoted_name(&self) -> String {
        format!("{}.{}", quoted(&self.name.schema), quoted(&self.name.table))
    }

    fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.rows(sql, &[])
    }

    /// The first value of the first row, or nothing.
    fn value(&self, sql: &str) -> Result<String> {
        Ok(self.rows(sql)?.into_iter().flatten().next().unwrap_or_default())
    }

    /// The rows of `sql`, whose two parameters are the table's schema and name.
    fn about_table(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.rows(sql, &[&self.name.schema, &self.name.table])
    }

    fn missing_table(&self) -> Error {
        Error::transient(format!(
            "the database has no table {} that this user may read; check 'table.name', and GRANT SELECT on it",
            self.quoted_name()
        ))
    }
}

impl Database for Mysql {
    fn connect(settings: &Settings, feed: Option<&Feed>) -> Result<Self> {
        let schema = settings.schema.as_ref().unwrap_or(&settings.endpoint.database).clone();
        if schema.is_empty() {
            return Err(error!(
                "name the database in the 'url', or in 'table.name' as database.table"
            ));
        }
        let stop = feed.map(|feed| feed.stop()).unwrap_or_default();
        let mut database = Self {
            connection: Connection::open(&settings.endpoint, &settings.server_name, stop)?,
            name: Name { schema, table: settings.table.clone(), ignores_case: false },
        };
        database.name.ignores_case = database.value("SELECT @@lower_case_table_names")? != "0";
        Ok(database)
    }

    fn columns(&mut self) -> Result<Vec<Column>> {
        let layout = self.layout()?.ok_or_else(|| self.missing_table())?;
        // Any privilege shows the columns.
        self.rows(&format!("SELECT 1 FROM {} LIMIT 0", self.quoted_name()))?;
        Ok(layout.columns())
    }

    fn read(
        &mut self,
        table: &mut Table<'_>,
        cursor: Option<Cursor<'_>>,
        each: &mut EachRow<'_>,
    ) -> Result<()> {
        let layout = self.layout()?.ok_or_else(|| self.missing_table())?;
        let slots = table.adopt_present(&layout.columns())?;
        let wanted = layout.described.iter().zip(slots);
        let wanted: Vec<_> =
            wanted.filter_map(|(described, slot)| Some((described, slot?))).collect();
        let names: Vec<_> =
            wanted.iter().map(|(described, _)| quoted(&described.column.name)).collect();
        let (mut sql, mut parameters) =
            (format!("SELECT {} FROM {}", names.join(", "), self.quoted_name()), Vec::new());
        if let Some((name, from)) = cursor {
            let found = wanted.iter().find(|(described, _)| described.column.name == name);
            let &(described, slot) =
                found.ok_or_else(|| Error::transient("the table was altered during a poll"))?;
            let column = match described.form {
                // These sort by their numbers, but compare by their labels.
                Form::Enum(..) | Form::Set(..) => format!("CONCAT({})", quoted(name)),
                _ => quoted(name),
            };
            match from.map(|from| (from, format_value(from, table.kind(slot)))) {
                // As a parameter it would be text, which is compared with a number as a float.
                Some((Value::Int(_) | Value::Decimal(_), digits)) => {
                    sql += &format!(" WHERE {column} >= {digits}");
                }
                Some((_, text)) => {
                    sql += &format!(" WHERE {column} >= ?");
                    parameters.push(text);
                }
                None => {}
            }
            sql += &format!(" ORDER BY {column}");
        }
        let replies = self.connection.select(sql, parameters);
        while let Some(rows) = replies.next()? {
            for raw in rows {
                let mut row = vec![Value::Null; table.blank().len()];
                for (raw, &(described, slot)) in raw.iter().zip(&wanted) {
                    row[slot] = value_of(raw, table.kind(slot), &described.form)
                        .ok_or_else(|| table.misfit(slot, raw.as_sql(true)))?;
                }
                if each(table, row)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn prepare(&mut self, settings: &Settings, creation: &mut Creation) -> Result<()> {
        server::prepare(self, settings, creation)
    }

    fn listen(settings: &Settings, table: &mut Table<'_>) -> Result<()> {
        binlog::listen(settings, table)
    }

    fn remove(_: &Settings, _: &Link) -> Result<()> {
        Ok(())
    }
}
