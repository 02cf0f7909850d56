//! A delta in the forms that change-capture tools read.

use deltabus::{Block, Delta, Dynamic, Operation};
use serde_json::{Map, Value as Json, json};

use crate::record_to_json;

/// Debezium's envelope, without its schema. A block is a transaction, and `order` counts within it from 1.
/// Both times are the commit time, so a delta always gives the same text.
pub(crate) fn debezium(block: Block<'_>, delta: &Delta<'_, Dynamic>, order: usize) -> Json {
    let (position, nanos) = (block.position(), block.time().as_nanos());
    let (millis, id) = (nanos.div_euclid(1_000_000), position.to_string());
    json!({
        "before": delta.old().map(record_to_json),
        "after": delta.new().map(record_to_json),
        "source": {
            "connector": "deltabus",
            "name": position.partition(),
            "table": delta.table().name(),
            "position": id,
            "modifyCount": delta.modify_count(),
            "ts_ms": millis,
            "ts_ns": nanos,
        },
        "op": match delta.operation() {
            _ if delta.is_truncate() => "t",
            Operation::Insert => "c",
            Operation::Update => "u",
            _ => "d",
        },
        "ts_ms": millis,
        "transaction": {"id": id, "total_order": order},
    })
}

/// One flat object: the operation, the new row, and the old row with `before_` on its keys. A key that an
/// earlier one has gets a `_` after it, so that no value is lost.
pub(crate) fn key_value(delta: &Delta<'_, Dynamic>) -> Json {
    let mut flat = Map::from_iter([("operation".into(), delta.operation().as_str().into())]);
    for (prefix, record) in [("", delta.new()), ("before_", delta.old())] {
        let Some(Json::Object(row)) = record.map(record_to_json) else { continue };
        for (name, value) in row {
            let mut key = format!("{prefix}{name}");
            while flat.contains_key(&key) {
                key.push('_');
            }
            flat.insert(key, value);
        }
    }
    flat.into()
}
