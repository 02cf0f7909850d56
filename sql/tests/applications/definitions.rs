//! Creating applications, and who owns their relations.

use crate::fixture::{Desk, NONE};

const SOURCES: &str = "CREATE STREAM s (k INT, v INT); CREATE TABLE t (k INT PRIMARY KEY, v INT)";

#[test]
fn a_program_without_connectors_journals_no_options_that_it_cannot_check_for_secrets() {
    Desk::new(SOURCES).refuses(
        "BEGIN APPLICATION a
           CREATE STREAM IF NOT EXISTS s (k INT, v INT) WITH ('store' = 'c', 'password' = 'x');
           CREATE STREAM o AS SELECT * FROM s;
         END APPLICATION",
        "needs a connector",
    );
}

#[test]
fn outputs_live_in_the_applications_partition_and_only_it_writes_them() {
    let mut desk = Desk::new(
        "BEGIN APPLICATION desk
           CREATE STREAM fed (v INT);
           CREATE STREAM listed (v BIGINT, note VARCHAR DEFAULT 'none');
           INSERT INTO listed (v) SELECT v FROM fed;
           CREATE CHANGELOG total AS SELECT sum(v) AS v FROM listed;
         END APPLICATION",
    );
    let owners = ["fed", "listed", "total"].map(|name| desk.bus.owners(name).unwrap().concat());
    assert_eq!(owners, ["sql", "app-desk", "app-desk"]);
    desk.feed("INSERT INTO fed VALUES (1), (2)");
    assert_eq!([desk.all("listed"), desk.all("total")].concat(), ["1 none", "2 none", "3"]);
    for statement in [
        "INSERT INTO listed VALUES (1, '')",
        "DELETE FROM total",
        "TRUNCATE TABLE total",
        "DROP STREAM listed",
        "BEGIN APPLICATION other INSERT INTO listed SELECT v, '' FROM fed; END APPLICATION",
    ] {
        desk.refuses(statement, "belongs to application desk");
    }
    desk.refuses(
        "BEGIN APPLICATION other INSERT INTO fed SELECT v FROM listed; END APPLICATION",
        "belongs to partition sql",
    );
}

#[test]
fn insert_select_outside_an_application_runs_once() {
    let mut desk = Desk::new(SOURCES);
    desk.feed(
        "INSERT INTO t VALUES (1, 1); INSERT INTO s SELECT * FROM t; INSERT INTO t VALUES (2, 2)",
    );
    assert_eq!(desk.all("s"), ["1 1"]);
}

#[test]
fn an_insert_into_a_changelog_is_an_upsert_by_hand_and_by_a_query() {
    let mut desk = Desk::new(
        "BEGIN APPLICATION marks
           CREATE CHANGELOG manual (k INT PRIMARY KEY, v INT);
           CREATE STREAM s (k INT, v INT);
           CREATE CHANGELOG latest (k INT PRIMARY KEY, v INT);
           INSERT INTO latest SELECT * FROM manual;
           INSERT INTO latest SELECT * FROM s;
         END APPLICATION",
    );
    desk.feed("INSERT INTO manual VALUES (1, 1), (2, 1); INSERT INTO manual VALUES (1, 2)");
    assert_eq!(desk.all("latest"), ["1 2", "2 1"]);
    desk.feed("INSERT INTO s VALUES (2, 7), (2, 8); DELETE FROM manual");
    assert_eq!(desk.all("latest"), ["2 8"]);
}

#[test]
fn a_statement_that_fails_leaves_nothing_of_its_application() {
    let mut desk = Desk::new(SOURCES);
    let before = desk.rows("SHOW TABLES");
    for (statement, cause) in [
        ("CREATE STREAM b AS SELEC 1", "line 2"),
        ("CREATE STREAM b AS SELECT nothing FROM s", "nothing"),
        ("CREATE STREAM s AS SELECT * FROM a", "already exists"),
        ("CREATE STREAM a AS SELECT * FROM s", "already created a"),
        ("CREATE STREAM fed (v INT)", "already exists"),
        ("CREATE STREAM b AS SELECT * FROM t", "takes only events"),
        ("CREATE STREAM b AS SELECT a.k FROM a JOIN s ON a.k = s.k", "needs WITHIN"),
        ("CREATE STREAM b AS SELECT * FROM s ORDER BY k", "continuous"),
        ("CREATE STREAM b AS SELECT current_timestamp AS c FROM s", "continuous"),
        (
            "CREATE STREAM b AS SELECT * FROM c; CREATE STREAM c AS SELECT * FROM s",
            "there is no table c",
        ),
        ("INSERT INTO b SELECT * FROM s; CREATE STREAM b (k INT, v INT)", "there is no table b"),
        ("CREATE VIRTUAL STREAM v AS SELECT * FROM s", "virtual.public.v"),
        (
            "CREATE VIRTUAL STREAM virtual.public.v AS SELECT * FROM s; CREATE STREAM b AS SELECT * FROM v",
            "always named virtual.public.v",
        ),
        ("DELETE FROM t", "not supported"),
    ] {
        desk.refuses(
            &format!(
                "BEGIN APPLICATION x CREATE STREAM fed (v INT); CREATE STREAM a AS SELECT * FROM s;
                 {statement}; END APPLICATION"
            ),
            cause,
        );
        assert_eq!(desk.rows("SHOW TABLES"), before, "{statement}");
    }
    assert_eq!(desk.rows("SHOW APPLICATIONS"), NONE);
    assert_eq!(desk.bus.partitions().unwrap(), ["sql"]);
}

