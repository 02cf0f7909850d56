//! A partition that is fed with history after an application has passed its time.

use deltabus::Timestamp;

use crate::fixture::Desk;

const BARS: &str = "bars AS SELECT window_start, sum(price) AS total
    FROM TUMBLE(ticks, SIZE 1 MINUTE) GROUP BY window_start";
const RIGHT: [&str; 3] = ["0 11", "120000 11", "60000 11"];

/// Gives a new partition a tick in each of three minutes.
fn feed(desk: &Desk, partition: &str, start_ms: i64, price: i64) {
    let mut venue = desk.venue(partition);
    (0..3).for_each(|minute| venue.tick(start_ms + 60_000 * minute, price));
    venue.writer.close().unwrap();
}

fn backfilled(statement: &str, start_ms: i64) -> Desk {
    let mut desk = Desk::new("");
    feed(&desk, "first", start_ms, 1);
    desk.feed(statement);
    feed(&desk, "second", start_ms, 10);
    desk
}

#[test]
fn history_behind_closed_windows_fails_the_application_until_it_is_computed_anew() {
    for (kind, remedy) in [
        ("CHANGELOG", format!("ALTER APPLICATION bars CREATE CHANGELOG {BARS}; END APPLICATION")),
        ("CHANGELOG", format!("CREATE OR REPLACE CHANGELOG {BARS}")),
        ("STREAM", format!("CREATE OR REPLACE STREAM {BARS}")),
    ] {
        let mut desk = backfilled(&format!("CREATE {kind} {BARS}"), 20_000);
        for _ in 0..2 {
            let failures = desk.try_run().concat();
            assert!(
                failures.contains("came after first") && failures.contains("OR REPLACE"),
                "{failures}"
            );
            desk.sql("RESTART APPLICATION bars");
        }
        desk.feed(&remedy);
        assert_eq!(desk.all("bars"), RIGHT, "{remedy}");
        assert_eq!(desk.shown("bars", "late"), "0");
    }
}

#[test]
fn history_is_taken_by_an_application_in_which_nothing_closes() {
    let mut desk = backfilled("CREATE CHANGELOG total AS SELECT sum(price) AS total FROM ticks", 0);
    desk.run();
    assert_eq!(desk.all("total"), ["33"]);
}

#[test]
fn the_late_rows_of_a_new_partition_with_present_times_are_counted() {
    let now_ms = Timestamp::now().as_nanos() / 1_000_000;
    let mut desk = backfilled(&format!("CREATE CHANGELOG {BARS}"), now_ms + 600_000);
    desk.run();
    assert_ne!(desk.shown("bars", "late"), "0");
}

#[test]
fn behind_a_live_shard_the_history_of_a_new_one_fails_and_one_that_has_fallen_behind_is_late() {
    for is_new in [true, false] {
        let now_ms = Timestamp::now().as_nanos() / 1_000_000;
        let mut desk = Desk::new("");
        if !is_new {
            feed(&desk, "second", now_ms - 900_000, 10);
        }
        feed(&desk, "first", now_ms + 600_000, 1);
        desk.feed(&format!("CREATE CHANGELOG {BARS}"));
        feed(&desk, "second", now_ms - 600_000, 10);
        assert_eq!(desk.try_run().len(), usize::from(is_new));
        assert_eq!(desk.shown("bars", "late"), if is_new { "0" } else { "3" });
    }
}
