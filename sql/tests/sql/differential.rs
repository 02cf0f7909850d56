//! Random queries and changes, here and in SQLite. `DELTABUS_SEEDS` changes the count of seeds.

use deltabus::Value;
use deltabus_sql::{Outcome, Result, Script};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use crate::fixture::Fixture;
use crate::generator::Generator;

const STEPS: usize = 200;

/// How many statements there were, and how many of them did something.
#[derive(Debug, Default)]
struct Tally {
    queries: usize,
    with_rows: usize,
    changes: usize,
    effective: usize,
}

struct Pair {
    seed: u64,
    ours: Fixture,
    theirs: Connection,
}

fn our_cell(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Bool(flag) => u8::from(*flag).to_string(),
        Value::Int(whole) => whole.to_string(),
        Value::Float(x) => (x + 0.0).to_string(),
        Value::Text(text) => format!("'{text}'"),
        other => panic!("no expression gives {other:?}"),
    }
}

fn their_cell(value: ValueRef<'_>) -> String {
    our_cell(&match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(whole) => whole.into(),
        ValueRef::Real(x) => x.into(),
        other => other.as_str().unwrap().into(),
    })
}

impl Pair {
    /// The session keeps its turn, which saves a sync for each statement.
    fn run(&mut self, text: &str) -> Result<Outcome> {
        let mut script = Script::default();
        script.push(text);
        script.finish();
        self.ours.session.run(&script.next().unwrap())
    }

    /// Gives the count of rows.
    fn compare(&mut self, query: &str, is_ordered: bool) -> usize {
        let context = format!("seed {}: {query}", self.seed);
        let outcome = self.run(query).expect(&context);
        let mut ours: Vec<Vec<_>> =
            outcome.rows().iter().map(|row| row.iter().map(our_cell).collect()).collect();
        let mut statement = self.theirs.prepare(query).expect(&context);
        let rows = statement.query_map([], |row| {
            Ok((0..outcome.columns().len())
                .map(|column| their_cell(row.get_ref_unwrap(column)))
                .collect())
        });
        let mut theirs: Vec<Vec<_>> = rows.unwrap().map(|row| row.unwrap()).collect();
        if !is_ordered {
            ours.sort();
            theirs.sort();
        }
        assert_eq!(ours, theirs, "{context}");
        ours.len()
    }

    /// Gives the count of rows that it changed. Only a key may refuse it, and then in both.
    fn change(&mut self, text: &str) -> u64 {
        match (self.run(text), self.theirs.execute(text, [])) {
            (Ok(outcome), Ok(rows)) => {
                assert!(
                    outcome.changed().is_none_or(|ours| ours == rows as u64),
                    "seed {}: {text}",
                    self.seed
                );
                outcome.changed().unwrap_or(0)
            }
            (Err(ours), Err(theirs)) if theirs.to_string().contains("constraint failed") => {
                assert!(
                    ["key", "null"].iter().any(|word| ours.to_string().contains(word)),
                    "{ours}"
                );
                if self.ours.session.is_in_transaction() {
                    self.change("ROLLBACK");
                }
                0
            }
            (ours, theirs) => {
                panic!("seed {}: {text}: {ours:?} here, {theirs:?} in SQLite", self.seed)
            }
        }
    }
}

fn play(seed: u64, tally: &mut Tally) {
    let mut pair =
        Pair { seed, ours: Fixture::new(), theirs: Connection::open_in_memory().unwrap() };
    let mut generator = Generator::new(seed);
    generator.setup().iter().for_each(|statement| _ = pair.change(statement));
    for _ in 0..STEPS {
        if generator.one_in(12) {
            pair.change(match pair.ours.session.is_in_transaction() {
                false => "BEGIN",
                true if generator.one_in(3) => "ROLLBACK",
                true => "COMMIT",
            });
        } else if generator.one_in(50) {
            pair.ours.session.release().unwrap();
        } else if generator.one_in(3) {
            let (change, table) = generator.change();
            tally.changes += 1;
            tally.effective += usize::from(pair.change(&change) > 0);
            pair.compare(&table, false);
        } else {
            let (query, is_ordered) = generator.query();
            tally.queries += 1;
            tally.with_rows += usize::from(pair.compare(&query, is_ordered) > 0);
        }
    }
}

#[test]
fn random_queries_and_changes_agree_with_sqlite() {
    let seeds =
        std::env::var("DELTABUS_SEEDS").map_or(40, |seeds| seeds.parse().expect("a number"));
    let mut tally = Tally::default();
    (0..seeds).for_each(|seed| play(seed, &mut tally));
    assert!(
        2 * tally.with_rows > tally.queries && 2 * tally.effective > tally.changes,
        "{tally:?}"
    );
}
