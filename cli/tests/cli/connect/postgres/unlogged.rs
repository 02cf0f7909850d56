//! What changes a table and is not in the log.

use super::Capture;
use crate::fixture::wait_until;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)";
const ROWS: &str = "SELECT * FROM t ORDER BY id";

fn caught_up(statements: &str) -> Capture {
    let capture = Capture::new(statements);
    capture.create("t", "");
    capture.desk.catch_up();
    capture
}

#[test]
fn changes_to_partitions_and_rewrites_are_seen_while_it_runs_and_after_a_stop() {
    let capture = caught_up(
        "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
         INSERT INTO t VALUES (1, 1), (11, 11)",
    );
    capture.change("ALTER TABLE t DETACH PARTITION high");
    capture.agrees(ROWS);
    let _run = capture.desk.start_running();
    for statement in [
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
        "ALTER TABLE t ALTER COLUMN v TYPE int USING v * 100",
        "TRUNCATE low",
        "DROP TABLE high",
    ] {
        capture.server.sql(statement);
        capture.desk.wait_for(ROWS, &capture.server.sql(ROWS));
    }
}

#[test]
fn another_table_under_the_name_fails_a_running_source() {
    let capture = caught_up(TABLE);
    let _run = capture.desk.start_running();
    capture.server.sql("INSERT INTO t VALUES (3, 3)");
    capture.desk.wait_for("SELECT count(*) FROM t", &["3"]);
    capture
        .server
        .sql(&format!("ALTER TABLE t RENAME TO old; ALTER INDEX t_pkey RENAME TO k; {TABLE}"));
    wait_until(|| capture.shown("state") == "failed");
    assert!(capture.shown("error").as_str().unwrap().contains("no longer has the table"));
}

#[test]
fn a_wider_key_fails_the_source_before_it_overwrites_a_row() {
    let capture = caught_up(TABLE);
    capture.server.sql(
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v); INSERT INTO t VALUES (1, 5)",
    );
    assert!(capture.desk.error("run bus --until-idle", 1).contains("the key of t has changed"));
    assert_eq!(capture.desk.lines(ROWS), ["1|1", "2|2"]);
}

#[test]
fn a_key_with_a_generated_column_is_no_key() {
    let capture = caught_up(
        "CREATE TABLE t (id int, v int, g int GENERATED ALWAYS AS (v * 2) STORED, PRIMARY KEY (id, g));
         ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1), (1, 2)",
    );
    capture.change("INSERT INTO t VALUES (1, 3); DELETE FROM t WHERE v = 1");
    capture.agrees("SELECT id, v FROM t ORDER BY v");
}

#[test]
fn a_server_that_was_restored_is_copied_again() {
    let mut capture = caught_up(TABLE);
    capture.server.back_up();
    capture.change("INSERT INTO t SELECT n, n FROM generate_series(3, 5000) n");
    capture.server.restore();
    capture.change("UPDATE t SET v = 7");
    capture.agrees(ROWS);
}

#[test]
fn a_publication_of_less_than_the_source_needs_is_refused() {
    let capture = Capture::new(TABLE);
    for (publication, cause) in [
        ("WITH (publish = 'insert')", "needs publish = 'insert, update, delete, truncate'"),
        ("WHERE (id > 1)", "needs the whole table"),
        ("(id)", "needs the whole table"),
    ] {
        capture.server.sql(&format!("CREATE PUBLICATION deltabus_t FOR TABLE t {publication}"));
        let message = capture.desk.refusal(&capture.source("t", "t", ""));
        assert!(message.contains(cause), "{message}");
        capture.server.sql("DROP PUBLICATION deltabus_t");
    }
}
