use std::io::Write;
use std::process::Stdio;

use super::Capture;
use crate::fixture::{Process, wait_until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, code text, at timestamptz); INSERT INTO t VALUES (1, 'S001', '2024-01-01 10:00:00.123456Z')";
const IDS: &str = "SELECT id FROM t ORDER BY id";
const NEVER_IN_FULL: &str = ", 'polling.full.interval' = 1e9, 'polling.overlap' = 0";

fn polling(column: &str, options: &str) -> Capture {
    // Polling needs no logical replication.
    let capture = Capture::with(&["wal_level=replica", "timezone=Asia/Tokyo"], TABLE);
    capture.create("t", &format!("'mode' = 'POLLING', 'polling.column' = '{column}' {options}"));
    capture
}

#[test]
fn rows_that_share_a_timestamp_are_all_found_also_across_a_restart() {
    let capture = polling("at", &format!("{NEVER_IN_FULL}, 'polling.interval' = 0.02"));
    let same_time = |id: u32| {
        capture.server.sql(&format!("INSERT INTO t SELECT {id}, 'x', at FROM t WHERE id = 1"))
    };
    capture.desk.catch_up();
    same_time(2);
    let run = capture.desk.start_running();
    capture.desk.wait_for(IDS, &["1", "2"]);
    same_time(0);
    capture.desk.wait_for(IDS, &["0", "1", "2"]);
    drop(run);
    same_time(3);
    capture.change("UPDATE t SET code = 'new', at = at + interval '1 us' WHERE id = 2; DELETE FROM t WHERE id = 0");
    assert_eq!(
        capture.desk.lines("SELECT operation, new->id FROM _SB_delta_t"),
        ["insert|1", "insert|2", "insert|0", "insert|3", "update|2"]
    );
    assert!(capture.slots().is_empty());
}

#[test]
fn text_is_polled_as_data() {
    let capture = polling("code", NEVER_IN_FULL);
    capture.desk.catch_up();
    capture.change(r"INSERT INTO t VALUES (2, 'S002''; DROP TABLE t; --\')");
    capture.change("INSERT INTO t VALUES (3, 'S003')");
    assert_eq!(
        (capture.desk.lines(IDS), capture.shown("position")),
        (["1", "2", "3"].map(String::from).into(), "S003".into())
    );
}

#[test]
fn a_missing_number_holds_up_later_rows_until_it_comes() {
    let capture =
        polling("id", ", 'wait.on.missed.record' = 'true', 'missed.record.waiting.timeout' = -1");
    capture.desk.catch_up();
    capture.change("INSERT INTO t VALUES (2), (4), (5)");
    assert_eq!(capture.desk.lines(IDS), ["1", "2"]);
    capture.change("INSERT INTO t VALUES (3)");
    assert_eq!(capture.desk.lines("SELECT new->id FROM _SB_delta_t"), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_missing_number_is_given_up_after_the_timeout() {
    let capture = polling(
        "id",
        ", 'wait.on.missed.record' = true, 'missed.record.waiting.timeout' = 1, 'polling.interval' = 0.05",
    );
    capture.desk.catch_up();
    capture.server.sql("INSERT INTO t VALUES (3)");
    let _run = capture.desk.start_running();
    capture.desk.wait_for(IDS, &["1", "3"]);
}

#[test]
fn a_schedule_says_when_to_poll_and_the_last_polls_are_shown() {
    let capture =
        polling("id", ", 'cron.expression' = '* * * ? * MON-SUN', 'polling.history.size' = 2");
    capture.desk.sql(&capture.source(
        "yearly",
        "t",
        "'mode' = 'polling', 'polling.column' = 'id', 'cron.expression' = '0 0 0 1 1 ? 2099'",
    ));
    let _run = capture.desk.start_running();
    capture.desk.wait_for(IDS, &["1"]);
    let has_two_empty = |polls: &Vec<serde_json::Value>| {
        polls.len() == 2 && polls.iter().all(|poll| poll.as_str().unwrap().ends_with("Z 0 rows"))
    };
    wait_until(|| capture.shown("polls").as_array().is_some_and(has_two_empty));
    assert!(capture.desk.lines("SELECT * FROM yearly").is_empty());
}

#[test]
fn a_row_that_commits_after_a_later_one_is_found() {
    let capture = polling("at", ", 'wait.on.missed.record' = true");
    let others = [
        ("overlapped", ", 'polling.full.interval' = 1e9, 'polling.overlap' = 3600"),
        ("blind", NEVER_IN_FULL),
    ];
    for (name, options) in others {
        capture.desk.sql(&capture.source(
            name,
            "t",
            &format!("'mode' = 'polling', 'polling.column' = 'at' {options}"),
        ));
    }
    capture.desk.catch_up();
    let mut client = capture.server.client("psql");
    let mut slow = Process(client.arg("-Xq").stdin(Stdio::piped()).spawn().unwrap());
    let mut input = slow.0.stdin.take().unwrap();
    writeln!(input, "BEGIN; INSERT INTO t VALUES (2, 'slow', now());").unwrap();
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction' AND backend_xid IS NOT NULL";
    wait_until(|| capture.server.sql(waiting) == ["1"]);
    capture.change("INSERT INTO t VALUES (3, 'quick', now())");
    capture.desk.catch_up();
    assert_eq!(capture.desk.lines(IDS), ["1", "3"]);
    writeln!(input, "COMMIT;").unwrap();
    drop(input);
    slow.succeeds();
    capture.desk.catch_up();
    let ids = |source| capture.desk.lines(&format!("SELECT id FROM {source} ORDER BY id")).concat();
    assert_eq!(["t", "overlapped", "blind"].map(ids), ["123", "123", "13"]);
}

#[test]
fn an_infinity_or_a_time_far_ahead_hides_no_later_row() {
    let capture = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, day date, x float8);
         INSERT INTO t VALUES (1, '2024-01-01', '2024-01-01', 1), (2, 'infinity', 'infinity', 'infinity'),
           (3, '2200-01-01', '9999-12-31', 'NaN'), (4, '-infinity', '-infinity', '-infinity')",
    );
    let columns = ["at", "day", "x"];
    for column in columns {
        let options = format!("'mode' = 'polling', 'polling.column' = '{column}' {NEVER_IN_FULL}");
        capture.desk.sql(&capture.source(&format!("by_{column}"), "t", &options));
    }
    capture.desk.catch_up();
    capture.change("INSERT INTO t VALUES (5, '2024-01-02', '2024-01-02', 2)");
    for column in columns {
        assert_eq!(
            capture.desk.lines(&format!("SELECT count(*) FROM by_{column}")),
            ["5"],
            "{column}"
        );
    }
}

#[test]
fn an_updated_row_of_a_large_table_without_a_key_is_never_there_twice() {
    let capture = Capture::new(
        "CREATE TABLE t (id int, n int); INSERT INTO t SELECT id, id FROM generate_series(1, 2000) id",
    );
    capture.create("t", &format!("'mode' = 'polling', 'polling.column' = 'n' {NEVER_IN_FULL}"));
    capture.desk.catch_up();
    capture.change("UPDATE t SET n = 3000 WHERE id = 1");
    assert_eq!(capture.desk.lines("SELECT count(*), max(n) FROM t"), ["2000|3000"]);
}
