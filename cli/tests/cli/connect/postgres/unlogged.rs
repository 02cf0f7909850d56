//! What changes a table and is not in the log.

use super::Capture;
use crate::fixture::wait_until;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)";
const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 1), (11, 11)";
const ROWS: &str = "SELECT * FROM t ORDER BY id";

fn caught_up(statements: &str) -> Capture {
    let capture = Capture::new(statements);
    capture.create("t", "");
    capture.desk.catch_up();
    capture
}

#[test]
fn changes_to_partitions_and_rewrites_are_seen_while_it_runs_and_after_a_stop() {
    let capture = caught_up(PARTITIONED);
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
fn a_partition_that_leaves_and_comes_back_changed_is_copied_again() {
    let capture = caught_up(PARTITIONED);
    capture.change(
        "ALTER TABLE t DETACH PARTITION high; UPDATE high SET v = 0; ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
    );
    capture.agrees(ROWS);
}

#[test]
fn an_unlogged_partition_is_refused_and_fails_a_source_until_it_is_logged() {
    let capture = caught_up(PARTITIONED);
    capture
        .server
        .sql("CREATE UNLOGGED TABLE fast PARTITION OF t DEFAULT; INSERT INTO t VALUES (21, 21)");
    let cause =
        r#"the partition public.fast of "public"."t" is not a table whose changes are logged"#;
    capture.refuses(&capture.source("other", "t", ""), cause);
    capture.fails(cause);
    capture.server.sql("ALTER TABLE fast SET LOGGED");
    capture.desk.sql("RESTART SOURCE t");
    capture.desk.catch_up();
    capture.agrees(ROWS);
}

#[test]
fn a_table_that_another_inherits_from_is_refused_and_fails_a_running_source() {
    let capture = caught_up(TABLE);
    let _run = capture.desk.start_running();
    capture.server.sql("INSERT INTO t VALUES (3, 3)");
    capture.desk.wait_for("SELECT count(*) FROM t", &["3"]);
    capture.server.sql("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (4, 4)");
    wait_until(|| capture.shown("state") == "failed");
    let cause = "public.child inherits from";
    assert!(capture.shown("error").as_str().unwrap().contains(cause));
    for options in ["", "'operation' = 'insert'", "'mode' = 'polling', 'polling.column' = 'id'"] {
        capture.refuses(&capture.source("other", "t", options), cause);
    }
}

#[test]
fn a_table_without_a_key_is_not_followed_by_a_key_that_it_gains() {
    let capture = caught_up(
        "CREATE TABLE t (id int, v int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1)",
    );
    capture
        .server
        .sql("ALTER TABLE t ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT; UPDATE t SET v = 2");
    capture.fails("REPLICA IDENTITY FULL");
    capture.server.sql("ALTER TABLE t REPLICA IDENTITY FULL");
    capture.desk.sql("RESTART SOURCE t");
    capture.desk.catch_up();
    assert_eq!(
        capture.desk.lines("SELECT new->v FROM _SB_delta_t WHERE new IS NOT NULL"),
        ["1", "2"]
    );
    capture.agrees(ROWS);
}
