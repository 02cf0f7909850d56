//! Jobs that end without closing.

use std::sync::{Arc, Mutex};

use deltabus::{Field, Schema, Type};
use deltabus_sql::{Job, Operators};

use crate::fixture::{Desk, catch_up, line};

/// A desk whose operator `noted` passes its rows on, and a way to take those that it has seen.
fn noting() -> (Desk, impl Fn() -> String) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let notes = Arc::clone(&seen);
    let output = Schema::new([Field::new("price", Type::Int(8))]).unwrap();
    let operators = Operators::default().with("noted", output, move |(): &mut (), input, out| {
        notes.lock().unwrap().extend_from_slice(input.values());
        out.emit(input.values())
    });
    (Desk::with(operators, ""), move || line(&std::mem::take(&mut *seen.lock().unwrap())))
}

#[test]
fn a_job_replays_only_what_came_after_the_last_checkpoint() {
    let (mut desk, seen) = noting();
    let mut venue = desk.venue("venue");
    desk.feed(
        "BEGIN APPLICATION x WITH ('checkpoint_rows' = 10)
           CREATE STREAM tape AS SELECT * FROM noted(ticks);
         END APPLICATION",
    );
    (1..=43).for_each(|price| venue.tick(price, price));
    catch_up(&mut desk.job("x"));
    seen();
    desk.job("x").close().unwrap();
    assert_eq!(seen(), "41 42 43");
    desk.run();
    assert_eq!((seen(), desk.all("tape")), (String::new(), desk.all("ticks")));
}

#[test]
fn recovery_takes_partitions_in_the_order_that_was_journaled_and_not_that_of_their_times() {
    let (mut desk, seen) = noting();
    let mut venues = [desk.venue("east"), desk.venue("west")];
    desk.feed("CREATE STREAM tape AS SELECT * FROM noted(ticks) WHERE price % 2 = 0");
    let mut job = desk.job("tape");
    for (venue, price) in [(0, 50), (1, 11), (0, 51), (1, 13), (1, 14), (0, 52), (1, 15)] {
        venues[venue].tick(price, price);
        catch_up(&mut job);
    }
    drop(job);
    seen();
    let mut job = desk.job("tape");
    assert_eq!(seen(), "50 11 51 13 14 52");

    venues[0].tick(54, 54);
    catch_up(&mut job);
    drop(job);
    seen();
    desk.run();
    assert_eq!(seen(), "50 11 51 13 14 52 15 54");
    assert_eq!(desk.all("tape"), ["14", "50", "52", "54"]);
}

#[test]
fn a_job_that_ends_before_it_takes_a_block_repeats_no_starting_row() {
    let mut desk =
        Desk::new("CREATE TABLE t (v INT); CREATE CHANGELOG n AS SELECT count(*) AS n FROM t");
    (0..3).for_each(|_| drop(desk.job("n")));
    desk.feed("INSERT INTO t VALUES (1)");
    let deltas: Vec<_> = desk.blocks("app-n").iter().map(|block| block.1["n"].concat()).collect();
    assert_eq!(deltas, ["1: - > 0", "2: 0 > 1"]);
}

#[test]
fn changes_that_cancel_out_raise_no_count_that_the_next_job_would_not_know_of() {
    let mut desk = Desk::new(
        "CREATE TABLE t (v INT); CREATE MATERIALIZED VIEW both_ways AS SELECT v FROM t UNION ALL SELECT -v FROM t",
    );
    desk.feed("INSERT INTO t VALUES (1); UPDATE t SET v = -1; UPDATE t SET v = 2");
    let deltas: Vec<_> =
        desk.blocks("app-both_ways").iter().map(|block| block.1["both_ways"].join(", ")).collect();
    assert_eq!(deltas, ["1: - > 1, 2: - > -1", "3: -1 > 2, 4: 1 > -2"]);
}

#[test]
fn a_checkpoint_of_a_newer_format_is_refused_with_both_versions() {
    let mut desk =
        Desk::new("CREATE TABLE t (v INT); CREATE CHANGELOG n AS SELECT count(*) AS n FROM t");
    desk.feed("INSERT INTO t VALUES (1)");
    desk.raise_version("app-n", "_checkpoint_0");
    desk.raise_version("app-n", "_checkpoint_1");
    let error = Job::open(&desk.bus, "n", &Operators::default()).unwrap_err().to_string();
    assert!(error.contains("checkpoint has format version 3 and this build reads 2"), "{error}");
}
