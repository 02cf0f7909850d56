//! A source never makes the database's own writes fail, and leaves nothing there that nobody owns.

use super::Capture;

#[test]
fn a_table_is_not_published_if_that_would_make_its_updates_fail() {
    let capture = Capture::new(
        "CREATE TABLE keyless (id int, v int) PARTITION BY RANGE (id); ALTER TABLE keyless REPLICA IDENTITY FULL;
         CREATE TABLE bare PARTITION OF keyless DEFAULT;
         CREATE TABLE keyed (id int PRIMARY KEY, v int NOT NULL) PARTITION BY RANGE (id);
         CREATE TABLE middle PARTITION OF keyed DEFAULT PARTITION BY RANGE (id);
         CREATE TABLE leaf PARTITION OF middle DEFAULT; ALTER TABLE leaf REPLICA IDENTITY NOTHING;
         CREATE TABLE orphan (id int PRIMARY KEY, v int NOT NULL); CREATE UNIQUE INDEX gone ON orphan (v);
         ALTER TABLE orphan REPLICA IDENTITY USING INDEX gone; DROP INDEX gone;
         INSERT INTO keyless VALUES (1, 1); INSERT INTO keyed VALUES (1, 1); INSERT INTO orphan VALUES (1, 1)",
    );
    let refuses = |table: &str, options: &str, cause: &str| {
        capture.refuses(&capture.source("t", table, options), cause);
        capture.server.sql(&format!("UPDATE {table} SET v = v + 1"));
        assert!(capture.slots().is_empty() && capture.publications().is_empty());
    };
    refuses("keyless", "", "ALTER TABLE public.bare REPLICA IDENTITY FULL");
    refuses("keyed", "", "ALTER TABLE public.leaf REPLICA IDENTITY FULL");
    refuses("orphan", "", "ALTER TABLE public.orphan REPLICA IDENTITY FULL");
    capture.server.sql(
        "ALTER TABLE bare REPLICA IDENTITY FULL; CREATE UNIQUE INDEX other ON leaf (v); ALTER TABLE leaf REPLICA IDENTITY USING INDEX other",
    );
    refuses("keyless", "", "a new partition");
    refuses("keyed", "", "ALTER TABLE public.leaf REPLICA IDENTITY FULL");
    refuses("keyed", "'operation' = 'delete'", "can only be inserts");

    capture.server.sql(
        "ALTER TABLE leaf REPLICA IDENTITY DEFAULT; CREATE PUBLICATION deltabus_keyless FOR TABLE keyless WITH (publish_via_partition_root)",
    );
    capture.create("keyed", "");
    capture.create("keyless", "");
    capture.create("orphan", "'operation' = 'insert'");
    capture.desk.catch_up();
    capture.change("UPDATE keyed SET id = 2; UPDATE keyless SET id = 2; DELETE FROM orphan");
    capture.agrees("SELECT * FROM keyed, keyless");
}

/// PostgreSQL 18 is the first that refuses such updates, and has virtual columns.
#[test]
fn a_generated_column_does_not_make_the_updates_of_whole_rows_fail() {
    let capture = Capture::new(
        "CREATE TABLE t (id int, twice int GENERATED ALWAYS AS (id * 2) STORED, v text); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t (id, v) VALUES (1, 'a'), (2, 'b')",
    );
    capture.create("t", "");
    capture.desk.sql(&capture.source("updates", "t", "'operation' = 'update'"));
    capture.desk.catch_up();
    capture.change("UPDATE t SET v = 'c' WHERE id = 1; DELETE FROM t WHERE id = 2");
    capture.change(
        "ALTER TABLE t ADD thrice int GENERATED ALWAYS AS (id * 3) STORED; UPDATE t SET v = 'd'",
    );
    assert_eq!(capture.desk.lines("SELECT * FROM t"), ["1|d"]);
    assert_eq!(capture.desk.lines("SELECT * FROM updates"), ["update|1|1|c|a", "update|1|1|d|c"]);

    if capture.server.version() >= 18 {
        capture.server.sql(
            "CREATE TABLE u (id int PRIMARY KEY, v int, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL);
             ALTER TABLE u REPLICA IDENTITY FULL; INSERT INTO u VALUES (1, 1)",
        );
        capture.refuses(&capture.source("u", "u", ""), "the virtual column twice");
        capture.server.sql("UPDATE u SET v = 2; ALTER TABLE u REPLICA IDENTITY DEFAULT");
        capture.create("u", "");
        capture.desk.catch_up();
        capture.change("UPDATE u SET v = 3");
        capture.agrees("SELECT id, v FROM u");
    }
}

#[test]
fn what_a_killed_statement_has_made_belongs_to_a_source_that_runs_or_is_dropped() {
    let capture = Capture::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    capture.kill_while_it_makes_a_slot(&capture.source("t", "t", ""));
    assert_eq!(capture.desk.warnings("DROP SOURCE t"), "");
    assert!(capture.slots().is_empty() && capture.publications().is_empty());

    capture.kill_while_it_makes_a_slot(&capture.source("t", "t", ""));
    capture.desk.catch_up();
    capture.change("INSERT INTO t VALUES (2)");
    capture.agrees("SELECT * FROM t ORDER BY id");
    capture.desk.sql("DROP SOURCE t");
    assert!(capture.slots().is_empty() && capture.publications().is_empty());
}
