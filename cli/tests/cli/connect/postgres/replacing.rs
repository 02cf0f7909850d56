//! `CREATE OR REPLACE SOURCE`.

use super::Capture;

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1);
    CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (10); CREATE TABLE keyless (id int)";
const ROWS: &str = "SELECT * FROM t ORDER BY id";

fn replacement(capture: &Capture, table: &str, options: &str) -> String {
    capture.source("t", table, options).replace("CREATE", "CREATE OR REPLACE")
}

#[test]
fn a_replacement_that_fails_keeps_the_old_source_and_one_that_succeeds_takes_its_slot() {
    let capture = Capture::with(&["max_replication_slots=2"], TABLES);
    capture.desk.sql(&replacement(&capture, "a", ""));
    let _run = capture.desk.start_running();
    capture.desk.wait_for(ROWS, &["1"]);
    capture.server.sql(
        "CREATE ROLE cleartext LOGIN REPLICATION PASSWORD 'p'; GRANT SELECT ON b TO cleartext",
    );
    let stranger = format!("'username' = 'cleartext', {}", capture.desk.password_option("p"));
    for (table, options, cause) in [
        ("keyless", "", "REPLICA IDENTITY FULL"),
        ("b", "'timestamp' = 'nope'", "nope"),
        ("b", "'slot.name' = 'another'", "max_replication_slots"),
        ("b", &stranger, "must be owner"),
    ] {
        capture.refuses(&replacement(&capture, table, options), cause);
    }
    capture.server.sql("INSERT INTO a VALUES (2)");
    capture.desk.wait_for(ROWS, &["1", "2"]);

    assert_eq!(capture.desk.warnings(&replacement(&capture, "b", "")), "");
    capture.desk.wait_for(ROWS, &["10"]);
    capture.server.sql("INSERT INTO a VALUES (3); INSERT INTO b VALUES (11)");
    capture.desk.wait_for(ROWS, &["10", "11"]);
    assert_eq!(capture.server.sql("SELECT tablename FROM pg_publication_tables"), ["b"]);
    capture.desk.sql("DROP SOURCE t");
    assert!(capture.slots().is_empty() && capture.publications().is_empty());
}

#[test]
fn a_replacement_that_is_killed_is_finished_by_the_next_run_or_statement() {
    let capture = Capture::new(TABLES);
    capture.desk.sql(&replacement(&capture, "a", ""));
    capture.desk.catch_up();
    for (table, slot, row) in [("b", "deltabus_t", "10"), ("a", "another", "1")] {
        capture.kill_while_it_makes_a_slot(&replacement(
            &capture,
            table,
            &format!("'slot.name' = '{slot}'"),
        ));
        capture.desk.catch_up();
        assert_eq!(
            (capture.desk.lines(ROWS), capture.desk.sql("SHOW SOURCES").len()),
            (vec![row.into()], 1)
        );
        assert_eq!(
            (capture.slots(), capture.publications()),
            (vec![slot.into()], vec![slot.into()])
        );
    }
    capture.kill_while_it_makes_a_slot(&replacement(&capture, "b", ""));
    capture.desk.sql("DROP SOURCE t");
    assert!(
        capture.desk.sql("SHOW SOURCES").is_empty() && capture.desk.sql("SHOW TABLES").is_empty()
    );
    assert!(capture.slots().is_empty() && capture.publications().is_empty());
}
