//! The events here are written for the tests, in the forms that Debezium documents. `long/debezium.rs` runs real
//! connectors.

use serde_json::{Value, json};

use super::json::events;
use super::{assert_says, failure, shared, write_keyed};

fn event(op: &str, before: Value, after: Value) -> Value {
    json!({"before": before, "after": after, "source": {"connector": "oracle"}, "op": op, "ts_ms": 1})
}

fn bare(op: &str, before: Value, after: Value) -> String {
    event(op, before, after).to_string()
}

fn source(topic: &str, columns: &str, options: &str) -> String {
    format!(
        "CREATE SOURCE {topic} ({columns}) WITH ('type' = 'kafka', 'connection' = 'k', 'value.format' = 'debezium-json'{options})"
    )
}

const NULL: Value = Value::Null;

#[test]
fn every_operation_changes_the_table() {
    let (desk, client) = shared();
    client.create("ops", 1, &[]);
    desk.sql(&source("ops", "id INT PRIMARY KEY, name STRING NOT NULL", ""));
    let row = |id: i32, name: &str| json!({"ID": id, "NAME": name});
    let check = |records: &[(&str, &str)], rows: &[&str]| {
        write_keyed(&client, "ops", records);
        desk.catch_up();
        assert_eq!(desk.lines("SELECT * FROM ops ORDER BY id"), rows);
    };
    check(
        &[
            (r#"{"ID":1}"#, &bare("r", NULL, row(1, "a"))),
            (r#"{"ID":2}"#, &bare("c", NULL, row(2, "b"))),
            (r#"{"ID":3}"#, &bare("c", NULL, row(3, "c"))),
            (r#"{"ID":4}"#, &bare("c", NULL, row(4, "d"))),
            (r#"{"ID":1}"#, &bare("u", NULL, row(1, "A"))),
            // A connector that restarts repeats events.
            (r#"{"ID":2}"#, &bare("c", NULL, row(2, "b"))),
        ],
        &["1|A", "2|b", "3|c", "4|d"],
    );
    check(
        &[
            // A key changes in one event, or in three.
            (r#"{"ID":5}"#, &bare("u", row(1, "A"), row(5, "A"))),
            (r#"{"ID":2}"#, &bare("d", json!({"ID": 2, "NAME": null}), NULL)),
            (r#"{"ID":2}"#, ""),
            (r#"{"ID":6}"#, &bare("c", NULL, row(6, "b"))),
            // Compaction leaves a tombstone without its delete.
            (r#"{"schema":null,"payload":{"ID":3}}"#, r#"{"schema":null,"payload":null}"#),
            (r#"{"ID":4}"#, &bare("d", NULL, NULL)),
        ],
        &["5|A", "6|b"],
    );
    check(
        &[("", &bare("t", NULL, NULL)), (r#"{"ID":7}"#, &bare("c", NULL, row(7, "g")))],
        &["7|g"],
    );
}

#[test]
fn a_schema_says_how_oracle_and_sql_server_values_are_encoded() {
    let (desk, client) = shared();
    client.create("wrapped", 1, &[]);
    let typed =
        |field: &str, kind: &str, name: &str| json!({"field": field, "type": kind, "name": name});
    let decimal = |field: &str, scale: &str| json!({"field": field, "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": scale}});
    let fields = json!([
        decimal("ID", "0"),
        decimal("Money", "4"),
        typed("ANY_NUMBER", "struct", "io.debezium.data.VariableScaleDecimal"),
        typed("ORACLE_DATE", "int64", "io.debezium.time.Timestamp"),
        typed("Day", "int32", "io.debezium.time.Date"),
        typed("MICROS", "int64", "io.debezium.time.MicroTimestamp"),
        typed("Nanos", "int64", "io.debezium.time.NanoTimestamp"),
        typed("ZONED", "string", "io.debezium.time.ZonedTimestamp"),
        typed("Clock", "int64", "io.debezium.time.NanoTime"),
        {"field": "IMAGE", "type": "bytes"},
    ]);
    let after = json!({
        "ID": "AQA=", "Money": "1234", "ANY_NUMBER": {"scale": 3, "value": "MDk="}, "ORACLE_DATE": 86_400_000, "Day": 19_000,
        "MICROS": 1, "Nanos": 1, "ZONED": "2020-01-01T01:00:00.5+01:00", "Clock": 3_723_000_000_100_i64, "IMAGE": "AP8=",
    });
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    client.write(
        "wrapped",
        &[json!({"schema": schema, "payload": event("c", NULL, after)}).to_string()],
    );
    desk.sql(&source(
        "wrapped",
        "id BIGINT PRIMARY KEY, money DECIMAL, any_number DECIMAL, oracle_date DATE, day DATE, micros TIMESTAMP,
         nanos TIMESTAMP, zoned TIMESTAMP, clock STRING, image BINARY",
        "",
    ));
    desk.catch_up();
    assert_eq!(
        desk.lines("SELECT * FROM wrapped"),
        [
            "256|-265.8824|12.345|1970-01-02|2022-01-08|1970-01-01T00:00:00.000001000Z|1970-01-01T00:00:00.000000001Z|2020-01-01T00:00:00.500000000Z|01:02:03.0000001|00ff"
        ]
    );
}

#[test]
fn without_a_schema_what_could_mean_two_things_needs_an_option() {
    let (desk, client) = shared();
    client.create("unclear", 1, &[]);
    client.write("unclear", &[bare("c", NULL, json!({"ID": 1, "PRICE": "1234", "AT": 5_000}))]);
    let create = |options: &str| {
        desk.sql("DROP SOURCE IF EXISTS unclear");
        desk.sql(&source(
            "unclear",
            "id INT PRIMARY KEY, price DECIMAL(9, 2), at TIMESTAMP",
            options,
        ));
    };
    create("");
    assert_says(
        &failure(&desk),
        r#"after: PRICE: "1234" is both a number and Base64; set 'decimal.handling.mode'"#,
    );
    create(", 'decimal.handling.mode' = 'string'");
    assert_says(&failure(&desk), "the unit of 5000 is not clear");
    create(
        ", 'decimal.handling.mode' = 'precise', 'timestamp.unit' = 'seconds', 'timestamp.unit.at' = 'microseconds'",
    );
    desk.catch_up();
    assert_eq!(desk.lines("SELECT * FROM unclear"), ["1|-26588.24|1970-01-01T00:00:00.005000000Z"]);
}

#[test]
fn an_unavailable_value_is_the_one_that_the_row_has() {
    let (desk, client) = shared();
    client.create("lobs", 1, &[]);
    let text = "__debezium_unavailable_value";
    let bytes = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    let unchanged = |id: i32, n: i32| json!({"ID": id, "N": n, "NOTE": text, "IMAGE": bytes});
    client.write(
        "lobs",
        &[
            bare("c", NULL, json!({"ID": 1, "N": 1, "NOTE": "long", "IMAGE": "AP8="})),
            bare("u", unchanged(1, 1), unchanged(1, 2)),
            bare("u", unchanged(1, 2), unchanged(2, 3)),
            bare("u", NULL, unchanged(3, 4)),
        ],
    );
    desk.sql(&source("lobs", "id INT PRIMARY KEY, n INT, note STRING, image BINARY", ""));
    assert_says(&failure(&desk), "offset 3 of topic lobs, partition 0: note is unavailable");
    assert_eq!(desk.lines("SELECT * FROM lobs"), ["2|3|long|00ff"]);
}

#[test]
fn each_form_of_the_placeholder_keeps_the_value_whatever_the_columns_type() {
    let (desk, client) = shared();
    client.create("forms", 1, &[]);
    let text = "__debezium_unavailable_value";
    let floats: Vec<_> = text.bytes().map(f64::from).collect();
    // Each byte is a decimal of its own, with no fraction.
    let packed = "Xw== Xw== ZA== ZQ== Yg== ZQ== eg== aQ== dQ== bQ== Xw== dQ== bg== YQ== dg== YQ== aQ== bA== YQ== Yg== bA== ZQ== Xw== dg== YQ== bA== dQ== ZQ==";
    let cases = [
        ("ARRAY<INT>", json!([1, 2]), json!(text.as_bytes())),
        ("ARRAY<DOUBLE>", json!([1.5]), json!(floats)),
        ("ARRAY<DECIMAL(9, 0)>", json!(["AQ=="]), json!(Vec::from_iter(packed.split(' ')))),
        ("ARRAY<TIMESTAMP>", json!(["2024-01-01T00:00:00Z"]), json!([text])),
        ("ARRAY<STRING>", json!(["a"]), json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"])),
        ("STRING", json!([1, 2]), json!(text.as_bytes())),
        ("STRING", json!(["a"]), json!([text])),
        ("STRING", json!({"a": "b"}), json!({text: text})),
        ("STRING", json!("{}"), json!(json!({text: text}).to_string())),
        (
            "STRING",
            json!({"wkb": "AA=="}),
            json!({"wkb": "AQEAACDmEAAAAAAA/IPXl8EAAAD8g9eXwQ==", "srid": 4326}),
        ),
        ("VARCHAR(3)", json!("abc"), json!(text)),
    ];
    let mut columns = String::from("id INT PRIMARY KEY");
    let [mut real, mut unchanged] = [json!({"id": 1}), json!({"id": 1})];
    for (index, (kind, value, placeholder)) in cases.into_iter().enumerate() {
        columns += &format!(", c{index} {kind}");
        real[format!("c{index}")] = value;
        unchanged[format!("c{index}")] = placeholder;
    }
    client.write("forms", &[bare("c", NULL, real)]);
    desk.sql(&source("forms", &columns, ""));
    desk.catch_up();
    let before = desk.sql("SELECT * FROM forms");
    client.write("forms", &[bare("u", NULL, unchanged)]);
    desk.catch_up();
    assert_eq!((before.len(), desk.sql("SELECT * FROM forms")), (1, before));
}

#[test]
fn a_null_that_may_be_a_large_unchanged_array_is_a_bad_record() {
    let (desk, client) = shared();
    client.create("curves", 1, &[]);
    let row = |id: i32, curve: Value| json!({"id": id, "curve": curve});
    let large = || json!(vec![0.5; 300]);
    let events = [
        bare("c", NULL, row(1, json!([0.5]))),
        bare("c", NULL, row(2, large())),
        bare("c", NULL, row(3, large())),
        bare("u", NULL, row(1, NULL)),
        bare("u", row(2, large()), row(2, NULL)),
        bare("u", NULL, row(3, NULL)),
    ];
    client.write("curves", &events.map(|event| event.replace("oracle", "postgresql")));
    desk.sql(&source("curves", "id INT PRIMARY KEY, curve ARRAY<DOUBLE>", ""));
    assert_says(&failure(&desk), "offset 5 of topic curves, partition 0: curve has become null");
    assert_eq!(desk.lines("SELECT id FROM curves WHERE curve IS NOT NULL"), ["3"]);
}

#[test]
fn a_repeated_update_of_a_row_that_is_gone_needs_no_value() {
    let (desk, client) = shared();
    client.create("repeats", 1, &[]);
    let at = |ms: i32, op: &str, id: i32, note: &str| {
        let row = json!({"id": id, "note": note});
        json!({"op": op, "before": row, "after": row, "source": {"ts_ms": ms}}).to_string()
    };
    let unchanged = |ms, id| at(ms, "u", id, "__debezium_unavailable_value");
    client.write("repeats", &[at(1, "c", 1, "long"), unchanged(2, 1), at(3, "d", 1, "")]);
    desk.sql(&source("repeats", "id INT PRIMARY KEY, note STRING", ""));
    desk.catch_up();
    client.write("repeats", &[unchanged(2, 1), at(3, "d", 1, ""), unchanged(4, 2)]);
    assert_says(&failure(&desk), "offset 5 of topic repeats, partition 0: note is unavailable");
    assert!(desk.lines("SELECT id FROM repeats").is_empty());
}

#[test]
fn a_table_without_a_key_changes_one_of_equal_rows() {
    let (desk, client) = shared();
    client.create("heap", 1, &[]);
    let row = |n: i32| json!({"N": n});
    let insert = bare("c", NULL, row(1));
    client.write(
        "heap",
        &[
            &insert,
            &insert,
            &insert,
            &bare("u", row(1), row(2)),
            &bare("d", row(1), NULL),
            &bare("u", NULL, row(3)),
        ],
    );
    desk.sql(&source("heap", "n INT", ""));
    assert_says(&failure(&desk), "needs the whole row in before");
    assert_eq!(desk.lines("SELECT * FROM heap ORDER BY n"), ["1", "2"]);
}

#[test]
fn what_cannot_be_applied_rightly_is_a_bad_record() {
    let (desk, client) = shared();
    client.create("odd", 2, &[]);
    let row = json!({"ID": 1});
    client.write(
        "odd",
        &[
            bare("c", NULL, row.clone()),
            bare("t", NULL, NULL),
            bare("m", NULL, NULL),
            row.to_string(),
            bare("c", NULL, NULL),
            bare("d", NULL, NULL),
        ],
    );
    desk.sql(&source("odd", "id INT PRIMARY KEY", ", 'bad.records' = 'set_aside'"));
    desk.catch_up();
    assert_eq!(desk.lines("SELECT * FROM odd"), ["1"]);
    let rejects = events(&desk, "odd_rejects");
    let causes = ["no order against", "its op is", "no op", "no after", "no key"];
    assert_eq!(rejects.len(), causes.len());
    rejects.iter().zip(causes).for_each(|(reject, cause)| assert_says(reject, cause));
}

#[test]
fn the_first_and_last_days_are_the_ends_of_time_even_where_their_count_has_overflowed() {
    let (desk, client) = shared();
    client.create("ends", 1, &[]);
    // In order. The second and the sixth are SQL Server's first and last, as nanoseconds in 64 bits.
    let times = [
        json!("-infinity"),
        json!(-6_795_364_578_871_345_152_i64),
        json!("1700-01-01T00:00:00Z"),
        json!("9999-12-31T00:00:00Z"),
        json!(253_402_300_799_000_i64),
        json!(-4_852_116_231_933_722_724_i64),
        json!(9_223_372_036_825_200_000_i64),
        json!("3000-01-01T00:00:00Z"),
    ];
    let events = times.iter().zip(0..).map(|(at, n)| bare("c", NULL, json!({"at": at, "n": n})));
    client.write("ends", &Vec::from_iter(events));
    desk.sql(&source(
        "ends",
        "at TIMESTAMP PRIMARY KEY, n INT",
        ", 'timestamp.unit' = 'milliseconds'",
    ));
    assert_says(&failure(&desk), "offset 7");
    assert_eq!(desk.lines("SELECT n FROM ends ORDER BY at").concat(), "0123456");
}
