//! Whatever happens to its sources and its jobs, a running query equals the one-off query, and gives the
//! deltas of one that was never disturbed. `PROPTEST_CASES` sets the number of cases.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::fixture::{Desk, catch_up};

const SOURCES: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, k INT, v INT, s VARCHAR);
    CREATE TABLE u (id INT PRIMARY KEY, k INT, v INT, s VARCHAR);
    CREATE TABLE bag (id INT, k INT, v INT, s VARCHAR);
    CREATE CHANGELOG c (id INT PRIMARY KEY, k INT, v INT, s VARCHAR);
    CREATE STREAM a (id INT, k INT, v INT, s VARCHAR, ts BIGINT) WITH ('timestamp' = 'ts');
    CREATE STREAM b (id INT, k INT, v INT, s VARCHAR, ts BIGINT) WITH ('timestamp' = 'ts');
    CREATE STREAM e (id INT, k INT, v INT, s VARCHAR);
    CREATE TABLE fixed (k INT, w INT);
    INSERT INTO fixed VALUES (0, 1), (0, 2), (1, 3), (1, 3), (NULL, 4)";

/// Events that match each other, and are so far ahead that every unmatched one comes out.
const LAST_EVENTS: &str = "BEGIN; INSERT INTO a VALUES (9, 9, 0, 'z', 99999999);
    INSERT INTO b VALUES (9, 9, 1, 'z', 99999999); COMMIT";

