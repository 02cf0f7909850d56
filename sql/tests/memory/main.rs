//! A long statement or script takes memory in proportion to its text.
#![allow(unsafe_code, reason = "a global allocator is an unsafe trait")]

mod limit;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::Write;

use deltabus::{Bus, Config};
use deltabus_sql::{Outcome, Result, Session};

thread_local! {
    /// The bytes in use, and the most that have been. Each test runs its statements on its own thread.
    static USED: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(bytes: isize) {
    let (used, peak) = USED.get();
    USED.set((used + bytes, peak.max(used + bytes)));
}

struct Counting;

// SAFETY: each method passes its arguments to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        count(bytes as isize - layout.size() as isize);
        // SAFETY: as in `alloc`.
        unsafe { System.realloc(pointer, layout, bytes) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What `text` gives on a new table `t`, and the most memory that it has taken, as a multiple of its length.
fn measured(columns: &str, text: &str) -> (Result<Outcome>, f64) {
    let folder = tempfile::tempdir().unwrap();
    let bus = Bus::open_with(folder.path(), &Config::default().ring_bytes(1 << 18)).unwrap();
    let mut session = Session::new(&bus);
    session.execute(&format!("CREATE TABLE t ({columns})")).unwrap();
    USED.set((0, 0));
    let outcome = session.execute(text);
    let ratio = USED.get().1 as f64 / text.len() as f64;
    println!("{ratio:.1} times {} bytes: {}", text.len(), &text[..60]);
    (outcome, ratio)
}

/// About a quarter of a mebibyte of `item`, with its number for each `#`, and how many there are.
fn repeated(item: &str, separator: &str) -> (String, u64) {
    let mut text = item.replace('#', "0");
    let mut count = 1;
    while text.len() < 1 << 18 {
        write!(text, "{separator}{}", item.replace('#', &count.to_string())).unwrap();
        count += 1;
    }
    (text, count)
}

#[test]
fn an_insert_stays_within_twenty_times_its_text() {
    for (columns, row) in [
        ("id INT PRIMARY KEY, name STRING, price DECIMAL(9, 2)", "(#, 'n#', 1.25)"),
        ("id INT PRIMARY KEY, a INT, b INT", "(#,-1,-2)"),
        ("id BIGINT PRIMARY KEY, a DOUBLE, b STRING", "(# * 2 + 1, CAST(# AS DOUBLE), 'a' || #)"),
        ("day DATE, at TIMESTAMP, n INT", "(DATE '2024-01-31', now(), '#'::INT)"),
        ("id INT, sizes ARRAY<INT>, note STRING DEFAULT 'x'", "(#, [1, 2], DEFAULT) -- ),(\n"),
    ] {
        let (rows, count) = repeated(row, ",");
        let (outcome, ratio) = measured(columns, &format!("INSERT INTO t VALUES {rows}"));
        assert_eq!(outcome.unwrap().changed(), Some(count));
        assert!(ratio < 20.0, "{row} takes {ratio} times its text");
    }
}

/// The table and its block take more than 20 times a row of a few bytes, so here the last row fails.
#[test]
fn the_shortest_rows_take_little_until_they_are_written() {
    for (columns, row) in [("a INT", "(1)"), ("a INT, b INT, c INT, d INT", "(1,1,1,1)")] {
        let last = row.replace('1', "1/0");
        let (outcome, ratio) =
            measured(columns, &format!("INSERT INTO t VALUES {},{last}", repeated(row, ",").0));
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("division by zero") && ratio < 10.0, "{row}: {error}, {ratio}");
    }
}

#[test]
fn a_script_takes_little_more_than_the_rows_that_it_writes() {
    let (inserts, count) = repeated("INSERT INTO t VALUES (#, -1)", ";");
    let script = format!("BEGIN; {inserts}; COMMIT; SELECT count(*) FROM t");
    let (outcome, ratio) = measured("id INT PRIMARY KEY, a INT", &script);
    assert_eq!(outcome.unwrap().rows(), [[count.into()]]);
    assert!(ratio < 10.0, "{ratio}");
    let (outcome, ratio) = measured("a INT", &repeated("BEGIN;COMMIT", ";").0);
    assert!(outcome.is_ok() && ratio < 1.0, "{ratio}");
}

#[test]
fn a_statement_over_a_limit_is_refused_before_it_is_parsed() {
    for (start, item, times, message) in [
        ("INSERT INTO t VALUES (1)", ",(1)", 5 << 20, "longer than 16 MiB"),
        ("SELECT 1 IN (1", ",1", 1 << 20, "more than 1000000 words"),
        ("INSERT INTO t SELECT * FROM (VALUES (1)", ",(1)", 1 << 20, "more than 1000000 words"),
        ("SELECT 1", " ", 2 << 20, "more than 1000000 words"),
    ] {
        let (outcome, ratio) = measured("a INT", &format!("{start}{})", item.repeat(times)));
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(message) && ratio < 3.0, "{start}: {error}, {ratio}");
    }
}
