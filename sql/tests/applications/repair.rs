//! Going on after a failure: skipping rows, and altering the queries.

use crate::fixture::{Desk, NONE, catch_up};

const SOURCES: &str =
    "CREATE STREAM s (id INT, v INT, note VARCHAR); CREATE TABLE t (id INT PRIMARY KEY, v INT)";

#[track_caller]
fn fails(desk: &Desk, cause: &str) {
    let failures = desk.try_run();
    assert!(failures.len() == 1 && failures[0].contains(cause), "{failures:?}");
}

#[test]
fn skipping_rows_loses_only_those_that_fail_and_keeps_them_whole() {
    let mut desk = Desk::new(SOURCES);
    desk.sql(
        "BEGIN APPLICATION x
           CREATE STREAM shares AS SELECT 12 / v AS share FROM s;
           CREATE STREAM ids AS SELECT id FROM s;
         END APPLICATION;
         INSERT INTO s VALUES (1, 6, 'a'); INSERT INTO s VALUES (2, 4, 'b'), (3, 0, 'c'); INSERT INTO s VALUES (4, 3, 'd')",
    );
    desk.refuses("RESTART APPLICATION x SKIP ROWS", "has not failed");
    fails(&desk, "by zero");
    desk.sql("RESTART APPLICATION x SKIP ROWS");
    catch_up(&mut desk.job("x"));
    desk.run();
    assert_eq!(
        [desk.all("shares"), desk.all("ids")],
        [vec!["2", "3", "4"], vec!["1", "2", "3", "4"]]
    );
    let kept =
        desk.rows("SELECT application, error, row FROM _skipped WHERE position LIKE 'sql:%'");
    assert!(
        matches!(&kept[..], [only] if only.contains("by zero") && only.contains("id = 3, v = 0, note = \"c\"")),
        "{kept:?}"
    );

    // One request skips once.
    desk.sql("INSERT INTO s VALUES (5, 0, 'e')");
    fails(&desk, "by zero");
}

#[test]
fn a_skipped_row_of_a_table_can_be_corrected_later() {
    for what in ["ROWS", "BLOCK"] {
        let mut desk = Desk::new(SOURCES);
        desk.sql(
            "CREATE CHANGELOG x AS SELECT count(*) AS n, sum(12 / v) AS total FROM t;
             INSERT INTO t VALUES (1, 6), (2, 4); UPDATE t SET v = 0 WHERE id = 2",
        );
        fails(&desk, "by zero");
        desk.feed(&format!("RESTART APPLICATION x SKIP {what}"));
        assert_eq!(desk.all("x"), ["1 2"]);
        desk.feed("UPDATE t SET v = 1 WHERE id = 2");
        assert_eq!(desk.all("x"), ["2 14"]);
    }
}

#[test]
fn skipping_a_block_gets_past_a_failure_that_no_single_row_has() {
    let mut desk = Desk::new(SOURCES);
    desk.sql(
        "CREATE STREAM x AS SELECT s.id FROM s JOIN t ON s.id = t.id AND t.v / s.v > 0;
         INSERT INTO t VALUES (1, 9), (2, 9); INSERT INTO s VALUES (1, 0, 'a'), (2, 1, 'b'); INSERT INTO s VALUES (2, 3, 'c')",
    );
    fails(&desk, "by zero");
    desk.feed("RESTART APPLICATION x SKIP BLOCK");
    assert_eq!(desk.all("x"), ["2"]);
    assert_eq!(desk.rows("SELECT count(*) FROM _skipped"), ["2"]);
}

#[test]
fn rows_that_fail_after_they_have_waited_can_be_skipped() {
    let mut desk = Desk::new(SOURCES);
    desk.sql(
        "CREATE STREAM x AS SELECT id, 6 / sum(v) OVER (ORDER BY __commit_timestamp) AS n FROM s;
         INSERT INTO s VALUES (1, 0, 'a'); INSERT INTO s VALUES (2, 3, 'b')",
    );
    fails(&desk, "rows that had waited");
    desk.refuses("RESTART APPLICATION x SKIP BLOCK", "in no block");
    desk.feed("RESTART APPLICATION x SKIP ROWS");
    assert_eq!(desk.all("x"), ["2 2"]);
}

fn statements(share: &str) -> String {
    format!(
        "APPLICATION x
           CREATE STREAM shares AS SELECT id, {share} AS share FROM s;
           CREATE CHANGELOG totals AS SELECT note, sum({share}) AS total FROM s GROUP BY note;
         END APPLICATION"
    )
}

