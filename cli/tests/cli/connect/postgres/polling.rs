use super::Capture;
use crate::fixture::wait_until;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, code text, at timestamptz); INSERT INTO t VALUES (1, 'S001', '2024-01-01 10:00:00.123456Z')";
const IDS: &str = "SELECT id FROM t ORDER BY id";

fn polling(column: &str, options: &str) -> Capture {
    // Polling needs no logical replication.
    let capture = Capture::with(&["wal_level=replica", "timezone=Asia/Tokyo"], TABLE);
    capture.create("t", &format!("'mode' = 'POLLING', 'polling.column' = '{column}' {options}"));
    capture
}

#[test]
fn rows_that_share_a_timestamp_are_all_found_also_across_a_restart() {
    let capture = polling("at", ", 'polling.interval' = 0.02");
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
    let capture = polling("code", "");
    capture.change(r"INSERT INTO t VALUES (2, 'S002''; DROP TABLE t; --\')");
    capture.change("INSERT INTO t VALUES (3, 'S003'), (4, 'S000')");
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
