//! Real Debezium connectors, in Kafka Connect. Each table is also captured directly, and the two must be equal.

use deltabus_servers::{Debezium, Kafka, Mariadb, Postgres, wait_until};

use crate::fixture::Desk;

/// As the manual advises.
const CONVERTER: &str = "value.converter=org.apache.kafka.connect.json.JsonConverter
    value.converter.replace.null.with.default=false
    skipped.operations=none";
const BARE: &str = "value.converter.schemas.enable=false
    key.converter=org.apache.kafka.connect.json.JsonConverter
    key.converter.schemas.enable=false";
const SOURCES: [&str; 2] = ["wrapped", "bare"];

/// Creates the sources `wrapped` and `bare`, whose topics end in `table`, and `direct`. The first `options`
/// are for both topics, and the second for the one without schemas.
fn create(desk: &Desk, broker: &Kafka, table: &str, columns: &str, options: [&str; 2], url: &str) {
    for name in SOURCES {
        let topic = format!("{name}.{table}");
        wait_until("Debezium has made its topic", || {
            // Each look makes a client, which would take the processor from Kafka Connect.
            std::thread::sleep(std::time::Duration::from_secs(1));
            broker.client().partitions(&topic) == 1
        });
        desk.sql(&format!(
            "CREATE OR REPLACE SOURCE {name} ({columns}) WITH ('type' = 'kafka', 'bootstrap.servers' = '{}', 'topic' = '{topic}',
               'value.format' = 'debezium-json'{}{})",
            broker.address,
            options[0], if name == "bare" { options[1] } else { "" }
        ));
    }
    desk.sql(&format!(
        "CREATE OR REPLACE SOURCE direct WITH ('type' = 'cdc', 'url' = '{url}', 'table.name' = 't')"
    ));
}

