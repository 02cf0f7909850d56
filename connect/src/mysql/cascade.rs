//! Foreign keys that change rows. InnoDB carries those changes out below the log, which has only their cause.

use deltabus_sql::Result;

use super::Mysql;
use super::connection::needing;
use super::statement::Name;
use super::words::{Word, after, before, words};
use crate::capture::Operation;

/// A table whose changes cascade to a captured one, directly or through others.
#[derive(Debug)]
pub(super) struct Ancestor {
    pub(super) name: Name,
    /// The foreign key that leads to it.
    pub(super) constraint: String,
    /// Whether a delete cascades, and the indexes of the columns whose updates do.
    pub(super) deletes: bool,
    pub(super) columns: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Cascades,
    SetsNull,
}

#[derive(Debug, PartialEq)]
struct ForeignKey {
    constraint: String,
    columns: Vec<String>,
    /// The parent's schema if that is another, its name and its columns.
    schema: Option<String>,
    parent: String,
    referenced: Vec<String>,
    on_delete: Option<Action>,
    on_update: Option<Action>,
}

/// The changes to a table that matter.
#[derive(Clone, PartialEq)]
struct Concern {
    name: Name,
    deletes: bool,
    /// The columns whose updates do, or `None` for all.
    columns: Option<Vec<String>>,
}

/// The foreign keys in the text of `SHOW CREATE TABLE`.
fn foreign_keys(definition: &str) -> Vec<ForeignKey> {
    let names = |words: &[Word]| {
        let quoted = words.iter().take_while(|word| matches!(word, Word::Quoted(_)));
        Vec::from_iter(quoted.map(|word| word.text().to_lowercase()))
    };
    let parse = |words: &[Word]| {
        let [constraint, foreign, _, columns @ ..] = words else { return None };
        let (schema, parent, rest) = match after(words, "references") {
            _ if !foreign.is("foreign") => return None,
            [schema, dot, parent, rest @ ..] if dot.is(".") => (Some(schema), parent, rest),
            [parent, rest @ ..] => (None, parent, rest),
            [] => return None,
        };
        let action = |event| match before(after(rest, event), "on").first() {
            Some(word) if word.is("cascade") => Some(Action::Cascades),
            Some(word) if word.is("set") => Some(Action::SetsNull),
            _ => None,
        };
        Some(ForeignKey {
            constraint: constraint.text().into(),
            columns: names(columns),
            schema: schema.map(|schema| schema.text().into()),
            parent: parent.text().into(),
            referenced: names(rest),
            on_delete: action("delete"),
            on_update: action("update"),
        })
    };
    words(definition).split(|word| word.is("constraint")).skip(1).filter_map(parse).collect()
}

impl Concern {
    /// The changes to the parent that cause those which matter here, if any do.
    fn of_parent(&self, key: &ForeignKey) -> Option<Self> {
        let is_watched =
            |columns: &Vec<String>| key.columns.iter().any(|name| columns.contains(name));
        let updates = self.columns.as_ref().is_none_or(is_watched);
        let deletes = match key.on_delete {
            Some(Action::Cascades) => self.deletes,
            Some(Action::SetsNull) => updates,
            None => false,
        };
        let columns =
            if updates && key.on_update.is_some() { key.referenced.clone() } else { Vec::new() };
        let schema = key.schema.as_ref().unwrap_or(&self.name.schema).clone();
        let name = Name { schema, table: key.parent.clone(), ..self.name.clone() };
        (deletes || !columns.is_empty()).then_some(Self { name, deletes, columns: Some(columns) })
    }
}

impl Mysql {
    /// MariaDB's `information_schema` hides foreign keys from a user who may only read.
    fn foreign_keys(&self, name: &Name) -> Result<Vec<ForeignKey>> {
        match self.rows(&format!("SHOW CREATE TABLE {name}")) {
            Err(error) if error.to_string().contains("doesn't exist") => Ok(Vec::new()),
            rows => {
                let rows = rows.map_err(needing(&format!("SELECT ON {name}")));
                let rows =
                    rows.map_err(|error| error.within("cannot see which foreign keys cascade"))?;
                Ok(rows
                    .iter()
                    .filter_map(|row| row.get(1))
                    .flat_map(|text| foreign_keys(text))
                    .collect())
            }
        }
    }

    /// The tables whose changes can cause any of these operations on a captured table.
    pub(super) fn ancestors(&self, operations: &[Operation]) -> Result<Vec<Ancestor>> {
        let own = |name: &Name| Concern {
            name: name.clone(),
            deletes: operations.contains(&Operation::Delete),
            columns: (!operations.contains(&Operation::Update)).then(Vec::new),
        };
        let mut unvisited: Vec<_> = self.names.iter().map(own).collect();
        let mut found = Vec::new();
        let mut ancestors = Vec::new();
        while let Some(child) = unvisited.pop() {
            for key in self.foreign_keys(&child.name)? {
                let Some(parent) = child.of_parent(&key).filter(|parent| !found.contains(parent))
                else {
                    continue;
                };
                let all =
                    self.layout(&parent.name)?.map(|layout| layout.described).unwrap_or_default();
                let index = |name: &String| {
                    all.iter().position(|own| own.column.name.to_lowercase() == *name)
                };
                ancestors.push(Ancestor {
                    name: parent.name.clone(),
                    constraint: key.constraint,
                    deletes: parent.deletes,
                    columns: parent.columns.iter().flatten().filter_map(index).collect(),
                });
                found.push(parent.clone());
                unvisited.push(parent);
            }
        }
        self.check_is_logged(ancestors.iter().map(|ancestor| &ancestor.name))?;
        Ok(ancestors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_foreign_key_is_read_whatever_its_names_and_the_comments_say() {
        let keys = foreign_keys(
            "CREATE TABLE `t` (`a` int COMMENT 'CONSTRAINT `x` FOREIGN KEY', `at` timestamp ON UPDATE now(),
             CONSTRAINT `on` FOREIGN KEY (`A`, `references`) REFERENCES `s`.`P` (`x`, `cascade`) ON DELETE NO ACTION ON UPDATE SET NULL,
             CONSTRAINT `c` CHECK (`a` > 0)) ENGINE=InnoDB",
        );
        let expected = ForeignKey {
            constraint: "on".into(),
            columns: vec!["a".into(), "references".into()],
            schema: Some("s".into()),
            parent: "P".into(),
            referenced: vec!["x".into(), "cascade".into()],
            on_delete: None,
            on_update: Some(Action::SetsNull),
        };
        assert_eq!(keys, [expected]);
    }
}
