use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use deltabus::Bus;
use rustix::process::Signal;

use super::Capture;
use crate::fixture::{Process, wait_until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2); CREATE TABLE busy (filler text)";

/// What each update has added to the branch.
const STEPS: &str = "SELECT new->bbalance - old->bbalance FROM _SB_delta_pgbench_branches WHERE operation = 'update'";

#[test]
fn after_pgbench_with_kills_and_restarts_the_tables_equal_the_databases() {
    let mut capture = Capture::new("SELECT");
    assert!(capture.server.client("pgbench").arg("-iq").output().unwrap().status.success());
    capture.server.sql("DELETE FROM pgbench_accounts WHERE aid % 5 > 0; ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    ["accounts", "branches", "tellers", "history"]
        .iter()
        .for_each(|table| capture.create(&format!("pgbench_{table}"), ""));
    capture.desk.sql(&capture.source("inserts", "pgbench_history", "'operation' = 'insert'"));
    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..4 {
        let load = capture
            .server
            .client("pgbench")
            .args(["-n", "-c2", "-T600", "-R400"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let _load = Process(load.unwrap());
        for _ in 0..4 {
            let _killed = capture.desk.start_running();
            sleep(Duration::from_millis(random.u64(20..700)));
        }
        let _run = capture.desk.start_running();
        let before = capture.desk.lines("SELECT count(*) FROM inserts");
        wait_until(|| capture.desk.lines("SELECT count(*) FROM inserts") != before);
        // A source that has read nothing since its snapshot cannot tell a restart from a restore.
        wait_until(|| !capture.desk.lines(&format!("{STEPS} LIMIT 1")).is_empty());
        if round % 2 == 0 {
            capture.server.crash();
        } else {
            capture.server.stop();
        }
        capture.server.resume();
        sleep(Duration::from_millis(random.u64(0..500)));
    }
    capture.desk.catch_up();
    capture.agrees("SELECT aid, abalance FROM pgbench_accounts ORDER BY aid");
    capture.agrees("SELECT bid, bbalance FROM pgbench_branches");
    capture.agrees("SELECT tid, tbalance FROM pgbench_tellers ORDER BY tid");
    let history = "SELECT tid, aid, delta FROM pgbench_history ORDER BY 1, 2, 3";
    capture.agrees(history);
    assert_eq!(
        capture.desk.lines(&history.replace("pgbench_history", "inserts")),
        capture.server.sql(history)
    );
    // No snapshot was needed to put it right: each transaction added its one delta to the branch.
    let deltas = capture.server.sql("SELECT delta FROM pgbench_history");
    assert!(capture.desk.lines(STEPS).iter().all(|step| deltas.contains(step)));
}

#[test]
fn the_slot_moves_on_while_the_table_is_idle() {
    let capture = Capture::new(TABLE);
    capture.create("t", "");
    let _run = capture.desk.start_running();
    capture.desk.wait_for("SELECT count(*) FROM t", &["2"]);
    capture.server.sql("INSERT INTO busy SELECT repeat('x', 100) FROM generate_series(1, 10000)");
    let end = &capture.server.sql("SELECT pg_current_wal_lsn()")[0];
    wait_until(|| {
        capture.server.sql(&format!(
            "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE NOT temporary"
        )) == ["t"]
    });
}

#[test]
fn a_position_is_acknowledged_only_once_it_is_durable() {
    let capture = Capture::new(TABLE);
    capture.create("t", "");
    capture.desk.catch_up();
    capture.desk.text("config bus sync-interval 1h");
    let run = capture.desk.start_running();
    let inside =
        &capture.server.sql("INSERT INTO t VALUES (3, 3) RETURNING pg_current_wal_insert_lsn()")[0];
    capture.desk.wait_for("SELECT count(*) FROM t", &["3"]);
    let now = &capture.server.sql("SELECT now() + interval '0.3 s'")[0];
    wait_until(|| {
        capture.server.sql(&format!("SELECT 1 FROM pg_stat_replication WHERE reply_time > '{now}'"))
            == ["1"]
    });
    let is_acknowledged =
        format!("SELECT confirmed_flush_lsn > '{inside}' FROM pg_replication_slots");
    assert_eq!(capture.server.sql(&is_acknowledged), ["f"]);
    run.signal(Signal::TERM);
    run.succeeds();
    assert_eq!(capture.server.sql(&is_acknowledged), ["t"]);
}

#[test]
fn without_its_slot_a_table_takes_a_snapshot_again_and_a_stream_fails() {
    let capture = Capture::new(TABLE);
    capture.create("t", "");
    capture.desk.sql(&capture.source("events", "t", "'operation' = 'insert'"));
    capture.desk.catch_up();
    capture.server.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    capture.server.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 3)");
    let error = capture.desk.error("run bus --until-idle", 1);
    assert!(error.contains("source events has failed") && error.contains("are lost"), "{error}");
    capture.agrees("SELECT * FROM t ORDER BY id");
    assert_eq!((capture.deltas("t").len(), capture.shown("state")), (4, "failed".into()));
}

#[test]
fn a_server_that_is_down_delays_a_source_and_does_not_keep_it_from_being_dropped() {
    let mut capture = Capture::new(TABLE);
    capture.create("t", "");
    capture.server.stop();
    let messages = capture.desk.error("run bus --until-idle", 1);
    let cause = "source t: cannot talk to the database at 127.0.0.1";
    assert_eq!(messages.matches(cause).count(), 1, "{messages}");
    let _run = capture.desk.start("run bus", "run");
    wait_until(|| capture.shown("state") == "retrying");
    capture.server.resume();
    capture.desk.wait_for("SELECT count(*) FROM t", &["2"]);
    wait_until(|| capture.shown("state") == "running" && capture.shown("error").is_null());
    capture.server.stop();
    assert!(
        capture.desk.warnings("DROP SOURCE t").contains("the slot deltabus_t could not be dropped")
    );
    assert!(capture.desk.sql("SHOW SOURCES").is_empty());
    let log = capture.desk.read("run.err");
    for event in ["is running", "is delayed", "has reconnected", "has stopped"] {
        let is_it =
            |line: &str| line.contains("partition=") && line.contains(&format!("source t {event}"));
        assert!(log.lines().any(is_it), "{event}: {log}");
    }
}

#[test]
fn sources_with_only_the_notes_of_the_first_release_go_on() {
    let capture = Capture::new(&format!("{TABLE}; ALTER TABLE t REPLICA IDENTITY FULL"));
    capture.create("t", "");
    capture.desk.sql(&capture.source("updates", "t", "'operation' = 'update'"));
    capture.desk.catch_up();
    let bus = Bus::open(capture.desk.path("bus")).unwrap();
    for partition in ["source-t", "source-updates"] {
        let mut writer = bus.writer(partition).unwrap();
        let notes =
            writer.tables().iter().find(|table| table.name() == "_notes").unwrap().table().unwrap();
        let later = [
            "server",
            "began",
            "last commit",
            "layout",
            "publication",
            "column ids",
            "whole rows",
            "storage",
        ];
        for key in later {
            writer.try_block(|block| block.upsert(notes, &[key.into(), "".into()])).unwrap();
        }
        writer.close().unwrap();
    }
    capture.change("ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET v = 3 WHERE id = 1");
    capture.change("UPDATE t SET v = 4 WHERE id = 2");
    capture.agrees("SELECT * FROM t ORDER BY id");
    assert_eq!(capture.deltas("t").len(), 4);
    assert_eq!(capture.desk.lines("SELECT id, v, before_v FROM updates"), ["1|3|", "2|4|"]);
}