const QUERIES: &[&str] = &[
    "SELECT * FROM t WHERE v > 0 OR s IS NULL",
    "SELECT v + k AS x, upper(s) AS y FROM t",
    "SELECT k, v FROM bag WHERE id < 3",
    "SELECT s, v * 2 AS x FROM a WHERE k <> 1",
    "SELECT k, count(*) AS n, count(v) AS m, sum(v) AS x, avg(v) AS y FROM t GROUP BY k",
    "SELECT s, min(v) AS x, max(v) AS y, count(DISTINCT k) AS n, sum(DISTINCT v) AS m FROM bag GROUP BY s",
    "SELECT count(*) AS n, max(s) AS x, sum(v * 0.1) AS y, avg(CAST(v AS DOUBLE) / 10) AS z FROM u",
    "SELECT k, first_value(v) AS x, last_value(s) AS y, last_value(id ORDER BY v DESC) AS z FROM t GROUP BY k",
    "SELECT k, first_value(v) AS x, last_value(v) AS y FROM bag GROUP BY k",
    "SELECT k, first_value(v) AS x, last_value(v) AS y, min(s) AS z, count(DISTINCT v) AS n FROM a GROUP BY k",
    "SELECT k, first_value(v) AS x, last_value(v) AS y, count(*) FILTER (WHERE v > 0) AS n FROM e GROUP BY k",
    "SELECT k, median(v) AS x, median(DISTINCT v * 0.1) AS y, stddev(v / 3e0) AS z, corr(v, id * 0.25) AS n FROM bag GROUP BY k",
    "SELECT k, sum(v) AS x FROM u GROUP BY k HAVING count(*) > 1",
    "SELECT sum(v) AS x FROM t GROUP BY k, s HAVING max(v) >= 0",
    "SELECT n, count(*) AS m FROM (SELECT k, count(*) AS n FROM bag GROUP BY k) GROUP BY n",
    "SELECT DISTINCT k, s FROM t",
    "SELECT DISTINCT v FROM e",
    "SELECT window_start, k, sum(v) AS x, last_value(s) AS y FROM TUMBLE(a, SIZE 5 MILLISECONDS) GROUP BY window_start, k",
    "SELECT window_end, count(*) AS n FROM TUMBLE(e, SIZE 1 MILLISECOND) GROUP BY window_end",
    "SELECT window_end, max(id) AS n FROM TUMBLE(t, SIZE 2 MILLISECONDS) WITH ('timestamp' = 'v') GROUP BY window_end",
    "SELECT id, window_start FROM TUMBLE(u, SIZE 2 MILLISECONDS) WITH ('timestamp' = 'v')",
    "SELECT a.id, b.v FROM a JOIN b WITHIN 4 MILLISECONDS ON a.k = b.k",
    "SELECT a.ts, b.ts AS x FROM a LEFT JOIN b WITHIN 6 MILLISECONDS ON a.k = b.k AND a.v < b.v",
    "SELECT a.id, b.s FROM a FULL JOIN b WITHIN 3 MILLISECONDS ON a.k = b.k",
    "SELECT x.id, y.ts FROM a x JOIN a y WITHIN 3 MILLISECONDS ON x.s = y.s WHERE x.id <> y.id",
    "SELECT x.id, y.v FROM b x LEFT JOIN b y WITHIN 0 SECONDS ON x.k = y.k",
    "SELECT x.id, y.v FROM e x JOIN e y WITHIN 1 MILLISECOND ON x.k = y.k",
    "SELECT window_start, count(*) AS n FROM TUMBLE((SELECT a.v FROM a LEFT JOIN b WITHIN 2 MILLISECONDS ON a.k = b.k), SIZE 4 MILLISECONDS) GROUP BY window_start",
    "SELECT e.v, c.s FROM e JOIN c ON e.id = c.id",
    "SELECT e.id, c.v FROM e LEFT JOIN c ON e.k = c.k AND c.v > 0",
    "SELECT c.s, count(*) AS n FROM c JOIN e ON e.id = c.id WHERE c.v <> 1 GROUP BY c.s",
    "SELECT a.id, f.w FROM a JOIN fixed f ON a.k = f.k",
    "SELECT e.id, f.w FROM e LEFT JOIN fixed f ON e.k = f.k AND e.v < f.w",
    "SELECT window_start, sum(w) AS x FROM TUMBLE(b, SIZE 8 MILLISECONDS) b JOIN fixed f ON b.k = f.k GROUP BY window_start",
    "SELECT t.id, u.id AS x, u.v FROM t JOIN u ON t.k = u.k",
    "SELECT t.id, u.s FROM t LEFT JOIN u ON t.v = u.id",
    "SELECT t.id, u.id AS x FROM t LEFT JOIN u ON t.k = u.k AND t.v <= u.v",
    "SELECT t.v, u.id FROM t RIGHT JOIN u ON t.id = u.k",
    "SELECT t.id, bag.v FROM t FULL JOIN bag ON t.k = bag.k",
    "SELECT t.id FROM t LEFT JOIN bag ON t.s = bag.s WHERE bag.s IS NULL",
    "SELECT x.id, y.id AS z FROM t x JOIN t y ON x.v < y.v",
    "SELECT x.v, y.s FROM bag x LEFT JOIN bag y ON x.k = y.v",
    "SELECT t.id, c.s, u.v FROM t JOIN c ON t.k = c.k LEFT JOIN u ON c.id = u.id",
    "SELECT t.s, sum(u.v) AS x, first_value(u.s) AS y FROM t JOIN u ON t.k = u.k GROUP BY t.s",
    "SELECT t.id, g.k, g.n FROM t LEFT JOIN (SELECT k, count(*) AS n FROM a GROUP BY k) g ON t.k = g.k",
    "SELECT t.id, g.top FROM t, (SELECT max(v) AS top FROM t) g WHERE t.v = g.top",
    "SELECT k FROM t UNION ALL SELECT v FROM u",
    "SELECT v FROM t UNION ALL SELECT 1 - v FROM t",
    "SELECT k, s FROM bag UNION SELECT k, s FROM e",
    "SELECT window_start, sum(v) AS x FROM TUMBLE((SELECT ts, v FROM a UNION ALL SELECT ts, v FROM b), SIZE 9 MILLISECONDS) GROUP BY window_start",
    "SELECT operation, count(*) AS n, sum(new->v) AS x FROM _SB_delta_t GROUP BY operation",
];

/// What happens to the job after a block.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    Lags,
    CatchesUp,
    Closes,
    Crashes,
}

pub(crate) fn fate() -> impl Strategy<Value = Fate> {
    use Fate::{CatchesUp, Closes, Crashes, Lags};
    prop_oneof![8 => Just(Lags), 4 => Just(CatchesUp), 1 => Just(Closes), 2 => Just(Crashes)]
}

