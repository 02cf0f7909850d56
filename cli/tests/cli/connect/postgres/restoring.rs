//! Servers that come back with another past.

use super::Capture;

const ROWS: &str = "SELECT * FROM t ORDER BY id";
const FILL: &str = "INSERT INTO busy SELECT generate_series(1, 5000)";

/// With a table `t` on the bus, and a stream of its inserts.
fn caught_up() -> Capture {
    let capture = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1); CREATE TABLE busy (n int)",
    );
    capture.create("t", "");
    capture.desk.sql(&capture.source("inserts", "t", "'operation' = 'insert'"));
    capture.desk.catch_up();
    capture
}

#[test]
fn a_restore_is_noticed_whether_or_not_the_log_grows_past_the_position() {
    let mut capture = caught_up();
    let grown = format!("{FILL}; {FILL}; {FILL}");
    for (lost, later, afterwards) in [
        ("INSERT INTO t VALUES (2, 2)", "UPDATE t SET v = 7", "SELECT"),
        ("INSERT INTO t VALUES (3, 3)", "INSERT INTO t VALUES (3, 4)", &grown),
        ("INSERT INTO t VALUES (4, 4)", "SELECT", &grown),
        ("SELECT", "INSERT INTO t VALUES (5, 5)", &grown),
    ] {
        capture.change("INSERT INTO t SELECT min(id) - 1, 0 FROM t");
        capture.server.back_up();
        capture.server.sql(lost);
        capture.change(FILL);
        capture.server.restore();
        capture.server.sql(later);
        capture.server.sql(afterwards);
        capture.fails("the server was restored");
        capture.agrees(ROWS);
        capture.desk.sql("DROP SOURCE inserts");
        capture.desk.sql(&capture.source("inserts", "t", "'operation' = 'insert'"));
    }
}

#[test]
fn a_new_timeline_is_followed_only_if_it_has_all_that_was_read() {
    let mut capture = caught_up();
    capture.change("INSERT INTO t VALUES (2, 2)");
    capture.server.promote();
    capture.change("INSERT INTO t VALUES (3, 3)");
    assert_eq!(capture.desk.lines("SELECT id FROM inserts"), ["2", "3"]);

    capture.server.back_up();
    capture.change("INSERT INTO t VALUES (4, 4)");
    capture.server.restore();
    capture.server.promote();
    capture.server.sql(FILL);
    capture.fails("has another timeline");
    capture.agrees(ROWS);
}

#[test]
fn another_server_at_the_address_is_not_taken_for_the_same() {
    let capture =
        Capture::new("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    let other = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (2, 2); CREATE TABLE busy (n int)",
    );
    let connection =
        |url| format!("CREATE OR REPLACE CONNECTION c TYPE postgresql URL = '{url}?user=admin'");
    for (server, name, options) in [&capture, &other]
        .into_iter()
        .flat_map(|server| [(server, "t", ""), (server, "inserts", ", 'operation' = 'insert'")])
    {
        server.desk.sql(&connection(server.url()));
        server.desk.sql(&format!(
            "CREATE SOURCE {name} WITH ('connection' = 'c', 'table.name' = 't' {options})"
        ));
    }
    capture.desk.catch_up();
    other.server.sql(FILL);
    capture.desk.sql(&connection(other.url()));
    capture.fails("another system identifier");
    assert_eq!(capture.desk.lines(ROWS), ["2|2"]);
}
