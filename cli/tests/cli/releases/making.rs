//! Makes a sample with this build. With `DELTABUS_KEEP_SAMPLE` set it is kept as this version's, unless there is one.

use std::fs;
use std::path::Path;

use deltabus::{Bus, Order, Writer};
use deltabus_servers::{Kafka, Mariadb, Postgres};
use deltabus_sql::Session;
use serde_json::{Value, json};

use super::{DAY, Ticket, check, files_in, operators, ring_prefix, run_numbers, tar, ticket};
use crate::fixture::{Desk, wait_until};

const TABLES: &str = "
CREATE TYPE leg AS (venue VARCHAR(8), share FLOAT);
CREATE TABLE limits (account INT PRIMARY KEY, amount DECIMAL(12, 2) NOT NULL) WITH PROPERTIES ('data_retention_days' = '36500');
CREATE TABLE audit (kind STRING, account INT);
CREATE TABLE gone (a INT); INSERT INTO gone VALUES (1); DROP TABLE gone;
CREATE TABLE STREAM limit_changes ON TABLE limits WITH PROPERTIES ('table_stream_mode' = 'standard');
INSERT INTO limits VALUES (1, 100), (2, 200);
INSERT INTO audit SELECT __change_type, account FROM limit_changes;
CREATE TABLE STREAM audited ON TABLE audit WITH PROPERTIES ('table_stream_mode' = 'append_only', 'show_initial_rows' = 'true');
ALTER TABLE limits ADD COLUMN route leg;
DELETE FROM limits WHERE account = 2;

CREATE STREAM s (at TIMESTAMP, k INT, n BIGINT, d DECIMAL(12, 2), f DOUBLE, x STRING,
  yes BOOLEAN, day DATE, raw BINARY, exact DECIMAL, list ARRAY<INT>, route leg) WITH ('timestamp' = 'at');
CREATE CHANGELOG c (k INT PRIMARY KEY, v BIGINT, at TIMESTAMP) WITH ('timestamp' = 'at');
BEGIN APPLICATION sample WITH ('allowed_lateness' = '1 hour')
  CREATE CHANGELOG windows AS SELECT k, window_start, sum(n) AS n, sum(d) AS d, sum(f) AS f, max(n) AS high,
    last_value(x) AS x, count(DISTINCT x) AS kinds FROM TUMBLE(s, SIZE 1 DAY) GROUP BY k, window_start;
  CREATE CHANGELOG lowest AS SELECT min(a.v) AS v FROM c a JOIN c b ON a.k = b.k;
  CREATE STREAM priced AS SELECT s.k, c.v FROM s JOIN c ON s.k = c.k;
  CREATE STREAM pairs AS SELECT a.*, b.n AS other FROM s a JOIN s b WITHIN 1 HOUR ON a.k = b.k;
  CREATE CHANGELOG latest WITH ('key.columns' = 'k') AS SELECT * FROM s;
END APPLICATION;
INSERT INTO c VALUES (1, 10, '2020-01-30 09:00:00');
INSERT INTO c VALUES (1, 11, '2020-01-30 10:01:00');
INSERT INTO s VALUES ('2020-01-30 10:00:00', 1, 5, 1.25, 0.5, 'a', true, '2020-01-30', X'00ff', 0.001, [1, NULL], STRUCT('XNAS', 0.5));
INSERT INTO s (at, k, n, d, f, x) VALUES ('2020-01-30 10:02:00', 1, 7, 2.50, 0.25, 'b')";

const QUERIES: [&str; 19] = [
    "SELECT count(*) AS n, sum(price * size) AS total FROM trades",
    "SELECT * FROM instruments",
    "SELECT * FROM tickets ORDER BY id",
    "SELECT * FROM _SB_delta_limits",
    "SELECT * FROM limit_changes",
    "SELECT * FROM audited ORDER BY account",
    "SELECT * FROM s",
    "SELECT * FROM pairs",
    "SELECT * FROM latest",
    "SELECT * FROM accounts",
    "SELECT * FROM polled",
    "SELECT * FROM desks",
    "SELECT * FROM drops",
    "SELECT * FROM fills",
    "SELECT * FROM fills_rejects",
    "SHOW SOURCES",
    "SHOW SINKS",
    "SHOW CONNECTIONS",
    "SHOW APPLICATIONS",
];

