//! A source's options, checked.

use deltabus_sql::{ConnectorConfig, Result, SourceTable};

use super::Endpoint;
use super::schedule::Polling;
use crate::dialect::Dialect;
use crate::error::{error, fail};
use crate::options::Options;

/// The keys of `connector.properties` that stand for an option, and beat it.
const CONNECTOR_PROPERTIES: [(&str, &str); 8] = [
    ("slot.name", "slot.name"),
    ("plugin.name", "plugin.name"),
    ("database.server.id", "database.server.id"),
    ("database.server.name", "database.server.name"),
    ("database.user", "username"),
    ("database.sslmode", "ssl.mode"),
    ("database.ssl.mode", "ssl.mode"),
    ("database.sslrootcert", "ssl.ca"),
];

/// Options that are known, but have a use only in some modes and databases, or in none.
const OFTEN_UNUSED: [&str; 13] = [
    "jdbc.driver.name",
    "pool.properties",
    "operation",
    "slot.name",
    "plugin.name",
    "database.server.id",
    "polling.column",
    "polling.interval",
    "polling.history.size",
    "cron.expression",
    "wait.on.missed.record",
    "missed.record.waiting.timeout",
    "database.server.name",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Insert,
    Update,
    Delete,
}

impl Operation {
    const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];

    pub(crate) fn name(self) -> &'static str {
        ["insert", "update", "delete"][self as usize]
    }

    fn list(text: &str) -> Result<Vec<Self>> {
        let named = |name: &str| {
            Self::ALL
                .into_iter()
                .find(|operation| name.trim().eq_ignore_ascii_case(operation.name()))
        };
        text.split(',')
            .map(|name| {
                named(name).ok_or_else(|| {
                    error!("'operation' lists insert, update or delete, and not '{}'", name.trim())
                })
            })
            .collect()
    }
}

/// A table of the database, as the statement names it.
pub(crate) struct Captured {
    /// Its schema or database, if that is given.
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
    /// Each listed column's name in the database, and on the bus.
    pub(crate) columns: Vec<(String, String)>,
}

impl Captured {
    fn all(source: &ConnectorConfig, options: &mut Options) -> Result<Vec<Self>> {
        let listed = |table: &SourceTable| Self {
            schema: table.schema.clone(),
            name: table.name.clone(),
            columns: table.columns.clone(),
        };
        match (options.take("table.name"), source.tables()) {
            (None, []) => Err(error!("a cdc source needs 'table.name', or FOR TABLES (...)")),
            (None, tables) => Ok(tables.iter().map(listed).collect()),
            (Some(name), []) => {
                let (schema, name) = split_table(&name);
                Ok(vec![Self { schema, name, columns: source.columns().into() }])
            }
            (Some(_), _) => Err(error!("give 'table.name' or FOR TABLES (...), and not both")),
        }
    }
}

pub(crate) struct Settings {
    pub(crate) endpoint: Endpoint,
    /// There is at least one, and a source that polls has no more.
    pub(crate) tables: Vec<Captured>,
    pub(crate) operations: Vec<Operation>,
    /// Whether it is an event stream even if it has every operation.
    wants_events: bool,
    pub(crate) polling: Option<Polling>,
    /// What the server is told that this client is called.
    pub(crate) server_name: String,
    pub(crate) server_id: Option<u32>,
    /// PostgreSQL's slot, and whether an option has named it.
    pub(crate) slot: (String, bool),
    /// While the source is being created, the one that it replaces, if that has the same slot.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) predecessor: Option<ConnectorConfig>,
    pub(super) warnings: Vec<String>,
}

