use super::shop::{EVENTS, Shop, assert_has};

const ALL: &str = "SELECT * FROM t ORDER BY 1, 2";

#[test]
fn a_transaction_is_one_block_and_key_changes_and_truncates_are_seen() {
    let shop = Shop::shared();
    shop.db("CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, 1), (2, 2)");
    shop.create("t", "t", "");
    shop.catch_up();
    shop.db(
        "BEGIN; INSERT INTO t VALUES (3, 3); INSERT INTO u VALUES (9, 9); UPDATE t SET n = 5 WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT;
         BEGIN; INSERT INTO t VALUES (8, 8); ROLLBACK; TRUNCATE u; ALTER TABLE u ADD t INT;
         UPDATE t SET id = 4 WHERE id = 3; TRUNCATE t; INSERT INTO t VALUES (6, 6)",
    );
    shop.catch_up();
    let deltas = shop.json("tail bus t --from start");
    let blocks = deltas.chunk_by(|a, b| a["block"] == b["block"]).map(|block| {
        let delta =
            |delta: &serde_json::Value| format!("{}>{}", delta["old"]["id"], delta["new"]["id"]);
        block.iter().map(delta).collect::<Vec<_>>().join(" ").replace("null", "")
    });
    assert_eq!(blocks.collect::<Vec<_>>(), [">1 >2", ">3 1>1 2>", "3> >4", ">", ">6"]);
    shop.assert_same(ALL);
}

#[test]
fn a_table_without_a_key_keeps_its_duplicate_rows() {
    let shop = Shop::shared();
    shop.db("CREATE TABLE t (a INT, b TEXT); INSERT INTO t VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, NULL), (2, NULL)");
    shop.create("t", "t", "");
    for change in [
        "DO 1",
        "DELETE FROM t WHERE a = 1 LIMIT 1; UPDATE t SET b = 'y' WHERE a = 2 LIMIT 1; INSERT INTO t VALUES (2, 'y')",
        "ALTER TABLE t FORCE; DELETE FROM t WHERE b = 'y' LIMIT 1",
    ] {
        shop.db(change);
        shop.catch_up();
        shop.assert_same("SELECT a, COALESCE(b, '-') AS b FROM t ORDER BY 1, 2");
    }
}

#[test]
fn some_operations_make_a_stream_with_before_columns_and_a_list_renames() {
    let shop = Shop::shared();
    shop.db("CREATE TABLE t (id INT PRIMARY KEY, name TEXT, other INT); INSERT INTO t VALUES (1, 'old', 0)");
    shop.create("inserts", "t", ", 'operation' = 'INSERT'");
    shop.create("changes (id, NAME AS owner)", "t", ", 'operation' = 'Update, delete'");
    shop.sql(
        &shop.source("owners (name AS owner, id)", "t", "").replace("mysql://", "jdbc:mysql://"),
    );
    shop.db("INSERT INTO t VALUES (2, 'a', 0); UPDATE t SET name = 'b' WHERE id = 2; DELETE FROM t WHERE id = 1");
    shop.catch_up();
    assert_eq!(shop.lines("SELECT operation, id, name, before_id FROM inserts"), ["insert|2|a|"]);
    assert_eq!(
        shop.lines("SELECT operation, id, before_id, owner, before_owner FROM changes"),
        ["update|2|2|b|a", "delete||1||old"]
    );
    assert_eq!(shop.sql("SELECT * FROM owners"), [serde_json::json!({"owner": "b", "id": 2})]);
}

#[test]
fn names_and_values_with_quotes_stay_data() {
    let shop = Shop::shared();
    let table = "`a``b'; DROP TABLE kept; -- ?`";
    let column = "`c``d'?`";
    shop.db(&format!(
        "CREATE TABLE kept (a INT); CREATE TABLE {table} ({column} VARCHAR(50) PRIMARY KEY); INSERT INTO {table} VALUES ('a'' OR 1 -- \\\\')"
    ));
    let named = format!("{}.{}", shop.database, table.replace('\'', "''"));
    shop.create("heard", &named, "");
    shop.create("polled", &named, ", 'mode' = 'polling', 'polling.column' = 'c`d''?'");
    shop.catch_up();
    shop.db(&format!("TRUNCATE {table}; INSERT INTO {table} VALUES ('b`\"')"));
    shop.catch_up();
    assert_eq!(shop.lines("SELECT * FROM heard"), ["b`\""]);
    assert_eq!(shop.lines("SELECT * FROM polled ORDER BY 1"), ["b`\""]);
    assert_eq!(shop.db("SELECT COUNT(*) FROM kept"), ["0"]);
}

#[test]
fn what_sessions_log_in_their_own_ways_is_followed_or_named() {
    // MySQL's GTIDs forbid a transaction that also changes a table without transactions.
    let shop = Shop::alone(&["loose_gtid_mode=OFF", "loose_enforce_gtid_consistency=OFF"]);
    shop.db("CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE TABLE u LIKE t; CREATE TABLE plain (a INT) ENGINE = MyISAM");
    shop.create("t", "t", "");
    shop.create("events", "t", EVENTS);
    shop.catch_up();
    // A table without transactions makes the log keep the rows that are rolled back.
    shop.db(
        "BEGIN; INSERT INTO t VALUES (1, 1); SAVEPOINT a; INSERT INTO t VALUES (2, 2); SAVEPOINT b; INSERT INTO t VALUES (3, 3);
         INSERT INTO plain VALUES (1); ROLLBACK TO B; INSERT INTO t VALUES (4, 4); COMMIT;
         BEGIN; SAVEPOINT a; INSERT INTO t VALUES (5, 5); INSERT INTO plain VALUES (1); ROLLBACK TO a; COMMIT;
         XA START 'x'; INSERT INTO u VALUES (9, 9); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
         XA START 'y'; INSERT INTO t VALUES (6, 6); XA END 'y'; XA COMMIT 'y' ONE PHASE",
    );
    shop.catch_up();
    assert_eq!(shop.lines("SELECT id FROM events"), ["1", "2", "4", "6"]);
    shop.assert_same(ALL);
    shop.sql("DROP SOURCE events");

    let compressed = if deltabus_servers::Mariadb::is_mysql() {
        (
            "SET binlog_transaction_compression = ON; INSERT INTO t SELECT id + 100, 0 FROM t",
            "binlog_transaction_compression",
        )
    } else {
        (
            "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; UPDATE t SET n = 9; SET GLOBAL log_bin_compress = OFF",
            "log_bin_compress",
        )
    };
    for (change, named) in [
        ("SET binlog_format = STATEMENT; UPDATE t SET n = n + 1", "binlog_format = 'ROW'"),
        ("SET binlog_row_image = MINIMAL; UPDATE t SET n = n + 1", "binlog_row_image = 'FULL'"),
        (
            "XA START 'y'; UPDATE t SET n = 0; XA END 'y'; XA PREPARE 'y'; XA COMMIT 'y';
             XA START 'z'; DELETE FROM t; XA END 'z'; XA PREPARE 'z'; XA ROLLBACK 'z'",
            "XA transaction",
        ),
        compressed,
    ] {
        shop.create("events", "t", EVENTS);
        shop.db(change);
        assert_has(&shop.failure("events"), named);
        shop.assert_same(ALL);
    }
}
