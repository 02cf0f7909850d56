//! Creating and dropping connections.

use std::collections::BTreeMap;

use sqlparser::ast::Ident;

use crate::Result;
use crate::database::Database;
use crate::definition::{Connection, Definition, Work};
use crate::error::{error, fail};
use crate::relation::property::COMMENT;
use crate::shape::check_are_distinct;
use crate::syntax::{CreateConnector, IfTaken, Property, pick};

pub(super) fn options_of(properties: &[Property]) -> Result<BTreeMap<String, String>> {
    check_are_distinct(properties)?;
    Ok(properties.iter().map(|property| (property.key.clone(), property.value.clone())).collect())
}

fn find(database: &mut Database, name: &Ident) -> Result<Option<Connection>> {
    let all: Vec<Connection> = database.all()?;
    Ok(pick(name, all.iter().map(|connection| (connection, connection.name.as_str())))?.cloned())
}

pub(crate) fn connection_named(database: &mut Database, name: &Ident) -> Result<Connection> {
    find(database, name)?.ok_or_else(|| error!(at name.span.start, "there is no connection {}; make one with CREATE STORAGE CONNECTION", name.value))
}

fn users(database: &mut Database, connection: &Connection) -> Result<Vec<Definition>> {
    let mut all = database.definitions()?;
    all.retain(|one| {
        one.connector().is_some_and(|config| config.connection() == Some(&connection.name))
    });
    Ok(all)
}

/// Creates a connection. Sources and sinks that use one which it replaces go on with the new one.
pub(crate) fn create_connection(database: &mut Database, create: &CreateConnector) -> Result<()> {
    let mut options = options_of(&create.properties)?;
    let old = find(database, &create.name)?;
    match (&old, create.if_taken) {
        (Some(old), IfTaken::Fail) => {
            fail!(at create.name.span.start, "connection {} already exists", old.name)
        }
        (Some(_), IfTaken::Keep) => return Ok(()),
        _ => {}
    }
    let Some(kind) = options.remove("type").map(|kind| kind.to_lowercase()) else {
        fail!("a connection needs a TYPE")
    };
    let comment = options.remove(COMMENT);
    let Some(runtime) = &database.connectors.0 else {
        fail!("a connection needs a connector, and this program has none")
    };
    let connector_type = runtime.check_connection(&kind, &options)?;
    let connection = Connection {
        name: old.map_or_else(|| create.name.value.clone(), |old| old.name),
        kind,
        connector_type,
        options,
        comment,
    };
    for mut user in users(database, &connection)? {
        match &mut user.work {
            Work::Connector(config) if config.connector_type == connection.connector_type => {
                config.connection = Some(connection.clone());
            }
            _ => fail!(
                "{user} uses connection {}, which therefore cannot change its TYPE",
                connection.name
            ),
        }
        database.store(&user)?;
    }
    database.store(&connection)
}

pub(crate) fn drop_connections(
    database: &mut Database,
    names: &[Ident],
    if_exists: bool,
) -> Result<()> {
    for name in names {
        if if_exists && find(database, name)?.is_none() {
            continue;
        }
        let connection = connection_named(database, name)?;
        if let Some(user) = users(database, &connection)?.first() {
            fail!(at name.span.start, "cannot drop connection {}: {user} uses it; drop that first", connection.name);
        }
        database.delete(&connection)?;
    }
    Ok(())
}
