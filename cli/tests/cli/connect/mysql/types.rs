use deltabus_servers::Mariadb;

use super::shop::{EVENTS, Shop, assert_has};

/// A type, and values as they are written there and as the bus shows them.
type Case = (&'static str, &'static [(&'static str, &'static str)]);

#[rustfmt::skip]
const COMMON: &[Case] = &[
    ("YEAR", &[("2155", "2155"), ("0", "0"), ("1901", "1901")]),
    ("TINYINT", &[("-128", "-128"), ("127", "127")]),
    ("TINYINT UNSIGNED", &[("255", "255")]),
    ("SMALLINT", &[("-32768", "-32768")]),
    ("SMALLINT UNSIGNED", &[("65535", "65535")]),
    ("MEDIUMINT", &[("-8388608", "-8388608"), ("-1", "-1"), ("8388607", "8388607")]),
    ("MEDIUMINT UNSIGNED", &[("16777215", "16777215")]),
    ("INT", &[("-2147483648", "-2147483648")]),
    ("INT(12) ZEROFILL", &[("4294967295", "4294967295"), ("7", "7")]),
    ("BIGINT", &[("-9223372036854775808", "-9223372036854775808")]),
    ("BIGINT UNSIGNED", &[("18446744073709551615", "18446744073709551615")]),
    ("BOOLEAN", &[("TRUE", "1")]),
    ("BIT(1)", &[("1", "1"), ("0", "0")]),
    ("BIT(10)", &[("b'1000000001'", "513")]),
    ("BIT(64)", &[("18446744073709551615", "18446744073709551615")]),
    ("FLOAT", &[("1.2345678", "1.2345678"), ("-0.1", "-0.1")]),
    ("DOUBLE", &[("0.1e0 + 0.2e0", "0.30000000000000004")]),
    ("DECIMAL(20, 11)", &[("0.00000074573", "0.00000074573"), ("-4810.25", "-4810.25000000000"), ("0", "0.00000000000")]),
    ("DECIMAL(38, 0)", &[("-99999999999999999999999999999999999999", "-99999999999999999999999999999999999999"), ("1000000000", "1000000000")]),
    ("DECIMAL(6, 2) ZEROFILL", &[("1.5", "1.50")]),
    ("DECIMAL(65, 30)", &[("-1.5", "-1.5"), ("123456789012345678901234567890", "123456789012345678901234567890")]),
    ("DATE", &[("'2024-02-29'", "2024-02-29"), ("'0000-00-00'", ""), ("'9999-12-31'", "9999-12-31")]),
    ("DATETIME", &[("'1969-12-31 23:59:59'", "1969-12-31T23:59:59.000000000Z"), ("'0000-00-00'", ""), ("'9999-12-31 23:59:59'", "2262-04-11T23:45:50.453775807Z")]),
    ("DATETIME(6)", &[("'2024-03-10 02:30:00.000001'", "2024-03-10T02:30:00.000001000Z")]),
    ("TIMESTAMP NULL", &[("'2024-01-01 05:30:00'", "2024-01-01T00:00:00.000000000Z"), ("'0000-00-00'", "")]),
    ("TIMESTAMP(1) NULL", &[("'2024-01-01 05:30:00.9'", "2024-01-01T00:00:00.900000000Z")]),
    ("TIMESTAMP(3) NULL", &[("'2024-01-01 00:00:00.012'", "2023-12-31T18:30:00.012000000Z")]),
    ("TIMESTAMP(6) NULL", &[("'2038-01-19 08:44:07.999999'", "2038-01-19T03:14:07.999999000Z")]),
    ("TIME", &[("'-838:59:59'", "-838:59:59"), ("'00:00:00'", "00:00:00"), ("'25:01:02'", "25:01:02")]),
    ("TIME(2)", &[("'-00:00:00.01'", "-00:00:00.010000"), ("'-01:02:03.45'", "-01:02:03.450000"), ("'01:02:03.45'", "01:02:03.450000")]),
    ("TIME(4)", &[("'-00:00:01.0001'", "-00:00:01.000100")]),
    ("TIME(6)", &[("'-100:00:00.000001'", "-100:00:00.000001")]),
    (r"ENUM('a', 'b''c,d', 'é\\')", &[("2", "b'c,d"), ("3", r"é\"), ("'none'", "")]),
    ("ENUM('x', 'ü') CHARSET latin1", &[("'ü'", "ü")]),
    ("SET('a','b','c','d','e','f','g','h','i')", &[("'i,a'", "a,i"), ("''", "")]),
    ("BINARY(4)", &[("x'0100'", "01000000"), ("''", "00000000")]),
    ("VARBINARY(300)", &[("x'ff0000'", "ff0000")]),
    ("MEDIUMBLOB", &[("x'00ff'", "00ff")]),
    ("POINT", &[("POINT(0, 1)", "0000000001010000000000000000000000000000000000f03f")]),
    ("CHAR(100)", &[("'a😀 '", "a😀")]),
    ("VARCHAR(5)", &[("'a '", "a ")]),
    ("LONGTEXT", &[("'''; DROP TABLE `t`; --'", "'; DROP TABLE `t`; --")]),
    ("VARCHAR(5) CHARSET latin1", &[("'é€'", "é€")]),
    ("TEXT CHARSET latin2", &[("'łő'", "łő")]),
    ("TEXT CHARSET cp1250", &[("'łő'", "łő")]),
    ("TEXT CHARSET cp1251", &[("'да'", "да")]),
    ("TEXT CHARSET koi8r", &[("'да'", "да")]),
    ("TEXT CHARSET gbk", &[("'价格'", "价格")]),
    ("TEXT CHARSET cp932", &[("'価格'", "価格")]),
    ("TEXT CHARSET euckr", &[("'가격'", "가격")]),
    ("CHAR(4) CHARSET ucs2", &[("'é'", "é")]),
    ("CHAR(4) CHARSET utf16", &[("'😀'", "😀")]),
    ("TEXT CHARSET utf16le", &[("'😀'", "😀")]),
    ("CHAR(4) CHARSET utf32", &[("'😀'", "😀")]),
    ("JSON", &[(r#"'{"a":[1,2.5,null],"bb":"é"}'"#, r#"{"a":[1,2.5,null],"bb":"é"}"#), ("JSON_ARRAY(1.25)", "[1.25]"), ("JSON_ARRAY(12345678901234567.891)", "[12345678901234567.891]")]),
];

#[rustfmt::skip]
const OF_MARIADB: &[Case] = &[
    ("UUID", &[("'123e4567-e89b-12d3-a456-426655440000'", "123e4567-e89b-12d3-a456-426655440000"), ("'018f4567-e89b-72d3-a456-426655440001'", "018f4567-e89b-72d3-a456-426655440001")]),
    ("INET4", &[("'192.0.2.0'", "192.0.2.0")]),
    ("INET6", &[("'2001:db8::'", "2001:db8::"), ("'1:0:2:3:4:5:6:7'", "1:0:2:3:4:5:6:7")]),
    // It gives the log a hidden column.
    ("TEXT UNIQUE", &[("'a'", "a")]),
];

const ROWS: usize = 4;

#[test]
fn every_type_has_the_same_value_from_a_snapshot_the_log_and_a_poll() {
    let shop = Shop::alone(&[]);
    let cases = [COMMON, if Mariadb::is_mysql() { &[] } else { OF_MARIADB }].concat();
    let columns: Vec<_> =
        cases.iter().enumerate().map(|(index, (kind, _))| format!("c{index} {kind}")).collect();
    shop.db(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, {}, twice INT AS (id * 2) VIRTUAL)",
        columns.join(", ")
    ));
    let insert = |first: usize| {
        let row = |row: usize| {
            let values =
                cases.iter().map(|(_, values)| values.get(row).map_or("NULL", |pair| pair.0));
            format!("({}, {}, DEFAULT)", first + row, values.collect::<Vec<_>>().join(", "))
        };
        let rows: Vec<_> = (0..ROWS).map(row).collect();
        shop.db(&format!(
            "SET sql_mode = ''; DELETE FROM t; INSERT INTO t VALUES {}",
            rows.join(", ")
        ));
    };
    let check = |source: &str, first: usize| {
        let rows = shop.sql(&format!("SELECT * FROM {source} WHERE id >= {first} ORDER BY id"));
        assert_eq!(rows.len(), ROWS, "{source}");
        let mut wrong = Vec::new();
        for (at, row) in rows.iter().enumerate() {
            assert_eq!(row["twice"], 2 * (first + at));
            for (index, (kind, values)) in cases.iter().enumerate() {
                let value = &row[format!("c{index}")];
                let shown =
                    value.as_str().map_or(value.to_string().replace("null", ""), String::from);
                if shown != values.get(at).map_or("", |pair| pair.1) {
                    wrong.push(format!("{kind} has {value} in row {at}"));
                }
            }
        }
        assert_eq!(wrong, [""; 0], "{source}");
    };
    shop.create("logged", "t", "");
    shop.create("events", "t", EVENTS);
    shop.catch_up();
    insert(0);
    shop.create("copied", "t", "");
    shop.create("polled", "t", ", 'mode' = 'polling', 'polling.column' = 'id'");
    shop.catch_up();
    ["copied", "polled", "logged", "events"].into_iter().for_each(|source| check(source, 0));

    // Between two changes to the columns, only the log itself can say what they are.
    shop.db("SET GLOBAL binlog_row_metadata = FULL; ALTER TABLE t ADD early INT INVISIBLE FIRST");
    insert(10);
    shop.db("ALTER TABLE t DROP early");
    shop.catch_up();
    check("events", 10);

    // Only the log has such a label.
    shop.db("CREATE TABLE moods (id INT PRIMARY KEY, mood ENUM('😀'))");
    shop.create("moods", "moods", EVENTS);
    shop.db("INSERT INTO moods VALUES (1, '😀')");
    shop.catch_up();
    assert_eq!(shop.lines("SELECT mood FROM moods"), ["😀"]);
}

#[test]
fn what_the_bus_cannot_hold_is_named_and_can_be_left_out() {
    let shop = Shop::shared();
    shop.db("CREATE TABLE t (id INT PRIMARY KEY, odd TEXT CHARSET swe7, far DATETIME)");
    assert_has(&shop.refusal(&shop.source("t", "t", "")), "odd is a text swe7");
    shop.create("t (id)", "t", "");
    shop.create("far (id, far)", "t", "");
    shop.catch_up();
    shop.db("INSERT INTO t VALUES (1, 'a', '3000-01-01')");
    assert_has(&shop.failure("far"), "the column far has the value '3000-01-01");
    assert_eq!(shop.lines("SELECT * FROM t"), ["1"]);
}

#[test]
fn a_change_may_be_larger_than_the_servers_packets() {
    let shop = Shop::alone(&["max_allowed_packet=16M"]);
    shop.db("CREATE TABLE t (id INT PRIMARY KEY, n INT, body LONGTEXT); INSERT INTO t VALUES (1, 0, REPEAT('x', 9000000))");
    shop.create("t", "t", "");
    shop.catch_up();
    shop.db("UPDATE t SET n = 1");
    shop.catch_up();
    shop.assert_same("SELECT n, LENGTH(body) FROM t");
}

#[test]
fn keys_on_the_last_day_stay_apart_and_a_date_that_is_partly_zero_is_named() {
    let shop = Shop::shared();
    shop.db(
        "CREATE TABLE t (until DATETIME(6) PRIMARY KEY, n INT, day DATE);
         INSERT INTO t (until, n) VALUES ('9999-12-31', 2), ('9999-12-31 23:59:59', 3), ('1000-01-01', 0)",
    );
    shop.create("t", "t", "");
    shop.catch_up();
    shop.db("INSERT INTO t (until, n) VALUES ('9999-12-31 23:59:59.999999', 4), ('1000-01-01 00:00:01', 1); DELETE FROM t WHERE n = 3");
    shop.catch_up();
    assert_eq!(shop.lines("SELECT n FROM t ORDER BY until"), ["0", "1", "2", "4"]);
    shop.db("SET sql_mode = ''; UPDATE t SET day = '2024-03-00'");
    assert_has(&shop.failure("t"), "the column day has the value '2024-03-00");
}
