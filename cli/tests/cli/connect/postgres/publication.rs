//! Publications that are not what a source needs, or were not for a while.

use super::Capture;
use crate::fixture::wait_until;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)";
const ROWS: &str = "SELECT * FROM t ORDER BY id";

/// Ways to keep changes out of the publication `NAME`, and to put it back.
const LAPSES: [(&str, &str); 4] = [
    ("ALTER PUBLICATION NAME DROP TABLE t", "ALTER PUBLICATION NAME ADD TABLE t"),
    (
        "ALTER PUBLICATION NAME SET (publish = 'delete')",
        "ALTER PUBLICATION NAME SET (publish = 'insert, update, delete, truncate')",
    ),
    ("ALTER PUBLICATION NAME SET TABLE t WHERE (id < 0)", "ALTER PUBLICATION NAME SET TABLE t"),
    ("DROP PUBLICATION NAME", "CREATE PUBLICATION NAME FOR TABLE t"),
];

fn insert_during(capture: &Capture, (lapse, mend): (&str, &str), publication: &str) {
    let insert = "INSERT INTO t SELECT max(id) + 1, 0 FROM t";
    capture.server.sql(&format!("{lapse}; {insert}; {mend}").replace("NAME", publication));
}

#[test]
fn a_table_is_copied_again_after_its_publication_was_changed_and_put_back() {
    let capture = Capture::new(TABLE);
    capture.create("t", "");
    capture.desk.catch_up();
    for lapse in LAPSES {
        insert_during(&capture, lapse, "deltabus_t");
        capture.desk.catch_up();
        capture.agrees(ROWS);
    }
    let _run = capture.desk.start_running();
    for lapse in LAPSES {
        insert_during(&capture, lapse, "deltabus_t");
        capture.desk.wait_for(ROWS, &capture.server.sql(ROWS));
    }
    capture.server.sql("ALTER PUBLICATION deltabus_t DROP TABLE t");
    wait_until(|| capture.shown("state") == "failed");
    assert!(capture.shown("error").as_str().unwrap().contains("no longer has the table"));
}

#[test]
fn a_stream_fails_after_that_but_not_when_another_table_is_published() {
    let capture = Capture::new(&format!("{TABLE}; CREATE TABLE other ()"));
    for lapse in LAPSES {
        capture.desk.sql(&capture.source("s", "t", "'operation' = 'insert'"));
        capture.change("ALTER PUBLICATION deltabus_s ADD TABLE other");
        insert_during(&capture, lapse, "deltabus_s");
        capture.fails("the publication deltabus_s has been changed");
        capture.desk.sql("DROP SOURCE s");
    }
}

#[test]
fn a_table_that_leaves_a_published_schema_and_comes_back_is_copied_again() {
    let capture = Capture::new(&format!(
        "{TABLE}; CREATE SCHEMA away; CREATE PUBLICATION deltabus_t FOR TABLES IN SCHEMA public"
    ));
    capture.create("t", "");
    capture.desk.catch_up();
    capture.change("ALTER TABLE t SET SCHEMA away; UPDATE away.t SET v = 0; ALTER TABLE away.t SET SCHEMA public");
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
