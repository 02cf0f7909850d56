//! The cluster's record as etcd stores it: a JSON object. One without a `version` has version 1.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Result};

const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeId {
    pub(crate) name: String,
    /// Changes whenever the node may have lost blocks that it has acknowledged.
    pub(crate) incarnation: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterRecord {
    pub(crate) bus: u64,
    pub(crate) from_ring: bool,
    pub(crate) term: u64,
    pub(crate) leader: String,
    pub(crate) address: String,
    /// The id of the leader's lease, which no other attempt to lead has.
    pub(crate) lease: u64,
    /// The in-sync set, leader included.
    pub(crate) in_sync: Vec<NodeId>,
}

impl ClusterRecord {
    pub(crate) fn encode(&self) -> String {
        json!(self).to_string()
    }

    /// Gives None if the bytes are no record. One of a newer version is refused, whatever else it has.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let stored: Value = serde_json::from_slice(bytes).unwrap_or_default();
        match stored.get("version").map_or(Some(1), Value::as_u64) {
            Some(VERSION) => Ok(serde_json::from_value(stored).ok()),
            Some(found) if found > VERSION => Err(Error::Refused {
                peer: "the cluster".into(),
                cause: format!(
                    "its record in etcd has version {found} and this build reads {VERSION}; upgrade deltabus"
                ),
            }),
            _ => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = concat!(
        r#"{"bus":18446744073709551615,"from_ring":false,"term":3,"leader":"east","#,
        r#""address":"127.0.0.1:7411","lease":9,"in_sync":[{"name":"east","incarnation":5}]}"#,
    );

    fn with_version(version: &str) -> String {
        format!(r#"{{"version":{version},{}"#, &STORED[1..])
    }

    #[test]
    fn a_record_has_the_text_of_version_1() {
        let record = ClusterRecord {
            bus: u64::MAX,
            from_ring: false,
            term: 3,
            leader: "east".into(),
            address: "127.0.0.1:7411".into(),
            lease: 9,
            in_sync: vec![NodeId { name: "east".into(), incarnation: 5 }],
        };
        assert_eq!(record.encode(), STORED);
        for stored in [STORED.to_owned(), with_version("1")] {
            assert_eq!(ClusterRecord::decode(stored.as_bytes()).unwrap().as_ref(), Some(&record));
        }
    }

    #[test]
    fn a_newer_record_is_refused_with_both_versions() {
        for stored in [with_version("2"), r#"{"version":2}"#.to_owned()] {
            let error = ClusterRecord::decode(stored.as_bytes()).unwrap_err();
            assert!(error.to_string().contains("version 2 and this build reads 1"), "{error}");
        }
    }

    #[test]
    fn anything_else_is_no_record() {
        for stored in [with_version("0"), with_version("null"), "{}".to_owned(), String::new()] {
            assert_eq!(ClusterRecord::decode(stored.as_bytes()).unwrap(), None, "{stored}");
        }
    }
}
