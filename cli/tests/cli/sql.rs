//! `deltabus sql`: its input, its output and its exit status.

use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::fixture::{Desk, Process, SMALL};

const SCRIPT: &str = "\
-- A comment; not a statement.
CREATE OR REPLACE TABLE t (id INT, name STRING, price DECIMAL(6, 2), at TIMESTAMP);
INSERT INTO t VALUES (1, 'a;\té', 2.5, '2020-01-30 09:30:00'),
  (10, NULL, NULL, NULL);
SELECT * FROM t ORDER BY id";

#[test]
fn an_argument_a_file_and_standard_input_give_the_same_json() {
    let desk = Desk::new();
    let rows = [
        json!({"id": 1, "name": "a;\té", "price": "2.50", "at": "2020-01-30T09:30:00.000000000Z"}),
        json!({"id": 10, "name": null, "price": null, "at": null}),
    ];
    assert_eq!(desk.sql(SCRIPT), rows);
    fs::write(desk.path("a.sql"), format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"))).unwrap();
    assert_eq!(desk.json("sql bus -f a.sql"), rows);
    for arguments in ["sql bus --format json", "sql bus --format json -f -"] {
        let output = desk
            .command(arguments)
            .stdin(File::open(desk.path("a.sql")).unwrap())
            .output()
            .unwrap();
        assert_eq!(crate::fixture::parse(str::from_utf8(&output.stdout).unwrap()), rows);
        assert!(output.status.success() && output.stderr.is_empty());
    }
}

#[test]
fn a_table_lines_up_and_escapes_control_characters() {
    let desk = Desk::new();
    fs::write(desk.path("a.sql"), SCRIPT).unwrap();
    assert_eq!(
        desk.text("sql bus -f a.sql"),
        "id  name   price  at\n 1  a;\\té   2.50  2020-01-30T09:30:00.000000000Z\n10  NULL    NULL  NULL\n"
    );
}

#[test]
fn a_script_stops_at_its_first_error_and_keeps_what_it_committed() {
    let desk = Desk::new();
    let opening = "CREATE OR REPLACE TABLE t (n INT);\nINSERT INTO t VALUES (1);\n";
    for (rest, message) in [
        (
            &b"INSERT INTO t VALUES (x); DELETE FROM t"[..],
            "a.sql: line 3, column 23: there is no column x",
        ),
        (
            b"BEGIN; DELETE FROM t; SELECT 1 / 0; COMMIT",
            "a.sql: line 3, column 23: division by zero",
        ),
        (b"BEGIN; DELETE FROM t", "ended inside a transaction"),
        (b"DELETE FROM t -- \xff", "a.sql: byte 78 is not UTF-8"),
    ] {
        fs::write(desk.path("a.sql"), [opening.as_bytes(), rest].concat()).unwrap();
        let error = desk.error("sql bus -f a.sql", 1);
        assert!(error.contains(message) && error.lines().count() == 1, "{error}");
        assert_eq!(desk.sql("SELECT n FROM t"), [json!({"n": 1})]);
    }
}

#[test]
fn a_missing_file_is_a_failure_and_two_inputs_a_usage_error() {
    let desk = Desk::new();
    assert!(desk.error("sql bus -f a.sql", 1).contains("cannot open a.sql"));
    assert!(desk.error("sql bus -f a.sql -c COMMIT", 2).contains("cannot be used with"));
}

#[test]
fn reading_creates_no_bus() {
    let desk = Desk::new();
    assert_eq!(desk.sql("SHOW TABLES; SELECT 1 AS one"), [json!({"one": 1})]);
    for text in ["SELECT * FROM t", "CREATE TABLE ("] {
        assert_eq!(desk.sql_command(text).output().unwrap().status.code(), Some(1));
    }
    assert!(!desk.path("bus").exists());
}

#[test]
fn a_feeds_tables_can_be_queried_and_not_written() {
    let desk = Desk::new();
    desk.text(&format!("feed bus {SMALL}"));
    let best = "SELECT symbol, max(price) AS best, sum(size) AS size FROM orders
        JOIN instruments USING (instrument) GROUP BY symbol; SELECT size FROM trades";
    assert_eq!(
        desk.sql(best),
        [json!({"symbol": "ABC", "best": "10", "size": "115"}), json!({"size": "40"})]
    );
    for table in ["orders", "levels", "instruments", "trades"] {
        let columns = desk.sql(&format!("DESC {table}"));
        assert!(columns.iter().all(|column| column["column"] != "_reserved"), "{table}");
    }
    let output = desk.sql_command("DELETE FROM orders").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("the writer of partition feed-0"));
}

#[test]
fn a_reader_that_stalls_blocks_no_writer_and_one_that_leaves_ends_the_command_quietly() {
    let desk = Desk::new();
    let mut command = desk.sql_command(
        "CREATE TABLE t AS VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
         SELECT * FROM t, t a, t b, t c, t d",
    );
    command.stdout(Stdio::piped()).stderr(File::create(desk.path("err")).unwrap());
    let mut process = Process(command.spawn().unwrap());
    let mut output = process.0.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    Process(desk.sql_command("DELETE FROM t").spawn().unwrap()).succeeds();
    drop(output);
    process.succeeds();
    assert_eq!(desk.read("err"), "");
}

#[test]
fn statements_may_be_saved_as_utf_16() {
    let desk = Desk::new();
    let rows = desk.sql(SCRIPT);
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"));
        fs::write(desk.path("a.sql"), text.encode_utf16().flat_map(order).collect::<Vec<_>>())
            .unwrap();
        assert_eq!(desk.json("sql bus -f a.sql"), rows);
        let mut piped = desk.command("sql bus --format json");
        let output = piped.stdin(File::open(desk.path("a.sql")).unwrap()).output().unwrap();
        assert_eq!(crate::fixture::parse(str::from_utf8(&output.stdout).unwrap()), rows);
    }
}

#[test]
fn csv_is_written_as_export_writes_it_and_loads_back_equal() {
    let desk = Desk::new();
    let columns = "(id INT PRIMARY KEY, note STRING, price DECIMAL(6, 3), x DOUBLE, at TIMESTAMP, \
        day DATE, ok BOOLEAN, raw BINARY, sizes ARRAY<DECIMAL>, pair STRUCT<a STRING, b BINARY>, wait INTERVAL)";
    desk.sql(&format!(
        "CREATE TABLE t {columns}; CREATE TABLE u {columns};
         INSERT INTO t VALUES (1, '=1+1', 1.25, 1e-7, '2020-01-30 09:30:00.5', '2020-01-30', true, X'0010', [1.5, NULL], ('\"', X'ff'), '-26 hours');
         INSERT INTO t (id, note, x, raw) VALUES (2, '', 'NaN', X''), (3, NULL, '-inf', NULL), (4, ' a,\"b\"\r\n', NULL, NULL), (5, '''007', NULL, NULL)"
    ));
    fs::write(desk.path("a.sql"), "SELECT * FROM t").unwrap();
    let csv = desk.text("sql bus -f a.sql --format csv");
    assert_eq!(csv, desk.text("export bus t -"));
    assert!(
        csv.contains("\n1,\"'=1+1\",1.250,1e-7,2020-01-30T09:30:00.500000000Z,2020-01-30,true,"),
        "{csv}"
    );
    assert!(desk.text("sql bus -f a.sql --format csv --raw-text").contains("\n1,\"=1+1\","));
    fs::write(desk.path("t.csv"), csv).unwrap();
    assert_eq!(desk.sql("COPY u FROM 't.csv'; SELECT * FROM u"), desk.sql("SELECT * FROM t"));
}
