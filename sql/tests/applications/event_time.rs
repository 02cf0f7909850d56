//! Windows, lateness, and the state that time frees.

use crate::fixture::{Desk, NONE, catch_up};

const STREAMS: &str = "CREATE STREAM a (t BIGINT, k INT) WITH ('timestamp' = 't');
    CREATE STREAM b (t BIGINT, k INT) WITH ('timestamp' = 't')";

fn counts(source: &str) -> String {
    format!(
        "SELECT window_start, count(*) AS n FROM TUMBLE({source}, SIZE 1 SECOND) GROUP BY window_start"
    )
}

#[test]
fn windows_are_half_open_aligned_to_the_epoch_and_updated_as_events_come() {
    let mut desk = Desk::new(STREAMS);
    desk.feed(
        "CREATE CHANGELOG w AS SELECT window_start, window_end, count(*) AS n
           FROM TUMBLE(a, SIZE 7 SECONDS) GROUP BY window_start, window_end;
         INSERT INTO a VALUES (-1, 0), (3, 0), (7000, 0)",
    );
    assert_eq!(desk.all("w"), ["-7000 0 1", "0 7000 1", "7000 14000 1"]);
    desk.feed("INSERT INTO a VALUES (0, 0), (6999, 0)");
    assert_eq!(desk.all("w"), ["-7000 0 1", "0 7000 3", "7000 14000 1"]);
}

#[test]
fn event_time_is_the_commit_time_unless_a_column_is_named() {
    let mut desk = Desk::new("");
    let mut venue = desk.venue("venue");
    [(1_500, 8_000), (1_999, 9_000), (2_000, 9_001)]
        .iter()
        .for_each(|&(at, price)| venue.tick(at, price));
    desk.feed(&format!(
        "CREATE CHANGELOG committed AS {};
         CREATE CHANGELOG named AS SELECT window_start, count(*) AS n
           FROM TUMBLE(ticks, SIZE 1 SECOND) WITH ('timestamp' = 'price') GROUP BY window_start",
        counts("ticks")
    ));
    assert_eq!(desk.all("committed"), ["1000 2", "2000 1"]);
    assert_eq!(desk.all("named"), ["8000 1", "9000 2"]);
}

#[test]
fn an_event_of_a_closed_window_is_dropped_and_counted_once_across_restarts() {
    let mut desk = Desk::new(STREAMS);
    desk.feed(&format!(
        "CREATE CHANGELOG w AS {};
         INSERT INTO a VALUES (10999, 0); INSERT INTO a VALUES (0, 0);
         INSERT INTO a VALUES (11000, 0), (1, 0)",
        counts("a")
    ));
    desk.sql("INSERT INTO a VALUES (999, 0), (1000, 0)");
    catch_up(&mut desk.job("w"));
    desk.feed("INSERT INTO a VALUES (2, 0)");
    assert_eq!(desk.all("w"), ["0 2", "1000 1", "10000 1", "11000 1"]);
    assert_eq!(desk.shown("w", "late"), "2");
}

#[test]
fn lateness_is_the_statements_or_else_the_sources_or_else_the_applications() {
    let mut desk = Desk::new(STREAMS);
    desk.sql(&format!(
        "CREATE STREAM slow (t BIGINT, k INT) WITH ('timestamp' = 't', 'allowed_lateness' = '1 minute');
         BEGIN APPLICATION x WITH ('allowed_lateness' = '0 seconds')
           CREATE CHANGELOG of_application AS {a};
           CREATE CHANGELOG of_source AS {slow};
           CREATE CHANGELOG of_statement WITH ('allowed_lateness' = '5 seconds') AS {slow};
           CREATE STREAM copy AS SELECT * FROM slow;
           CREATE CHANGELOG of_copy AS {copy};
         END APPLICATION;
         CREATE CHANGELOG elsewhere AS {copy}",
        a = counts("a"),
        slow = counts("slow"),
        copy = counts("copy"),
    ));
    for (stream, time) in
        ["a", "slow"].iter().flat_map(|s| [50_000, 48_000, 0].map(|time| (s, time)))
    {
        desk.write(&format!("INSERT INTO {stream} VALUES ({time}, 0)"));
    }
    desk.run();
    let outputs = ["of_application", "of_statement", "of_source", "of_copy", "elsewhere"];
    assert_eq!(outputs.map(|name| desk.all(name).len()), [1, 2, 3, 3, 3]);
}

#[test]
fn each_side_of_a_join_has_its_own_sources_lateness() {
    let mut desk = Desk::new(STREAMS);
    desk.feed(
        "CREATE STREAM strict (t BIGINT, k INT) WITH ('timestamp' = 't', 'allowed_lateness' = '0 seconds');
         CREATE STREAM j AS SELECT a.t, s.t AS u FROM a JOIN strict s WITHIN 1 MINUTE ON a.k = s.k;
         INSERT INTO strict VALUES (5000, 1); INSERT INTO strict VALUES (4999, 1);
         INSERT INTO a VALUES (5000, 1); INSERT INTO a VALUES (1000, 1)",
    );
    assert_eq!(desk.all("j"), ["1000 5000", "5000 5000"]);
    assert_eq!(desk.shown("j", "late"), "1");
}

#[test]
fn a_left_join_gives_an_unmatched_event_once_no_match_can_come() {
    let mut desk = Desk::new(STREAMS);
    desk.feed(
        "CREATE STREAM j WITH ('allowed_lateness' = '1 second') AS
           SELECT a.t, b.t AS u FROM a LEFT JOIN b WITHIN 2 SECONDS ON a.k = b.k;
         INSERT INTO a VALUES (0, 1), (0, 2); INSERT INTO b VALUES (3000, 9)",
    );
    assert_eq!(desk.all("j"), NONE);
    desk.feed("INSERT INTO b VALUES (2000, 1); INSERT INTO b VALUES (3001, 9)");
    assert_eq!(desk.all("j"), ["0 2000", "0 null"]);
}

