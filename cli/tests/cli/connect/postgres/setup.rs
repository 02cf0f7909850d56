use deltabus_servers::Certificates;

use super::Capture;
use crate::fixture::{Desk, wait_until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const PASSWORD: &str = "tr0ub4dor &3";

#[track_caller]
fn refuses(desk: &Desk, statement: &str, cause: &str) {
    let refusal = desk.refusal(statement);
    assert!(refusal.contains(cause) && !refusal.contains("tr0ub4dor"), "{statement}: {refusal}");
}

#[test]
fn a_server_that_is_set_up_wrongly_gets_a_message_that_names_the_setting() {
    let capture = Capture::with(&["wal_level=replica"], TABLE);
    refuses(&capture.desk, &capture.source("t", "t", ""), "set wal_level = logical");
    for setting in ["max_replication_slots", "max_wal_senders"] {
        let capture = Capture::with(&[&format!("{setting}=0")], TABLE);
        refuses(&capture.desk, &capture.source("t", "t", ""), setting);
        assert!(capture.server.sql("SELECT pubname FROM pg_publication").is_empty());
    }

    let capture = Capture::new(&format!(
        "{TABLE}; CREATE TABLE keyless (a int); CREATE VIEW v AS TABLE t; CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'"
    ));
    let clerk = format!("'username' = 'clerk', {}", capture.desk.password_option(PASSWORD));
    for (table, options, cause) in [
        ("t", &*clerk, "lacks REPLICATION"),
        ("t", "'username' = 'clerk'", "'password.env' or 'password.file'"),
        ("keyless", "", "REPLICA IDENTITY FULL"),
        ("v", "", "'mode' = 'polling'"),
        ("nope", "", "no table public.nope"),
    ] {
        refuses(&capture.desk, &capture.source("t", table, options), cause);
    }
    assert!(capture.slots().is_empty() && capture.desk.sql("SHOW SOURCES; SHOW TABLES").is_empty());
}

#[test]
fn options_are_checked_before_anything_is_made() {
    let capture = Capture::new(TABLE);
    for (options, cause) in [
        ("'colour' = 'red'", "'colour' is not an option"),
        ("'plugin.name' = 'wal2json'", "the plugin wal2json is not supported"),
        ("'connector.properties' = 'plugin.name=decoderbufs'", "decoderbufs"),
        ("'operation' = 'insert,upsert'", "not 'upsert'"),
        ("'mode' = 'pushing'", "listening or polling"),
        ("'mode' = 'polling'", "needs 'polling.column'"),
        ("'mode' = 'polling', 'polling.column' = 'nope'", "no column nope"),
        ("'mode' = 'polling', 'polling.column' = 'id', 'cron.expression' = '* * *'", "Quartz"),
        ("'slot.name' = 'a''b'", "'slot.name' is up to 63"),
        ("'datasource.name' = 'nope'", "there is no connection nope"),
        ("'password' = 'tr0ub4dor'", "'password.env'"),
        ("'connector.properties' = 'database.password=tr0ub4dor'", "'password.env'"),
        ("'timestamp' = 'nope'", "nope"),
    ] {
        refuses(&capture.desk, &capture.source("t", "t", options), cause);
    }
    for (url, cause) in [
        ("jdbc:oracle:thin://localhost:1521/x", "Debezium"),
        ("jdbc:sqlserver://localhost:1433;databaseName=x", "Debezium"),
        ("postgresql://admin:tr0ub4dor@127.0.0.1/postgres", "'password.env'"),
    ] {
        refuses(
            &capture.desk,
            &format!("CREATE SOURCE t WITH ('type' = 'cdc', 'url' = '{url}', 'table.name' = 't')"),
            cause,
        );
    }
    assert!(capture.slots().is_empty() && !capture.desk.bus_has("tr0ub4dor"));

    let unused = "'jdbc.driver.name' = 'org.postgresql.Driver', 'pool.properties' = 'size:2', 'connector.properties' = 'poll.interval.ms=5, slot.name=mine'";
    let warnings = capture.desk.warnings(&capture.source("t", "t", unused));
    assert!(
        ["jdbc.driver.name", "pool.properties", "poll.interval.ms"]
            .iter()
            .all(|key| warnings.contains(key)),
        "{warnings}"
    );
    assert_eq!(capture.slots(), ["mine"]);
    let replacement = |table| capture.source("t", table, "").replace("CREATE", "CREATE OR REPLACE");
    refuses(&capture.desk, &replacement("nope"), "no table");
    refuses(&capture.desk, &capture.source("u", "t", "'slot.name' = 'mine'"), "source t uses");
    capture.desk.sql(&replacement("t"));
    assert_eq!(capture.slots(), ["deltabus_t"]);
}

#[test]
fn a_stored_connection_beats_the_url_and_its_password_stays_out_of_the_bus() {
    let capture = Capture::new(&format!(
        "{TABLE}; CREATE ROLE clerk LOGIN REPLICATION PASSWORD '{PASSWORD}'; ALTER TABLE t OWNER TO clerk; GRANT CREATE ON DATABASE postgres TO clerk"
    ));
    let desk = &capture.desk;
    let url = capture.url();
    let authority = capture.server.certificates.authority.display();
    let statements = format!(
        "CREATE STORAGE CONNECTION books TYPE postgresql URL = 'jdbc:{url}?sslmode=verify-full' USERNAME = 'clerk' PASSWORD_ENV = 'BOOKS' SSL_CA = '{authority}';
         CREATE SOURCE t WITH ('type' = 'cdc', 'url' = 'postgresql://127.0.0.1:1/other', 'datasource.name' = 'books', 'table.name' = 't');
         SHOW SOURCES; SHOW CONNECTIONS"
    );
    let shown = desk.sql_command(&statements).env("BOOKS", PASSWORD).output().unwrap();
    assert!(
        shown.status.success() && !String::from_utf8_lossy(&shown.stdout).contains(PASSWORD),
        "{shown:?}"
    );

    let run = desk.start_running();
    wait_until(|| {
        desk.read("run.err").contains("the variable BOOKS, which 'password.env' names, is not set")
    });
    desk.sql(&format!("CREATE OR REPLACE CONNECTION books TYPE postgresql WITH ('url' = '{url}', 'username' = 'clerk', 'ssl.ca' = '{authority}', {})", desk.password_option(PASSWORD)));
    desk.wait_for("SELECT * FROM t", &["1"]);
    let ssl = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'clerk'";
    wait_until(|| capture.server.sql(ssl) == ["t"]);
    refuses(desk, "DROP CONNECTION books", "source t uses it");
    drop(run);
    assert!(
        desk.bus_has("clerk")
            && !desk.bus_has(PASSWORD)
            && !desk.read("run.err").contains(PASSWORD)
    );

    let stranger = Certificates::new(&desk.path("")).authority;
    refuses(
        desk,
        &capture.source("u", "t", &format!("'ssl.ca' = '{}'", stranger.display())),
        "certificate",
    );
    let plain = Capture::with(&["ssl=off"], TABLE);
    refuses(desk, &plain.source("u", "t", "'ssl.mode' = 'require'"), "does not offer TLS");
}

#[test]
fn names_stay_data() {
    let capture = Capture::new(
        r#"CREATE SCHEMA "s'x"; CREATE TABLE "s'x"."t""; DROP TABLE t; --" ("k""'\" int PRIMARY KEY); INSERT INTO "s'x"."t""; DROP TABLE t; --" VALUES (1); CREATE TABLE t ()"#,
    );
    let table = r#""s''x"."t""; DROP TABLE t; --""#;
    capture.desk.sql(&capture.source(r#""odd'; name""#, table, ""));
    capture.desk.sql(&capture.source(
        "polled",
        table,
        r#"'mode' = 'polling', 'polling.column' = 'k"''\'"#,
    ));
    capture.desk.catch_up();
    capture.change(r#"INSERT INTO "s'x"."t""; DROP TABLE t; --" VALUES (2); TABLE t"#);
    assert_eq!(
        capture
            .desk
            .lines(r#"SELECT * FROM "odd'; name" UNION ALL SELECT * FROM polled ORDER BY 1"#),
        ["1", "1", "2", "2"]
    );
}
