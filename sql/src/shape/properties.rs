//! The properties that a statement may set on a relation.

use sqlparser::ast::{Ident, ObjectName};

use crate::Result;
use crate::error::fail;
use crate::plan::{event_time_column, parse_lateness};
use crate::relation::property::{COMMENT, KEY_COLUMNS, LATENESS, RETENTION, TIMESTAMP};
use crate::relation::{Relation, refit};
use crate::syntax::{Kind, Property};

/// These are kept for when a relation names a Kafka store, and mean nothing on the bus.
const FOR_A_STORE: [&str; 6] =
    ["topic", "topic.partitions", "topic.replicas", "key.format", "key.type", "value.format"];

/// Fails unless each of `properties` is `known`, and given once.
pub(crate) fn check_keys(properties: &[Property], known: &[&str], kind: Kind) -> Result<()> {
    for (index, Property { key, at, .. }) in properties.iter().enumerate() {
        if key == "store" {
            fail!(
                at * at,
                "the property 'store' is not supported; leave it out to keep the {kind} on the bus"
            );
        } else if !known.contains(&key.as_str()) {
            fail!(
                at * at,
                "the property '{key}' is not supported here; this {kind} takes '{}'",
                known.join("', '")
            );
        } else if properties[..index].iter().any(|earlier| earlier.key == *key) {
            fail!(at * at, "the property '{key}' is given twice");
        }
    }
    Ok(())
}

/// Those that decide what a running query gives can be set only when the relation `is_new`.
pub(crate) fn set_properties(
    relation: &mut Relation,
    properties: &[Property],
    is_new: bool,
) -> Result<()> {
    let kind = relation.kind;
    let groups = [
        (true, &[COMMENT][..]),
        (kind != Kind::Type, &[RETENTION]),
        (kind != Kind::Type && is_new, &[TIMESTAMP, LATENESS]),
        (matches!(kind, Kind::Changelog | Kind::View) && is_new, &[KEY_COLUMNS]),
        (matches!(kind, Kind::Stream | Kind::Changelog | Kind::View), &FOR_A_STORE),
    ];
    let known: Vec<_> = groups
        .iter()
        .filter(|(applies, _)| *applies)
        .flat_map(|(_, keys)| keys.iter().copied())
        .collect();
    check_keys(properties, &known, kind)?;
    properties
        .iter()
        .try_for_each(|property| set(relation, property).map_err(|error| error.at(property.at)))
}

fn set(relation: &mut Relation, Property { key, value, .. }: &Property) -> Result<()> {
    match key.as_str() {
        RETENTION if value.parse::<u32>().is_err() => {
            fail!("'{key}' is a whole number of days, and not {value}")
        }
        "topic.partitions" | "topic.replicas"
            if !value.parse::<u32>().is_ok_and(|count| count > 0) =>
        {
            fail!("'{key}' is a count from 1, and not {value}");
        }
        LATENESS => _ = parse_lateness(value)?,
        TIMESTAMP => {
            let index = event_time_column(&relation.fields, value)?;
            let field = &mut relation.fields[index];
            // An event without a time could only be dropped, so it is refused when it is written.
            if field.is_nullable() && !field.is_key() {
                *field = refit(field, field.name(), false);
            }
        }
        KEY_COLUMNS => {
            let names: Vec<_> = value
                .split(',')
                .map(|name| ObjectName::from(vec![Ident::new(name.trim())]))
                .collect();
            relation.set_key(&relation.columns(&names)?, true)?;
        }
        _ => {}
    }
    relation.properties.insert(key.clone(), value.clone());
    Ok(())
}
