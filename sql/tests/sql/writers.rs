//! Tables that Rust writes, at times of its choice.

use bytemuck::{Pod, Zeroable};
use deltabus::{Decimal, Row, Table, TableOptions, Text, Timestamp, Writer};
use deltabus_format::parse_time;

use crate::fixture::Fixture;

const STANDARD: &str = "WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD')";

#[derive(Row, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Holding {
    #[row(key)]
    symbol: Text<8>,
    size: u64,
    price: Decimal,
}

fn holding(symbol: &str, size: u64) -> Holding {
    Holding { symbol: symbol.parse().unwrap(), size, price: "1.25".parse().unwrap() }
}

fn at(hour: u32) -> Timestamp {
    parse_time(&format!("2020-01-30T{hour:02}:00:00Z")).unwrap()
}

/// A writer whose table was made at 09:00.
fn desk(fixture: &Fixture, partition: &str, options: &TableOptions) -> (Writer, Table<Holding>) {
    let mut writer = fixture.bus.writer(partition).unwrap();
    writer.set_time(at(9));
    let table = writer.table_with("holdings", options).unwrap();
    (writer, table)
}

fn put((writer, table): &mut (Writer, Table<Holding>), hour: u32, symbol: &str, size: u64) {
    writer.set_time(at(hour));
    let position = writer.upsert(*table, holding(symbol, size)).unwrap();
    writer.wait_durable(position).unwrap();
}

#[test]
fn a_live_writers_table_is_read_and_consumed_but_never_written() {
    let mut fixture = Fixture::new();
    let mut desk = desk(&fixture, "risk", &TableOptions::default());
    fixture.run(&format!("CREATE TABLE STREAM s ON TABLE holdings {STANDARD}"));
    put(&mut desk, 10, "A", u64::MAX);
    assert_eq!(
        fixture.run("SELECT * FROM holdings WHERE symbol = 'A'"),
        ["A 18446744073709551615 1.25"]
    );
    assert!(fixture.run("SELECT * FROM holdings WHERE symbol = 'longer than the key'").is_empty());
    assert_eq!(
        fixture.run("SELECT * FROM s"),
        ["INSERT 2 2020-01-30T10:00:00.000000000Z A 18446744073709551615 1.25"]
    );
    fixture.run("CREATE TABLE copy AS SELECT symbol, size, price FROM s");
    put(&mut desk, 11, "B", 2);
    assert_eq!(
        fixture.run(
            "INSERT INTO copy SELECT symbol, size, price FROM s; SELECT symbol FROM copy ORDER BY 1"
        ),
        ["A", "B"]
    );
    for text in [
        "INSERT INTO holdings VALUES ('C', 1, 1)",
        "UPDATE holdings SET size = 0",
        "DELETE FROM holdings",
        "TRUNCATE holdings",
        "MERGE INTO holdings USING copy ON true WHEN MATCHED THEN DELETE",
        "ALTER TABLE holdings ADD COLUMN n INT",
        "DROP TABLE holdings",
        "CREATE OR REPLACE TABLE holdings (n INT)",
    ] {
        fixture.fails(text, "belongs to the writer of partition risk");
    }
}

#[test]
fn a_transaction_reads_another_partition_at_one_position() {
    let mut fixture = Fixture::new();
    let mut desk = desk(&fixture, "risk", &TableOptions::default());
    put(&mut desk, 10, "A", 1);
    assert_eq!(fixture.run("BEGIN; SELECT size FROM holdings"), ["1"]);
    put(&mut desk, 11, "A", 2);
    assert_eq!(
        fixture.run("SELECT size, (SELECT count(*) FROM _SB_delta_holdings) FROM holdings"),
        ["1 1"]
    );
    assert_eq!(fixture.run("COMMIT; SELECT size FROM holdings"), ["2"]);
}

#[test]
fn every_spelling_of_a_time_finds_the_last_block_up_to_it() {
    let mut fixture = Fixture::new();
    let mut desk = desk(&fixture, "risk", &TableOptions::default());
    (10..13).for_each(|hour| put(&mut desk, hour, "A", hour.into()));
    for (time, size) in [
        ("'2020-01-30 10:59:59.999999999'", 10),
        ("'2020-01-30T11:00:00Z'", 11),
        ("cast('2020-01-30 19:30:00 Asia/Shanghai' as timestamp)", 11),
        ("TIMESTAMP '2020-01-30 05:00:00 -05:00'", 10),
        ("DATE '2020-01-31' - interval '13' hours", 11),
    ] {
        assert_eq!(
            fixture.run(&format!("SELECT size FROM holdings TIMESTAMP AS OF {time}")),
            [size.to_string()]
        );
        fixture.run(&format!(
            "CREATE OR REPLACE TABLE STREAM s ON TABLE holdings TIMESTAMP AS OF {time} {STANDARD}"
        ));
        assert_eq!(fixture.run("SELECT size FROM s"), [size.to_string(), "12".into()]);
    }
    fixture.fails(
        "SELECT * FROM holdings TIMESTAMP AS OF '2020-01-30 08:00:00'",
        "before table holdings existed",
    );
}

#[test]
fn shards_read_as_one_table_and_a_stream_has_an_offset_in_each() {
    let mut fixture = Fixture::new();
    let [mut p, mut q] =
        ["p", "q"].map(|name| desk(&fixture, name, &TableOptions::default().sharded()));
    fixture.run(&format!("CREATE TABLE STREAM s ON TABLE holdings {STANDARD}"));
    put(&mut p, 10, "A", 1);
    put(&mut q, 11, "A", 2);
    put(&mut p, 12, "B", 4);
    assert_eq!(fixture.run("SELECT sum(size) FROM holdings WHERE symbol = 'A'"), ["3"]);
    assert_eq!(
        fixture.run("SELECT sum(size) FROM holdings TIMESTAMP AS OF '2020-01-30 11:00:00'"),
        ["3"]
    );
    assert_eq!(fixture.run("SELECT new.size FROM _SB_delta_holdings"), ["1", "2", "4"]);
    assert_eq!(
        fixture.run("CREATE TABLE copy AS SELECT size FROM s; SELECT sum(size) FROM copy"),
        ["7"]
    );
    assert!(fixture.run("DESC s")[0].contains("p:1:3, q:1:2"));
    q.0.truncate(q.1).unwrap();
    q.0.close().unwrap();
    assert_eq!(fixture.run("SELECT __change_type, size FROM s"), ["DELETE 2"]);
    fixture.fails("DELETE FROM holdings", "partition p, q");
}

#[test]
fn what_is_pruned_is_an_error_that_says_so_and_its_stream_is_stale() {
    let mut fixture = Fixture::new();
    let mut desk = desk(&fixture, "risk", &TableOptions::default());
    fixture.run(&format!("CREATE TABLE STREAM s ON TABLE holdings {STANDARD}"));
    put(&mut desk, 10, "A", 1);
    put(&mut desk, 12, "A", 2);
    desk.0.close().unwrap();
    assert!(fixture.bus.prune("risk", at(13)).is_err());
    fixture.bus.force_prune("risk", at(13)).unwrap();
    assert_eq!(fixture.run("SELECT size FROM holdings"), ["2"]);
    fixture.fails("SELECT * FROM holdings TIMESTAMP AS OF '2020-01-30 11:00:00'", "kept");
    fixture.fails("SELECT * FROM s", "no longer kept");
    assert!(fixture.run("DESC TABLE STREAM s")[0].contains("stale its offset risk:1:1 is gone"));
}
