//! MySQL 8 and MariaDB 10.5 and later: the binary log, and polling.

mod binlog;
mod server;
mod types;

use std::time::Duration;

use deltabus::Value;
use deltabus_sql::{Creation, Error, Feed, Link, Result};
use mysql::prelude::Queryable;
use mysql::{Conn, DriverError, OptsBuilder, SslOpts};

use self::types::{Described, Form, value_of};
use crate::capture::{
    Column, Cursor, Database, EachRow, Endpoint, Settings, Table, Tls, format_value,
};
use crate::error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The log has heartbeats far more often.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub(crate) struct Mysql {
    connection: Conn,
    /// As the server spells them.
    schema: String,
    table: String,
    /// Each column's, as they were last read.
    forms: Vec<Form>,
}

/// Faults of the connection, of credentials, of resources and of timing may pass.
fn failure(error: mysql::Error) -> Error {
    const MAY_PASS: [u16; 12] =
        [1040, 1045, 1053, 1129, 1158, 1160, 1205, 1213, 1317, 1412, 1927, 4052];
    match error {
        mysql::Error::MySqlError(error) if !MAY_PASS.contains(&error.code) => {
            error!("the database says: {}", error.message)
        }
        mysql::Error::MySqlError(error) => {
            Error::transient(format!("the database says: {}", error.message))
        }
        other => Error::transient(format!("cannot talk to the database: {other}")),
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn open(endpoint: &Endpoint, name: &str) -> Result<Conn> {
    let options = OptsBuilder::new()
        .ip_or_hostname(Some(&endpoint.host))
        .tcp_port(endpoint.port)
        .prefer_socket(false)
        .user(Some(&endpoint.user))
        .pass(endpoint.password()?)
        .connect_attrs(Some([("program_name", name)].into()))
        .tcp_connect_timeout(Some(CONNECT_TIMEOUT))
        .read_timeout(Some(LONGEST_SILENCE))
        // Every value is spelled one way, as the log has it.
        .init(vec!["SET NAMES utf8mb4", "SET time_zone = '+00:00', sql_mode = ''"]);
    let is_unverified = endpoint.tls != Tls::Verified;
    let tls = SslOpts::default()
        .with_root_cert_path(endpoint.authority.clone())
        .with_danger_accept_invalid_certs(is_unverified)
        .with_danger_skip_domain_validation(is_unverified);
    match Conn::new(options.clone().ssl_opts((endpoint.tls != Tls::Off).then_some(tls))) {
        Err(mysql::Error::DriverError(DriverError::TlsNotSupported))
            if endpoint.tls == Tls::Preferred =>
        {
            Conn::new(options)
        }
        Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) => {
            return Err(
                endpoint.unreachable("it does not offer TLS; set ssl_cert and ssl_key there")
            );
        }
        opened => opened,
    }
    .map_err(|error| {
        if matches!(error, mysql::Error::MySqlError(_)) {
            failure(error)
        } else {
            endpoint.unreachable(error)
        }
    })
}

impl Mysql {
    fn name(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.table))
    }

    /// A query's values, as text. Nulls are empty.
    fn rows(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let rows: mysql::Result<Vec<mysql::Row>> = if parameters.is_empty() {
            self.connection.query(sql)
        } else {
            self.connection.exec(sql, parameters.to_vec())
        };
        let text = |value: mysql::Value| match value {
            mysql::Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
            mysql::Value::NULL => String::new(),
            other => other.as_sql(true),
        };
        Ok(rows
            .map_err(failure)?
            .into_iter()
            .map(|row| row.unwrap().into_iter().map(text).collect())
            .collect())
    }

    /// The rows of `sql`, whose two parameters are the table's schema and name.
    fn about_table(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let (schema, table) = (self.schema.clone(), self.table.clone());
        self.rows(sql, &[&schema, &table])
    }
}

impl Database for Mysql {
    fn connect(settings: &Settings, _: Option<&Feed>) -> Result<Self> {
        let (schema, table) = (
            settings.schema.as_ref().unwrap_or(&settings.endpoint.database).clone(),
            settings.table.clone(),
        );
        let mut database = Self {
            connection: open(&settings.endpoint, &settings.server_name)?,
            schema,
            table,
            forms: Vec::new(),
        };
        let found = database.about_table("SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema = ? AND table_name = ?")?;
        let Some([schema, table]) = found.first().map(Vec::as_slice) else {
            return Err(error!(
                "the database has no table {} that {} may read; check 'table.name'",
                database.name(),
                settings.endpoint.user
            ));
        };
        (database.schema, database.table) = (schema.clone(), table.clone());
        Ok(database)
    }

    fn columns(&mut self) -> Result<Vec<Column>> {
        let rows = self.about_table(
            "SELECT column_name, data_type, column_type, character_set_name, column_key FROM information_schema.columns \
             WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position",
        )?;
        if rows.is_empty() {
            return Err(Error::transient(format!("the table {} is gone", self.name())));
        }
        let column = |row: &Vec<String>| {
            let (kind, form) =
                Described { kind: &row[1], full: &row[2], charset: &row[3] }.reading().unzip();
            let kind = kind.ok_or_else(|| format!("{} {}", row[2], row[3]).trim().to_owned());
            (
                Column { name: row[0].clone(), kind, is_key: row[4] == "PRI" },
                form.unwrap_or_default(),
            )
        };
        let columns;
        (columns, self.forms) = rows.iter().map(column).unzip();
        Ok(columns)
    }

    fn read(
        &mut self,
        table: &mut Table<'_>,
        cursor: Option<Cursor<'_>>,
        each: &mut EachRow<'_>,
    ) -> Result<()> {
        let columns = self.columns()?;
        let slots = table.adopt_present(&columns)?;
        let wanted: Vec<_> = columns
            .iter()
            .zip(&self.forms)
            .zip(slots)
            .filter_map(|((column, form), slot)| Some((column, form, slot?)))
            .collect();
        let names: Vec<_> = wanted.iter().map(|(column, ..)| quoted(&column.name)).collect();
        let (mut sql, mut parameters) =
            (format!("SELECT {} FROM {}", names.join(", "), self.name()), Vec::new());
        if let Some((name, from)) = cursor {
            let kind = wanted
                .iter()
                .find(|(column, ..)| column.name == name)
                .map(|&(.., slot)| table.kind(slot));
            if let Some((from, kind)) = from.zip(kind) {
                // A number would be compared with text as a float.
                let is_exact = matches!(from, Value::Int(_) | Value::Decimal(_));
                sql += &format!(
                    " WHERE {} >= {}",
                    quoted(name),
                    if is_exact { "CAST(? AS DECIMAL(65, 30))" } else { "?" }
                );
                parameters.push(format_value(from, kind));
            }
            sql += &format!(" ORDER BY {}", quoted(name));
        }
        // As a prepared statement, whose rows have floats exactly.
        for raw in self.connection.exec_iter(sql, parameters).map_err(failure)? {
            let mut row = vec![Value::Null; table.blank().len()];
            for (raw, &(_, form, slot)) in raw.map_err(failure)?.unwrap().into_iter().zip(&wanted) {
                row[slot] = value_of(raw.clone(), table.kind(slot), form)
                    .ok_or_else(|| table.misfit(slot, raw.as_sql(true)))?;
            }
            if each(table, row)?.is_break() {
                break;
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
