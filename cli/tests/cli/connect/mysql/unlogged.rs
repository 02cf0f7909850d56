//! Changes that the log does not have.

use deltabus_servers::Mariadb;

use super::shop::{EVENTS, Shop, assert_has};
use crate::fixture::wait_until;

#[test]
fn what_foreign_keys_cascade_reaches_a_table_and_is_refused_for_a_stream() {
    let shop = Shop::shared();
    shop.db(
        "CREATE TABLE firms (note TEXT, id INT PRIMARY KEY);
         CREATE TABLE desks (id INT PRIMARY KEY, firm INT, FOREIGN KEY (firm) REFERENCES firms (id) ON DELETE CASCADE);
         CREATE TABLE t (id INT PRIMARY KEY, desk INT, owner INT, boss INT,
           CONSTRAINT at_desk FOREIGN KEY (desk) REFERENCES desks (id) ON DELETE CASCADE,
           FOREIGN KEY (owner) REFERENCES firms (id) ON UPDATE CASCADE,
           FOREIGN KEY (boss) REFERENCES t (id) ON DELETE SET NULL);
         INSERT INTO firms VALUES ('', 1), ('', 2), ('', 3); INSERT INTO desks VALUES (1, 1), (2, 2);
         INSERT INTO t VALUES (1, 1, NULL, NULL), (2, 2, 3, NULL), (3, 2, NULL, 2)",
    );
    assert_has(
        &shop.refusal(&shop.source("events", "t", ", 'operation' = 'delete'")),
        "foreign key `at_desk`",
    );
    shop.create("inserts", "t", ", 'operation' = 'insert'");
    shop.create("t", "t", "");
    shop.catch_up();
    for (change, takes_snapshot) in [
        (
            "INSERT INTO firms VALUES ('', 9); UPDATE firms SET note = 'a'; UPDATE desks SET firm = 2 WHERE id = 2; INSERT INTO t (id) VALUES (4)",
            false,
        ),
        ("DELETE FROM firms WHERE id = 1", true),
        ("UPDATE firms SET id = 4 WHERE id = 3", true),
        ("DELETE FROM t WHERE id = 2", true),
        (
            "CREATE TABLE lands (id INT PRIMARY KEY); INSERT INTO lands VALUES (2), (4), (9);
          ALTER TABLE firms ADD FOREIGN KEY (id) REFERENCES lands (id) ON DELETE CASCADE",
            true,
        ),
        ("DELETE FROM lands WHERE id = 2", true),
    ] {
        shop.db(change);
        let output = shop.command("run bus --until-idle").env("RUST_LOG", "info").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.success(), log.contains("taking a snapshot")),
            (true, takes_snapshot),
            "{change}: {log}"
        );
        shop.assert_same("SELECT * FROM t ORDER BY id");
    }
    assert_eq!([shop.lines("SELECT id FROM t"), shop.lines("SELECT id FROM inserts")], [["4"]; 2]);
}

#[test]
fn a_stream_fails_at_a_later_cascade_a_dropped_partition_or_a_statement_with_a_trigger() {
    // A logged statement disturbs every source of its server.
    let shop = Shop::alone(&[]);
    shop.db(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE parent LIKE t; CREATE TABLE other LIKE t;
         INSERT INTO parent VALUES (1), (2); INSERT INTO t VALUES (1);
         CREATE TRIGGER copy AFTER INSERT ON other FOR EACH ROW INSERT INTO t VALUES (NEW.id);
         CREATE TABLE days (id INT PRIMARY KEY) PARTITION BY LIST (id) (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2));
         INSERT INTO days VALUES (1), (2)",
    );
    shop.create("t", "t", "");
    shop.create("days", "days", "");
    shop.catch_up();
    for (table, change, named) in [
        (
            "t",
            "SET binlog_format = STATEMENT; INSERT INTO other VALUES (2)",
            "binlog_format = 'ROW'",
        ),
        ("days", "ALTER TABLE days DROP PARTITION a", "a partition"),
        (
            "t",
            "ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE; DELETE FROM parent WHERE id = 1",
            "has cascaded",
        ),
    ] {
        shop.create("events", table, ", 'operation' = 'insert,delete'");
        shop.db(change);
        assert_has(&shop.failure("events"), named);
        shop.assert_same(&format!("SELECT id FROM {table} ORDER BY id"));
    }
}

#[test]
fn a_label_that_only_a_query_shows_is_right_in_a_table_and_refused_for_a_stream() {
    let shop = Shop::shared();
    shop.db("CREATE TABLE t (id INT PRIMARY KEY, mood ENUM('😀', 'calm'))");
    assert_has(&shop.refusal(&shop.source("events", "t", EVENTS)), "binlog_row_metadata");
    shop.create("ids (id)", "t", EVENTS);
    shop.create("t", "t", "");
    shop.catch_up();
    shop.db("INSERT INTO t VALUES (1, '😀'), (2, 'calm')");
    shop.catch_up();
    assert_eq!(shop.lines("SELECT mood FROM t ORDER BY id"), ["😀", "calm"]);
}

#[test]
fn a_replica_that_leaves_changes_out_of_its_log_is_refused_also_if_it_becomes_one_later() {
    let primary = Mariadb::start(&[]);
    let mut shop = Shop::alone(&["server_id=2", "log_slave_updates=OFF"]);
    let table = format!("{}.t", shop.database);
    shop.db("CREATE TABLE t (id INT PRIMARY KEY)");
    primary.sql(&format!(
        "CREATE DATABASE {}; CREATE TABLE {table} (id INT PRIMARY KEY); FLUSH BINARY LOGS",
        shop.database
    ));
    shop.create("t", "t", "");
    shop.create("events", "t", EVENTS);
    let _running = shop.start_running();
    shop.db("INSERT INTO t VALUES (1)");
    shop.wait_for("SELECT id FROM t", &["1"]);

    let file = primary.sql("SHOW BINARY LOGS").pop().unwrap();
    let follow = format!(
        "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'root', MASTER_LOG_FILE = '{}', MASTER_LOG_POS = 4",
        primary.port,
        file.split('|').next().unwrap()
    );
    let of_mysql =
        || follow.replace("CHANGE MASTER", "CHANGE REPLICATION SOURCE").replace("MASTER", "SOURCE");
    shop.db(&format!(
        "{}; START REPLICA",
        if Mariadb::is_mysql() { of_mysql() } else { follow.clone() }
    ));
    primary.sql(&format!("INSERT INTO {table} VALUES (2)"));
    wait_until(|| shop.db("SELECT COUNT(*) FROM t") == ["2"]);
    for source in ["t", "events"] {
        shop.wait_until_shown(source, "error", "set log_slave_updates = 'ON'");
    }
    assert_has(&shop.refusal(&shop.source("u", "t", "")), "log_slave_updates");

    let server = shop.server_mut();
    server.stop();
    server.settings.push("log_slave_updates=ON".into());
    server.resume();
    shop.wait_for("SELECT id FROM t ORDER BY id", &["1", "2"]);
    primary.sql(&format!("INSERT INTO {table} VALUES (3)"));
    shop.wait_for("SELECT id FROM t ORDER BY id", &["1", "2", "3"]);
    shop.wait_until_shown("events", "error", "lacks what was replicated");
}
