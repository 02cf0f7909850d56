//! Columns that are renamed, replaced or retyped.

use super::Capture;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 11, 12)";
const ROWS: &str = "SELECT * FROM t ORDER BY 1";

#[test]
fn a_renamed_column_goes_on_under_its_old_name() {
    let capture = Capture::new(TABLE);
    capture.create("t", "");
    capture.desk.sql(&capture.source("listed (id, a AS own)", "t", ""));
    capture.desk.sql(&capture.source("inserts", "t", "'operation' = 'insert'"));
    capture.desk.sql(&capture.source("polled", "t", "'mode' = 'polling', 'polling.column' = 'id'"));
    capture.change("ALTER TABLE t RENAME a TO first; INSERT INTO t VALUES (2, 21, 22)");
    // The bus meets these rows when their columns have had other names again.
    capture.server.sql("ALTER TABLE t RENAME first TO second; INSERT INTO t VALUES (3, 31, 32)");
    capture.change("ALTER TABLE t RENAME second TO third; INSERT INTO t VALUES (4, 41, 42)");
    for table in ["t", "polled"] {
        assert_eq!(
            capture.desk.lines(&format!("SELECT * FROM {table} ORDER BY id")),
            capture.server.sql(ROWS)
        );
    }
    assert_eq!(capture.desk.lines("SELECT own FROM listed ORDER BY id"), ["11", "21", "31", "41"]);

    capture.desk.sql("DROP SOURCE polled");
    capture.server.sql("ALTER TABLE t RENAME id TO k; ALTER TABLE t RENAME third TO z; INSERT INTO t VALUES (5, 51, 52)");
    capture.change("ALTER TABLE t DROP z, ADD c int; INSERT INTO t VALUES (6, 62, 63)");
    assert_eq!(
        capture.desk.lines("SELECT id, a, b, c FROM inserts"),
        ["2|21|22|", "3|31|32|", "4|41|42|", "5|51|52|", "6||62|63"]
    );
    assert_eq!(
        capture.desk.lines("SELECT * FROM t WHERE id > 4 ORDER BY id"),
        ["5||52|", "6||62|63"]
    );
}

#[test]
fn a_name_that_both_sides_have_means_the_same_column() {
    let capture = Capture::new(TABLE);
    capture.create("t", "");
    capture.desk.catch_up();
    let changes = [
        "ALTER TABLE t DROP b; ALTER TABLE t ADD b int DEFAULT 7",
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b",
        "ALTER TABLE t ADD next int DEFAULT 8; ALTER TABLE t DROP a; ALTER TABLE t RENAME next TO a",
        "ALTER TABLE t DROP a; ALTER TABLE t ADD a int",
    ];
    let query = "SELECT id, a, b FROM t";
    for change in changes {
        capture.change(change);
        capture.agrees(query);
    }
    let _run = capture.desk.start_running();
    for change in changes {
        capture.server.sql(change);
        capture.desk.wait_for(query, &capture.server.sql(query));
    }
}

#[test]
fn an_enums_renamed_label_reaches_the_rows_wherever_the_enum_is_nested() {
    let capture = Capture::new(
        "CREATE TYPE a AS ENUM ('x'); CREATE TYPE b AS ENUM ('x'); CREATE TYPE c AS ENUM ('x'); CREATE TYPE d AS ENUM ('x');
         CREATE DOMAIN over_c AS c; CREATE TYPE pair AS (n int, label d);
         CREATE TABLE t (id int PRIMARY KEY, plain a, many b[], under over_c, inside pair); INSERT INTO t VALUES (1, 'x', '{x}', 'x', '(1,x)')",
    );
    capture.create("t", "");
    capture.desk.catch_up();
    for name in ["a", "b", "c", "d"] {
        capture.change(&format!("ALTER TYPE {name} RENAME VALUE 'x' TO 'y'"));
        capture.agrees(ROWS);
    }
    capture.change("ALTER TYPE pair ADD ATTRIBUTE more int");
    capture.agrees(ROWS);
    capture.server.sql("ALTER TYPE a RENAME VALUE 'y' TO 'z'");
    capture.server.sql("INSERT INTO t VALUES (2, 'z')");
    capture.change("ALTER TYPE a RENAME VALUE 'z' TO 'y'");
    capture.agrees(ROWS);
}

#[test]
fn a_new_type_is_followed_only_while_the_values_stay_exact() {
    let capture = Capture::new(
        "CREATE DOMAIN lot AS int; CREATE DOMAIN round_lot AS lot; CREATE TABLE t (id int PRIMARY KEY, price real, size round_lot)",
    );
    capture.create("t", "");
    capture.desk.catch_up();
    capture.change("ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (1, 0.5, 100)");
    assert_eq!(capture.desk.lines("SELECT id, price, size + 1 FROM t"), ["1|0.5|101"]);
    capture.server.sql(
        "ALTER TABLE t ALTER price TYPE double precision; UPDATE t SET price = 0.123456789012",
    );
    capture.fails("the column price of t has become");
}
