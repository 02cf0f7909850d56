//! The properties that a statement may set on a relation.

use sqlparser::ast::{Ident, ObjectName};

use crate::Result;
use crate::error::fail;
use crate::plan::{event_time_column, parse_lateness};
use crate::relation::property::{
    COMMENT, IDLE_TIME, KEY_COLUMNS, LATENESS, RETENTION, STORE, TIMESTAMP,
};
use crate::relation::{Relation, refit};
use crate::syntax::{Kind, Property};

/// Properties that are kept for when a relation names a Kafka store, and mean nothing on the bus.
const FOR_A_STORE: [&str; 6] =
    ["topic", "topic.partitions", "topic.replicas", "key.format", "key.type", "value.format"];

/// Lakehouse's switch for table streams. Every table's changes are tracked, so it is only checked.
const CHANGE_TRACKING: &str = "change_tracking";

/// The properties that have any effect.
pub(crate) fn effective(properties: &[Property]) -> Result<Vec<Property>> {
    let (idle, others): (Vec<_>, Vec<_>) =
        properties.iter().cloned().partition(|property| property.key == CHANGE_TRACKING);
    match idle.iter().find(|property| property.value.to_lowercase().parse::<bool>().is_err()) {
        Some(Property { key, value, at }) => {
            fail!(at * at, "'{key}' is true or false, and not {value}")
        }
        None => Ok(others),
    }
}

pub(crate) fn check_are_distinct(properties: &[Property]) -> Result<()> {
    let mut keys = std::collections::HashSet::new();
    match properties.iter().find(|property| !keys.insert(&property.key)) {
        Some(Property { key, at, .. }) => fail!(at * at, "the property '{key}' is given twice"),
        None => Ok(()),
    }
}

/// Fails unless each of `properties` is `known`, and given once.
pub(crate) fn check_keys(properties: &[Property], known: &[&str], kind: Kind) -> Result<()> {
    if let Some(Property { key, at, .. }) =
        properties.iter().find(|property| !known.contains(&property.key.as_str()))
    {
        fail!(
            at * at,
            "the property '{key}' is not supported here; this {kind} takes '{}'",
            known.join("', '")
        );
    }
    check_are_distinct(properties)
}

/// Sets properties. Any that decide what a running query gives can be set only when the relation `is_new`.
pub(crate) fn set_properties(
    relation: &mut Relation,
    properties: &[Property],
    is_new: bool,
) -> Result<()> {
    let properties = &effective(properties)?;
    let kind = relation.kind;
    let groups = [
        (true, &[COMMENT][..]),
        (kind != Kind::Type, &[RETENTION]),
        (kind != Kind::Type && is_new, &[TIMESTAMP, LATENESS]),
        (matches!(kind, Kind::Changelog | Kind::View) && is_new, &[KEY_COLUMNS]),
        (matches!(kind, Kind::Stream | Kind::Changelog | Kind::View) && is_new, &[IDLE_TIME]),
        (kind != Kind::Type && is_new, &[STORE]),
        (matches!(kind, Kind::Stream | Kind::Changelog | Kind::View), &FOR_A_STORE),
    ];
    let known: Vec<_> = groups
        .iter()
        .filter(|(applies, _)| *applies)
        .flat_map(|(_, keys)| keys.iter().copied())
        .collect();
    let (mut own, others): (Vec<_>, Vec<_>) =
        properties.iter().cloned().partition(|property| known.contains(&property.key.as_str()));
    if own.iter().any(|property| property.key == STORE) {
        // The store's connector checks the rest.
        check_are_distinct(properties)?;
        if let Some(Property { key, at, .. }) =
            others.iter().find(|property| property.key.starts_with("sql."))
        {
            fail!(at * at, "the property '{key}' is not supported here");
        }
        relation
            .properties
            .extend(others.into_iter().map(|property| (property.key, property.value)));
    } else {
        own.extend(others);
    }
    check_keys(&own, &known, kind)?;
    own.iter()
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
        LATENESS | IDLE_TIME => _ = parse_lateness(value)?,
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
