//! Random statements that mean the same here and in SQLite.
//!
//! So nothing overflows or divides by zero, floats are halves that add up exactly in any order, text
//! is in lower case, and `LIMIT` comes only after an order on every column.

use fastrand::Rng;

const TABLES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Int,
    Float,
    Text,
    Bool,
}

const KINDS: [Kind; 4] = [Kind::Int, Kind::Float, Kind::Text, Kind::Bool];

/// What an expression can be made of, each with its type.
type Scope = Vec<(String, Kind)>;

pub(crate) struct Generator {
    rng: Rng,
    /// Each one's columns, of which the first is an integer, and how many of them make its key.
    tables: Vec<(Vec<Kind>, usize)>,
    aliases: usize,
}

fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

impl Generator {
    pub(crate) fn new(seed: u64) -> Self {
        let mut generator = Self { rng: Rng::with_seed(seed), tables: Vec::new(), aliases: 0 };
        for _ in 0..TABLES {
            let table = (
                [vec![Kind::Int], generator.kinds(), generator.kinds()].concat(),
                generator.rng.usize(..3),
            );
            generator.tables.push(table);
        }
        generator
    }

    pub(crate) fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn kinds(&mut self) -> Vec<Kind> {
        (0..self.rng.usize(1..4)).map(|_| self.pick(&KINDS)).collect()
    }

    /// Statements that create the tables, and then try to give them rows.
    pub(crate) fn setup(&mut self) -> Vec<String> {
        let create = |(table, (kinds, key)): (usize, &(Vec<Kind>, usize))| {
            let columns = kinds.iter().enumerate().map(|(index, &kind)| {
                let name = ["BIGINT", "DOUBLE", "TEXT", "BOOLEAN"][kind as usize];
                format!("c{index} {name}{}", if index < *key { " NOT NULL" } else { "" })
            });
            let key = ["", ", PRIMARY KEY (c0)", ", PRIMARY KEY (c0, c1)"][*key];
            format!("CREATE TABLE t{table} ({}{key})", joined(columns))
        };
        let mut statements: Vec<_> = self.tables.iter().enumerate().map(create).collect();
        statements.extend((0..8 * TABLES).map(|row| self.insert(row % TABLES)));
        statements
    }

    fn literal(&mut self, kind: Kind) -> String {
        match kind {
            _ if self.one_in(9) => "NULL".into(),
            Kind::Int => format!("({})", self.rng.i32(-3..12)),
            Kind::Float => format!("({:e})", f64::from(self.rng.i32(-4..9)) / 2.0),
            Kind::Text => {
                format!("'{}'", self.pick(&["", "a", "ab", "b a", " b", "bab", "é", "a%"]))
            }
            Kind::Bool => self.rng.bool().to_string(),
        }
    }

    fn leaf(&mut self, kind: Kind, scope: &Scope) -> String {
        let fitting: Vec<_> = scope.iter().filter(|(_, own)| *own == kind).collect();
        if fitting.is_empty() || self.one_in(4) {
            self.literal(kind)
        } else {
            self.pick(&fitting).0.clone()
        }
    }

