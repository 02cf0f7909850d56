//! What a Debezium connector sends again after a restart. `long/debezium.rs` has real ones do so.

use serde_json::{Value, json};

use super::{assert_says, failure, shared, write_keyed};
use crate::fixture::Desk;

/// The `source` of each connector, for a transaction and a change in it.
const SOURCES: [fn(u32, u32) -> Value; 4] = [
    |commit, change| {
        // A transaction that commits later may have begun earlier.
        let sequence = json!([
            (commit > 1).then(|| commit.to_string()),
            (900 - 10 * commit + change).to_string()
        ]);
        json!({"connector": "postgresql", "sequence": sequence.to_string()})
    },
    |commit, change| json!({"connector": "mysql", "file": format!("log.{}", 999_998 + commit), "pos": 4, "row": change}),
    |commit, change| {
        let lsn = |number: u32| format!("00000027:{:08x}:0001", 8 + number);
        json!({"connector": "sqlserver", "commit_lsn": lsn(commit), "change_lsn": lsn(change), "event_serial_no": 1})
    },
    |commit, _| json!({"connector": "oracle", "commit_scn": (8 + commit).to_string(), "scn": "5"}),
];

/// An event with the row `n`, whose change was made and which was sent in these seconds.
fn event(op: &str, mut source: Value, n: u32, [changed, sent]: [u32; 2]) -> String {
    source["ts_ms"] = (changed * 1_000).into();
    json!({"op": op, "after": {"n": n}, "source": source, "ts_ms": sent * 1_000}).to_string()
}

fn create(desk: &Desk, kind: &str, topic: &str, options: &str) {
    desk.sql(&format!(
        "CREATE OR REPLACE {kind} t (n INT) WITH ('store' = 'k', 'topic' = '{topic}', 'value.format' = 'debezium-json'{options})"
    ));
}

fn rows(desk: &Desk) -> String {
    desk.lines("SELECT n FROM t ORDER BY n").join(" ")
}

const SET_ASIDE: &str = ", 'bad.records' = 'set_aside'";

#[test]
fn a_repeat_stops_a_stream_or_a_table_without_a_key_and_is_never_taken_twice() {
    for (index, source) in SOURCES.into_iter().enumerate() {
        let topic = &format!("repeats-{index}");
        let kind = ["STREAM", "TABLE"][index % 2];
        let (desk, client) = shared();
        client.create(topic, 1, &[]);
        // The tens of a row are its transaction.
        let send = |rows: &[u32], sent: u32| {
            let insert = |&n: &u32| event("c", source(n / 10, n % 10), n, [n / 10, sent]);
            client.write(topic, &Vec::from_iter(rows.iter().map(insert)));
        };
        create(&desk, kind, topic, "");
        send(&[10, 11, 20, 21], 5);
        desk.catch_up();
        send(&[11, 20, 21, 22, 30], 10);
        for _ in 0..2 {
            assert_says(&failure(&desk), "offset 4 of topic");
            assert_eq!(rows(&desk), "10 11 20 21");
            desk.sql("RESTART SOURCE t");
        }

        send(&[30, 40], 15);
        let (desk, _) = shared();
        create(&desk, kind, topic, SET_ASIDE);
        desk.catch_up();
        assert_eq!(rows(&desk), "10 11 20 21 22 30 40", "{topic}");
        assert_eq!(
            desk.lines("SELECT count(*) FROM t_rejects WHERE error LIKE '%repeats an event%'"),
            ["4"]
        );
    }
}

#[test]
fn equal_rows_of_one_statement_and_a_log_that_starts_again_are_no_repeats() {
    let (desk, client) = shared();
    client.create("twins", 1, &[]);
    let [postgres, ..] = SOURCES;
    let twin = event("c", postgres(5, 0), 1, [5, 5]);
    client.write("twins", &[&twin, &twin, &twin, &event("c", postgres(2, 0), 2, [6, 9])]);
    create(&desk, "TABLE", "twins", "");
    desk.catch_up();
    assert_eq!(rows(&desk), "1 1 1 2");
}

#[test]
fn a_snapshot_that_is_taken_again_adds_no_row_twice() {
    let (desk, client) = shared();
    client.create("again", 1, &[]);
    let [_, mysql, ..] = SOURCES;
    let read = |commit, n, second| event("r", mysql(commit, 0), n, [second; 2]);
    let key = r#"{"n":0}"#;
    // The first is cut short, the second is of the same state, and the third of a later one.
    let events = [
        read(1, 1, 1),
        read(1, 2, 1),
        read(1, 1, 2),
        read(1, 2, 2),
        read(1, 3, 2),
        event("c", mysql(2, 0), 4, [1, 2]),
        read(3, 1, 3),
    ];
    write_keyed(&client, "again", &events.each_ref().map(|event| (key, event.as_str())));
    create(&desk, "STREAM", "again", SET_ASIDE);
    desk.catch_up();
    assert_eq!(rows(&desk), "1 2 3 4");
    assert_eq!(
        desk.lines("SELECT place FROM t_rejects WHERE error LIKE '%second snapshot%'"),
        ["again:0:6"]
    );
}

#[test]
fn events_without_a_key_in_several_partitions_are_taken_only_on_request() {
    let (desk, client) = shared();
    client.create("unkeyed", 2, &[]);
    let insert = event("c", SOURCES[0](1, 0), 1, [1, 1]);
    write_keyed(&client, "unkeyed", &[("", &insert)]);
    create(&desk, "STREAM", "unkeyed", "");
    assert_says(&failure(&desk), "could repeat it unnoticed");
    create(&desk, "STREAM", "unkeyed", ", 'repeated.events' = 'take'");
    desk.catch_up();
    assert_eq!(rows(&desk), "1");
}
