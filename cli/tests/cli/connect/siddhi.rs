//! Siddhi's `@source(type = 'cdc', ...) define stream`, against PostgreSQL.

use std::process::{Command, Output};

use deltabus_servers::Postgres;

use crate::fixture::Desk;

const PASSWORD: &str = "of-the-books";

fn with_password(mut command: Command) -> Output {
    command.env("BOOKS_PASSWORD", PASSWORD).output().unwrap()
}

#[track_caller]
fn succeeds(command: Command) -> String {
    let output = with_password(command);
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{messages}");
    messages
}

#[test]
fn a_defined_stream_has_the_tables_changes_under_its_own_names_and_types() {
    let desk = Desk::new();
    let server = Postgres::start(&[]);
    server.sql(&format!(
        "CREATE ROLE deltabus SUPERUSER LOGIN PASSWORD '{PASSWORD}';
         CREATE TABLE accounts (id int PRIMARY KEY, credit int, operation text, at timestamptz);
         ALTER TABLE accounts REPLICA IDENTITY FULL;
         INSERT INTO accounts VALUES (1, 10, 'old', '1970-01-01 00:00:01Z')"
    ));
    let address = format!("127.0.0.1:{}/postgres", server.port);
    let source = |rest: &str| {
        format!(
            "@source(type=\"cdc\", url='jdbc:postgresql://{address}', username='deltabus', password='${{BOOKS_PASSWORD}}', table.name='accounts', {rest};"
        )
    };
    let page = include_str!("../../../../docs/dialects.md").split("```sql\n").skip(1);
    let page: String = page.map(|rest| rest.split("```").next().unwrap()).collect();
    succeeds(desk.sql_command(&page.replace("db.example.com/books", &address)));
    let warnings = succeeds(desk.sql_command(&[
        "operation = 'UPDATE' @map(type='keyvalue')) define stream raised (ID string, before_operation string, operation string, at long)",
        "operation = 'delete', @map(type='keyvalue', @attributes('before_id'))) define stream closed (account double)",
        "mode='polling', polling.column='at', @map(type='keyvalue'), @attributes(owed='credit', how='trp:operation', lot='lot')) define stream polled (owed string, how string)",
    ].map(source).concat()));
    assert!(warnings.contains("@attributes maps lot, which polled does not have"), "{warnings}");

    succeeds(desk.command("run bus --until-idle"));
    server.sql(
        "INSERT INTO accounts VALUES (2, 20, 'gone', NULL); DELETE FROM accounts WHERE id = 2;
         UPDATE accounts SET credit = 11, operation = 'new', at = '1970-01-01 00:00:02Z'",
    );
    succeeds(desk.command("run bus --until-idle"));
    assert_eq!(
        desk.lines("SELECT * FROM credits"),
        ["2||20|insert", "|20||delete", "1|10|11|update"]
    );
    assert_eq!(
        desk.sql("SELECT * FROM raised"),
        [serde_json::json!({"ID": "1", "before_operation": "old", "operation": "new", "at": 2000})]
    );
    assert_eq!(desk.lines("SELECT * FROM closed"), ["2.0"]);
    assert_eq!(desk.lines("SELECT * FROM polled"), ["10|insert", "11|update"]);
    assert!(!desk.bus_has(PASSWORD));

    for (rest, cause) in [
        ("operation='insert') define stream s (nothing int)", "has no column nothing"),
        (
            "mode='polling', polling.column='id') define stream s (nothing int)",
            "has no column nothing",
        ),
        ("operation='insert') define stream s (at int)", "TIMESTAMP cannot be made a INT"),
        ("operation='insert') define stream Halts (id int)", "already exists"),
    ] {
        let message =
            String::from_utf8(with_password(desk.sql_command(&source(rest))).stderr).unwrap();
        assert!(message.contains(cause), "{message}");
    }
    succeeds(desk.sql_command(
        "DROP STREAM credits; DROP STREAM RAISED; DROP APPLICATION closed; DROP STREAM polled",
    ));
    assert!(desk.sql("SHOW SOURCES").is_empty());
    assert_eq!(server.sql("SELECT count(*) FROM pg_replication_slots"), ["0"]);
}

#[test]
fn what_cannot_be_captured_or_kept_secret_is_refused_before_any_connection() {
    let desk = Desk::new();
    for (options, cause) in [
        ("url='jdbc:postgresql://127.0.0.1:1/d', password='hush'", "write '${NAME}'"),
        ("url='jdbc:postgresql://u:hush@127.0.0.1:1/d'", "literal password"),
        ("url='jdbc:oracle:thin://127.0.0.1:1/d', password='hush'", "capture it with Debezium"),
        (
            "url='jdbc:sqlserver://127.0.0.1:1;databaseName=d', password='${P}'",
            "capture it with Debezium",
        ),
        ("url='${URL}'", "only 'password' can come from the environment"),
        ("@map(type='json')", "only @map(type = 'keyvalue')"),
        ("@map(type='keyvalue', @attributes(a='trp:table'))", "trp:table is not supported"),
        ("@map(type='keyvalue', @attributes('a', 'b'))", "list one key for each"),
    ] {
        let message = desk.refusal(&format!(
            "@source(type='cdc', username='u', table.name='t', {options}) define stream s (a int)"
        ));
        assert!(message.contains(cause) && !message.contains("hush"), "{message}");
    }
    assert!(
        desk.refusal("@sink(type='log') define stream s (a int)").contains("other than @source")
    );
    assert!(!desk.bus_has("hush"));
}
