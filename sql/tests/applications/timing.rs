//! A result depends neither on names, nor on when jobs run, nor on restarts. `PROPTEST_CASES` sets the number of cases.

use deltabus_sql::{Job, Script};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::equivalence::config;
use crate::fixture::{Desk, NONE, catch_up};

/// Runs a script in two ways: with every application run at its end, and after each statement.
fn both_ways(text: &str) -> [Desk; 2] {
    let late = Desk::new(text);
    late.run();
    let mut eager = Desk::new("");
    let mut script = Script::default();
    script.push(text);
    script.finish();
    script.for_each(|statement| eager.feed(statement.text()));
    [late, eager]
}

#[test]
fn a_join_to_another_applications_output_does_not_depend_on_their_names() {
    for mut desk in both_ways(include_str!("../cases/name-order.sql")) {
        for name in ["a_marked", "z_marked"] {
            assert_eq!(desk.all(name), ["1 10", "2 20", "3 30"]);
            assert_eq!(desk.shown(name, "late"), "0");
        }
    }
}

#[test]
fn a_temporal_join_waits_for_a_version_that_comes_after_its_event() {
    for mut desk in both_ways(include_str!("../cases/arrival-order.sql")) {
        assert_eq!(desk.all("marked"), ["1 20"]);
        assert_eq!(
            desk.rows("SELECT f.n, p.price FROM fills f JOIN prices p ON p.k = f.k"),
            ["1 20"]
        );
    }
}

#[test]
fn a_changelog_takes_back_the_events_that_an_aggregate_no_longer_matches() {
    for mut desk in both_ways(include_str!("../cases/highest-bid.sql")) {
        assert_eq!(desk.all("best"), ["30"]);
    }
}

#[test]
fn one_mistyped_time_makes_no_later_row_late() {
    for typo in ["2204-01-02", "2025-01-02", "2024-01-03"] {
        let text = include_str!("../cases/one-bad-time.sql").replace("2204-01-02", typo);
        for mut desk in both_ways(&text) {
            let count = "SELECT n FROM counts WHERE window_start = '2024-01-02 10:01:00'";
            assert_eq!(
                (desk.rows(count), desk.shown("counts", "late")),
                (vec!["2".into()], "0".into())
            );
        }
    }
}

#[test]
fn a_job_waits_for_an_application_upstream_that_does_not_run_and_goes_on_when_that_does() {
    let mut desk = Desk::new(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT); CREATE STREAM s (k INT);
         CREATE MATERIALIZED VIEW doubled AS SELECT k, 2 * v AS v FROM t;
         CREATE MATERIALIZED VIEW again AS SELECT * FROM doubled;
         CREATE STREAM met AS SELECT d.v FROM s JOIN again d ON s.k = d.k;
         INSERT INTO t VALUES (1, 1); INSERT INTO s VALUES (1); UPDATE t SET v = 2; INSERT INTO s VALUES (1)",
    );
    let mut jobs = ["met", "again"].map(|name| desk.job(name));
    jobs.iter_mut().rev().for_each(catch_up);
    assert_eq!(desk.all("met"), NONE);
    catch_up(&mut desk.job("doubled"));
    jobs.iter_mut().rev().for_each(catch_up);
    assert_eq!(desk.all("met"), ["2", "4"]);
}

#[test]
fn events_that_are_older_than_a_table_meet_its_rows_whenever_their_job_starts() {
    for starts_first in [true, false] {
        let mut desk = Desk::new("CREATE TABLE watched (price BIGINT PRIMARY KEY)");
        let mut venue = desk.venue("venue");
        desk.sql(
            "CREATE STREAM hits AS SELECT t.price FROM ticks t JOIN watched w ON t.price = w.price;
             INSERT INTO watched VALUES (7)",
        );
        if starts_first {
            desk.run();
        }
        [6, 7].iter().for_each(|&price| venue.tick(price, price));
        desk.run();
        assert_eq!(desk.all("hits"), ["7"]);
    }
}

/// Each block goes through an application of its own first, so the relations `a`, `b`, `c`, `e`, `g` and `t` lie in
/// different partitions, which fill at different times. `{p}` starts the names of those applications.
const SOURCES: &str = "
    CREATE STREAM a (id INT, k INT, v INT, ts BIGINT) WITH ('timestamp' = 'ts');
    CREATE STREAM b0 (id INT, k INT, v INT, ts BIGINT) WITH ('timestamp' = 'ts');
    CREATE STREAM e (id INT, k INT, v INT);
    CREATE TABLE t0 (k INT PRIMARY KEY, v INT);
    BEGIN APPLICATION {p}1 CREATE STREAM b1 AS SELECT * FROM b0; END APPLICATION;
    BEGIN APPLICATION {p}2 CREATE STREAM b AS SELECT * FROM b1; END APPLICATION;
    BEGIN APPLICATION {p}3 CREATE CHANGELOG c WITH ('key.columns' = 'k') AS SELECT k, v, ts FROM b; END APPLICATION;
    BEGIN APPLICATION {p}4
      CREATE CHANGELOG g AS SELECT k, sum(v) AS v FROM e GROUP BY k;
      CREATE MATERIALIZED VIEW t AS SELECT * FROM t0;
    END APPLICATION";