#[test]
fn a_window_over_a_join_drops_nothing_that_came_to_the_join_in_time() {
    let mut desk = Desk::new(STREAMS);
    desk.feed(&format!(
        "CREATE CHANGELOG w WITH ('allowed_lateness' = '0 seconds') AS {};
         INSERT INTO a VALUES (0, 1); INSERT INTO b VALUES (5000, 2);
         INSERT INTO a VALUES (14000, 2); INSERT INTO b VALUES (15000, 3)",
        counts("(SELECT a.k FROM a LEFT JOIN b WITHIN 10 SECONDS ON a.k = b.k)")
    ));
    assert_eq!(desk.all("w"), ["10000 1", "14000 1"]);
}

#[test]
fn a_join_by_time_refuses_a_stream_that_has_lost_its_event_time() {
    let mut desk = Desk::new(STREAMS);
    desk.refuses(
        "CREATE STREAM e (k INT);
         CREATE STREAM j AS SELECT a.t FROM (SELECT k FROM a UNION ALL SELECT k FROM e) u
           JOIN a WITHIN 1 SECOND ON a.k = u.k",
        "needs an event time",
    );
}

#[test]
fn a_row_that_leaves_a_closed_window_stays_there_and_enters_its_new_one() {
    let mut desk = Desk::new(
        "CREATE CHANGELOG c (id INT PRIMARY KEY, t BIGINT) WITH ('timestamp' = 't');
         CREATE CHANGELOG w AS SELECT id, window_start FROM TUMBLE(c, SIZE 1 SECOND)",
    );
    desk.feed(
        "INSERT INTO c VALUES (1, 0); INSERT INTO c VALUES (2, 60000);
         UPDATE c SET t = t + 61000",
    );
    assert_eq!(desk.all("w"), ["1 0", "1 61000", "2 121000"]);
}

#[test]
fn a_version_holds_until_the_next_however_their_block_is_ordered() {
    let mut desk = Desk::new(STREAMS);
    desk.feed(
        "CREATE CHANGELOG c (k INT PRIMARY KEY, t BIGINT, v INT) WITH ('timestamp' = 't');
         CREATE STREAM j AS SELECT a.t, c.v FROM a JOIN c ON a.k = c.k;
         INSERT INTO c VALUES (1, 10, 1), (2, 10, 2);
         BEGIN; TRUNCATE TABLE c; INSERT INTO c VALUES (1, 30, 3), (2, 30, 4); COMMIT;
         INSERT INTO a VALUES (20, 1), (21, 2), (30, 1); INSERT INTO c VALUES (9, 20000, 0)",
    );
    assert_eq!(desk.all("j"), ["20 1", "21 2", "30 3"]);
}

#[test]
fn a_delete_counts_from_the_latest_event_before_it_in_a_job_and_in_a_one_off_query() {
    const QUERY: &str = "SELECT a.t, c.v FROM a LEFT JOIN c ON a.k = c.k";
    let mut desk = Desk::new(STREAMS);
    desk.feed(&format!(
        "CREATE CHANGELOG c (k INT PRIMARY KEY, t BIGINT, v INT) WITH ('timestamp' = 't');
         CREATE STREAM j AS {QUERY};
         INSERT INTO c VALUES (1, 10, 1); INSERT INTO a VALUES (50, 1);
         DELETE FROM c WHERE k = 1; INSERT INTO a VALUES (40, 1), (60, 1);
         INSERT INTO c VALUES (1, 70, 2); INSERT INTO a VALUES (80, 1);
         TRUNCATE TABLE c; INSERT INTO a VALUES (79, 1), (90, 1); INSERT INTO c VALUES (9, 20000, 0)"
    ));
    let expected = ["40 1", "50 1", "60 null", "79 2", "80 2", "90 null"];
    assert_eq!(desk.all("j"), expected);
    assert_eq!(desk.rows(QUERY), expected);
}

#[test]
fn the_state_of_closed_windows_expired_events_and_old_versions_is_freed() {
    for query in [
        "SELECT window_end, k, count(DISTINCT t) AS n FROM TUMBLE(a, SIZE 1 SECOND) GROUP BY window_end, k",
        "SELECT DISTINCT window_start, k FROM TUMBLE(a, SIZE 1 SECOND)",
        "SELECT window_start, max(n) AS n FROM (SELECT window_start, k, count(*) AS n
           FROM TUMBLE(a, SIZE 1 SECOND) GROUP BY window_start, k) GROUP BY window_start",
        "SELECT a.k FROM a LEFT JOIN b WITHIN 2 SECONDS ON a.k = b.k",
        "SELECT a.k FROM a JOIN c ON a.k % 2 = c.k",
    ] {
        let mut desk = Desk::new(STREAMS);
        desk.sql(&format!(
            "CREATE CHANGELOG c (k INT PRIMARY KEY, t BIGINT) WITH ('timestamp' = 't');
             CREATE CHANGELOG q AS {query}"
        ));
        let mut job = desk.job("q");
        let sizes = [0..30, 30..200].map(|seconds| {
            for k in seconds {
                let t = k * 1_000;
                desk.write(&format!(
                    "INSERT INTO c VALUES (0, {t}); INSERT INTO a VALUES ({t}, {k}); INSERT INTO b VALUES ({t}, {k})"
                ));
            }
            catch_up(&mut job);
            job.state_size()
        });
        assert!(sizes[0] > 0 && sizes[0] == sizes[1], "{query}: {sizes:?}");
    }
}