    /// In a form, `I`, `F`, `T` and `B` after `$` are expressions of those types, `K` is one of the
    /// form's own, `X` one of any type, and `Q` a query of a column of that type.
    fn expr(&mut self, kind: Kind, scope: &Scope, depth: u32) -> String {
        if depth == 0 || self.one_in(5) {
            return self.leaf(kind, scope);
        }
        let forms: &[&str] = match kind {
            _ if self.one_in(4) => &[
                "coalesce($K, $K)",
                "nullif($K, $K)",
                "CASE WHEN $B THEN $K ELSE $K END",
                "CASE WHEN $B THEN $K WHEN $B THEN $K END",
                "CASE $X WHEN $X THEN $K ELSE $K END",
            ],
            Kind::Int => &[
                "$I + $I",
                "$I - $I",
                "$I * $I % 50",
                "$I / nullif($I, 0)",
                "$I % nullif($I, 0)",
                "-$I",
                "abs($I)",
                "length($T)",
                "instr($T, $T)",
                "sign($F)",
                "CAST($B AS INT)",
                "SELECT count(*) FROM ($Q)",
            ],
            Kind::Float => {
                &["$F + $F", "$F - $I", "$F * 2", "-$F", "abs($F)", "CAST($I AS DOUBLE)"]
            }
            Kind::Text => &[
                "$T || $T",
                "$T || $I",
                "trim($T)",
                "ltrim($T, 'a')",
                "replace($T, 'a', $T)",
                "substr($T, $I, 2)",
            ],
            Kind::Bool => &[
                "$X = $X",
                "$X <> $X",
                "$X < $X",
                "$X >= $X",
                "$I <= $F",
                "$I = $F",
                "$B AND $B",
                "$B OR $B",
                "$B OR $B",
                "NOT $B",
                "$X IS NULL",
                "$X IS NOT NULL",
                "$X IS DISTINCT FROM $X",
                "$B IS NOT TRUE",
                "$X BETWEEN $X AND $X",
                "$X NOT IN ($X, $X)",
                "$X IN ($X, $X, $X)",
                "$T LIKE $T",
                "$T LIKE '%a_'",
                "$X IN ($Q)",
                "$X NOT IN ($Q)",
                "EXISTS ($Q)",
            ],
        };
        let form = self.pick(forms);
        let any = self.pick(&KINDS);
        let mut parts = form.split('$');
        let mut text = format!("({}", parts.next().unwrap());
        for part in parts {
            let (hole, rest) = part.split_at(1);
            let kinds = [Kind::Int, Kind::Float, Kind::Text, Kind::Bool, kind, any];
            text += &match "IFTBKX".find(hole) {
                Some(index) => self.expr(kinds[index], scope, depth - 1),
                None => self.select(&[any], depth - 1),
            };
            text += rest;
        }
        text + ")"
    }

    fn relation(&mut self, depth: u32) -> (String, Scope) {
        let (relation, kinds) = if depth > 0 && self.one_in(4) {
            let kinds = [vec![Kind::Int], self.kinds()].concat();
            (format!("({})", self.compound(&kinds, depth - 1).0), kinds)
        } else {
            let table = self.rng.usize(..TABLES);
            (format!("t{table}"), self.tables[table].0.clone())
        };
        self.aliases += 1;
        let alias = format!("r{}", self.aliases);
        let column = |(index, kind)| (format!("{alias}.c{index}"), kind);
        (format!("{relation} AS {alias}"), kinds.into_iter().enumerate().map(column).collect())
    }

    fn from(&mut self, depth: u32) -> (String, Scope) {
        let (mut text, mut scope) = self.relation(depth);
        for _ in 0..self.rng.u32(..=depth) {
            let (relation, columns) = self.relation(depth);
            let equality =
                format!("{} = {}", self.leaf(Kind::Int, &scope), self.leaf(Kind::Int, &columns));
            scope.extend(columns);
            let on = match self.rng.u32(..4) {
                0 => self.expr(Kind::Bool, &scope, 1),
                1 => format!("{equality} AND {}", self.expr(Kind::Bool, &scope, 1)),
                _ => equality,
            };
            text += &format!(
                " {} JOIN {relation} ON {on}",
                self.pick(&["INNER", "LEFT", "RIGHT", "FULL"])
            );
        }
        (text, scope)
    }

    /// A `WHERE` clause, or nothing.
    fn filter(&mut self, scope: &Scope, depth: u32) -> String {
        match self.rng.u32(..8) {
            0..3 => String::new(),
            3 => format!(" WHERE {} = {}", scope[0].0, self.literal(Kind::Int)),
            4 => format!(
                " WHERE {} IS NOT NULL AND {}",
                self.leaf(Kind::Int, scope),
                self.expr(Kind::Bool, scope, 1)
            ),
            _ => format!(" WHERE {}", self.expr(Kind::Bool, scope, depth)),
        }
    }

    /// An aggregate of one of the scope's columns, which SQLite needs to tell whose it is.
    fn aggregate(&mut self, scope: &Scope) -> (String, Kind) {
        let (column, kind) = scope[self.rng.usize(..scope.len())].clone();
        let distinct = self.pick(&["", "", "DISTINCT "]);
        let (mut call, kind) = match (self.rng.u32(..6), kind) {
            (0, _) => ("count(*)".into(), Kind::Int),
            (1, _) => (format!("count({distinct}{column})"), Kind::Int),
            (2..4, Kind::Int | Kind::Float) => {
                (format!("sum({distinct}{column} + {})", self.leaf(kind, scope)), kind)
            }
            (4, Kind::Int) => (format!("sign(avg({distinct}{column}) - 3)"), kind),
            _ => (format!("{}({column})", self.pick(&["min", "max"])), kind),
        };
        if self.one_in(5) && !call.starts_with("sign") {
            call += &format!(" FILTER (WHERE {})", self.expr(Kind::Bool, scope, 1));
        }
        (call, kind)
    }