#[test]
fn options_are_checked_and_a_transaction_holds_no_application() {
    let mut desk = Desk::new(SOURCES);
    for (option, cause) in [
        ("'checkpoint_rows' = 0", "count from 1"),
        ("'allowed_lateness' = 'soon'", "not an interval"),
        ("'speed' = 1", "not supported"),
    ] {
        desk.refuses(&format!("BEGIN APPLICATION x WITH ({option}) END APPLICATION"), cause);
    }
    desk.refuses("BEGIN; CREATE STREAM a AS SELECT * FROM s", "inside a transaction");
}

#[test]
fn an_application_of_one_is_kept_replaced_and_dropped_by_its_relations_name() {
    let mut desk = Desk::new(SOURCES);
    desk.feed(
        "CREATE CHANGELOG n AS SELECT count(*) AS n FROM s; INSERT INTO s VALUES (1, 5), (2, 6)",
    );
    desk.refuses("CREATE CHANGELOG n AS SELECT sum(v) AS n FROM s", "already exists");
    desk.feed("CREATE CHANGELOG IF NOT EXISTS n AS SELECT sum(v) AS n FROM s");
    desk.refuses("CREATE OR REPLACE CHANGELOG n AS SELECT sum(w) AS n FROM s", "w");
    desk.refuses("CREATE OR REPLACE CHANGELOG n AS SELECT * FROM n", "cycle");
    assert_eq!(desk.all("n"), ["2"]);

    desk.feed("CREATE OR REPLACE CHANGELOG n AS SELECT sum(v) AS n FROM s");
    assert_eq!(desk.all("n"), ["11"]);
    assert_eq!(desk.shown("n", "partition"), "app-n-2");
    desk.sql("DROP CHANGELOG n");
    assert_eq!(desk.rows("SHOW APPLICATIONS"), NONE);
}

#[test]
fn a_replacement_that_cannot_be_stored_leaves_the_old_application() {
    let mut desk = Desk::new(SOURCES);
    desk.feed("CREATE STREAM a AS SELECT k FROM s; INSERT INTO s VALUES (1, 5)");
    desk.sql("CREATE STREAM b AS SELECT * FROM a");
    desk.refuses("CREATE OR REPLACE STREAM a AS SELECT v FROM s", "application b reads it");
    desk.refuses("CREATE OR REPLACE STREAM a AS SELECT * FROM b", "application b reads it");
    assert_eq!(desk.all("a"), ["1"]);
}

#[test]
fn applications_whose_names_differ_only_in_signs_or_case_run_apart() {
    let mut desk = Desk::new(SOURCES);
    desk.feed(
        "BEGIN APPLICATION \"a b\" CREATE STREAM x AS SELECT k FROM s; END APPLICATION;
         BEGIN APPLICATION \"A b\" CREATE STREAM y AS SELECT v FROM s; END APPLICATION;
         BEGIN APPLICATION a_b CREATE STREAM z AS SELECT k + v AS w FROM s; END APPLICATION;
         INSERT INTO s VALUES (1, 2)",
    );
    assert_eq!(["x", "y", "z"].map(|name| desk.all(name).concat()), ["1", "2", "3"]);
    desk.refuses("BEGIN APPLICATION A_B END APPLICATION", "already exists");
}

#[test]
fn a_definition_of_a_newer_format_is_refused_with_both_versions() {
    let mut desk = Desk::new("CREATE STREAM s (v INT); CREATE STREAM a AS SELECT v FROM s");
    desk.raise_version("sql", "_definitions");
    desk.refuses("SHOW APPLICATIONS", "a sink has format version 2 and this build reads 1");
}
