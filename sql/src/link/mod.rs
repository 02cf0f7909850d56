//! Sources and sinks, together called *links*. This module defines, stores and runs them, and a
//! [`Connector`] talks to the outside.
//!
//! A link has a partition of its own. A source's has its relation and its [notes](Task::note), so that
//! rows and the place that they were read from are in one block. A sink's has only notes.

mod connection;
mod connector;
mod create;
mod feed;
mod outbox;
mod secrets;
pub(crate) mod stored;
mod task;
mod worker;

use std::collections::BTreeMap;

use deltabus::{Field, Schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

pub(crate) use self::connection::{Connection, create_connection, drop_connections};
pub use self::connector::{Connector, Connectors, Creation};
pub(crate) use self::create::{
    add_from_store, add_to_store, check_output, create, create_from_store,
};
pub use self::feed::Feed;
pub use self::outbox::{Outbox, Parcel};
pub(crate) use self::secrets::{check_has_no_secret, mentions_secret};
pub(crate) use self::task::{ERROR, NOTES, notes_in, notes_of};
pub use self::task::{Stop, Task};
pub(crate) use self::worker::Worker;
use crate::relation::{Properties, Relation};
use crate::syntax::Kind;

/// The statement that a link comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// `CREATE SOURCE`.
    Source,
    /// `CREATE EXTERNAL TABLE`.
    ExternalTable,
    /// `CREATE EXTERNAL VOLUME`.
    Volume,
    /// A stream, a changelog or a table that names a `'store'`, and that no query writes.
    FromStore,
    /// `CREATE SINK`.
    Sink,
    /// An application's output that names a `'store'`.
    ToStore,
}

/// A source or a sink, as it was created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    name: String,
    form: Form,
    /// The name of its connector.
    kind: String,
    own_options: BTreeMap<String, String>,
    connection: Option<Connection>,
    columns: Vec<(String, String)>,
    notes: BTreeMap<String, String>,
    /// A sink's table, or a source's relation and then that for the records which it sets aside.
    relations: Vec<Planned>,
}

/// A relation as it is stored before it is on the bus.
// The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Planned {
    name: String,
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
    fn of(Relation { name, kind, fields, properties, .. }: &Relation) -> Self {
        Self {
            name: name.clone(),
            is_stream: *kind == Kind::Stream,
            fields: fields.clone(),
            properties: properties.clone(),
        }
    }

    fn relation(&self) -> Relation {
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

impl Link {
    /// Its name. A source's relation has the same.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The statement that it comes from.
    pub fn form(&self) -> Form {
        self.form
    }

    /// Whether it sends rows out of the bus.
    pub fn is_sink(&self) -> bool {
        matches!(self.form, Form::Sink | Form::ToStore)
    }

    /// Its options, with the keys in lower case. Those of a connection that it names beat its own. What
    /// SQL has a use for is left out: `'type'`, the connection's name and the relation's properties.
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

    /// The columns that it lists without types, each by its name outside and its name on the bus.
    pub fn columns(&self) -> &[(String, String)] {
        &self.columns
    }

    /// The name of the relation that it writes or sends.
    pub fn relation(&self) -> &str {
        &self.relations[0].name
    }

    /// The columns that the relation had when the link was created. For a source that is being created,
    /// they are those that its statement declares with types, if any.
    pub fn fields(&self) -> &[Field] {
        &self.relations[0].fields
    }

    /// Whether the relation is an event stream.
    pub fn is_stream(&self) -> bool {
        self.relations[0].is_stream
    }

    /// What its connector [noted](Creation::notes) when it was created.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str)
    }

    pub(crate) fn kind(&self) -> &str {
        &self.kind
    }

    pub(crate) fn connection(&self) -> Option<&str> {
        self.connection.as_ref().map(|connection| connection.name.as_str())
    }
}
