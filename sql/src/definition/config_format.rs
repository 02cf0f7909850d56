//! For `#[serde(with)]` on a configuration. [`ConnectorConfig`] and [`ConnectorKind`] do not implement the
//! traits themselves, which would make their stored format public, and let anyone make a configuration that
//! no statement has checked.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::config::{Connection, ConnectorConfig, ConnectorKind, Planned};

// The order of the variants is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ConnectorKind")]
enum StoredKind {
    Source,
    ExternalTable,
    Volume,
    StoreSource,
    Sink,
    StoreSink,
}

// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ConnectorConfig")]
struct StoredConfig {
    name: String,
    #[serde(with = "StoredKind")]
    kind: ConnectorKind,
    connector_type: String,
    own_options: BTreeMap<String, String>,
    connection: Option<Connection>,
    columns: Vec<(String, String)>,
    notes: BTreeMap<String, String>,
    relations: Vec<Planned>,
}

pub(crate) fn serialize<S: Serializer>(
    config: &ConnectorConfig,
    out: S,
) -> Result<S::Ok, S::Error> {
    StoredConfig::serialize(config, out)
}

pub(crate) fn deserialize<'a, D: Deserializer<'a>>(
    input: D,
) -> Result<Box<ConnectorConfig>, D::Error> {
    StoredConfig::deserialize(input).map(Box::new)
}
