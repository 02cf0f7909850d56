//! The cluster's record as etcd stores it: a JSON object. One without a `version` has version 1.

use serde_json::{Value, json};

use crate::protocol::Record;
use crate::{Error, Result};

const VERSION: u64 = 1;

pub(super) fn encode(record: &Record) -> String {
    json!(record).to_string()
}

/// None if the bytes are no record. One of a newer version is refused, whatever else it has.
pub(super) fn decode(bytes: &[u8]) -> Result<Option<Record>> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Member;

    const STORED: &str = concat!(
        r#"{"bus":18446744073709551615,"from_ring":false,"term":3,"leader":"east","#,
        r#""address":"127.0.0.1:7411","lease":9,"in_sync":[{"name":"east","incarnation":5}]}"#,
    );

    fn with_version(version: &str) -> String {
        format!(r#"{{"version":{version},{}"#, &STORED[1..])
    }

    #[test]
    fn a_record_has_the_text_of_version_1() {
        let record = Record {
            bus: u64::MAX,
            from_ring: false,
            term: 3,
            leader: "east".into(),
            address: "127.0.0.1:7411".into(),
            lease: 9,
            in_sync: vec![Member { name: "east".into(), incarnation: 5 }],
        };
        assert_eq!(encode(&record), STORED);
        for stored in [STORED.to_owned(), with_version("1")] {
            assert_eq!(decode(stored.as_bytes()).unwrap().as_ref(), Some(&record));
        }
    }

    #[test]
    fn a_newer_record_is_refused_with_both_versions() {
        for stored in [with_version("2"), r#"{"version":2}"#.to_owned()] {
            let error = decode(stored.as_bytes()).unwrap_err();
            assert!(error.to_string().contains("version 2 and this build reads 1"), "{error}");
        }
    }

    #[test]
    fn anything_else_is_no_record() {
        for stored in [with_version("0"), with_version("null"), "{}".to_owned(), String::new()] {
            assert_eq!(decode(stored.as_bytes()).unwrap(), None, "{stored}");
        }
    }
}
