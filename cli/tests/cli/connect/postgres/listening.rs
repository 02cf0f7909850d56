use super::Capture;

const ACCOUNTS: &str = "CREATE TABLE accounts (id int PRIMARY KEY, owner text, balance int); INSERT INTO accounts VALUES (1, 'a', 10), (2, 'b', 20)";
const ALL: &str = "SELECT * FROM accounts ORDER BY id";

#[test]
fn a_snapshot_comes_first_and_then_each_transaction_as_one_block() {
    let capture = Capture::new(ACCOUNTS);
    capture.create("accounts", "");
    assert_eq!(
        capture.desk.lines("DESC accounts"),
        ["id|INT|false|true||", "owner|STRING|true|false||", "balance|INT|true|false||"]
    );
    capture.change("INSERT INTO accounts VALUES (3, NULL, 30)");
    capture.server.sql("UPDATE accounts SET balance = balance - 5 WHERE id = 1; UPDATE accounts SET balance = balance + 5 WHERE id = 2");
    capture.server.sql("BEGIN; DELETE FROM accounts; ROLLBACK");
    capture.change("DELETE FROM accounts WHERE id = 3");
    capture.agrees(ALL);
    let deltas = capture.deltas("accounts");
    let blocks: Vec<_> = deltas.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).collect();
    assert_eq!(blocks, [3, 2, 1], "{deltas:?}");
    assert!(capture.desk.refusal("DELETE FROM accounts").contains("belongs to source accounts"));
}

#[test]
fn a_truncate_and_a_key_change_are_seen() {
    let capture = Capture::new(ACCOUNTS);
    capture.create("accounts", "");
    capture.desk.catch_up();
    capture.change("UPDATE accounts SET id = 7 WHERE id = 1");
    capture.change("TRUNCATE accounts; INSERT INTO accounts VALUES (9, 'z', 0)");
    let deltas: Vec<_> =
        capture.deltas("accounts").into_iter().skip(2).map(|(_, delta)| delta).collect();
    assert_eq!(
        deltas,
        [
            "delete null",
            r#"insert {"id":7,"owner":"a","balance":10}"#,
            "delete null",
            r#"insert {"id":9,"owner":"z","balance":0}"#
        ]
    );
    capture.agrees(ALL);
}

#[test]
fn a_large_value_that_an_update_leaves_alone_is_kept() {
    let capture = Capture::new(
        "CREATE TABLE notes (id int PRIMARY KEY, body text, n int); ALTER TABLE notes ALTER body SET STORAGE EXTERNAL",
    );
    capture.create("notes", "");
    let updates = capture.source("updates", "notes", "'operation' = 'update'");
    capture.refuses(&updates, "use ALTER TABLE public.notes REPLICA IDENTITY FULL");
    capture.change("INSERT INTO notes VALUES (1, repeat('x', 100000), 0)");
    capture.change("UPDATE notes SET n = 1");
    capture.change("UPDATE notes SET id = 2");
    capture.server.sql("ALTER TABLE notes REPLICA IDENTITY FULL");
    capture.desk.sql(&updates);
    capture.change("UPDATE notes SET n = 2");
    assert_eq!(
        capture.desk.lines("SELECT length(new->body) FROM _SB_delta_notes WHERE new IS NOT NULL"),
        ["100000"; 4]
    );
    let events = "SELECT length(body), length(before_body), before_n FROM updates";
    assert_eq!(capture.desk.lines(events), ["100000|100000|1"]);

    capture.server.sql(
        "ALTER TABLE notes REPLICA IDENTITY DEFAULT; UPDATE notes SET n = 3; ALTER TABLE notes REPLICA IDENTITY FULL",
    );
    capture.fails("notes was changed while it lacked REPLICA IDENTITY FULL");
    assert_eq!(capture.desk.lines(events).len(), 1);
}

#[test]
fn columns_keep_their_names_around_alter_table() {
    let capture = Capture::new(ACCOUNTS);
    capture.create("accounts", "");
    capture.desk.catch_up();
    // The bus meets all of these after the table has its last shape.
    capture.server.sql("INSERT INTO accounts VALUES (3, 'c', 30)");
    capture.server.sql("ALTER TABLE accounts DROP owner; INSERT INTO accounts VALUES (4, 40)");
    capture.change("ALTER TABLE accounts ADD desk text DEFAULT 'rates'; INSERT INTO accounts VALUES (5, 50, 'fx')");
    let inserts = "SELECT new->id, new->owner, new->balance, new->desk FROM _SB_delta_accounts WHERE operation = 'insert' AND new->id > 2";
    assert_eq!(capture.desk.lines(inserts), ["3|c|30|", "4||40|", "5||50|fx"]);
    capture.agrees("SELECT id, balance, desk FROM accounts ORDER BY id");
}