impl Settings {
    pub(super) fn of(source: &ConnectorConfig) -> Result<Self> {
        let all = source.options();
        let (dialect, url) = Dialect::of(&all)?;
        let mut options = Options(all.clone());
        let mut warnings = Vec::new();
        options.take("url");
        for property in options
            .take("connector.properties")
            .unwrap_or_default()
            .split(',')
            .filter(|property| !property.trim().is_empty())
        {
            let (key, value) = property.split_once('=').ok_or_else(|| {
                error!("'connector.properties' lists key=value, and not '{property}'")
            })?;
            match CONNECTOR_PROPERTIES.iter().find(|(known, _)| *known == key.trim()) {
                Some((_, option)) => _ = options.0.insert((*option).into(), value.trim().into()),
                None => {
                    super::endpoint::check_ignorable(key.trim())?;
                    warnings.push(format!("the connector property {} has no use here", key.trim()));
                }
            }
        }
        let endpoint = Endpoint::of(url, dialect, &mut options, &mut warnings)?;
        if endpoint.user.is_empty() {
            fail!("a cdc source needs 'username'");
        }
        let tables = Captured::all(source, &mut options)?;
        let is_mode = |mode: &String| ["listening", "polling"].contains(&mode.as_str());
        let is_polling = options
            .parsed("mode", "listening or polling", is_mode)?
            .is_some_and(|mode| mode == "polling");
        if is_polling && tables.len() > 1 {
            fail!(
                "a poll cannot see transactions, so it takes one table; create a source for each"
            );
        }
        let mut settings = Self {
            server_name: options
                .take("database.server.name")
                .unwrap_or_else(|| format!("{}_{}", endpoint.host, endpoint.port)),
            endpoint,
            tables,
            operations: Operation::ALL.into(),
            wants_events: false,
            polling: is_polling.then(|| Polling::of(&mut options)).transpose()?,
            server_id: None,
            slot: (default_slot(source.name()), false),
            predecessor: None,
            warnings,
        };
        if !is_polling {
            settings.take_listening(dialect, &mut options)?;
        }
        let unused = OFTEN_UNUSED.iter().filter(|key| options.take(key).is_some());
        settings.warnings.extend(unused.map(|key| format!("the option '{key}' has no use here")));
        options.finish("a cdc source")?;
        Ok(settings)
    }

    fn take_listening(&mut self, dialect: Dialect, options: &mut Options) -> Result<()> {
        self.wants_events =
            options.parsed("event.stream", "true or false", |_| true)?.unwrap_or(false);
        if let Some(operations) = options.take("operation") {
            self.operations = Operation::list(&operations)?;
        }
        if dialect == Dialect::Mysql {
            self.server_id =
                options
                    .parsed("database.server.id", "a number from 1 to 4294967295", |&id| id > 0)?;
            return Ok(());
        }
        if let Some(plugin) =
            options.take("plugin.name").filter(|plugin| !plugin.eq_ignore_ascii_case("pgoutput"))
        {
            fail!(
                "the plugin {plugin} is not supported; leave 'plugin.name' out, or make it pgoutput"
            );
        }
        let is_slot = |name: &String| {
            (1..=MAX_SLOT_BYTES).contains(&name.len()) && name.chars().all(is_slot_char)
        };
        if let Some(name) =
            options.parsed("slot.name", "up to 63 letters, digits and underscores", is_slot)?
        {
            self.slot = (name, true);
        }
        Ok(())
    }

    /// Whether the source is an event stream. With fewer than all operations, it could not keep a table.
    pub(crate) fn is_stream(&self) -> bool {
        self.wants_events
            || !Operation::ALL.iter().all(|operation| self.operations.contains(operation))
    }
}

const MAX_SLOT_BYTES: usize = 63;

fn is_slot_char(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_'
}

fn default_slot(source: &str) -> String {
    let name = format!("deltabus_{}", source.to_lowercase());
    name.chars().map(|c| if is_slot_char(c) { c } else { '_' }).take(MAX_SLOT_BYTES).collect()
}

/// `table` or `schema.table`. A part in double quotes or backticks may have dots, and doubled quotes.
fn split_table(name: &str) -> (Option<String>, String) {
    let mut parts = vec![String::new()];
    let mut quote = None;
    let mut chars = name.trim().chars().peekable();
    while let Some(c) = chars.next() {
        let is_first = parts.len() == 1;
        let part = parts.last_mut().expect("there is one from the start");
        match (quote, c) {
            (None, '"' | '`') if part.is_empty() => quote = Some(c),
            (None, '.') if is_first => parts.push(String::new()),
            (Some(open), _) if c == open && chars.next_if_eq(&open).is_none() => quote = None,
            _ => part.push(c),
        }
    }
    let table = parts.pop().unwrap_or_default();
    (parts.pop(), table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tables_name_splits_at_its_first_dot_outside_quotes() {
        for (name, schema, table) in [
            ("t", None, "t"),
            ("s.t.u", Some("s"), "t.u"),
            (r#""a.b"."c""d""#, Some("a.b"), "c\"d"),
            ("`x.y`", None, "x.y"),
        ] {
            assert_eq!(split_table(name), (schema.map(String::from), table.into()));
        }
    }
}
