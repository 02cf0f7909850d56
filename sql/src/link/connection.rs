//! Connections: options that links share under a name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlparser::ast::Ident;

use super::create::options_of;
use crate::Result;
use crate::database::Database;
use crate::definition::{Definition, Stored, Work};
use crate::error::{error, fail};
use crate::relation::property::COMMENT;
use crate::syntax::{CreateLink, IfTaken, pick};

// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) name: String,
    /// Its `TYPE`, and the connector that takes that.
    pub(crate) kind: String,
    pub(super) connector: String,
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) comment: Option<String>,
}

impl Stored for Connection {
    const TABLE: &str = "_connections";
    const WHAT: &str = "a connection";

    fn key(&self) -> &str {
        &self.name
    }
}

impl Connection {
    fn find(database: &mut Database, name: &Ident) -> Result<Option<Self>> {
        let all = Self::all(database)?;
        Ok(pick(name, all.iter().map(|connection| (connection, connection.name.as_str())))?
            .cloned())
    }

    pub(crate) fn named(database: &mut Database, name: &Ident) -> Result<Self> {
        Self::find(database, name)?.ok_or_else(|| error!(at name.span.start, "there is no connection {}; make one with CREATE STORAGE CONNECTION", name.value))
    }

    fn users(&self, database: &mut Database) -> Result<Vec<Definition>> {
        let mut all = Definition::all(database)?;
        all.retain(|definition| {
            definition.link().is_some_and(|link| link.connection() == Some(&self.name))
        });
        Ok(all)
    }
}

/// Links that use a connection which is replaced go on with the new one.
pub(crate) fn create_connection(database: &mut Database, create: &CreateLink) -> Result<()> {
    let mut options = options_of(&create.properties)?;
    let old = Connection::find(database, &create.name)?;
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
    let connector = database.connectors.for_connection(&kind, &options)?;
    let connection = Connection {
        name: old.map_or_else(|| create.name.value.clone(), |old| old.name),
        kind,
        connector,
        options,
        comment,
    };
    for mut user in connection.users(database)? {
        match &mut user.work {
            Work::Link(link) if link.kind == connection.connector => {
                link.connection = Some(connection.clone());
            }
            _ => fail!(
                "{user} uses connection {}, which therefore cannot change its TYPE",
                connection.name
            ),
        }
        user.store(database, true)?;
    }
    connection.store(database, true)
}

pub(crate) fn drop_connections(
    database: &mut Database,
    names: &[Ident],
    if_exists: bool,
) -> Result<()> {
    for name in names {
        if if_exists && Connection::find(database, name)?.is_none() {
            continue;
        }
        let connection = Connection::named(database, name)?;
        if let Some(user) = connection.users(database)?.first() {
            fail!(at name.span.start, "cannot drop connection {}: {user} uses it; drop that first", connection.name);
        }
        connection.store(database, false)?;
    }
    Ok(())
}