    fn select(&mut self, kinds: &[Kind], depth: u32) -> String {
        let (mut tail, mut scope) = self.from(depth);
        tail += &self.filter(&scope, depth);
        if self.one_in(3) {
            let keys: Scope = (0..self.rng.usize(1..3))
                .map(|_| scope[self.rng.usize(..scope.len())].clone())
                .collect();
            tail += &format!(" GROUP BY {}", joined(keys.iter().map(|(key, _)| key.clone())));
            scope = (0..4).map(|_| self.aggregate(&scope)).chain(keys).collect();
            if self.one_in(3) {
                tail += &format!(" HAVING {}", self.expr(Kind::Bool, &scope, 1));
            }
        } else if self.one_in(8) {
            scope = (0..4).map(|_| self.aggregate(&scope)).collect();
            tail += " HAVING count(*) >= 0";
            let items = self.items(kinds, &scope, 1);
            return format!(
                "SELECT {} FROM (SELECT {items}, count(*) FROM {tail})",
                joined((0..kinds.len()).map(|index| format!("c{index}")))
            );
        }
        format!(
            "SELECT {}{} FROM {tail}",
            self.pick(&["", "", "DISTINCT "]),
            self.items(kinds, &scope, depth)
        )
    }

    fn items(&mut self, kinds: &[Kind], scope: &Scope, depth: u32) -> String {
        joined(
            kinds
                .iter()
                .enumerate()
                .map(|(index, &kind)| format!("{} AS c{index}", self.expr(kind, scope, depth))),
        )
    }

    fn compound(&mut self, kinds: &[Kind], depth: u32) -> (String, bool) {
        let mut text = self.select(kinds, depth);
        while self.one_in(5) {
            text +=
                &format!(" {} {}", self.pick(&["UNION", "UNION ALL"]), self.select(kinds, depth));
        }
        let is_ordered = self.one_in(3);
        if is_ordered {
            let mut columns: Vec<_> = (1..=kinds.len()).collect();
            self.rng.shuffle(&mut columns);
            let directions = ["", " DESC", " NULLS LAST", " DESC NULLS FIRST"];
            let keys = columns.iter().map(|column| format!("{column}{}", self.pick(&directions)));
            text += &format!(" ORDER BY {}", joined(keys));
            text += self.pick(&["", " LIMIT 1", " LIMIT 5", " LIMIT 4 OFFSET 2"]);
        }
        (text, is_ordered)
    }

    /// A query, and whether its rows have an order.
    pub(crate) fn query(&mut self) -> (String, bool) {
        let kinds = self.kinds();
        self.compound(&kinds, 2)
    }

    fn insert(&mut self, table: usize) -> String {
        let kinds = self.tables[table].0.clone();
        format!(
            "INSERT INTO t{table} VALUES ({})",
            joined(kinds.iter().map(|&kind| self.literal(kind)))
        )
    }

    /// A change, and the query of its table.
    pub(crate) fn change(&mut self) -> (String, String) {
        let table = self.rng.usize(..TABLES);
        let (kinds, key) = self.tables[table].clone();
        let scope: Scope =
            kinds.iter().enumerate().map(|(index, &kind)| (format!("c{index}"), kind)).collect();
        let change = match self.rng.u32(..40) {
            0 => format!("DELETE FROM t{table}"),
            1..6 => format!(
                "DELETE FROM t{table} WHERE c0 % 3 = 0 AND {}",
                self.expr(Kind::Bool, &scope, 2)
            ),
            // SQLite checks keys and runs subqueries as it goes, so neither may depend on the order of rows.
            6..16 if key < kinds.len() => {
                let (column, kind) = &scope[self.rng.usize(key..kinds.len())];
                let value =
                    format!("coalesce({}, {})", self.leaf(*kind, &scope), self.literal(*kind));
                format!("UPDATE t{table} SET {column} = {value}{}", self.filter(&scope, 2))
            }
            16..22 => {
                let order = joined((1..=kinds.len()).map(|column| column.to_string()));
                format!("INSERT INTO t{table} {} ORDER BY {order} LIMIT 2", self.select(&kinds, 1))
            }
            _ => self.insert(table),
        };
        (change, format!("SELECT * FROM t{table}"))
    }
}