#[test]
fn a_list_selects_and_renames_columns() {
    let capture = Capture::new(ACCOUNTS);
    capture.desk.sql(&capture.source("cash (balance AS amount, ID)", "public.accounts", ""));
    capture.desk.catch_up();
    capture.change("ALTER TABLE accounts ADD more int; UPDATE accounts SET balance = 11, more = 1 WHERE id = 1");
    assert_eq!(
        capture.desk.sql("SELECT * FROM cash ORDER BY id LIMIT 1"),
        [serde_json::json!({"amount": 11, "ID": 1})]
    );
    for (head, cause) in [
        ("x (owner)", "must have id"),
        ("x (id, nope)", "no column nope"),
        ("x (id INT)", "list only names"),
        ("x (id, owner AS id)", "id"),
    ] {
        let refusal = capture.desk.refusal(&capture.source(head, "accounts", ""));
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(capture.slots(), ["deltabus_cash"]);
}

#[test]
fn with_fewer_operations_it_is_a_stream_of_events_without_a_snapshot() {
    let capture = Capture::new(&format!("{ACCOUNTS}; ALTER TABLE accounts REPLICA IDENTITY FULL"));
    capture.desk.sql(&capture.source(
        "changes (id, balance)",
        "accounts",
        "'operation' = 'UPDATE, Delete'",
    ));
    capture.server.sql(
        "INSERT INTO accounts VALUES (3, 'c', 30); UPDATE accounts SET balance = 11 WHERE id = 1",
    );
    capture.change("DELETE FROM accounts WHERE id = 2");
    capture.desk.catch_up();
    let events =
        capture.desk.lines("SELECT operation, id, balance, before_id, before_balance FROM changes");
    assert_eq!(events, ["update|1|11|1|10", "delete|||2|20"]);
}

#[test]
fn tables_without_a_key_with_a_deferrable_one_and_with_partitions_are_followed() {
    let capture = Capture::new(
        "CREATE TABLE plain (a int, b text); ALTER TABLE plain REPLICA IDENTITY FULL; INSERT INTO plain VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, NULL);
         CREATE TABLE deferred (a int PRIMARY KEY DEFERRABLE, b text); ALTER TABLE deferred REPLICA IDENTITY FULL; INSERT INTO deferred VALUES (1, 'x'), (2, 'y');
         CREATE TABLE parted (a int PRIMARY KEY, b text) PARTITION BY RANGE (a); CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (1, 'x'), (11, 'y')",
    );
    let tables = ["plain", "deferred", "parted"];
    tables.iter().for_each(|table| capture.create(table, ""));
    capture.desk.catch_up();
    capture.change(
        "DELETE FROM plain WHERE ctid = (SELECT min(ctid) FROM plain); UPDATE plain SET a = 3 WHERE b IS NULL;
         UPDATE deferred SET a = a + 1; UPDATE parted SET a = 12 WHERE a = 1",
    );
    tables.iter().for_each(|table| capture.agrees(&format!("SELECT * FROM {table} ORDER BY a")));
}

#[test]
fn a_source_is_stopped_restarted_and_dropped_with_its_slot() {
    let capture = Capture::new(ACCOUNTS);
    capture.server.sql("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')");
    capture.create("accounts", "'database.server.name' = 'risk desk'");
    capture.desk.sql(&capture.source("other", "accounts", "'slot.name' = 'theirs'"));
    capture.desk.sql("CREATE CHANGELOG total AS SELECT sum(balance) AS balance FROM accounts");
    let _run = capture.desk.start_running();
    capture.desk.wait_for("SELECT * FROM total", &["30"]);
    crate::fixture::wait_until(|| {
        capture.server.sql("SELECT 1 FROM pg_stat_replication WHERE application_name = 'risk desk'")
            == ["1"]
    });

    capture.desk.sql("STOP SOURCE accounts");
    capture.server.sql("UPDATE accounts SET balance = 0");
    capture.desk.wait_for("SELECT sum(balance) FROM other", &["0"]);
    assert_eq!(
        (capture.shown("state"), capture.desk.lines("SELECT * FROM total")),
        ("stopped".into(), vec!["30".into()])
    );
    capture.desk.sql("RESTART SOURCE accounts");
    capture.desk.wait_for("SELECT * FROM total", &["0"]);

    assert!(capture.desk.refusal("DROP SOURCE accounts").contains("application total reads it"));
    assert_eq!(capture.slots(), ["deltabus_accounts", "theirs"]);
    assert_eq!(
        capture.desk.warnings("DROP CHANGELOG total; DROP SOURCE accounts; DROP TABLE other"),
        ""
    );
    assert_eq!(
        (capture.slots(), capture.server.sql("SELECT pubname FROM pg_publication")),
        (vec!["theirs".into()], vec![])
    );
    assert!(capture.desk.sql("SHOW TABLES; SHOW SOURCES").is_empty());
}