#[test]
fn an_altered_application_keeps_its_events_corrects_its_tables_and_goes_on() {
    let mut desk = Desk::new(SOURCES);
    desk.sql(&format!(
        "BEGIN {}; CREATE CHANGELOG downstream AS SELECT sum(total) AS total FROM totals;
         INSERT INTO s VALUES (1, 6, 'a'); INSERT INTO s VALUES (2, 4, 'b'); INSERT INTO s VALUES (3, 0, 'a'); INSERT INTO s VALUES (4, 3, 'a')",
        statements("12 / v")
    ));
    fails(&desk, "by zero");
    desk.sql(&format!("ALTER {}", statements("24 / nullif(v, 0)")));
    drop(desk.job("x"));
    catch_up(&mut desk.job("x"));
    desk.feed("INSERT INTO s VALUES (5, 1, 'b')");
    assert_eq!(desk.all("shares"), ["1 2", "2 3", "3 null", "4 8", "5 24"]);
    assert_eq!(desk.all("totals"), ["a 12", "b 30"]);
    assert_eq!(desk.all("downstream"), ["42"]);
}

#[test]
fn an_alteration_that_would_change_the_outputs_is_refused_and_keeps_the_old_queries() {
    let mut desk = Desk::new(SOURCES);
    desk.feed("CREATE CHANGELOG x AS SELECT id, sum(v) AS v FROM s GROUP BY id; CREATE CHANGELOG y AS SELECT * FROM x");
    for (statement, cause) in [
        ("CREATE CHANGELOG x AS SELECT id, v AS w FROM t", "cannot become"),
        ("CREATE CHANGELOG x AS SELECT id, v FROM s", "no key"),
        ("CREATE STREAM x AS SELECT id, v FROM s", "cannot become"),
        ("CREATE CHANGELOG z AS SELECT id, v FROM t", "no output of this application"),
        ("CREATE CHANGELOG x AS SELECT id, v FROM y", "cycle"),
        ("CREATE STREAM new (v INT); CREATE CHANGELOG x AS SELECT id, v FROM t", "creates nothing"),
    ] {
        desk.refuses(&format!("ALTER APPLICATION x {statement}; END APPLICATION"), cause);
    }
    desk.feed("INSERT INTO s VALUES (1, 2, 'a')");
    assert_eq!(desk.all("y"), ["1 2"]);
    desk.feed("ALTER APPLICATION x CREATE CHANGELOG x AS SELECT id, v FROM t; END APPLICATION");
    assert_eq!(desk.all("y"), NONE);
}

#[test]
fn a_row_that_would_fail_once_it_has_waited_can_be_skipped() {
    for query in [
        "SELECT id, sum(12 / v) OVER (ORDER BY __commit_timestamp) AS n FROM s",
        "SELECT s.id, 4 AS n FROM s JOIN c ON s.id = c.id AND c.v / s.v > 0",
    ] {
        let mut desk = Desk::new(SOURCES);
        desk.sql(&format!(
            "CREATE CHANGELOG c (id INT PRIMARY KEY, v INT); CREATE STREAM x AS {query};
             INSERT INTO c VALUES (1, 9), (2, 9); INSERT INTO s VALUES (1, 0, 'a'), (2, 3, 'b')"
        ));
        fails(&desk, "by zero");
        desk.feed("RESTART APPLICATION x SKIP ROWS");
        assert_eq!(desk.all("x"), ["2 4"]);
        assert_eq!(desk.rows("SELECT row LIKE 'id = 1, v = 0%' FROM _skipped"), ["true"]);
    }
}

#[test]
fn an_altered_application_can_skip_the_rows_of_its_history_that_it_fails_on() {
    let mut desk = Desk::new(SOURCES);
    desk.feed(&format!(
        "BEGIN {}; INSERT INTO s VALUES (1, 0, 'a'); INSERT INTO s VALUES (2, 4, 'a'); INSERT INTO s VALUES (3, 0, 'b')",
        statements("v + 0")
    ));
    desk.sql(&format!("ALTER {}", statements("12 / v")));
    fails(&desk, "by zero");
    assert_eq!(desk.all("totals"), ["a 4", "b 0"]);
    desk.feed("RESTART APPLICATION x SKIP ROWS");
    assert_eq!(desk.all("totals"), ["a 3"]);
    assert_eq!(desk.rows("SELECT count(DISTINCT position) FROM _skipped"), ["2"]);
}

#[test]
fn an_alteration_takes_over_the_rows_that_wait_and_is_refused_if_it_would_wait_otherwise() {
    let statement = |verb: &str, column: &str, lateness: &str| {
        format!(
            "{verb} APPLICATION x WITH ('allowed_lateness' = '{lateness}', 'idle_time' = '1 hour')
               CREATE STREAM x AS SELECT sum({column}) OVER (ORDER BY t) AS n FROM e;
             END APPLICATION"
        )
    };
    let mut desk = Desk::new("CREATE STREAM e (t BIGINT, v INT) WITH ('timestamp' = 't')");
    desk.feed(&format!(
        "{}; INSERT INTO e VALUES (0, 1), (5000, 2)",
        statement("BEGIN", "v", "1 second")
    ));
    desk.refuses(&statement("ALTER", "v", "1 minute"), "wait for rows otherwise");
    desk.feed(&format!(
        "{}; INSERT INTO e VALUES (9000, 4)",
        statement("ALTER", "10 * v", "1 second")
    ));
    assert_eq!(desk.all("x"), ["1", "30"]);
}