/// Waits until every source has these keys and versions, and then compares all columns.
#[track_caller]
fn assert_equal(desk: &Desk, versions: &[String]) {
    let rows = |table: &str| {
        wait_until(&format!("{table} has {versions:?}"), || {
            let log = desk.read("run.err");
            assert!(!log.contains("has failed"), "{log}");
            std::thread::sleep(std::time::Duration::from_millis(250));
            desk.lines(&format!("SELECT id, version FROM {table} ORDER BY id")) == versions
        });
        desk.sql(&format!("SELECT * FROM {table} ORDER BY id"))
    };
    let mut wrong = Vec::new();
    for name in SOURCES {
        for (own, direct) in rows(name).iter().zip(rows("direct")) {
            let columns =
                own.as_object().unwrap().iter().filter(|(column, value)| **value != direct[column]);
            wrong.extend(columns.map(|(column, value)| {
                format!(
                    "{name}.{column} is {:.60}, and not {:.60}",
                    value.to_string(),
                    direct[column].to_string()
                )
            }));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

/// Restarts `debezium` until it has repeated events of `topic`, whose table `heap` has no key. Each row must arrive once.
fn assert_repeats_are_set_aside(
    debezium: &mut Debezium,
    broker: &Kafka,
    topic: &str,
    sql: impl Fn(&str) -> Vec<String>,
    insert_twins: &str,
) {
    let desk = Desk::new();
    desk.sql(&format!(
        "CREATE SOURCE heap (n INT) WITH ('type' = 'kafka', 'bootstrap.servers' = '{}', 'topic' = '{topic}',
           'value.format' = 'debezium-json', 'bad.records' = 'set_aside')",
        broker.address
    ));
    let _run = desk.start_running();
    let insert = |n: u32| {
        sql(&format!("INSERT INTO heap VALUES ({n}), ({n})"));
        wait_until(&format!("row {n} has come twice"), || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            desk.lines(&format!("SELECT n FROM heap WHERE n = {n}")).len() >= 2
        });
    };
    for round in 1.. {
        insert(10 * round);
        sql(insert_twins);
        insert(10 * round + 1);
        debezium.restart();
        insert(10 * round + 2);
        let rows = "SELECT n FROM heap ORDER BY n";
        assert_eq!(desk.lines(rows), sql(rows));
        if desk.lines("SELECT count(*) FROM heap_rejects") != ["0"] {
            break;
        }
        assert!(round < 5, "Debezium has repeated nothing");
    }
}

const HEAP: &str = "CREATE TABLE heap (n int); INSERT INTO heap VALUES (1), (1), (2)";
const VERSIONS: &str = "SELECT id, version FROM t ORDER BY id";

#[test]
#[ignore = "scripts/test-long runs it"]
fn a_table_of_postgres_arrives_whole_through_debezium() {
    let broker = Kafka::start();
    let server = Postgres::start(&[]);
    // Each type there and on the bus, and a value. Those that are made of `n` are too large to be logged again.
    let cases = [
        ("boolean", "BOOLEAN", "true"),
        ("numeric(20, 4)", "DECIMAL(20, 4)", "-1234567890123456.7891"),
        ("numeric", "DECIMAL", "0.000001234"),
        ("float8", "DOUBLE", "0.1"),
        ("date", "DATE", "'9999-12-31'"),
        ("timestamp", "TIMESTAMP", "'2024-02-29 01:02:03.456789'"),
        ("timestamp", "TIMESTAMP", "'9999-12-31 23:59:59'"),
        ("timestamp", "TIMESTAMP", "'infinity'"),
        ("timestamp", "TIMESTAMP", "'-infinity'"),
        ("timestamptz", "TIMESTAMP", "'2024-02-29 01:02:03.456789+09'"),
        ("timestamptz", "TIMESTAMP", "'9999-12-31 00:00:00Z'"),
        ("timestamptz", "TIMESTAMP", "'infinity'"),
        ("uuid", "STRING", "'123e4567-e89b-12d3-a456-426655440000'"),
        ("int DEFAULT 7", "INT", "NULL"),
        ("text", "STRING", "string_agg(md5(n::text), 'é')"),
        ("bytea", "BINARY", "string_agg(sha256(n::text::bytea), '')"),
        ("jsonb", "STRING", "jsonb_agg(md5(n::text))"),
        ("int[]", "ARRAY<INT>", "array_agg(hashint4(n))"),
        ("bigint[]", "ARRAY<BIGINT>", "array_agg(hashint4extended(n, 0))"),
        ("text[]", "ARRAY<STRING>", "array_agg(md5(n::text))"),
        ("uuid[]", "ARRAY<STRING>", "array_agg(md5(n::text)::uuid)"),
        ("date[]", "ARRAY<DATE>", "array_agg(date '2000-01-01' + abs(hashint4(n)) % 100000)"),
        // Debezium has no placeholder for the last three.
        ("float8[]", "ARRAY<DOUBLE>", "array_agg(hashint4(n) / 7::float8)"),
        ("numeric(12, 2)[]", "ARRAY<DECIMAL(12, 2)>", "array_agg(hashint4(n) / 100.0)"),
        (
            "timestamp[]",
            "ARRAY<TIMESTAMP>",
            "array_agg(timestamp '2000-01-01' + abs(hashint4(n)) * interval '1 s')",
        ),
    ];
    let list = |part: fn(&(&str, &str, &str)) -> String| {
        String::from_iter(
            cases.iter().enumerate().map(|(index, case)| format!(", c{index} {}", part(case))),
        )
    };
    let values = String::from_iter(cases.iter().map(|case| format!(", {}", case.2)));
    let insert =
        |id: u32| format!("INSERT INTO t SELECT {id}, 0{values} FROM generate_series(1, 1500) n");
    server.sql(&format!(
        "{HEAP}; CREATE TABLE t (id int PRIMARY KEY, version int{}); {}",
        list(|case| case.0.into()),
        insert(1)
    ));
    let connector = |slot: &str| {
        format!(
            "connector.class=io.debezium.connector.postgresql.PostgresConnector
            database.port={}\ndatabase.user=admin\ndatabase.dbname=postgres
            plugin.name=pgoutput\nslot.name={slot}\npublication.name={slot}\n{CONVERTER}",
            server.port
        )
    };
    let connectors =
        [("wrapped", &*connector("wrapped")), ("bare", &format!("{}\n{BARE}", connector("bare")))];
    let mut debezium = Debezium::start(&broker, &connectors);
    let columns = list(|case| case.1.into());
    let start = |desk: &Desk, columns: &str, options: &str| {
        let bare = ", 'decimal.handling.mode' = 'precise', 'timestamp.unit' = 'microseconds'";
        let url = format!("postgresql://admin@127.0.0.1:{}/postgres", server.port);
        create(
            desk,
            &broker,
            "public.t",
            &format!("id INT PRIMARY KEY, version INT{columns}"),
            [options, bare],
            &url,
        );
        desk.start_running()
    };
    let desk = Desk::new();
    let run = start(&desk, columns.split(&format!(", c{} ", cases.len() - 3)).next().unwrap(), "");
    let change = |statements: &str| {
        server.sql(statements);
        assert_equal(&desk, &server.sql(VERSIONS));
    };
    change("SELECT");
    change(&format!("{}; {}", insert(2), insert(3)));
    change("UPDATE t SET version = 1");
    change("UPDATE t SET id = 4 WHERE id = 2; DELETE FROM t WHERE id = 3");
    let senders = || {
        server.sql("SELECT active_pid FROM pg_replication_slots WHERE slot_name IN ('wrapped', 'bare') AND active")
    };
    let killed = senders();
    debezium.restart();
    wait_until("Debezium is back", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        senders().iter().filter(|sender| !killed.contains(sender)).count() == 2
    });
    change("UPDATE t SET version = 2");
    change("TRUNCATE t");
    drop(run);

    let run = start(&desk, &columns, "");
    wait_until("both sources have failed", || {
        desk.read("run.err").matches("set REPLICA IDENTITY FULL").count() == 2
    });
    drop(run);
    server.sql("ALTER TABLE t REPLICA IDENTITY FULL");
    let _run = start(&desk, &columns, ", 'starting.position' = 'latest'");
    change(&format!("{}; {}", insert(5), insert(6)));
    change(&format!(
        "UPDATE t SET version = 3; UPDATE t SET version = 4, c{} = NULL WHERE id = 6",
        cases.len() - 1
    ));
    // The rows of a `COPY` share their position.
    let copy = "COPY heap FROM PROGRAM 'echo 3; echo 3; echo 4'";
    assert_repeats_are_set_aside(
        &mut debezium,
        &broker,
        "bare.public.heap",
        |text| server.sql(text),
        copy,
    );
}

