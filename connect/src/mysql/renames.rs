//! MySQL gives a column no number that outlasts its name, so its id comes from the first name that it had.

use std::collections::BTreeMap;

use crate::capture::{Column, Table};

/// The note with the first name of each column that has been renamed, by its present one.
const FIRST_NAMES: &str = "first names";

fn first_names(table: &Table<'_>) -> BTreeMap<String, String> {
    table.note(FIRST_NAMES).and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default()
}

pub(super) fn id_of(name: &str) -> u64 {
    murmur2::murmur64a(name.to_lowercase().as_bytes(), 0)
}

/// Gives the columns that have been renamed the ids that they had.
pub(super) fn identify(mut columns: Vec<Column>, table: &Table<'_>) -> Vec<Column> {
    let first = first_names(table);
    for column in &mut columns {
        column.id = first.get(&column.name.to_lowercase()).map(|name| id_of(name)).or(column.id);
    }
    columns
}

/// Takes one statement's old and new names, in lower case. They all change at once, so two may be swapped.
pub(super) fn record(renames: &[(String, String)], table: &mut Table<'_>) {
    let mut first = first_names(table);
    let moved: Vec<_> = renames
        .iter()
        .map(|(old, new)| (new.clone(), first.remove(old).unwrap_or(old.clone())))
        .collect();
    first.extend(moved.into_iter().filter(|(present, first)| present != first));
    let note = serde_json::json!(first).to_string();
    table.set_note(FIRST_NAMES, if first.is_empty() { "" } else { &note });
}
