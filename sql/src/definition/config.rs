//! A source, a sink or a connection, as its statement has defined it.

use std::collections::BTreeMap;
use std::fmt;

use deltabus::{Field, Schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Stored;
use crate::relation::{Properties, Relation};
use crate::syntax::{Kind, SourceTable};

/// Options that sources and sinks share under a name.
// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Connection {
    pub(crate) name: String,
    /// The `TYPE` that the statement gave.
    pub(crate) kind: String,
    /// The type of the connector that takes such connections.
    pub(crate) connector_type: String,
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

/// Which statement has made a source or a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectorKind {
    /// `CREATE SOURCE`.
    Source,
    /// `CREATE EXTERNAL TABLE`.
    ExternalTable,
    /// `CREATE EXTERNAL VOLUME`.
    Volume,
    /// A stream, a changelog or a table that names a `'store'`, and that no query writes.
    StoreSource,
    /// `CREATE SINK`.
    Sink,
    /// An application's output that names a `'store'`.
    StoreSink,
}

/// A source or a sink, as it was created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectorConfig {
    pub(crate) name: String,
    pub(crate) kind: ConnectorKind,
    pub(crate) connector_type: String,
    pub(crate) own_options: BTreeMap<String, String>,
    pub(crate) connection: Option<Connection>,
    pub(crate) columns: Vec<(String, String)>,
    pub(crate) tables: Vec<SourceTable>,
    pub(crate) notes: BTreeMap<String, String>,
    /// A sink's table, or a source's relations and then that for the records which it sets aside.
    pub(crate) relations: Vec<Planned>,
}

/// A relation as it is stored before it is on the bus.
// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Planned {
    pub(crate) name: String,
    is_stream: bool,
    #[serde(serialize_with = "write_fields", deserialize_with = "read_fields")]
    fields: Vec<Field>,
    properties: Properties,
}

fn write_fields<S: Serializer>(fields: &[Field], out: S) -> Result<S::Ok, S::Error> {
    Schema::new(fields.to_vec()).map_err(ser::Error::custom)?.to_bytes().serialize(out)
}

fn read_fields<'a, D: Deserializer<'a>>(input: D) -> Result<Vec<Field>, D::Error> {
    let schema = Schema::from_bytes(&Vec::deserialize(input)?);
    schema.map(|schema| schema.fields().into()).ok_or_else(|| de::Error::custom("bad schema"))
}

impl Planned {
    pub(crate) fn of(Relation { name, kind, fields, properties, .. }: &Relation) -> Self {
        Self {
            name: name.clone(),
            is_stream: *kind == Kind::Stream,
            fields: fields.clone(),
            properties: properties.clone(),
        }
    }

    pub(crate) fn relation(&self) -> Relation {
        let Self { name, is_stream, fields, properties } = self.clone();
        Relation {
            name,
            kind: if is_stream { Kind::Stream } else { Kind::Table },
            fields,
            properties,
            shards: Vec::new(),
        }
    }
}

impl ConnectorConfig {
    /// The name of the source or the sink. A source's relation has that name too, unless it lists its
    /// [`tables`](Self::tables).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which statement has made the source or the sink.
    pub fn kind(&self) -> ConnectorKind {
        self.kind
    }

    /// Whether rows go out of the bus, and not into it.
    pub fn is_sink(&self) -> bool {
        matches!(self.kind, ConnectorKind::Sink | ConnectorKind::StoreSink)
    }

    /// The options, with their keys in lower case. A named connection's options beat the statement's. What
    /// SQL itself has a use for is left out: `'type'`, the connection's name and the relation's properties.
    pub fn options(&self) -> BTreeMap<String, String> {
        let mut options = self.own_options.clone();
        let Some(Connection { options: shared, .. }) = &self.connection else { return options };
        let is_password = |key: &str| key.starts_with("password.");
        if shared.keys().any(|key| is_password(key)) {
            options.retain(|key, _| !is_password(key));
        }
        options.extend(shared.clone());
        options
    }

    /// The columns that the statement lists without types, each by its name outside and its name on the bus.
    pub fn columns(&self) -> &[(String, String)] {
        &self.columns
    }

    /// The tables that the statement lists after `FOR TABLES`, if it does.
    pub fn tables(&self) -> &[SourceTable] {
        &self.tables
    }

    /// The names of the relations that the source writes its rows to: one, or one for each of its
    /// [`tables`](Self::tables).
    pub fn relations(&self) -> impl Iterator<Item = &str> {
        self.relations.iter().take(self.tables.len().max(1)).map(|planned| planned.name.as_str())
    }

    /// The name of the relation that the sink sends, or of the first that the source writes.
    pub fn relation(&self) -> &str {
        &self.relations[0].name
    }

    /// The columns that the relation had when the statement ran. For a source that is being created,
    /// they are those that its statement declares with types, if any.
    pub fn fields(&self) -> &[Field] {
        &self.relations[0].fields
    }

    /// Whether the relation is an event stream.
    pub fn is_stream(&self) -> bool {
        self.relations[0].is_stream
    }

    /// A note that the connector [made](crate::Creation::notes) when the statement ran.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str)
    }

    /// The option `'type'` in lower case, which names the connector.
    pub fn connector_type(&self) -> &str {
        &self.connector_type
    }

    pub(crate) fn connection(&self) -> Option<&str> {
        self.connection.as_ref().map(|connection| connection.name.as_str())
    }
}

/// Shows `source NAME` or `sink NAME`.
impl fmt::Display for ConnectorConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_sink() { Kind::Sink } else { Kind::Source }, self.name)
    }
}
