use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use deltabus::{Field, Type, Value};

use crate::value::types::{nullable, storable};

/// The types of the columns that `SHOW`, `DESC` and `EXPLAIN` give.
pub(crate) const TEXT: Type = Type::Text;
pub(crate) const COUNT: Type = Type::Int(8);

/// One cell that lists `items`, with commas between them.
pub(crate) fn joined(items: impl IntoIterator<Item = impl ToString>) -> Value {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ").into()
}

/// What a statement gives.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    columns: Vec<Field>,
    rows: Vec<Vec<Value>>,
    changed: Option<u64>,
    warnings: Vec<String>,
}

impl Outcome {
    /// A name that an earlier column has gets a number, so that a row can be an object.
    pub(crate) fn new<'a>(
        columns: impl IntoIterator<Item = (&'a str, Type)>,
        rows: Vec<Vec<Value>>,
    ) -> Self {
        let columns: Vec<_> = columns.into_iter().collect();
        let mut taken: HashSet<_> = columns.iter().map(|(name, _)| name.to_string()).collect();
        let mut numbers = HashMap::new();
        let column = |(name, kind): &(&'a str, Type)| {
            let renamed = match numbers.entry(*name) {
                Entry::Vacant(first) => {
                    first.insert(2..);
                    None
                }
                Entry::Occupied(numbers) => numbers
                    .into_mut()
                    .map(|number| format!("{name}_{number}"))
                    .find(|name| taken.insert(name.clone())),
            };
            nullable(renamed.as_deref().unwrap_or(name), storable(kind))
        };
        Self { columns: columns.iter().map(column).collect(), rows, ..Self::default() }
    }

    pub(crate) fn changing(rows: usize) -> Self {
        Self { changed: Some(rows as u64), ..Self::default() }
    }

    pub(crate) fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }

    /// The result's columns, whose names all differ. A statement that has no result has none.
    pub fn columns(&self) -> &[Field] {
        &self.columns
    }

    /// The result's rows.
    pub fn rows(&self) -> &[Vec<Value>] {
        &self.rows
    }

    /// Takes the result's rows.
    pub fn into_rows(self) -> Vec<Vec<Value>> {
        self.rows
    }

    /// What its user should know, such as that an option has no use.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// How many rows it inserted, updated or deleted, if it is such a statement.
    pub fn changed(&self) -> Option<u64> {
        self.changed
    }
}
