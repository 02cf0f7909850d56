//! Any text as a script. The statements that only read are also run.
#![no_main]

use std::sync::LazyLock;

use deltabus::{Bus, Config};
use deltabus_sql::{Script, Session, Statement};

/// A join costs the product of its sides, so each relation has at most two rows.
const SETUP: &str = "
    CREATE TYPE point AS (x INT, y DOUBLE);
    CREATE TABLE t (id INT PRIMARY KEY, v STRING, n DECIMAL(9, 2), at TIMESTAMP, tags ARRAY<STRING>, p point);
    CREATE TABLE u (id BIGINT UNSIGNED, ok BOOLEAN, d DATE, b BINARY);
    CREATE TABLE STREAM s ON TABLE t WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD');
    INSERT INTO t VALUES (1, 'é', -1.5, '2020-01-30 09:30:00', ['a', NULL], (1, 2));
    INSERT INTO t (id) VALUES (2);
    INSERT INTO u VALUES (18446744073709551615, true, '2020-02-29', X'ff'), (1, NULL, NULL, NULL)";

/// Longer statements have room for joins and strings that double too often, and are only parsed.
const MOST_RUN_BYTES: usize = 256;
const MOST_RUN_SOURCES: usize = 14;

static BUS: LazyLock<Bus> = LazyLock::new(|| {
    let folder = tempfile::Builder::new().prefix("deltabus-fuzz-sql-").tempdir().unwrap().keep();
    let bus = Bus::open_with(folder, &Config::default().ring_bytes(1 << 16)).unwrap();
    Session::new(&bus).execute(SETUP).unwrap();
    bus
});

fn statements<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Vec<Statement> {
    let mut script = Script::default();
    pieces.into_iter().for_each(|piece| script.push(piece));
    script.finish();
    script.collect()
}

/// Each `WITH` query can multiply the cost of the one before, so their commas count for more.
fn is_cheap(statement: &Statement) -> bool {
    let text = statement.text().to_lowercase();
    let sources = text.matches(',').count() + text.matches("join").count();
    let weight = if text.contains("with") { 3 } else { 1 };
    text.len() <= MOST_RUN_BYTES && weight * sources <= MOST_RUN_SOURCES
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let whole = statements([text]);
    let piecemeal = statements(text.split_inclusive(|_| true));
    assert!(whole.iter().map(Statement::text).eq(piecemeal.iter().map(Statement::text)));
    for statement in &whole {
        if statement.only_reads().unwrap_or(false)
            && is_cheap(statement)
            && let Ok(outcome) = Session::new(&BUS).run(statement)
        {
            assert!(outcome.rows().iter().all(|row| row.len() == outcome.columns().len()));
            assert_eq!(outcome.changed(), None);
        }
    }
});
