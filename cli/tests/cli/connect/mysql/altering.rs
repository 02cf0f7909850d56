use super::shop::{EVENTS, Shop, assert_has};

const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (0, 1, 2)";
const COLUMNS: &str = "id, a, b, middle";

/// All are integers, so that nothing but its name tells one column from another.
const STEPS: [&str; 4] = [
    "INSERT INTO t VALUES (1, 11, 12); ALTER TABLE t ADD middle INT DEFAULT 7 AFTER a; INSERT INTO t VALUES (2, 21, 23, 22)",
    "ALTER TABLE t MODIFY b INT AFTER id; INSERT INTO t VALUES (3, 32, 31, 33); ALTER TABLE t ADD INDEX (b)",
    "ALTER TABLE t DROP a; INSERT INTO t VALUES (4, 42, 43)",
    "ALTER TABLE t RENAME COLUMN b TO c; INSERT INTO t VALUES (5, 54, 53)",
];
const EVENTS_SEEN: [&str; 5] = ["1|11|12|", "2|21|22|23", "3|31|32|33", "4||42|43", "5||54|53"];

fn start(shop: &Shop) {
    shop.db(TABLE);
    shop.create("t", "t", "");
    shop.create("events", "t", EVENTS);
    shop.catch_up();
}

fn check(shop: &Shop) {
    assert_eq!(shop.lines(&format!("SELECT {COLUMNS} FROM events")), EVENTS_SEEN);
    assert_eq!(
        shop.lines("SELECT id, middle, b FROM t ORDER BY id"),
        shop.db("SELECT id, middle, c FROM t ORDER BY id")
    );
    assert_has(&shop.refusal("SELECT c FROM t"), "c");
    assert_eq!(shop.lines("SELECT id FROM t WHERE a IS NOT NULL"), [""; 0]);
}

#[test]
fn columns_keep_their_names_around_alters_while_it_runs() {
    let shop = Shop::shared();
    start(&shop);
    let _running = shop.start_running();
    for (step, last) in STEPS.iter().zip(2..) {
        shop.db(step);
        for source in ["t", "events"] {
            shop.wait_for(&format!("SELECT MAX(id) FROM {source}"), &[last.to_string()]);
        }
    }
    check(&shop);
}

#[test]
fn columns_keep_their_names_around_one_alter_at_a_time_while_it_is_stopped() {
    let shop = Shop::shared();
    start(&shop);
    for step in STEPS {
        shop.db(step);
        shop.catch_up();
    }
    check(&shop);
}

#[test]
fn rows_between_two_alters_are_read_by_the_logs_names_or_else_fail_a_stream() {
    let bare = Shop::alone(&[]);
    start(&bare);
    assert_has(&bare.warnings(&bare.source("more", "t", EVENTS)), "binlog_row_metadata");
    bare.sql("DROP SOURCE more");
    bare.db(&STEPS[..2].join(";"));
    bare.error("run bus --until-idle", 1);
    assert_eq!(bare.lines("SELECT id, a, b FROM events"), ["1|11|12"]);
    assert_has(&bare.shown("events", "error"), "binlog_row_metadata = 'FULL'");
    bare.assert_same("SELECT id, a, b, middle FROM t ORDER BY id");

    bare.db("SET GLOBAL binlog_row_metadata = FULL");
    let full = bare.neighbour();
    start(&full);
    full.db(&STEPS.join(";"));
    full.catch_up();
    check(&full);
}

#[test]
fn a_table_that_is_swapped_made_anew_or_altered_off_the_log_is_copied_again() {
    let shop = Shop::shared();
    start(&shop);
    for change in [
        "CREATE TABLE new (b INT, a INT, id INT PRIMARY KEY); INSERT INTO new VALUES (2, 1, 5); RENAME TABLE t TO old, new TO t;
         INSERT INTO t VALUES (4, 3, 6)",
        "DROP TABLE t; CREATE TABLE t LIKE old; INSERT INTO t VALUES (7, 5, 6)",
        "SET sql_log_bin = 0; ALTER TABLE t ADD first INT FIRST; SET sql_log_bin = 1; INSERT INTO t VALUES (0, 8, 7, 8)",
    ] {
        shop.db(change);
        shop.catch_up();
        shop.assert_same("SELECT id, a, b FROM t ORDER BY id");
    }
    assert_eq!(shop.lines("SELECT id, a, b FROM events"), ["6|3|4", "7|5|6", "8|7|8"]);
    shop.db("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (a)");
    assert_has(&shop.failure("t"), "the key of t has changed");
}

#[test]
fn a_column_that_is_renamed_twice_feeds_the_one_that_it_fed() {
    let shop = Shop::shared();
    start(&shop);
    shop.create("listed (id, a AS amount)", "t", "");
    shop.catch_up();
    shop.db("ALTER TABLE t CHANGE id k INT, CHANGE a x INT; ALTER TABLE t RENAME COLUMN x TO y; INSERT INTO t VALUES (1, 3, 4)");
    shop.catch_up();
    shop.db("UPDATE t SET y = 5 WHERE k = 1");
    shop.catch_up();
    assert_eq!(shop.lines("SELECT * FROM t ORDER BY id"), ["0|1|2", "1|5|4"]);
    assert_eq!(shop.lines("SELECT amount FROM listed ORDER BY id"), ["1", "5"]);
    assert_eq!(shop.lines("SELECT id, a FROM events"), ["1|3", "1|5"]);
}
