use std::collections::BTreeSet;

use deltabus::{Bus, Field, Schema, TableOptions, Type};
use deltabus_servers::KafkaClient;
use serde_json::Value;

use super::json::events;
use super::{assert_says, compacted, failure, shared};
use crate::fixture::{Desk, parse, wait_until};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, name STRING)";

fn sink(topic: &str, options: &str) -> String {
    format!(
        "CREATE SINK s FROM t WITH ('type' = 'kafka', 'connection' = 'k', 'topic' = '{topic}'{options})"
    )
}

fn values(client: &KafkaClient, topic: &str) -> Vec<String> {
    client.read(topic).into_iter().filter_map(|record| record.value).collect()
}

/// Each record as its key and its operation, which is `-` for a tombstone.
fn outline(client: &KafkaClient, topic: &str) -> Vec<String> {
    let line = |record: deltabus_servers::KafkaRecord| {
        let op = record
            .value
            .map_or("-".into(), |value| parse(&value)[0]["op"].as_str().unwrap().to_owned());
        format!("{} {op}", record.key.unwrap_or_default())
    };
    client.read(topic).into_iter().map(line).collect()
}

/// Reads a topic into the table `name`, once all that the sinks have is in it.
fn read_back(desk: &Desk, client: &KafkaClient, name: &str, topic: &str, rest: &str) {
    desk.catch_up();
    client.stable_ends(topic);
    let (columns, format) = rest.split_once(" AS ").unwrap_or((rest, "debezium-json"));
    desk.sql(&format!(
        "CREATE TABLE {name} ({columns}) WITH ('store' = 'k', 'topic' = '{topic}', 'value.format' = '{format}')"
    ));
}

#[test]
fn records_are_keyed_and_have_the_text_that_tail_prints() {
    let (desk, client) = shared();
    desk.sql(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 'a'), (2, 'b \"\n'); {}",
        sink("envelopes", "")
    ));
    desk.sql("UPDATE t SET name = 'c' WHERE id = 1; DELETE FROM t WHERE id = 2");
    desk.catch_up();
    desk.sql("ALTER TABLE t ADD COLUMN more DATE; INSERT INTO t VALUES (3, 'd', '2020-01-01'); TRUNCATE t");
    desk.catch_up();
    desk.catch_up();
    assert_eq!(
        values(&client, "envelopes"),
        desk.text("tail bus t --format debezium").lines().collect::<Vec<_>>()
    );
    let mut lines = outline(&client, "envelopes");
    let truncate = r#"{"__truncate":["id"]}"#;
    lines[8..].sort();
    let row = |id: i32, op: &str| format!(r#"{{"id":{id}}} {op}"#);
    assert_eq!(
        lines,
        [
            row(1, "c"),
            row(2, "c"),
            row(1, "u"),
            row(2, "d"),
            row(2, "-"),
            row(3, "c"),
            format!("{truncate} t"),
            format!("{truncate} -"),
            row(1, "-"),
            row(3, "-")
        ]
    );
}

