//! Rust closures as operators.

use std::collections::BTreeMap;

use deltabus::{Field, Schema, Type, Value};
use deltabus_sql::{Error, Job, Operators};

use crate::fixture::{Desk, NONE, catch_up};

const SOURCES: &str =
    "CREATE TABLE lots (id INT PRIMARY KEY, book INT NOT NULL, size INT NOT NULL)";

/// `peaks` has the highest that each book's size has ever been, and `checked` refuses some sizes.
fn operators() -> Operators {
    let peaks =
        Schema::new([Field::new("book", Type::Int(4)).key(), Field::new("peak", Type::Int(8))]);
    let sizes = Schema::new([Field::new("size", Type::Int(8))]);
    Operators::default()
        .with("peaks", peaks.unwrap(), |books: &mut BTreeMap<i64, (i64, i64)>, input, out| {
            let (&Value::Int(book), &Value::Int(size)) = (input.get("book")?, input.get("SIZE")?)
            else {
                unreachable!("neither is null")
            };
            let (now, peak) = books.entry(book as i64).or_default();
            *now += if input.is_retraction() { -size } else { size } as i64;
            *peak = *now.max(peak);
            out.emit(&[Value::Int(book), (*peak).into()])
        })
        .with("checked", sizes.unwrap(), |(): &mut (), input, out| match input.get("size")? {
            Value::Int(1) => Err(Error::new("too small")),
            Value::Int(2) => out.emit(&[Value::Null]),
            _ => out.emit(&[]),
        })
}

#[test]
fn a_closures_state_outlasts_jobs_that_close_and_jobs_that_do_not() {
    let mut desk = Desk::with(operators(), SOURCES);
    desk.sql("CREATE CHANGELOG highs AS SELECT * FROM peaks(lots)");
    desk.feed("INSERT INTO lots VALUES (1, 7, 5), (2, 7, 4), (3, 8, 1)");
    desk.sql("UPDATE lots SET size = 1 WHERE id = 1");
    catch_up(&mut desk.job("highs"));
    assert_eq!(desk.all("highs"), ["7 9", "8 1"]);
    desk.feed("INSERT INTO lots VALUES (4, 7, 6)");
    assert_eq!(desk.all("highs"), ["7 11", "8 1"]);
}

#[test]
fn a_program_that_lacks_the_closure_leaves_the_application_unharmed() {
    let mut desk = Desk::with(operators(), SOURCES);
    desk.sql("CREATE CHANGELOG highs AS SELECT * FROM peaks(lots)");
    let error = Job::open(&desk.bus, "highs", &Operators::default()).unwrap_err();
    assert!(error.to_string().contains("uses the operator peaks"), "{error}");
    assert_eq!(desk.shown("highs", "state"), "ready");
}

#[test]
fn a_closure_that_fails_or_emits_a_misfit_fails_its_application() {
    for (size, cause) in [(1, "too small"), (2, "cannot be null"), (3, "0 values were given")] {
        let mut desk = Desk::with(operators(), SOURCES);
        desk.sql(&format!(
            "CREATE STREAM sizes AS SELECT * FROM checked(lots); INSERT INTO lots VALUES (1, 1, {size})"
        ));
        let failure = desk.try_run().concat();
        assert!(failure.contains("operator checked") && failure.contains(cause), "{failure}");
        assert_eq!(desk.all("sizes"), NONE);
    }
}

#[test]
fn the_row_that_an_aggregate_starts_with_has_a_time_that_fits_a_window() {
    let output = Schema::new([Field::new("n", Type::Int(8))]).unwrap();
    let operators = Operators::default()
        .with("events", output, |(): &mut (), input, out| out.emit(input.values()));
    let mut desk = Desk::with(operators, SOURCES);
    desk.feed(
        "CREATE STREAM counts AS SELECT n, window_start
         FROM TUMBLE((SELECT * FROM events((SELECT count(*) FROM lots))), SIZE 1 MINUTE)",
    );
    assert_eq!(desk.all("counts"), ["0 0"]);
}
