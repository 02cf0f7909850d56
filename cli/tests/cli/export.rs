//! CSV. The Python package's tests read Parquet files, with other implementations.

use std::fs;

use crate::fixture::{Desk, SMALL};

#[test]
fn a_table_is_written_now_or_as_of_a_time_and_a_stream_as_its_events() {
    let desk = Desk::new();
    desk.text(&format!("feed bus {SMALL}"));
    let ids = |arguments: &str| {
        let text = desk.text(&format!("export bus {arguments}"));
        let mut ids: Vec<_> = text
            .lines()
            .skip(1)
            .map(|line| line.split(',').skip(1).take(4).collect::<Vec<_>>().join(" "))
            .collect();
        ids.sort();
        ids
    };
    assert_eq!(ids("orders -"), ["\"bid\" 1 10 60", "\"bid\" 2 10 50", "\"bid\" 4 9 5"]);
    assert_eq!(
        ids("orders - --at 2020-01-30T14:30:01Z"),
        ["\"ask\" 3 10.5 25", "\"bid\" 1 10 100", "\"bid\" 2 10 50"]
    );
    assert_eq!((ids("trades -").len(), ids("trades - --at 2020-01-30T14:30:02Z").len()), (1, 0));
    assert_eq!(
        ids("orders - --deltas --from 2020-01-30T14:30:01Z --at 2020-01-30T14:30:03Z").len(),
        3
    );
    assert!(
        desk.error("export bus orders x.csv --at 1999-01-01T00:00:00Z", 1)
            .contains("before table orders existed")
    );
}

#[test]
fn decimals_are_exact_and_text_stays_text() {
    let desk = Desk::new();
    desk.sql(
        r#"CREATE TABLE t (id INT PRIMARY KEY, "=note" STRING, amount DECIMAL(38, 11), tags ARRAY<INT>);
           INSERT INTO t VALUES (-1, '=1+1', -123456789012345678901234567.00000074573, [1, 2]), (2, 'a,"b"
c', NULL, NULL), (3, '', 0, NULL), (4, NULL, 0, NULL), (5, '007', 0, NULL)"#,
    );
    desk.text("export bus t t.csv");
    let expected = r#""id","'=note","amount","tags"
-1,"'=1+1",-123456789012345678901234567.00000074573,"[1,2]"
2,"a,""b""
c",,
3,"",0.00000000000,
4,,0.00000000000,
5,"'007",0.00000000000,
"#;
    assert_eq!(desk.read("t.csv"), expected);
    assert_eq!(desk.text("export bus t - --raw-text"), expected.replace('\'', ""));
}

#[test]
fn deltas_are_those_of_the_table_that_has_the_name_now_with_all_its_columns() {
    let desk = Desk::new();
    desk.sql(
        "CREATE TABLE t (other STRING); INSERT INTO t VALUES ('x'); CREATE OR REPLACE TABLE t (id INT PRIMARY KEY);
         INSERT INTO t VALUES (1); ALTER TABLE t ADD v INT; UPDATE t SET v = 2; TRUNCATE t",
    );
    let text = desk.text("export bus t - --deltas");
    let ends: Vec<_> =
        text.lines().map(|line| line.splitn(5, ',').last().unwrap().replace('"', "")).collect();
    assert_eq!(
        ends,
        [
            "operation,modifyCount,old_id,old_v,new_id,new_v",
            "insert,1,,,1,",
            "update,2,1,,1,2",
            "delete,3,,,,"
        ]
    );
}

#[test]
fn a_file_is_replaced_only_when_asked_and_only_by_a_whole_one() {
    let desk = Desk::new();
    desk.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)");
    fs::create_dir(desk.path("out")).unwrap();
    fs::write(desk.path("out/t.csv"), "mine").unwrap();
    assert!(desk.error("export bus t out/t.csv", 1).contains("give --force"));
    assert!(desk.error("export bus nope out/t.csv --force", 1).contains("there is no table nope"));
    assert!(desk.error("export bus t out --force --format csv", 1).contains("not a regular file"));
    assert!(desk.error("export bus t out/t.txt", 2).contains("--format"));
    assert!(desk.error("export bus t missing/t.csv", 1).contains("cannot write missing/t.csv"));
    assert_eq!(
        (desk.read("out/t.csv"), fs::read_dir(desk.path("out")).unwrap().count()),
        ("mine".into(), 1)
    );
    desk.text("export bus t out/t.csv --force");
    assert_eq!(desk.read("out/t.csv"), "\"id\"\n1\n");

    let output = desk.run("export bus t t.parquet");
    match cfg!(feature = "parquet") {
        true => assert!(fs::read(desk.path("t.parquet")).unwrap().ends_with(b"PAR1")),
        false => assert!(
            String::from_utf8(output.stderr).unwrap().contains("the cargo feature `parquet`")
        ),
    }
}
