//! Sessions on one bus.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use deltabus::{Bus, Config, ReaderOptions, WriterState};
use deltabus_sql::Session;

use crate::fixture::Fixture;

#[test]
fn sessions_take_turns_and_lose_no_update() {
    let mut fixture = Fixture::new();
    fixture.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (0)");
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut session = Session::new(&fixture.bus);
                (0..20).for_each(|_| _ = session.execute("UPDATE t SET n = n + 1").unwrap());
            });
        }
    });
    assert_eq!(fixture.run("SELECT n FROM t"), ["60"]);
}

#[test]
fn only_a_transaction_that_has_written_holds_the_partition() {
    let mut fixture = Fixture::new();
    for (text, is_held) in [
        ("CREATE TABLE t (n INT)", false),
        ("BEGIN; SELECT * FROM t", false),
        ("INSERT INTO t VALUES (1)", true),
        ("COMMIT", false),
        ("INSERT INTO t VALUES (2); BEGIN; SELECT * FROM t", false),
        ("INSERT INTO t VALUES (3)", true),
    ] {
        fixture.run(text);
        assert_eq!(
            fixture.bus.status("sql").unwrap().writer == WriterState::Live,
            is_held,
            "{text}"
        );
    }
}

#[test]
fn dropping_a_session_rolls_back_its_transaction() {
    let mut fixture = Fixture::new();
    let text = "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)";
    Session::new(&fixture.bus).execute(text).unwrap();
    assert_eq!(fixture.run("INSERT INTO t VALUES (3); SELECT sum(n) FROM t"), ["4"]);
}

#[test]
fn reading_creates_no_partition() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.run("BEGIN; SHOW TABLES; SHOW APPLICATIONS; COMMIT; SELECT 1"), ["1"]);
    assert!(fixture.bus.partitions().unwrap().is_empty());
}

#[test]
fn a_memory_only_bus_refuses_writes() {
    let folder = tempfile::tempdir().unwrap();
    let bus = Bus::open_with(folder.path(), &Config::default().memory_only()).unwrap();
    let error = Session::new(&bus).execute("CREATE TABLE t (n INT)").unwrap_err();
    assert!(error.to_string().contains("memory-only"), "{error}");
}

#[test]
fn result_columns_keep_their_case_and_all_differ() {
    let outcome =
        Fixture::new().session.execute("SELECT a, a, A AS a_2, a, 1 + 1 FROM (SELECT 1 AS A)");
    let names: Vec<_> =
        outcome.unwrap().columns().iter().map(|column| column.name().to_owned()).collect();
    assert_eq!(names, ["A", "A_2", "a_2", "A_3", "1 + 1"]);
}

#[test]
fn a_query_that_is_interrupted_part_way_changes_nothing() {
    const ROWS: &str = "SELECT count(*) FROM t";
    let mut fixture = Fixture::new();
    fixture.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    (0..13).for_each(|_| _ = fixture.run("INSERT INTO t SELECT n FROM t"));
    let asked = AtomicUsize::new(0);
    // Relaxed: one thread counts.
    let mut session = Session::new(&fixture.bus).with_interrupt(move || {
        match asked.fetch_add(1, Ordering::Relaxed) {
            3 => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    });
    assert!(session.execute("INSERT INTO t SELECT n FROM t").is_err());
    assert_eq!(session.execute(ROWS).unwrap().rows(), [[8192.into()]]);
    session.execute("INSERT INTO t SELECT n FROM t").unwrap();
    assert_eq!(fixture.run(ROWS), ["16384"]);
}

#[test]
fn a_commit_that_a_gating_reader_holds_up_can_be_interrupted() {
    let mut fixture = Fixture::new();
    fixture.run("CREATE TABLE t (note STRING)");
    let bus = fixture.bus.clone();
    let mut session = Session::new(&fixture.bus).with_interrupt(move || {
        let is_held_up = bus.status("sql").unwrap().readers.iter().any(|reader| reader.stalled);
        if is_held_up { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    // Each row takes more than half of the ring.
    let insert = format!("INSERT INTO t VALUES ('{}')", "x".repeat(150_000));
    session.execute(&format!("BEGIN; {insert}")).unwrap();
    let mut gate = fixture.bus.replica_with("sql", &ReaderOptions::default().gating()).unwrap();
    while gate.poll(|_| {}).unwrap() > 0 {}
    let error = session.execute(&format!("COMMIT; {insert}")).unwrap_err();
    assert!(error.to_string().contains("stopped on request"), "{error}");
    assert_eq!(fixture.run("SELECT count(*) FROM t"), ["1"]);
}
