use std::collections::BTreeSet;

use rustix::process::Signal;

use super::shop::{EVENTS, Shop, assert_has};
use crate::fixture::{Process, wait_until};

/// Each transaction moves money between accounts, and enters that in the ledger.
const BANK: &str = "
    CREATE TABLE accounts (id INT PRIMARY KEY, balance INT);
    CREATE TABLE ledger (id INT AUTO_INCREMENT PRIMARY KEY, amount INT);
    CREATE TABLE digits (d INT);
    INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
    INSERT INTO accounts SELECT a.d * 1000 + b.d * 100 + c.d * 10 + e.d, 0 FROM digits a, digits b, digits c, digits e;
DELIMITER //
    CREATE PROCEDURE trade() LOOP
        SET @a = FLOOR(RAND() * 5000), @b = 5000 + FLOOR(RAND() * 5000), @amount = 1 + FLOOR(RAND() * 100);
        START TRANSACTION;
        UPDATE accounts SET balance = balance - @amount WHERE id = @a;
        INSERT INTO ledger (amount) VALUES (@amount);
        UPDATE accounts SET balance = balance + @amount WHERE id = @b;
        COMMIT;
        DO SLEEP(0.002);
    END LOOP//";

fn start_trading(shop: &Shop) -> [Process; 2] {
    [(); 2].map(|()| shop.start_client("CALL trade()"))
}

fn wait_for_more_entries(shop: &Shop) {
    let count = |lines: Vec<String>| lines[0].parse::<u32>().unwrap();
    let now = count(shop.db("SELECT COUNT(*) FROM ledger"));
    wait_until(|| count(shop.lines("SELECT COUNT(*) FROM entries")) > now + 20);
}

#[test]
fn kills_restarts_crashes_and_rotations_under_load_lose_and_repeat_nothing() {
    let mut shop = Shop::alone(&["max_binlog_size=65536"]);
    shop.db(BANK);
    shop.create("entries", "ledger", EVENTS);
    let mut traders = start_trading(&shop);
    shop.sql(&shop.source_of("bank", "accounts, ledger", ""));
    let mut running = shop.start_running();
    for round in 0..8 {
        wait_for_more_entries(&shop);
        match round {
            2 | 5 => {
                if round == 2 {
                    shop.server_mut().stop();
                } else {
                    shop.server_mut().crash();
                }
                shop.wait_until_shown("entries", "state", "retrying");
                shop.server_mut().resume();
                traders = start_trading(&shop);
            }
            3 => _ = shop.db("SET GLOBAL binlog_checksum = NONE"),
            _ => {
                drop(running);
                running = shop.start_running();
            }
        }
    }
    wait_for_more_entries(&shop);
    // A procedure outlives its client.
    drop((traders, running));
    shop.server_mut().crash();
    shop.server_mut().resume();
    shop.catch_up();
    shop.assert_same("SELECT * FROM accounts ORDER BY id");
    shop.assert_same("SELECT * FROM ledger ORDER BY id");
    let entries = shop.db("SELECT * FROM ledger ORDER BY id");
    assert_eq!(shop.lines("SELECT id, amount FROM entries ORDER BY id"), entries);

    // Money is never on its way at the end of a block, and after the snapshot each has one transaction.
    let deltas = shop.json("tail bus accounts --from start");
    let first = deltas[0]["block"].as_u64();
    let balance = |row: &serde_json::Value| row["balance"].as_i64().unwrap_or(0);
    for (index, block) in deltas.chunk_by(|a, b| a["block"] == b["block"]).enumerate() {
        assert_eq!(
            block.iter().map(|delta| balance(&delta["new"]) - balance(&delta["old"])).sum::<i64>(),
            0
        );
        assert_eq!(block.len(), if index == 0 { 10_000 } else { 2 });
    }
    let blocks = |deltas: &[serde_json::Value]| {
        BTreeSet::from_iter(
            deltas.iter().map(|delta| delta["block"].as_u64()).filter(|block| *block > first),
        )
    };
    assert_eq!(blocks(&deltas), blocks(&shop.json("tail bus ledger --from start")));
}

#[test]
fn a_log_that_is_purged_or_begun_anew_has_a_table_copied_and_fails_a_stream() {
    let shop = Shop::alone(&[]);
    shop.db("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    shop.create("t", "t", "");
    shop.create("events", "t", EVENTS);
    let last_file =
        || shop.db("SHOW BINARY LOGS").pop().unwrap().split('|').next().unwrap().to_owned();
    let purge = || {
        // The server keeps a file until its transactions are safe and no replica reads it.
        wait_until(|| {
            shop.db(&format!("PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS", last_file())).len() == 1
        });
    };
    // An idle source moves on with the log, so it needs no old files.
    shop.db("FLUSH BINARY LOGS; FLUSH BINARY LOGS");
    shop.catch_up();
    purge();
    shop.db("INSERT INTO t VALUES (3)");
    shop.catch_up();
    assert_eq!(shop.lines("SELECT id FROM events"), ["3"]);

    shop.db("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4); FLUSH BINARY LOGS");
    purge();
    assert_has(&shop.failure("events"), "binlog_expire_logs_seconds");
    shop.assert_same("SELECT id FROM t ORDER BY id");

    let version = shop.db("SELECT VERSION()").remove(0);
    let is_older = version.contains("MariaDB") || version.starts_with("8.0");
    let reset = if is_older { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
    let reset = || {
        wait_until(|| shop.server.client().args(["-e", reset]).output().unwrap().status.success());
    };
    reset();
    let begun = shop.db("SELECT UNIX_TIMESTAMP()");
    shop.create("events", "t", EVENTS);
    shop.db("INSERT INTO t VALUES (5)");
    shop.catch_up();
    // The new file has the old one's name, and grows past the place that the sources have.
    wait_until(|| shop.db("SELECT UNIX_TIMESTAMP()") != begun);
    reset();
    shop.db("INSERT INTO t VALUES (6); INSERT INTO t VALUES (7); INSERT INTO t VALUES (8)");
    assert_has(&shop.failure("events"), "is gone");
    shop.assert_same("SELECT id FROM t ORDER BY id");
}

#[test]
fn a_stop_does_not_wait_for_a_server_that_does_not_answer() {
    let shop = Shop::alone(&[]);
    // Reading it takes an hour.
    shop.db("CREATE TABLE t (id INT PRIMARY KEY); CREATE VIEW slow AS SELECT id, SLEEP(3600) AS slept FROM t");
    shop.create("t", "t", "");
    shop.create("slow", "slow", ", 'mode' = 'polling', 'polling.column' = 'id'");
    shop.db("INSERT INTO t VALUES (1)");
    let running = shop.start_running();
    shop.wait_for("SELECT id FROM t", &["1"]);
    let sleepers = format!(
        "SELECT id FROM information_schema.processlist WHERE state = 'User sleep' AND info LIKE '%`{}`.%'",
        shop.database
    );
    wait_until(|| shop.db(&sleepers).len() == 1);
    shop.sql("STOP SOURCE slow");
    running.signal(Signal::TERM);
    running.succeeds();
    assert_eq!(shop.shown("slow", "error"), "null");
}
