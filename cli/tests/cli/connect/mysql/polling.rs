use std::io::Write;

use super::shop::{Shop, assert_has};
use crate::fixture::wait_until;

const NEVER_IN_FULL: &str = ", 'polling.full.interval' = 1e9, 'polling.overlap' = 0";

fn polling(column: &str) -> String {
    format!(", 'mode' = 'polling', 'polling.interval' = '0.05', 'polling.column' = '{column}'")
}

#[test]
fn rows_that_share_a_timestamp_are_each_polled_once_also_across_a_restart() {
    let shop = Shop::shared();
    shop.db("CREATE TABLE t (id INT PRIMARY KEY, n INT, at TIMESTAMP(3) NULL)");
    let insert =
        |id: u32| shop.db(&format!("INSERT INTO t VALUES ({id}, 0, '2024-01-01 10:00:00.123')"));
    insert(5);
    shop.create("t", "t", &(polling("at") + NEVER_IN_FULL));
    let running = shop.start_running();
    shop.wait_for("SELECT id FROM t", &["5"]);
    insert(3);
    shop.wait_for("SELECT id FROM t ORDER BY id", &["3", "5"]);
    drop(running);
    insert(1);
    shop.catch_up();
    shop.db("UPDATE t SET n = 1, at = '2024-01-01 10:00:00.124' WHERE id = 5");
    shop.catch_up();
    let deltas = shop.json("tail bus t --from start");
    assert_eq!(Vec::from_iter(deltas.iter().map(|delta| &delta["new"]["id"])), [5, 3, 1, 5]);
    assert_has(&shop.shown("t", "position"), "2024-01-01 04:30:00.124");
    assert_has(&shop.shown("t", "polls"), "1 rows");
}

#[test]
fn numbers_text_and_labels_are_polled_from_exactly_their_last_value() {
    let shop = Shop::shared();
    shop.db(
        "CREATE TABLE t (id INT PRIMARY KEY, big BIGINT UNSIGNED, wide DECIMAL(38, 0), code VARCHAR(9), label ENUM('c', 'b', 'a'), n INT);
         INSERT INTO t VALUES (1, 18446744073709551613, 90000000000000000000000000000000000001, 'S001', 'a', 0),
                              (2, 18446744073709551614, 90000000000000000000000000000000000002, 'S002', 'b', 0)",
    );
    let columns = ["big", "wide", "code", "label"];
    columns.iter().for_each(|column| {
        shop.create(&format!("by_{column}"), "t", &(polling(column) + NEVER_IN_FULL));
    });
    shop.catch_up();
    shop.db(
        "UPDATE t SET n = 1 WHERE id = 1;
         INSERT INTO t VALUES (3, 18446744073709551615, 90000000000000000000000000000000000003, 'S003', 'c', 0)",
    );
    shop.catch_up();
    for column in columns {
        assert_eq!(
            shop.lines(&format!("SELECT id, n FROM by_{column} ORDER BY id")),
            ["1|0", "2|0", "3|0"],
            "{column}"
        );
    }
}

#[test]
fn a_missing_number_holds_up_later_rows_until_it_comes_or_its_time_is_over() {
    let shop = Shop::shared();
    shop.db("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let waiting = polling("id") + ", 'wait.on.missed.record' = 'true'";
    shop.create("patient", "t", &waiting);
    shop.create("hasty", "t", &(waiting + ", 'missed.record.waiting.timeout' = '1'"));
    shop.catch_up();
    shop.db("INSERT INTO t VALUES (3)");
    let _running = shop.start_running();
    shop.wait_for("SELECT id FROM hasty ORDER BY id", &["1", "3"]);
    assert_eq!(shop.lines("SELECT id FROM patient"), ["1"]);
    shop.db("INSERT INTO t VALUES (2)");
    shop.wait_for("SELECT id FROM patient ORDER BY id", &["1", "2", "3"]);
}

#[test]
fn a_row_of_a_large_table_is_found_however_late_it_commits() {
    let shop = Shop::shared();
    let rows: Vec<_> = (1..=1_500).map(|id| format!("({id})")).collect();
    shop.db(&format!(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY); INSERT INTO t VALUES {}",
        rows.join(",")
    ));
    let mut slow = shop.start_client("BEGIN; INSERT INTO t VALUES (NULL)");
    let dirty = "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT COUNT(*) FROM t";
    wait_until(|| shop.db(dirty) == ["1501"]);
    shop.db("INSERT INTO t VALUES (NULL)");
    shop.create("t", "t", &polling("id"));
    let _running = shop.start_running();
    shop.wait_for("SELECT count(*), max(id) FROM t", &["1501|1502"]);
    writeln!(slow.0.stdin.as_mut().unwrap(), "COMMIT;").unwrap();
    shop.wait_for("SELECT count(*) FROM t", &["1502"]);
}

#[test]
fn a_full_read_finds_what_the_polling_column_does_not_show() {
    let shop = Shop::shared();
    shop.db(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, at DATETIME); CREATE VIEW keyless AS SELECT * FROM t;
         INSERT INTO t VALUES (1, 0, '2024-01-01'), (2, 0, '2024-01-02'), (3, 0, '2024-01-03')",
    );
    shop.create("kept", "t", &(polling("at") + ", 'polling.deletes' = false"));
    shop.create("t", "t", &polling("at"));
    shop.create("keyless", "keyless", &polling("at"));
    shop.catch_up();
    shop.db(
        "UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 0, NULL), (5, 0, '2020-01-01');
         ALTER TABLE t ADD more INT DEFAULT 7",
    );
    shop.catch_up();
    shop.assert_same("SELECT id, n, more FROM t ORDER BY id");
    shop.assert_same("SELECT id, n FROM keyless ORDER BY id");
    assert_eq!(
        shop.lines("SELECT id, n FROM kept ORDER BY id"),
        ["1|1", "2|0", "3|0", "4|0", "5|0"]
    );
}
