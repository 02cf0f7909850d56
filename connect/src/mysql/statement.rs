//! What a statement in the log does to its transaction, and to a table.

use std::fmt;

use super::words::{Word, after, past, words};

/// A table's. It is displayed as a query writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub(super) schema: String,
    pub(super) table: String,
    /// Whether names match in any case, as they do on a server with `lower_case_table_names`.
    pub(super) ignores_case: bool,
}

pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Name {
    fn is_same(&self, a: &str, b: &str) -> bool {
        a == b || self.ignores_case && a.to_lowercase() == b.to_lowercase()
    }

    pub(super) fn is_in(&self, schema: &str) -> bool {
        self.is_same(schema, &self.schema)
    }

    pub(super) fn is(&self, schema: &str, table: &str) -> bool {
        self.is_in(schema) && self.is_same(table, &self.table)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quoted(&self.schema), quoted(&self.table))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Control {
    Begins,
    Commits,
    RollsBack,
    /// Sets the savepoint that has this name, in lower case.
    Saves(String),
    RollsBackTo(String),
    /// Ends the statements of the XA transaction that has this id.
    EndsXa(String),
    CommitsXa(String),
    RollsBackXa(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Truncates,
    /// It may change rows, which the log does not have. One that names another table can do so too, through
    /// a trigger, a view or a function.
    Writes,
    /// The columns stay, but the key or the foreign keys may not.
    Reorganizes,
    /// Rows go with their partition or their file.
    Discards,
    /// It has the old and the new name of each column that it renames, in lower case.
    ChangesColumns(Vec<(String, String)>),
}

pub(super) struct Statement {
    words: Vec<Word>,
    /// The one that the statement's client was in.
    schema: String,
    /// The id of its transaction, if it is an `XA` statement.
    xid: String,
}

fn has_pair(words: &[Word], first: &str, second: impl Fn(&Word) -> bool) -> bool {
    words.windows(2).any(|pair| pair[0].is(first) && second(&pair[1]))
}

/// What the rest of an `ALTER TABLE` does to its table.
fn alteration(words: &[Word]) -> Effect {
    const NO_COLUMN: &str =
        "index key unique primary foreign fulltext spatial constraint check partition";
    let renamed = |at: usize| match (&words[at], &words[at + 1..]) {
        (verb, rest) if verb.is("change") => match past(rest, "column if exists") {
            [old, new, ..] => Some((old, new)),
            _ => None,
        },
        (verb, [column, rest @ ..]) if verb.is("rename") && column.is("column") => {
            match past(rest, "if exists") {
                [old, _, new, ..] => Some((old, new)),
                _ => None,
            }
        }
        _ => None,
    };
    if has_pair(words, "drop truncate exchange convert discard import", |word| {
        word.is("partition tablespace")
    }) {
        Effect::Discards
    } else if words.iter().any(|word| word.is("change modify rename convert"))
        || has_pair(words, "add drop", |word| !word.is(NO_COLUMN))
    {
        let renames = (0..words.len()).filter_map(renamed);
        Effect::ChangesColumns(
            renames
                .map(|(old, new)| (old.text().to_lowercase(), new.text().to_lowercase()))
                .collect(),
        )
    } else {
        Effect::Reorganizes
    }
}

impl Statement {
    pub(super) fn new(text: &str, schema: &str) -> Self {
        let mut words = words(text);
        if matches!(&words[..], [set, statement, ..] if set.is("set") && statement.is("statement"))
        {
            words.drain(..words.len() - after(&words, "for").len());
        }
        let is_xa = words.first().is_some_and(|verb| verb.is("xa"));
        let xid = text.split_whitespace().nth(2).filter(|_| is_xa).unwrap_or_default().into();
        Self { words, schema: schema.into(), xid }
    }

    pub(super) fn control(&self) -> Option<Control> {
        let (verb, rest) = self.words.split_first()?;
        let next_is = |keywords| rest.first().is_some_and(|word| word.is(keywords));
        let last = || rest.last().map(|word| word.text().to_lowercase()).unwrap_or_default();
        Some(match verb.text().to_lowercase().as_str() {
            "begin" => Control::Begins,
            "commit" => Control::Commits,
            "savepoint" => Control::Saves(last()),
            "rollback" if next_is("to") => Control::RollsBackTo(last()),
            "rollback" => Control::RollsBack,
            "xa" if next_is("start") => Control::Begins,
            "xa" if next_is("end") => Control::EndsXa(self.xid.clone()),
            "xa" if next_is("commit") => Control::CommitsXa(self.xid.clone()),
            "xa" if next_is("rollback") => Control::RollsBackXa(self.xid.clone()),
            _ => return None,
        })
    }

    /// The schema and the name of the table that the words start with.
    fn table_at<'a>(&'a self, words: &'a [Word]) -> Option<(&'a str, &'a str)> {
        match past(words, "if not exists") {
            [schema, dot, table, ..] if dot.is(".") => Some((schema.text(), table.text())),
            [table, ..] => Some((&self.schema, table.text())),
            [] => None,
        }
    }

    pub(super) fn effect_on(&self, name: &Name) -> Option<Effect> {
        let (verb, rest) = self.words.split_first()?;
        let starts_with_it = |words: &[Word]| {
            self.table_at(words).is_some_and(|(schema, table)| name.is(schema, table))
        };
        let has_it = |words: &[Word]| {
            (0..words.len())
                .any(|at| (at == 0 || !words[at - 1].is(".")) && starts_with_it(&words[at..]))
        };
        let object = past(rest, "or replace online ignore");
        let is_of = |keywords| object.first().is_some_and(|word| word.is(keywords));
        let replaces = |is_so: bool| is_so.then(|| Effect::ChangesColumns(Vec::new()));
        match verb.text().to_lowercase().as_str() {
            "truncate" => starts_with_it(past(rest, "table")).then_some(Effect::Truncates),
            // Hosting services keep heartbeats among the server's own tables, which take no triggers.
            "insert" | "replace" | "update" | "delete" => {
                let target = self.table_at(past(
                    rest,
                    "low_priority delayed high_priority quick ignore into from",
                ));
                (target.is_none_or(|(schema, _)| schema != "mysql") || has_it(rest))
                    .then_some(Effect::Writes)
            }
            "load" | "with" | "select" | "do" => Some(Effect::Writes),
            "alter" if is_of("table") && starts_with_it(&object[1..]) => Some(alteration(object)),
            // Another table may take its name, or trade a partition for it.
            "alter" if is_of("table") => replaces(
                has_it(after(object, "rename exchange convert"))
                    && !after(object, "rename")
                        .first()
                        .is_some_and(|word| word.is("column index key")),
            ),
            "create" if is_of("table") => replaces(starts_with_it(&object[1..])),
            "drop" | "rename" if is_of("table tables") => replaces(has_it(rest)),
            "drop" if is_of("index") => {
                starts_with_it(after(rest, "on")).then_some(Effect::Reorganizes)
            }
            "create" | "drop" if is_of("database schema") => {
                let named = past(&object[1..], "if exists").first();
                replaces(named.is_some_and(|schema| name.is_in(schema.text())))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_statement_that_can_reach_the_table_has_an_effect_on_it() {
        let name = Name { schema: "s".into(), table: "t".into(), ignores_case: false };
        let renames = |pairs: &[(&str, &str)]| {
            Some(Effect::ChangesColumns(
                pairs.iter().map(|&(old, new)| (old.into(), new.into())).collect(),
            ))
        };
        for (statement, effect) in [
            ("/* u */ TRUNCATE -- u\n `s`.`t` # u", Some(Effect::Truncates)),
            ("TRUNCATE TABLE other.t", None),
            ("TRUNCATE T", None),
            ("INSERT IGNORE INTO u VALUES (1)", Some(Effect::Writes)),
            ("INSERT INTO mysql.heartbeat VALUES (1)", None),
            ("UPDATE mysql.u JOIN s.t USING (id) SET a = 1", Some(Effect::Writes)),
            ("SELECT `s`.`f`()", Some(Effect::Writes)),
            ("ALTER TABLE t ADD `key` INT", renames(&[])),
            (
                "ALTER TABLE t CHANGE A `b` INT COMMENT 'it\\'s CHANGE', RENAME COLUMN b TO a",
                renames(&[("a", "b"), ("b", "a")]),
            ),
            ("ALTER TABLE t ADD KEY (a), DROP PARTITION p", Some(Effect::Discards)),
            ("/*!40000 ALTER TABLE t DISABLE KEYS */", Some(Effect::Reorganizes)),
            ("SET STATEMENT a = 1 FOR ALTER ONLINE TABLE IF EXISTS t DROP a", renames(&[])),
            ("ALTER TABLE u ADD t INT", None),
            ("ALTER TABLE u RENAME COLUMN a TO t", None),
            ("ALTER TABLE u RENAME TO t", renames(&[])),
            ("RENAME TABLE t TO old, new TO t", renames(&[])),
            ("CREATE OR REPLACE TABLE t (a INT)", renames(&[])),
            ("CREATE TABLE u LIKE t", None),
            ("DROP TEMPORARY TABLE t", None),
            ("DROP DATABASE IF EXISTS s", renames(&[])),
            ("GRANT SELECT ON t TO u", None),
        ] {
            assert_eq!(Statement::new(statement, "s").effect_on(&name), effect, "{statement}");
        }
    }

    #[test]
    fn a_savepoint_and_an_xa_transaction_are_known_by_name() {
        let control = |statement| Statement::new(statement, "s").control().unwrap();
        assert_eq!(control("ROLLBACK TO `A``b`"), Control::RollsBackTo("a`b".into()));
        assert_eq!(control("XA COMMIT X'61',X'',1"), Control::CommitsXa("X'61',X'',1".into()));
    }
}
