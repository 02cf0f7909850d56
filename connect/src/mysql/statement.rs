//! What a statement in the log does to the captured table.

use super::words::{Word, after, before, past, words};

/// The captured table's.
#[derive(Clone, Debug)]
pub(super) struct Name {
    pub(super) schema: String,
    pub(super) table: String,
    /// Whether names match in any case, as they do on a server with `lower_case_table_names`.
    pub(super) ignores_case: bool,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    None,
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
    Truncates,
    /// Changes rows, which the log does not have.
    Writes,
    /// The columns stay, but the key or the rows may not, as when a partition is dropped.
    Reorganizes,
    ChangesColumns,
}

/// Whether the rest of an `ALTER TABLE` may touch a column.
fn touches_columns(words: &[Word]) -> bool {
    const NO_COLUMN: &str =
        "index key unique primary foreign fulltext spatial constraint check partition";
    words.iter().any(|word| word.is("change modify rename convert"))
        || words.windows(2).any(|pair| pair[0].is("add drop") && !pair[1].is(NO_COLUMN))
}

impl Effect {
    /// `schema` is the one that the statement's client was in.
    pub(super) fn of(statement: &str, schema: &str, name: &Name) -> Self {
        let words = words(statement);
        let words = match &words[..] {
            [set, statement, ..] if set.is("set") && statement.is("statement") => {
                after(&words, "for")
            }
            all => all,
        };
        let Some((verb, rest)) = words.split_first() else { return Self::None };
        let starts_with_it = |words: &[Word]| match past(words, "if not exists") {
            [schema, dot, table, ..] if dot.is(".") => name.is(schema.text(), table.text()),
            [table, ..] => name.is(schema, table.text()),
            [] => false,
        };
        let has_it = |words: &[Word]| {
            (0..words.len())
                .any(|at| (at == 0 || !words[at - 1].is(".")) && starts_with_it(&words[at..]))
        };
        let next_is = |keywords| rest.first().is_some_and(|word| word.is(keywords));
        let last = || rest.last().map(|word| word.text().to_lowercase()).unwrap_or_default();
        let xid = || statement.split_whitespace().nth(2).unwrap_or_default().to_owned();
        let when = |is_so, effect| if is_so { effect } else { Self::None };
        let object = past(rest, "or replace online ignore");
        let is_of = |keywords| object.first().is_some_and(|word| word.is(keywords));
        match verb.text().to_lowercase().as_str() {
            "begin" => Self::Begins,
            "commit" => Self::Commits,
            "savepoint" => Self::Saves(last()),
            "rollback" if next_is("to") => Self::RollsBackTo(last()),
            "rollback" => Self::RollsBack,
            "xa" if next_is("start") => Self::Begins,
            "xa" if next_is("end") => Self::EndsXa(xid()),
            "xa" if next_is("commit") => Self::CommitsXa(xid()),
            "xa" if next_is("rollback") => Self::RollsBackXa(xid()),
            "truncate" => when(starts_with_it(past(rest, "table")), Self::Truncates),
            "insert" | "replace" => when(
                starts_with_it(past(rest, "low_priority delayed high_priority ignore into")),
                Self::Writes,
            ),
            "update" => when(has_it(before(rest, "set")), Self::Writes),
            "delete" => when(has_it(before(rest, "where")), Self::Writes),
            "load" => when(starts_with_it(after(rest, "table")), Self::Writes),
            "with" => when(has_it(rest), Self::Writes),
            "alter" if is_of("table") && starts_with_it(&object[1..]) => {
                if touches_columns(object) { Self::ChangesColumns } else { Self::Reorganizes }
            }
            // Another table may take its name, or trade a partition for it.
            "alter" if is_of("table") => when(
                has_it(after(object, "rename exchange convert"))
                    && !after(object, "rename")
                        .first()
                        .is_some_and(|word| word.is("column index key")),
                Self::ChangesColumns,
            ),
            "create" if is_of("table") => when(starts_with_it(&object[1..]), Self::ChangesColumns),
            "drop" | "rename" if is_of("table tables") => when(has_it(rest), Self::ChangesColumns),
            "drop" if is_of("index") => when(starts_with_it(after(rest, "on")), Self::Reorganizes),
            "create" | "drop" if is_of("database schema") => {
                let named = past(&object[1..], "if exists").first();
                when(named.is_some_and(|schema| name.is_in(schema.text())), Self::ChangesColumns)
            }
            _ => Self::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_statement_whose_target_is_the_table_has_an_effect_on_it() {
        let name = Name { schema: "s".into(), table: "t".into(), ignores_case: false };
        for (statement, effect) in [
            ("/* u */ TRUNCATE -- u\n `s`.`t` # u", Effect::Truncates),
            ("TRUNCATE TABLE other.t", Effect::None),
            ("TRUNCATE T", Effect::None),
            ("INSERT IGNORE INTO t VALUES (1)", Effect::Writes),
            ("INSERT INTO u (t) SELECT t FROM t", Effect::None),
            ("UPDATE u JOIN s.t USING (id) SET a = 1", Effect::Writes),
            ("UPDATE u SET t = 't'", Effect::None),
            ("DELETE FROM t", Effect::Writes),
            (r"LOAD DATA INFILE 'it\'s # table u' INTO TABLE `t`", Effect::Writes),
            ("ALTER TABLE t ADD `key` INT", Effect::ChangesColumns),
            ("ALTER TABLE t ADD KEY (a), DROP PARTITION p", Effect::Reorganizes),
            ("/*!40000 ALTER TABLE t DISABLE KEYS */", Effect::Reorganizes),
            (
                "SET STATEMENT a = 1 FOR ALTER ONLINE TABLE IF EXISTS t DROP a",
                Effect::ChangesColumns,
            ),
            ("ALTER TABLE u ADD t INT", Effect::None),
            ("ALTER TABLE u RENAME COLUMN a TO t", Effect::None),
            ("ALTER TABLE u RENAME TO t", Effect::ChangesColumns),
            ("RENAME TABLE t TO old, new TO t", Effect::ChangesColumns),
            ("CREATE OR REPLACE TABLE t (a INT)", Effect::ChangesColumns),
            ("CREATE TABLE u LIKE t", Effect::None),
            ("DROP TEMPORARY TABLE t", Effect::None),
            ("DROP DATABASE IF EXISTS s", Effect::ChangesColumns),
            ("GRANT SELECT ON t TO u", Effect::None),
            ("ROLLBACK TO `A``b`", Effect::RollsBackTo("a`b".into())),
            ("XA COMMIT X'61',X'',1", Effect::CommitsXa("X'61',X'',1".into())),
        ] {
            assert_eq!(Effect::of(statement, "s", &name), effect, "{statement}");
        }
    }
}
