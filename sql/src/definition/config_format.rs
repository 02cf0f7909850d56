//! For `#[serde(with)]` on a configuration. [`ConnectorConfig`] and [`ConnectorKind`] do not implement the
//! traits themselves, which would make their stored format public, and let anyone make a configuration that
//! no statement has checked.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::config::{Connection, ConnectorConfig, ConnectorKind, Planned};
use crate::syntax::SourceTable;

type Columns = Vec<(String, String)>;

// The order of the variants is a stored format.
#[derive(Serialize, Deserialize)]
enum StoredKind {
    Source,
    ExternalTable,
    Volume,
    StoreSource,
    Sink,
    StoreSink,
    /// A source that lists its tables: each one's schema, name, columns and name on the bus.
    Tables(Vec<(Option<String>, String, Columns, String)>),
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct StoredConfig {
    name: String,
    kind: StoredKind,
    connector_type: String,
    own_options: BTreeMap<String, String>,
    connection: Option<Connection>,
    columns: Columns,
    notes: BTreeMap<String, String>,
    relations: Vec<Planned>,
}

pub(crate) fn serialize<S: Serializer>(
    config: &ConnectorConfig,
    out: S,
) -> Result<S::Ok, S::Error> {
    let config = config.clone();
    let stored = |table: SourceTable| (table.schema, table.name, table.columns, table.relation);
    let kind = match config.kind {
        ConnectorKind::Source if config.tables.is_empty() => StoredKind::Source,
        ConnectorKind::Source => {
            StoredKind::Tables(config.tables.into_iter().map(stored).collect())
        }
        ConnectorKind::ExternalTable => StoredKind::ExternalTable,
        ConnectorKind::Volume => StoredKind::Volume,
        ConnectorKind::StoreSource => StoredKind::StoreSource,
        ConnectorKind::Sink => StoredKind::Sink,
        ConnectorKind::StoreSink => StoredKind::StoreSink,
    };
    let ConnectorConfig {
        name,
        connector_type,
        own_options,
        connection,
        columns,
        notes,
        relations,
        ..
    } = config;
    StoredConfig { name, kind, connector_type, own_options, connection, columns, notes, relations }
        .serialize(out)
}

pub(crate) fn deserialize<'a, D: Deserializer<'a>>(
    input: D,
) -> Result<Box<ConnectorConfig>, D::Error> {
    let StoredConfig {
        name,
        kind,
        connector_type,
        own_options,
        connection,
        columns,
        notes,
        relations,
    } = StoredConfig::deserialize(input)?;
    let mut tables = Vec::new();
    let kind = match kind {
        StoredKind::Source => ConnectorKind::Source,
        StoredKind::ExternalTable => ConnectorKind::ExternalTable,
        StoredKind::Volume => ConnectorKind::Volume,
        StoredKind::StoreSource => ConnectorKind::StoreSource,
        StoredKind::Sink => ConnectorKind::Sink,
        StoredKind::StoreSink => ConnectorKind::StoreSink,
        StoredKind::Tables(stored) => {
            let table =
                |(schema, name, columns, relation)| SourceTable { schema, name, columns, relation };
            tables.extend(stored.into_iter().map(table));
            ConnectorKind::Source
        }
    };
    Ok(Box::new(ConnectorConfig {
        name,
        kind,
        connector_type,
        own_options,
        connection,
        columns,
        tables,
        notes,
        relations,
    }))
}
