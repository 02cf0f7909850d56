//! Continuous joins follow their conditions too, and stay the kinds of join that were written.

use crate::fixture::Desk;

const INPUTS: &str = "
    CREATE TABLE desks (desk INT PRIMARY KEY, name STRING);
    CREATE TABLE venues (venue INT PRIMARY KEY, city STRING);
    CREATE TABLE routes (id INT PRIMARY KEY, desk INT, venue INT);
    CREATE STREAM fills (at TIMESTAMP, desk INT, venue INT) WITH ('timestamp' = 'at');
    CREATE CHANGELOG fees (venue INT, fee INT, PRIMARY KEY (venue));
    INSERT INTO desks VALUES (1, 'rates'), (2, 'fx');
    INSERT INTO venues VALUES (7, 'Oslo'), (8, 'Lima');";

fn count_steps(desk: &mut Desk, application: &str, part: &str) -> usize {
    let steps = desk.rows(&format!("EXPLAIN APPLICATION {application}"));
    steps.iter().filter(|step| step.contains(part)).count()
}

#[test]
fn tables_are_joined_along_their_conditions_under_changes_and_restarts() {
    let mut desk = Desk::new(INPUTS);
    desk.feed(
        "CREATE CHANGELOG routed AS SELECT name, city, id FROM desks d, venues v, routes r
           WHERE r.desk = d.desk AND r.venue = v.venue;
         INSERT INTO routes VALUES (1, 1, 8), (2, 2, 7)",
    );
    assert_eq!(count_steps(&mut desk, "routed", "every pair"), 0);
    assert_eq!(desk.all("routed"), ["fx Oslo 2", "rates Lima 1"]);
    desk.feed("UPDATE venues SET city = 'Rome' WHERE venue = 7; DELETE FROM desks WHERE desk = 1");
    assert_eq!(desk.all("routed"), ["fx Rome 2"]);
}

#[test]
fn a_stream_that_is_written_last_looks_up_each_table_by_its_key() {
    let mut desk = Desk::new(INPUTS);
    desk.feed(
        "CREATE STREAM named AS SELECT at, name, city FROM desks d, venues v, fills f
           WHERE f.desk = d.desk AND f.venue = v.venue",
    );
    desk.feed("INSERT INTO fills VALUES (timestamp_millis(5), 2, 8)");
    desk.feed("UPDATE venues SET city = 'Rome'");
    assert_eq!(count_steps(&mut desk, "named", "every pair"), 0);
    assert_eq!(desk.all("named"), ["5 fx Lima"]);
}

#[test]
fn reordering_neither_makes_nor_unmakes_a_temporal_join() {
    let mut desk = Desk::new(INPUTS);
    for (from, temporal) in [("desks d, fills f, fees c", 1), ("fees c, desks d, fills f", 0)] {
        desk.sql(&format!(
            "CREATE OR REPLACE STREAM charged AS SELECT name, fee FROM {from}
               WHERE f.desk = d.desk AND f.venue = c.venue"
        ));
        assert_eq!(count_steps(&mut desk, "charged", "temporal"), temporal, "{from}");
    }
}
