//! `deltabus sql` beside other processes, and when it is signalled or killed.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Desk, Process, wait_until};

const STANDARD: &str = "WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD')";

/// A command that has run `statements` from a pipe, which is still open.
fn piped(desk: &Desk, statements: &str) -> Process {
    let mut command = desk.command("sql bus");
    command
        .stdin(Stdio::piped())
        .stdout(File::create(desk.path("out")).unwrap())
        .stderr(Stdio::null());
    let mut process = Process(command.spawn().unwrap());
    write!(process.0.stdin.as_mut().unwrap(), "{statements}; SELECT 'done';").unwrap();
    wait_until(|| desk.read("out").contains("done"));
    process
}

#[test]
fn an_idle_pipe_does_not_hold_the_partition() {
    let desk = Desk::new();
    let mut idle = piped(&desk, "CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    Process(desk.sql_command("UPDATE t SET n = n + 1").spawn().unwrap()).succeeds();
    write!(idle.0.stdin.take().unwrap(), "UPDATE t SET n = n * 10").unwrap();
    idle.succeeds();
    assert_eq!(desk.sql("SELECT n FROM t"), [json!({"n": 20})]);
}

#[test]
fn commands_take_turns_and_lose_no_update() {
    let desk = Desk::new();
    desk.sql("CREATE TABLE t AS SELECT 0 AS n");
    let updates = "UPDATE t SET n = n + 1; BEGIN; UPDATE t SET n = n + 1; COMMIT;".repeat(10);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..5).for_each(|_| _ = desk.sql(&updates)));
        }
    });
    assert_eq!(desk.sql("SELECT n FROM t"), [json!({"n": 300})]);
}

#[test]
fn a_signal_ends_a_wait_or_a_transaction_and_keeps_only_what_was_committed() {
    for signal in [Signal::INT, Signal::TERM] {
        let desk = Desk::new();
        let holder = piped(&desk, "CREATE TABLE t AS SELECT 1 AS n; BEGIN; DELETE FROM t");
        fs::write(desk.path("a.sql"), "INSERT INTO t VALUES (2)").unwrap();
        let waiter = desk.start("sql bus -f a.sql", "waiter");
        let notice =
            format!("waiting for the writer of the partition sql (process {})", holder.0.id());
        wait_until(|| desk.read("waiter.err").contains(&notice));
        for process in [waiter, holder] {
            process.signal(signal);
            process.succeeds();
        }
        let partition = desk.partition();
        assert_eq!(partition["durable"], partition["published"]);
        assert_eq!(desk.sql("SELECT n FROM t"), [json!({"n": 1})]);
    }
}

#[test]
fn a_copy_kept_from_a_running_feeds_stream_ends_equal_to_its_table() {
    let desk = Desk::new();
    let file = desk.simulate("XYZ", 3_000);
    let mut feed = desk.start(&format!("feed bus {file} --rate 3000"), "feed");
    wait_until(|| desk.sql_command("DESC orders").output().unwrap().status.success());
    desk.sql(
        "CREATE TABLE copy (id BIGINT UNSIGNED PRIMARY KEY, size DECIMAL);
         CREATE TABLE STREAM s ON TABLE orders
           WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD', 'SHOW_INITIAL_ROWS' = 'TRUE')",
    );
    let merge = "MERGE INTO copy USING (SELECT * FROM s WHERE __change_type <> 'UPDATE_BEFORE') c ON copy.id = c.id
        WHEN MATCHED AND __change_type = 'DELETE' THEN DELETE
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";
    while feed.0.try_wait().unwrap().is_none() {
        desk.sql(merge);
    }
    feed.succeeds();
    let copy = desk.sql(&format!("{merge}; SELECT * FROM copy ORDER BY id"));
    assert!(!copy.is_empty());
    assert_eq!(copy, desk.sql("SELECT id, size FROM orders ORDER BY id"));
}

#[test]
fn a_consumer_killed_at_random_never_loses_or_repeats_a_change() {
    const KILLS: usize = 25;
    let desk = Desk::new();
    let mut rng = fastrand::Rng::with_seed(7);
    desk.sql(&format!(
        "CREATE TABLE t (n INT PRIMARY KEY); INSERT INTO t VALUES (0); CREATE TABLE seen (n INT);
         CREATE TABLE total AS SELECT 0 AS rows_seen; CREATE TABLE STREAM s ON TABLE t {STANDARD}"
    ));
    let round = "INSERT INTO t SELECT max(n) + 1 FROM t;
        BEGIN;
        INSERT INTO seen SELECT n FROM s;
        UPDATE total SET rows_seen = rows_seen + (SELECT count(*) FROM s);
        COMMIT;";
    fs::write(desk.path("a.sql"), format!("{round} SELECT 'going'; {}", round.repeat(5_000)))
        .unwrap();
    for kill in 0..KILLS {
        let consumer = desk.start("sql bus -f a.sql", "out");
        // The others die while they start, or recover from the one before.
        wait_until(|| kill % 3 == 2 || desk.read("out").contains("going"));
        thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        consumer.signal(Signal::KILL);
        assert_eq!(consumer.wait(), None, "{}", desk.read("out.err"));
    }
    desk.sql(round);
    let rows = desk.sql("SELECT n FROM t WHERE n > 0 ORDER BY n");
    assert!(rows.len() > KILLS / 2);
    assert_eq!(desk.sql("SELECT n FROM seen ORDER BY n"), rows);
    assert_eq!(desk.sql("SELECT * FROM total"), [json!({"rows_seen": rows.len()})]);
    assert_eq!(desk.json("verify bus")[0]["ok"], true);
}

#[test]
fn the_count_of_attempts_goes_on_from_process_to_process() {
    let desk = Desk::new();
    desk.sql("CREATE TABLE t (k INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)");
    desk.sql("UPDATE t SET n = 1");
    desk.sql("UPDATE t SET n = 2");
    assert!(!desk.sql_command("INSERT INTO t VALUES (1, 0)").output().unwrap().status.success());
    desk.sql("UPDATE t SET n = 3");
    desk.sql("BEGIN; UPDATE t SET n = 0; ROLLBACK");
    desk.sql("UPDATE t SET n = 4");
    let counts = desk.sql("SELECT modifyCount AS count FROM _SB_delta_t");
    assert_eq!(counts, [1, 3, 5, 7].map(|count| json!({"count": count})));
}