/// Writes each block, while the application `x` meets its fates.
pub(crate) fn play(desk: &mut Desk, blocks: impl IntoIterator<Item = (String, Fate)>) {
    let mut job = desk.job("x");
    for (statements, fate) in blocks {
        desk.write(&format!("BEGIN; {statements}; COMMIT"));
        if !matches!(fate, Fate::Lags) {
            catch_up(&mut job);
        }
        match fate {
            Fate::Closes => job.close().unwrap(),
            Fate::Crashes => drop(job),
            _ => continue,
        }
        job = desk.job("x");
    }
}

pub(crate) fn config(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    ProptestConfig {
        cases,
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    }
}

fn statement() -> impl Strategy<Value = String> {
    let number = || select(&["NULL", "-1", "0", "1", "1", "2"][..]);
    let values = move || {
        (select(&["NULL", "0", "0", "1", "2"][..]), number(), select(&["NULL", "'p'", "'q'"][..]))
            .prop_map(|(k, v, s)| format!("{k}, {v}, {s}"))
    };
    let table = || select(&["t", "u", "bag", "c"][..]);
    let id = || 0..5;
    let condition = move || (select(&["id =", "id >", "k =", "v <"][..]), 0..3);
    let column = select(&["k", "v"][..]);
    prop_oneof![
        3 => (select(&["t", "u"][..]), id(), values()).prop_map(|(table, id, values)| {
            format!("DELETE FROM {table} WHERE id = {id}; INSERT INTO {table} VALUES ({id}, {values})")
        }),
        5 => (select(&["bag", "c", "e"][..]), id(), values())
            .prop_map(|(table, id, values)| format!("INSERT INTO {table} VALUES ({id}, {values})")),
        4 => (select(&["a", "b"][..]), id(), values(), -5..20)
            .prop_map(|(stream, id, values, ts)| format!("INSERT INTO {stream} VALUES ({id}, {values}, {ts})")),
        3 => (table(), column, prop_oneof![number(), Just("1 - v")], condition()).prop_map(
            |(table, column, value, (test, n))| format!("UPDATE {table} SET {column} = {value} WHERE {test} {n}")
        ),
        1 => (table(), condition(), 0..3).prop_map(|(table, (test, n), choice)| match choice {
            0 => format!("TRUNCATE TABLE {table}"),
            _ => format!("DELETE FROM {table} WHERE {test} {n}"),
        }),
    ]
}

fn application(name: &str, queries: &[&str], checkpoint_rows: u32) -> String {
    let create = |(index, query)| format!("CREATE CHANGELOG {name}{index} AS {query};");
    format!(
        "BEGIN APPLICATION {name} WITH ('allowed_lateness' = '1 hour', 'checkpoint_rows' = {checkpoint_rows})
         {} END APPLICATION",
        queries.iter().enumerate().map(create).collect::<String>()
    )
}

/// The commit time and the deltas of each block, with the application's name taken off its outputs.
fn history(desk: &Desk, name: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (time, deltas) in desk.blocks(&format!("app-{name}")) {
        lines.extend(
            deltas.iter().map(|(output, deltas)| format!("{time:?} {} {deltas:?}", &output[1..])),
        );
    }
    lines
}

proptest! {
    #![proptest_config(config(40))]

    /// Sources read only the columns that some query wants, so few queries together matter as much as many.
    #[test]
    fn a_running_query_equals_the_one_off_query_and_an_undisturbed_run(
        queries in prop_oneof![subsequence(QUERIES, 1..4), subsequence(QUERIES, 15..30)],
        blocks in prop::collection::vec((prop::collection::vec(statement(), 1..6), fate()), 1..40),
        checkpoint_rows in select(&[1, 10, 1_000_000][..]),
    ) {
        let mut desk = Desk::new(&format!("{SOURCES}; {}", application("x", &queries, checkpoint_rows)));
        play(&mut desk, blocks.iter().map(|(statements, fate)| (statements.join("; "), *fate)));
        desk.feed(&format!("{LAST_EVENTS}; {}", application("y", &queries, 1_000_000)));
        for (index, query) in queries.iter().enumerate() {
            prop_assert_eq!(desk.all(&format!("x{index}")), desk.rows(query), "{}", query);
        }
        let disturbed = history(&desk, "x");
        let calm = history(&desk, "y");
        prop_assert_eq!(disturbed.iter().zip(&calm).find(|(a, b)| a != b), None);
        prop_assert_eq!(disturbed.len(), calm.len());
    }
}