/// Lets `follower` catch up with `leader`, which must then know that all is replicated.
fn follow(desk: &Desk, follower: &str, leader: &str) {
    let (_server, address) =
        desk.listen(&format!("serve {leader} --node {leader} --in-sync {follower}"), "serve");
    let _follower =
        desk.start(&format!("follow {follower} --from {address} --node {follower}"), "follow");
    let status = |bus| desk.run(&format!("status {bus} --format json")).stdout;
    let partitions = |bus| {
        serde_json::from_slice::<Value>(&status(bus)).unwrap_or_default()["partitions"].clone()
    };
    wait_until(|| {
        let ahead = partitions(leader);
        let behind = partitions(follower);
        ahead.as_array().unwrap().iter().enumerate().all(|(index, own)| {
            own["replicated"] == own["published"] && behind[index]["durable"] == own["published"]
        })
    });
}

/// A feed that has been through a failover and back, a pruning and a repair.
fn feed(desk: &Desk) {
    let feed = |messages: u32| desk.text(&format!("feed bus {DAY} --limit {messages}"));
    assert_eq!(desk.simulate("AAA", 3_000), DAY);
    desk.text("config bus ring-size 64KiB");
    desk.text("config bus segment-size 8KiB");
    feed(300);
    follow(desk, "copy", "bus");
    feed(50);
    desk.text("promote copy --force");
    follow(desk, "bus", "copy");
    desk.text("promote bus --force");
    feed(700);
    desk.text("snapshot bus");
    desk.text("prune bus --before 2020-01-31T00:00:00Z");
    feed(700);
    let segment = files_in(desk.path("bus/partitions/feed-0/segments")).pop().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(segment, bytes).unwrap();
    desk.text("verify bus --repair");
    feed(700);
}