#[test]
fn a_compacted_topic_of_many_partitions_ends_right_after_a_truncate() {
    let (desk, client) = shared();
    let rows = |ids: std::ops::Range<i32>| {
        ids.map(|id| format!("({id}, 'x')")).collect::<Vec<_>>().join(", ")
    };
    let options =
        ", 'topic.partitions' = 4, 'topic.replicas' = 1, 'kafka.topic.cleanup.policy' = 'compact'";
    desk.sql(&format!(
        "{TABLE}; {}; INSERT INTO t VALUES {}",
        sink("emptied", options),
        rows(0..40)
    ));
    desk.sql(&format!(
        "BEGIN; INSERT INTO t VALUES (99, 'y'); TRUNCATE t; INSERT INTO t VALUES {}; COMMIT",
        rows(30..50)
    ));
    read_back(&desk, &client, "back", "emptied", "id INT PRIMARY KEY, name STRING");
    desk.catch_up();
    assert_eq!(
        (client.partitions("emptied"), client.setting("emptied", "cleanup.policy")),
        (4, "compact".into())
    );
    let keys: Vec<_> = (30..50).map(|id| format!(r#"{{"id":{id}}}"#)).collect();
    assert_eq!(compacted(&client, "emptied").into_keys().collect::<Vec<_>>(), keys);
    assert_eq!(
        desk.lines("SELECT * FROM back ORDER BY id"),
        desk.lines("SELECT * FROM t ORDER BY id")
    );
}

#[test]
fn a_key_stays_in_its_partition_when_the_topic_is_widened_or_the_sink_replaced() {
    let (desk, client) = shared();
    let create = sink("spread", ", 'value.format' = 'json', 'topic.partitions' = 3");
    let rows: Vec<_> = (0..30).map(|id| format!("({id}, 'x')")).collect();
    // The producer's own partitioner places a stream's records.
    desk.sql(&format!(
        "{TABLE}; {create}; INSERT INTO t VALUES {};
         CREATE STREAM ids (id INT); INSERT INTO ids SELECT id FROM t;
         CREATE SINK usual FROM ids WITH ('store' = 'k', 'topic' = 'spread-usual', 'key.columns' = 'id', 'topic.partitions' = 3)",
        rows.join(", ")
    ));
    desk.catch_up();
    client.widen("spread", 7);
    desk.sql("DELETE FROM t WHERE id < 10");
    desk.catch_up();
    desk.sql(&format!("DROP SINK s; {create}; DELETE FROM t WHERE id < 20"));
    desk.catch_up();
    let places = |topic| {
        BTreeSet::from_iter(
            client.read(topic).into_iter().map(|record| (record.key, record.partition)),
        )
    };
    assert_eq!(places("spread"), places("spread-usual"));
    assert_eq!(compacted(&client, "spread").len(), 10);

    client.delete("spread");
    client.create("spread", 3, &[]);
    assert_says(&failure(&desk), "topic spread was deleted and created again");
}

#[test]
fn every_column_type_reads_back_equal_in_both_formats() {
    let (desk, client) = shared();
    // Each of these keys would be another in Debezium's spelling.
    let columns = "price DECIMAL(9, 0), code BINARY, flag BOOLEAN, tiny TINYINT, huge BIGINT UNSIGNED, single REAL, wide DOUBLE,
        exact DECIMAL, at TIMESTAMP, day DATE, note STRING, list ARRAY<DECIMAL(5, 2)>, part STRUCT<a BINARY, b TIMESTAMP>,
        PRIMARY KEY (price, code)";
    desk.sql(&format!(
        "CREATE TABLE t ({columns}); {};
         CREATE SINK plain FROM t WITH ('store' = 'k', 'topic' = 'types-plain', 'value.format' = 'json');
         INSERT INTO t (price, code) VALUES (1234, x'abcd'), (5678, x'abcd');
         TRUNCATE t;
         INSERT INTO t (price, code) VALUES (0, x'');
         INSERT INTO t VALUES (-1, x'00ff', true, -128, 18446744073709551615, 0.1, 1e300, 1234567890123456789.0123456789012345678,
           '1969-12-31 23:59:59.999999999', '0001-01-01', '__debezium_unavailable_value', ARRAY[1.5, NULL], STRUCT(x'1234', TIMESTAMP '2020-01-01 00:00:00'))",
        sink("types", "")
    ));
    read_back(&desk, &client, "back", "types", columns);
    read_back(&desk, &client, "plain_back", "types-plain", &format!("{columns} AS json"));
    desk.catch_up();
    let rows = |table| desk.sql(&format!("SELECT * FROM {table} ORDER BY price"));
    assert_eq!(rows("t").len(), 2);
    assert_eq!([rows("back"), rows("plain_back")], [rows("t"), rows("t")]);
}

#[test]
fn a_table_without_a_key_is_keyed_by_row_id_and_a_stream_is_not_keyed() {
    let (desk, client) = shared();
    desk.sql(&format!(
        "CREATE TABLE t (n INT); CREATE STREAM ticks (n INT); {}; CREATE SINK ticking FROM ticks WITH ('store' = 'k');
         INSERT INTO t VALUES (9); TRUNCATE t; INSERT INTO t VALUES (1), (1), (2); DELETE FROM t WHERE n = 2;
         INSERT INTO ticks VALUES (1), (1)",
        sink("ids", "")
    ));
    read_back(&desk, &client, "back", "ids", "n INT");
    read_back(&desk, &client, "with_ids", "ids", "__row_id BIGINT PRIMARY KEY, n INT");
    desk.sql("CREATE STREAM echo (n INT) WITH ('store' = 'k', 'topic' = 'ticks', 'value.format' = 'debezium-json')");
    assert_eq!(outline(&client, "ticks"), [" c", " c"]);
    desk.catch_up();
    let ids = desk
        .lines("SELECT __row_id FROM with_ids ORDER BY 1")
        .into_iter()
        .map(|id| format!(r#"{{"__row_id":{id}}}"#));
    assert_eq!(compacted(&client, "ids").into_keys().collect::<Vec<_>>(), ids.collect::<Vec<_>>());
    assert_eq!(
        [desk.lines("SELECT n FROM back"), desk.lines("SELECT n FROM with_ids")],
        [["1", "1"]; 2]
    );
    assert_eq!(events(&desk, "echo"), events(&desk, "ticks"));
}

#[test]
fn a_shard_has_its_own_keys_and_truncates() {
    let (desk, client) = shared();
    let bus = Bus::open(desk.path("bus")).unwrap();
    let schema = Schema::new([Field::new("id", Type::Int(4)).key()]).unwrap();
    for partition in ["east", "west"] {
        let mut writer = bus.writer(partition).unwrap();
        let table = writer.dynamic_table("t", &schema, &TableOptions::default().sharded()).unwrap();
        writer.insert(table, &[1.into()]).unwrap();
        if partition == "west" {
            writer.truncate(table).unwrap();
        }
        writer.close().unwrap();
    }
    desk.sql(&sink("shards", ""));
    read_back(
        &desk,
        &client,
        "back",
        "shards",
        "id INT, __shard STRING, PRIMARY KEY (id, __shard)",
    );
    desk.catch_up();
    assert_eq!(
        compacted(&client, "shards").into_keys().collect::<Vec<_>>(),
        [r#"{"id":1,"__shard":"east"}"#]
    );
    assert_eq!(desk.lines("SELECT * FROM back"), ["1|east"]);
}

/// Prunes every block so far.
fn prune(desk: &Desk) {
    desk.text("config bus segment-size 16KiB");
    desk.sql("CREATE STREAM IF NOT EXISTS filler (text STRING)");
    for _ in 0..3 {
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(30_000).collect();
        desk.sql(&format!("INSERT INTO filler VALUES ('{noise}')"));
    }
    desk.text("snapshot bus");
    desk.text("prune bus --before 2200-01-01T00:00:00Z");
}

#[test]
fn a_new_sink_refuses_a_topic_that_lacks_deletes_which_are_pruned() {
    let (desk, client) = shared();
    desk.sql(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a'), (2, 'b'); {}", sink("lapsed", "")));
    desk.catch_up();
    desk.sql("DROP SINK s; DELETE FROM t WHERE id = 1");
    prune(&desk);
    desk.sql(&sink("lapsed", ""));
    assert_says(&failure(&desk), "would keep rows that they deleted");
    assert_eq!(values(&client, "lapsed").len(), 2);

    // Its successor in another topic misses nothing, although the history before it is pruned.
    for _ in 0..2 {
        desk.sql(&format!("DROP SINK s; {}", sink("renewed", "")));
        desk.catch_up();
    }
    assert_eq!(outline(&client, "renewed"), [r#"{"id":2} r"#; 2]);
}

#[test]
fn rows_from_before_the_history_are_sent_as_read() {
    let (desk, client) = shared();
    desk.sql(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a')"));
    prune(&desk);
    desk.sql(&format!("{}; INSERT INTO t VALUES (2, 'b')", sink("first-rows", "")));
    desk.catch_up();
    assert_eq!(outline(&client, "first-rows"), [r#"{"id":1} r"#, r#"{"id":2} c"#]);
    let first = parse(&values(&client, "first-rows")[0]).remove(0);
    assert_eq!(
        [&first["before"], &first["after"]["name"], &first["transaction"]],
        [&Value::Null, &"a".into(), &Value::Null]
    );
}

#[test]
fn sinks_of_one_name_share_nothing() {
    let (desk, client) = shared();
    let (other, _) = shared();
    let create = sink("namesakes", ", 'positions.topic' = 'namesakes-positions'");
    let mut runs = Vec::new();
    for (desk, name) in [(&desk, "a"), (&other, "b")] {
        desk.sql(&format!("{TABLE}; INSERT INTO t VALUES (1, '{name}'); {create}"));
        runs.push(desk.start_running());
    }
    let wait_for =
        |count| crate::fixture::wait_until(|| values(&client, "namesakes").len() >= count);
    wait_for(2);
    for desk in [&desk, &other] {
        desk.sql("INSERT INTO t VALUES (2, 'c')");
    }
    wait_for(4);
    assert_eq!(desk.warnings(&format!("DROP SINK s; {create}")), "");
    wait_for(6);
    assert_eq!(values(&client, "namesakes").len(), 6);
    assert!(![&desk, &other].iter().any(|desk| desk.read("run.err").contains("fenced")));
    // Each sink and each table has its positions, and their topic its count of partitions.
    assert_eq!(compacted(&client, "namesakes-positions").len(), 5);
    assert_eq!(client.setting("namesakes-positions", "cleanup.policy"), "compact");
}

#[test]
fn positions_that_are_lost_are_an_error_and_nothing_is_sent_again() {
    let (desk, client) = shared();
    desk.sql(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 'a'); {}",
        sink("forgotten", ", 'positions.topic' = 'lossy'")
    ));
    desk.catch_up();
    client.stable_ends("lossy");
    client.delete("lossy");
    client.create("lossy", 1, &[]);
    assert_says(&failure(&desk), "topic lossy has lost the sink's positions");
    assert_eq!(values(&client, "forgotten").len(), 1);
    desk.sql("DROP SINK s");
    assert_says(
        &desk.refusal(&sink("forgotten", ", 'positions.topic' = 'lossy'")),
        "positions would expire",
    );
}

#[test]
fn another_sinks_open_transaction_does_not_hide_the_positions() {
    let (desk, client) = shared();
    desk.sql(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 'a'); {}",
        sink("hidden", ", 'positions.topic' = 'crowded'")
    ));
    let run = desk.start_running();
    let other = client.producer(&[("transactional.id", "crowding")]);
    crate::fixture::wait_until(|| values(&client, "hidden").len() == 1);
    other.begin();
    other.send("crowded", 0, Some("other"), Some("sql:1:1"));
    other.flush();
    desk.sql("INSERT INTO t VALUES (2, 'b')");
    crate::fixture::wait_until(|| values(&client, "hidden").len() == 2);
    drop(run);

    let run = desk.start("run bus --until-idle", "run");
    // However long this is, the outcome must be the same. A longer time gives a fault more chance to show.
    std::thread::sleep(std::time::Duration::from_secs(2));
    other.abort();
    run.succeeds();
    assert_eq!(values(&client, "hidden").len(), 2);
}

#[test]
fn a_record_that_kafka_refuses_fails_the_sink_and_none_of_its_block_is_sent() {
    for (topic, options, cause) in [
        ("large", ", 'message.max.bytes' = 2000", "bytes is too large"),
        (
            "narrow",
            ", 'kafka.topic.max.message.bytes' = 2000",
            "raise the topic's max.message.bytes",
        ),
        ("keyless", ", 'kafka.topic.cleanup.policy' = 'compact'", "a compacted topic needs keys"),
    ] {
        let (desk, client) = shared();
        desk.sql(&format!(
            "CREATE STREAM t (name STRING); INSERT INTO t VALUES ('a'), ('{}'); {}",
            "x".repeat(3_000),
            sink(topic, options)
        ));
        assert_says(&failure(&desk), cause);
        desk.sql("DROP SINK s");
        assert_eq!(client.read(topic), []);
    }
}

#[test]
fn a_block_is_sent_only_once_it_is_durable() {
    let (desk, client) = shared();
    desk.sql(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a'); {}", sink("durable", "")));
    desk.text("config bus sync-interval 1h");
    let mut writer = Bus::open(desk.path("bus")).unwrap().writer("sql").unwrap();
    let schema = writer.tables().iter().find(|table| table.name() == "t").unwrap().schema().clone();
    let table = writer.dynamic_table("t", &schema, &TableOptions::default()).unwrap();
    let position = writer.insert(table, &[2.into(), "b".into()]).unwrap();

    let _run = desk.start_running();
    wait_until(|| !values(&client, "durable").is_empty());
    assert_eq!(values(&client, "durable").len(), 1);
    writer.wait_durable(position).unwrap();
    wait_until(|| values(&client, "durable").len() == 2);
}

#[test]
fn a_block_is_sent_only_once_it_is_replicated_while_the_bus_has_an_in_sync_set() {
    let (desk, client) = shared();
    desk.sql(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a'); {}", sink("replicated", "")));
    let sent = || values(&client, "replicated").len();
    let _run = desk.start_running();
    wait_until(|| sent() == 1);
    let (serve, address) = desk.serve("bus", "--in-sync west");
    desk.wait_until_logged("run.err", &["has stopped"]);
    let follow = desk.follow("west", &address);
    desk.sql("INSERT INTO t VALUES (2, 'b')");
    wait_until(|| sent() == 2);

    drop((follow, serve));
    desk.sql("INSERT INTO t VALUES (3, 'c')");
    desk.wait_until_logged("run.err", &["are not replicated"]);
    assert_eq!(sent(), 2);
    let _serve = desk.serve("bus", "");
    wait_until(|| sent() == 3);
}