/// Each is a stream, and equals its one-off query.
const STREAMS: &[&str] = &[
    "SELECT a.id, c.v FROM a JOIN c ON a.k = c.k",
    "SELECT a.id, c.v FROM a LEFT JOIN c ON a.k = c.k AND c.v > 0",
    "SELECT e.id, g.v FROM e JOIN g ON e.k = g.k",
    "SELECT a.id, x.v, y.v AS w FROM a LEFT JOIN c x ON a.k = x.k LEFT JOIN c y ON a.v = y.k",
    "SELECT a.id, b.id AS other FROM a ASOF JOIN b ON a.k = b.k AND a.ts >= b.ts",
    "SELECT a.id, b.id AS other FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts > b.ts",
    "SELECT a.id, b.id AS other FROM a ASOF LEFT JOIN b ON b.ts <= a.ts + 7 AND b.v > 0 WHERE a.v <> 1",
    "SELECT a.id, x.id AS p, y.id AS q FROM a ASOF LEFT JOIN b x ON a.k = x.k AND a.ts - 3 >= x.ts
       ASOF LEFT JOIN b y ON a.k = y.k AND a.ts + 4 > y.ts",
    "SELECT e.id, b.id AS other FROM e ASOF JOIN b ON e.k = b.k AND e.__commit_timestamp >= b.__commit_timestamp",
    "SELECT a.id, b.id AS other FROM a LEFT JOIN b WITHIN 4 MILLISECONDS ON a.k = b.k",
    "SELECT id, row_number() OVER w AS n, lag(v) OVER w AS p, sum(v) OVER w AS s FROM b WINDOW w AS (PARTITION BY k ORDER BY ts)",
    "SELECT id, max(v) OVER (ORDER BY ts, id ROWS 2 PRECEDING) AS m, count(*) OVER (PARTITION BY k ORDER BY ts RANGE 5 PRECEDING) AS n FROM a",
    "SELECT id, first_value(v) OVER w AS f, rank() OVER w AS r FROM e WINDOW w AS (PARTITION BY k ORDER BY __commit_timestamp)",
    "SELECT window_end, k, sum(v) AS s, last_value(id) AS l FROM TUMBLE(b, SIZE 5 MILLISECONDS) GROUP BY window_end, k",
    "SELECT window_start, count(*) AS n FROM HOP(a, SIZE 7 MILLISECONDS, ADVANCE BY 3 MILLISECONDS) GROUP BY window_start",
    "SELECT window_start, window_end, k, first_value(id) AS f, count(*) AS n FROM SESSION(a, GAP 4 MILLISECONDS, PARTITION BY k) GROUP BY window_start, window_end, k",
    "SELECT window_start, sum(c.v) AS s FROM TUMBLE(a, SIZE 6 MILLISECONDS) a JOIN c ON a.k = c.k GROUP BY window_start",
    "SELECT window_end, id FROM TUMBLE(b, SIZE 9 MILLISECONDS) QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY v DESC) <= 2",
];

/// Each is a changelog, and equals its one-off query.
const CHANGELOGS: &[&str] = &[
    "SELECT a.id, t.v FROM a LEFT JOIN t ON a.k = t.k",
    "SELECT t.v, count(*) AS n, last_value(e.id) AS l, min(e.v) AS m FROM e JOIN t ON e.k = t.k GROUP BY t.v",
    "SELECT b.id FROM b JOIN (SELECT k, max(v) AS top FROM a GROUP BY k) m ON b.k = m.k AND b.v = m.top",
    "SELECT x.id FROM TUMBLE(b, SIZE 8 MILLISECONDS) x JOIN (SELECT window_end AS e, max(v) AS top FROM TUMBLE(b, SIZE 8 MILLISECONDS) GROUP BY window_end) m ON x.window_end = m.e AND x.v = m.top",
    "SELECT k, first_value(id) AS f, last_value(id) AS l FROM (SELECT k, id FROM a UNION ALL SELECT k, id FROM b) GROUP BY k",
    "SELECT k, v FROM (SELECT k, v, row_number() OVER (ORDER BY v DESC) AS n FROM g) WHERE n <= 2",
    "SELECT id FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) = 1",
    "SELECT id, lead(v) OVER (PARTITION BY k ORDER BY ts) AS l, avg(v) OVER (PARTITION BY k) AS m FROM b",
    "SELECT k, dense_rank() OVER (ORDER BY sum(v)) AS r, sum(count(*)) OVER () AS n FROM e GROUP BY k",
];

/// Each is a stream that meets a table as it was, which no one-off query does.
const LOOKUPS: &[&str] = &[
    "SELECT a.id, t.v FROM a JOIN t ON a.k = t.k",
    "SELECT b.id, t0.v FROM b LEFT JOIN t0 ON b.k = t0.k",
];

