use serde_json::{Value, json};

use super::Capture;

#[test]
fn a_value_is_the_same_from_a_snapshot_the_log_and_a_poll() {
    let columns = [
        ("boolean", "true", json!(true)),
        ("smallint", "-32768", json!(-32768)),
        ("bigint", "9223372036854775807", json!(i64::MAX)),
        ("real", "0.1", json!(0.1)),
        ("double precision", "0.30000000000000004", json!(0.300_000_000_000_000_04)),
        ("double precision", "-Infinity", json!("-inf")),
        ("numeric(20, 4)", "-1234567890123456.78", json!("-1234567890123456.7800")),
        ("numeric", "0.00000074573", json!("0.00000074573")),
        ("numeric(60, 0)", &"9".repeat(60), json!("9".repeat(60))),
        ("price", "1.5", json!("1.50")),
        ("varchar(9)", "é''\\\n", json!("é'\\\n")),
        ("char(3)", "a", json!("a  ")),
        ("bytea", r"\x00ff", json!("00ff")),
        ("date", "1969-12-31", json!("1969-12-31")),
        ("timestamp", "2024-03-10 02:30:00.000001", json!("2024-03-10T02:30:00.000001000Z")),
        ("timestamptz", "2024-11-03 01:30:00.5-04", json!("2024-11-03T05:30:00.500000000Z")),
        ("time", "23:59:59.5", json!("23:59:59.5")),
        ("interval", "1 day 2 hours", json!("1 day 02:00:00")),
        (
            "uuid",
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            json!("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ),
        ("jsonb", r#"{"a":[1]}"#, json!(r#"{"a": [1]}"#)),
        ("side", "ask", json!("ask")),
        ("int[]", "{1,NULL}", json!([1, null])),
        ("text[]", r#"{"a,b","NULL"}"#, json!(["a,b", "NULL"])),
    ];
    let listed = |each: &dyn Fn(usize, &str, &str) -> String| {
        columns
            .iter()
            .enumerate()
            .map(|(index, (kind, text, _))| each(index, kind, text))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let insert = |id: u32| {
        format!("INSERT INTO t VALUES ({id}, {})", listed(&|_, _, text| format!("'{text}'")))
    };
    let capture = Capture::with(
        &[
            "timezone=America/New_York",
            "datestyle=German",
            "bytea_output=escape",
            "extra_float_digits=-3",
            "intervalstyle=iso_8601",
        ],
        &format!(
            "CREATE TYPE side AS ENUM ('bid', 'ask'); CREATE DOMAIN price AS numeric(9, 2); CREATE TABLE t (id int PRIMARY KEY, {}); {}",
            listed(&|index, kind, _| format!("c{index} {kind}")),
            insert(1)
        ),
    );
    capture.create("t", "");
    capture.desk.sql(&capture.source("polled", "t", "'mode' = 'polling', 'polling.column' = 'id'"));
    capture.desk.catch_up();
    capture.change(&format!("{}; INSERT INTO t VALUES (3)", insert(2)));
    for table in ["t", "polled"] {
        let rows = capture.desk.sql(&format!("SELECT * FROM {table} ORDER BY id"));
        for (index, (kind, _, value)) in columns.iter().enumerate() {
            let found: Vec<_> = rows.iter().map(|row| &row[format!("c{index}")]).collect();
            assert_eq!(found, [value, value, &Value::Null], "{kind} in {table}");
        }
    }
    assert_eq!(capture.deltas("t").len(), 3);
}

#[test]
fn a_value_that_the_bus_cannot_hold_fails_the_source_by_name() {
    let capture = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY, amount numeric); INSERT INTO t VALUES (1, 1)",
    );
    capture.create("t", "");
    capture.desk.catch_up();
    capture.server.sql("INSERT INTO t VALUES (2, 2), (3, 'NaN')");
    assert!(
        capture
            .desk
            .error("run bus --until-idle", 1)
            .contains("the column amount has the value NaN")
    );
    assert_eq!(capture.desk.lines("SELECT id FROM t"), ["1"]);
}

#[test]
fn times_that_stand_for_always_and_never_stay_distinct_and_in_order() {
    let times = [
        "-infinity",
        "0001-01-01 00:00+09",
        "0001-01-01",
        "1000-01-01",
        "2024-01-01",
        "9999-12-31 00:00+09",
        "9999-12-31",
        "9999-12-31 23:59:59",
        "9999-12-31 23:59:59.999999",
        "9999-12-31 23:59:59-05",
        "infinity",
    ];
    let insert = |group: u32| {
        let row = |(n, time)| format!("({group}, '{time}', {n}, '9999-12-31', '9999-12-31')");
        format!(
            "INSERT INTO t VALUES {}",
            Vec::from_iter(times.iter().enumerate().map(row)).join(", ")
        )
    };
    let capture = Capture::new(&format!(
        "CREATE TABLE t (g int, until timestamptz, n int, plain timestamp, day date, PRIMARY KEY (g, until)); {}",
        insert(1)
    ));
    capture.create("t", "");
    capture.desk.catch_up();
    capture.change(&format!("{}; DELETE FROM t WHERE g = 1 AND until = '9999-12-31'", insert(2)));
    capture.agrees("SELECT g, n, day FROM t ORDER BY until, g");
    capture.agrees("SELECT count(DISTINCT until) FROM t WHERE plain > '2262-01-01 00:00:00'");
    capture.agrees("SELECT g, n FROM t WHERE until = plain");
    capture.server.sql("INSERT INTO t VALUES (3, '2300-01-01')");
    capture.fails("the column until has the value 2300-01-01");
}