#[test]
#[ignore = "scripts/test-long runs it"]
fn a_table_of_mariadb_arrives_whole_through_debezium() {
    let broker = Kafka::start();
    let server = Mariadb::start(&[]);
    let cases = [
        ("BOOLEAN", "TINYINT", "TRUE"),
        ("INT UNSIGNED", "BIGINT", "4294967295"),
        ("BIGINT UNSIGNED", "BIGINT UNSIGNED", "18446744073709551615"),
        ("DECIMAL(20, 4)", "DECIMAL(20, 4)", "-1234567890123456.7891"),
        ("DOUBLE", "DOUBLE", "0.1"),
        ("YEAR", "SMALLINT", "2155"),
        ("DATE", "DATE", "'9999-12-31'"),
        ("DATETIME(6)", "TIMESTAMP", "'2024-02-29 01:02:03.456789'"),
        ("DATETIME", "TIMESTAMP", "'9999-12-31 23:59:59'"),
        ("DATETIME", "TIMESTAMP", "'2024-02-29 01:02:03'"),
        ("TIMESTAMP(3) NULL", "TIMESTAMP", "'2024-02-29 01:02:03.456'"),
        ("ENUM('a', 'b')", "STRING", "'b'"),
        ("SET('a', 'b')", "STRING", "'a,b'"),
        ("VARCHAR(9)", "STRING", "'é😀'"),
        ("JSON", "STRING", "'[1.10]'"),
        ("BLOB", "BINARY", "x'00ff'"),
        ("INT DEFAULT 7", "INT", "NULL"),
    ];
    let list = |part: fn(&(&str, &str, &str)) -> String| {
        String::from_iter(
            cases.iter().enumerate().map(|(index, case)| format!(", c{index} {}", part(case))),
        )
    };
    let values = String::from_iter(cases.iter().map(|case| format!(", {}", case.2)));
    let insert = |id: u32| format!("INSERT INTO t VALUES ({id}, 0{values})");
    server.sql(&format!(
        "{HEAP}; CREATE TABLE t (id INT PRIMARY KEY, version INT{}); {}",
        list(|case| case.0.into()),
        insert(1)
    ));
    let connector = |id: u32| {
        format!(
            "connector.class=io.debezium.connector.mariadb.MariaDbConnector
            database.port={}\ndatabase.user=root\ndatabase.server.id={id}\ndatabase.include.list=desk
            bigint.unsigned.handling.mode=precise\n{CONVERTER}",
            server.port
        )
    };
    let connectors =
        [("wrapped", &*connector(71)), ("bare", &format!("{}\n{BARE}", connector(72)))];
    let mut debezium = Debezium::start(&broker, &connectors);
    let desk = Desk::new();
    create(
        &desk,
        &broker,
        "desk.t",
        &format!("id INT PRIMARY KEY, version INT{}", list(|case| case.1.into())),
        ["", ", 'decimal.handling.mode' = 'precise', 'timestamp.unit.c8' = 'milliseconds'"],
        &format!("mariadb://root@127.0.0.1:{}/desk", server.port),
    );
    let _run = desk.start_running();
    let change = |statements: &str| {
        server.sql(statements);
        assert_equal(&desk, &server.sql(VERSIONS));
    };
    change("DO 1");
    change(&format!("{}; {}; UPDATE t SET version = 1", insert(2), insert(3)));
    change("UPDATE t SET id = 4 WHERE id = 2; DELETE FROM t WHERE id = 3");
    debezium.restart();
    change("ALTER TABLE t ADD more INT FIRST; UPDATE t SET version = 2; ALTER TABLE t DROP more");
    change(&format!("TRUNCATE t; {}", insert(5)));
    let twins = "INSERT INTO heap VALUES (3), (3), (4)";
    assert_repeats_are_set_aside(
        &mut debezium,
        &broker,
        "wrapped.desk.heap",
        |text| server.sql(text),
        twins,
    );
}