/// No row is late, and no wait ends by the clock.
const PATIENCE: &str = "'allowed_lateness' = '1 second', 'idle_time' = '1 hour'";

/// What one of the jobs does after a block.
#[derive(Clone, Copy, Debug)]
enum Act {
    Polls,
    CatchesUp,
    Closes,
    Crashes,
}

fn statement() -> impl Strategy<Value = (&'static str, i32, i32, i32)> {
    (select(&["a", "a", "b0", "b0", "e", "t0"][..]), 0..3, -1..3, -6..6)
}

fn application(name: &str, queries: &[(&str, &str)]) -> String {
    let create = |(index, (kind, query))| format!("CREATE {kind} {name}_{index} AS {query};");
    let statements: String = queries.iter().copied().enumerate().map(create).collect();
    format!(
        "BEGIN APPLICATION {name} WITH ({PATIENCE}, 'checkpoint_rows' = 9) {statements} END APPLICATION"
    )
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 40, ..config(16) })]

    /// The application `m` runs at random moments among those that it reads. Its twin `n` runs only at the end.
    #[test]
    fn a_query_over_other_applications_equals_the_one_off_query_however_their_jobs_are_scheduled(
        prefix in select(&["first", "upstream"][..]),
        (streams, changelogs) in (subsequence(STREAMS, 1..9), subsequence(CHANGELOGS, 0..5)),
        blocks in prop::collection::vec(
            (
                prop::collection::vec(statement(), 1..4),
                prop::collection::vec((0..5usize, select(&[Act::Polls, Act::Polls, Act::Polls, Act::CatchesUp, Act::CatchesUp, Act::Closes, Act::Crashes][..])), 0..3),
            ),
            1..30,
        ),
    ) {
        let of_kind = |kind, queries: &[&'static str]| queries.iter().map(|&query| (kind, query)).collect::<Vec<_>>();
        let queries = [of_kind("STREAM", LOOKUPS), of_kind("STREAM", &streams), of_kind("CHANGELOG", &changelogs)].concat();
        let mut desk = Desk::new(&format!("{}; {}", SOURCES.replace("{p}", prefix), application("m", &queries)));
        desk.sql(&application("n", &queries));
        let names = [1, 2, 3, 4].map(|number| format!("{prefix}{number}"));
        let names = [&names[..], &["m".into()]].concat();
        let mut jobs: Vec<Option<Job>> = names.iter().map(|_| None).collect();
        let mut id = 0;
        for (now, (statements, acts)) in (0..).zip(blocks) {
            let statements: Vec<_> = statements.into_iter().map(|(relation, k, v, shift)| {
                id += 1;
                match relation {
                    "t0" => format!("DELETE FROM t0 WHERE k = {k}; INSERT INTO t0 SELECT {k}, {v} WHERE {shift} < 4"),
                    "e" => format!("INSERT INTO e VALUES ({id}, {k}, {v})"),
                    _ => format!("INSERT INTO {relation} VALUES ({id}, {k}, {v}, {})", now + shift),
                }
            }).collect();
            desk.sql(&format!("BEGIN; {}; COMMIT", statements.join("; ")));
            for (index, act) in acts {
                let job = jobs[index].get_or_insert_with(|| desk.job(&names[index]));
                match act {
                    Act::Polls | Act::Crashes => _ = job.poll().unwrap(),
                    Act::CatchesUp | Act::Closes => catch_up(job),
                }
                match act {
                    Act::Closes => jobs[index].take().unwrap().close().unwrap(),
                    Act::Crashes => jobs[index] = None,
                    _ => {}
                }
            }
        }
        drop(jobs);
        desk.run();
        let expected: Vec<_> = queries.iter().map(|(_, query)| desk.rows(query)).collect();
        // These move every watermark past the others. Whatever has their values or their times is left out below.
        for time in [10_000, 20_000, 30_000] {
            desk.sql(&format!("BEGIN; INSERT INTO a VALUES (-77, -77, -77, {time}); INSERT INTO b0 VALUES (-77, -77, -77, {time}); COMMIT"));
        }
        desk.run();
        for (index, (kind, query)) in queries.iter().enumerate() {
            let rows = desk.all(&format!("m_{index}"));
            prop_assert_eq!(&rows, &desk.all(&format!("n_{index}")), "{}", query);
            if *kind == "CHANGELOG" {
                prop_assert_eq!(&rows, &desk.rows(query), "{}", query);
            } else if index >= LOOKUPS.len() {
                let is_early = |row: &&String| row.split(' ').all(|cell| cell.parse().ok().is_none_or(|n: i64| (-70..9_000).contains(&n)));
                let early: Vec<_> = rows.iter().filter(is_early).cloned().collect();
                prop_assert_eq!(&early, &expected[index], "{}", query);
            }
        }
        prop_assert_eq!([desk.shown("m", "late"), desk.shown("n", "late")], ["0", "0"]);
    }
}