/// One of each connector, stopped once it has a position, since its server does not outlast this.
fn connect(desk: &Desk) {
    let postgres = Postgres::start(&[]);
    let mariadb = Mariadb::start(&[]);
    let kafka = Kafka::shared();
    postgres.sql("CREATE TABLE accounts (id int PRIMARY KEY, name text); INSERT INTO accounts VALUES (1, 'a')");
    mariadb.sql(
        "CREATE DATABASE firm; CREATE TABLE firm.desks (id INT PRIMARY KEY); INSERT INTO firm.desks VALUES (1);
         CREATE USER cdc@'127.0.0.1' IDENTIFIED BY 'p'; GRANT ALL ON *.* TO cdc@'127.0.0.1'",
    );
    kafka.client().create("sample-fills", 1, &[]);
    let producer = kafka.client().producer(&[]);
    [r#"{"n":1}"#, "not JSON"]
        .iter()
        .for_each(|value| producer.send("sample-fills", 0, None, Some(value)));
    producer.flush();
    fs::create_dir(desk.path("drops")).unwrap();
    fs::write(desk.path("drops/file"), "text").unwrap();
    fs::write(desk.path("password"), "p").unwrap();
    desk.sql(&format!(
        "CREATE STORAGE CONNECTION books TYPE postgresql URL = 'postgresql://admin@127.0.0.1:{}/postgres';
         CREATE SOURCE accounts (id, name AS owner) WITH ('datasource.name' = 'books', 'table.name' = 'accounts');
         CREATE SOURCE polled WITH ('datasource.name' = 'books', 'table.name' = 'accounts', 'mode' = 'polling', 'polling.column' = 'id');
         CREATE SOURCE desks WITH ('type' = 'cdc', 'url' = 'mariadb://cdc@127.0.0.1:{}/firm', 'table.name' = 'desks', 'password.file' = 'password');
         CREATE STORAGE CONNECTION firm TYPE kafka BOOTSTRAP_SERVERS = ['{}'];
         CREATE STREAM fills (n INT) WITH ('store' = 'firm', 'topic' = 'sample-fills', 'bad.records' = 'set_aside');
         CREATE SINK sent FROM limits WITH ('store' = 'firm', 'topic' = 'sample-limits');
         CREATE EXTERNAL VOLUME drops LOCATION 'file://{}' DIRECTORY = (ENABLE = TRUE) RECURSIVE = TRUE",
        postgres.port,
        mariadb.port,
        kafka.address,
        desk.path("drops").display()
    ));
    desk.text("run bus --until-idle");
    desk.sql("STOP SOURCE accounts; STOP SOURCE polled; STOP SOURCE desks; STOP SOURCE fills; STOP SINK sent; STOP VOLUME drops");
}

fn query(desk: &Desk, bus: &Bus) {
    desk.sql(TABLES);
    let closure = "CREATE STREAM numbers AS SELECT * FROM numbered(s)";
    Session::new(bus).with_operators(operators()).execute(closure).unwrap();
    run_numbers(bus).close().unwrap();
    desk.sql("INSERT INTO s (at, k, n, x) VALUES ('2020-01-30 10:03:00', 1, 1, 'b')");
    drop(run_numbers(bus));
}

/// A table that has gained fields, with a named reader. Its writer is left open, with all durable.
fn write(desk: &Desk, bus: &Bus) -> Writer {
    let mut writer = bus.writer("desk").unwrap();
    // Each sync ends a chunk, and a segment of many chunks has hints.
    let quotes = writer.event_stream::<Ticket>("quotes").unwrap();
    for id in 0..20 {
        let position = writer.emit(quotes, ticket(id)).unwrap();
        writer.wait_durable(position).unwrap();
    }
    assert!(!files_in(desk.path("bus/partitions/desk/hints")).is_empty());
    let orders = writer.table::<Order>("tickets").unwrap();
    writer.insert(orders, ticket(1).order).unwrap();
    let tickets = writer.table::<Ticket>("tickets").unwrap();
    let position = writer.insert(tickets, ticket(2)).unwrap();
    writer.wait_durable(position).unwrap();
    desk.text("tail bus tickets --name audit");
    writer
}

#[test]
fn a_sample_that_this_build_makes_passes_the_same_checks() {
    let desk = Desk::new();
    feed(&desk);
    let bus = Bus::open(desk.path("bus")).unwrap();
    query(&desk, &bus);
    connect(&desk);
    let mut writer = write(&desk, &bus);
    follow(&desk, "copy", "bus");
    tar(
        &desk,
        &["--owner=0", "--group=0", "--numeric-owner", "-cf", "sample.tar", "bus", "copy", DAY],
    );

    // The files were taken before these blocks and the ring is taken after them, as a kill could leave it.
    let tickets = writer.table::<Ticket>("tickets").unwrap();
    (3..=4).for_each(|id| _ = writer.insert(tickets, ticket(id)).unwrap());
    fs::create_dir(desk.path("ring")).unwrap();
    for ring in files_in("/dev/shm") {
        if let Some(key) =
            ring.file_name().unwrap().to_str().unwrap().strip_prefix(&ring_prefix(&desk))
        {
            // Its origin names this folder, and would make it an orphan once that is deleted.
            let mut bytes = fs::read(&ring).unwrap();
            bytes[37_120..40 << 10].fill(0);
            fs::write(desk.path("ring").join(key), bytes).unwrap();
        }
    }
    writer.close().unwrap();
    let queries: Value = QUERIES.iter().map(|&query| (query, desk.sql(query))).collect();
    let answers = json!({"digest": desk.json("verify bus")[0]["digest"], "queries": queries});
    fs::write(desk.path("answers.json"), answers.to_string()).unwrap();
    tar(
        &desk,
        &["--owner=0", "--group=0", "--numeric-owner", "-rf", "sample.tar", "ring", "answers.json"],
    );
    assert!(
        std::process::Command::new("gzip").arg(desk.path("sample.tar")).status().unwrap().success()
    );

    check(&desk.path("sample.tar.gz"));
    let kept = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/samples/",
        env!("CARGO_PKG_VERSION"),
        ".tar.gz"
    );
    if std::env::var_os("DELTABUS_KEEP_SAMPLE").is_some() && !Path::new(kept).exists() {
        fs::copy(desk.path("sample.tar.gz"), kept).unwrap();
    }
}
