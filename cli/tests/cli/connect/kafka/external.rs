use super::{assert_says, failure, shared};

fn table(name: &str, columns: &str, options: &str) -> String {
    format!("CREATE EXTERNAL TABLE {name} ({columns}) USING kafka OPTIONS ({options}) CONNECTION k")
}

fn stream(name: &str, as_of: &str, initial: bool) -> String {
    format!(
        "CREATE TABLE STREAM {name} ON TABLE raw {as_of} WITH PROPERTIES ('table_stream_mode' = 'append_only', 'show_initial_rows' = '{initial}')"
    )
}

#[test]
fn rows_are_the_records_of_every_listed_topic_with_their_places() {
    let (desk, client) = shared();
    client.create("raw.a", 2, &[]);
    client.create("raw-b", 1, &[("message.timestamp.after.max.ms", &i64::MAX.to_string())]);
    let producer = client.producer(&[]);
    producer.send_bytes("raw.a", 1, [Some(&[0, 255]), Some("é".as_bytes())], Some(1_500));
    producer.send_bytes("raw-b", 0, [None, Some(b"")], Some(2_000));
    producer.send_bytes("raw-b", 0, [Some(b""), None], Some(i64::MAX));
    producer.flush();
    let options = "'group_id' = 'raw', 'topics' = 'raw.a, raw-b'";
    desk.sql(&table("raw", "key_column binary, value_column string", options));
    desk.sql(&stream("everything", "", true));
    desk.catch_up();
    let columns = "key_column, key_column IS NULL AS a, value_column, value_column IS NULL AS b, __topic, __partition, __offset, __timestamp";
    assert_eq!(
        desk.lines(&format!("SELECT {columns} FROM everything ORDER BY __topic, __offset")),
        [
            "|true||false|raw-b|0|0|1970-01-01T00:00:02.000000000Z",
            "|false||true|raw-b|0|1|",
            "00ff|false|é|false|raw.a|1|0|1970-01-01T00:00:01.500000000Z",
        ]
    );
    assert_eq!(desk.sql("SHOW SOURCES")[0]["position"], "raw-b:0:2, raw.a:0:0, raw.a:1:1");
}

#[test]
fn a_table_stream_starts_where_kafka_was_however_far_the_source_has_got() {
    for has_run in [false, true] {
        let (desk, client) = shared();
        let topic = &format!("starts-{has_run}");
        client.create(topic, 2, &[]);
        let producer = client.producer(&[]);
        let send = |partition, value: &str, time_ms| {
            producer.send_bytes(topic, partition, [None, Some(value.as_bytes())], Some(time_ms));
            producer.flush();
        };
        send(0, "a", 1_000);
        send(1, "b", 1_999);
        send(0, "c", 2_000);
        send(0, "d", 3_000);
        desk.sql(&table("raw", "value_column string NOT NULL", &format!("'topics' = '{topic}'")));
        if has_run {
            desk.catch_up();
        }
        let as_of = "TIMESTAMP AS OF '1970-01-01 00:00:01.9995'";
        desk.sql(&stream("from_now", "", false));
        desk.sql(&stream("from_then", as_of, false));
        desk.sql(&stream(
            "recent",
            "TIMESTAMP AS OF CURRENT_TIMESTAMP() - INTERVAL '1' HOUR",
            false,
        ));
        desk.sql(&stream("with_first", "", true));
        desk.sql(&stream("then_with_first", as_of, true));
        client.widen(topic, 3);
        let later = client.producer(&[]);
        later.send(topic, 1, None, Some("e"));
        later.send(topic, 2, None, Some("f"));
        later.flush();
        desk.catch_up();

        let values =
            |from| desk.lines(&format!("SELECT value_column FROM {from} ORDER BY 1")).concat();
        assert_eq!(
            ["from_now", "from_then", "recent", "with_first", "then_with_first"].map(values),
            ["ef", "cdef", "ef", "abcdef", "abcdef"]
        );
        desk.sql("CREATE TABLE kept (value_column STRING); INSERT INTO kept SELECT value_column FROM from_then");
        client.write(topic, &["g"]);
        desk.catch_up();
        assert_eq!(["kept", "from_then"].map(values), ["cdef", "g"]);
    }
}

#[test]
fn a_table_stream_takes_a_topic_of_many_partitions() {
    let (desk, client) = shared();
    client.create("wide", 150, &[]);
    client.write("wide", &["before"]);
    desk.sql(&table("raw", "value_column string", "'topics' = 'wide'"));
    desk.sql(&stream("from_now", "", false));
    client.write("wide", &["after"]);
    desk.catch_up();
    assert_eq!(desk.lines("SELECT value_column FROM from_now"), ["after"]);
    client.delete("wide");
}

#[test]
fn a_record_that_the_columns_cannot_hold_stops_it() {
    let (desk, client) = shared();
    client.create("unfit", 1, &[]);
    let producer = client.producer(&[]);
    producer.send_bytes("unfit", 0, [None, Some(&[0xff])], None);
    producer.send("unfit", 0, Some("k"), None);
    producer.flush();
    desk.sql(&table("texts", "value_column string", "'topics' = 'unfit'"));
    desk.sql(&table("needed", "value_column binary NOT NULL", "'topics' = 'unfit'"));
    let message = failure(&desk);
    assert_says(&message, "offset 0 of topic unfit, partition 0: value_column: it is not UTF-8");
    assert_says(&message, "offset 1 of topic unfit, partition 0: value_column: it cannot be null");
}

#[test]
fn every_codec_is_read() {
    let (desk, client) = shared();
    client.create("codecs", 1, &[]);
    let values = ["gzip", "lz4", "snappy", "zstd"].map(|codec| {
        let producer = client.producer(&[("compression.type", codec)]);
        let value = codec.repeat(100);
        producer.send("codecs", 0, None, Some(&value));
        producer.flush();
        value
    });
    desk.sql(&table("raw", "value_column string", "'topics' = 'codecs'"));
    desk.sql(&stream("everything", "", true));
    desk.catch_up();
    assert_eq!(desk.lines("SELECT value_column FROM everything"), values);
}
