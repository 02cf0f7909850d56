//! The statements of CCL and Lakehouse. Siddhi's need a server, and are among the command's tests.

use crate::fixture::Desk;

const INPUTS: &str = "
    CREATE INPUT WINDOW Watchers SCHEMA ( Ticket long , Symbol string , Value money(2) ) PRIMARY KEY ( Ticket ) KEEP ALL;
    CREATE INPUT STREAM Halts SCHEMA ( Symbol string , Reason integer, At msdate ) ;
    INSERT INTO Watchers VALUES (1, 'A', 1.5), (2, 'A', 2), (3, 'B', 3), (4, 'A', 4);";

#[test]
fn one_event_that_matches_three_rows_gives_one_block_of_three() {
    let mut desk = Desk::new(INPUTS);
    desk.feed(
        "CREATE OUTPUT STREAM Alerts AS SELECT Halts.Reason Reason, Watchers.Value Value
         FROM Halts INNER JOIN Watchers ON Halts.Symbol = Watchers.Symbol;
         INSERT INTO Halts VALUES ('A', 7, NULL); INSERT INTO Halts VALUES ('B', 8, NULL)",
    );
    let blocks = desk.blocks("app-alerts");
    assert_eq!(blocks.iter().map(|(_, deltas)| deltas["Alerts"].len()).collect::<Vec<_>>(), [3, 1]);
    assert_eq!(desk.all("Alerts"), ["7 1.5", "7 2", "7 4", "8 3"]);
}

#[test]
fn an_output_window_follows_its_input_under_the_key_that_it_names() {
    let mut desk = Desk::new(INPUTS);
    desk.feed(
        "CREATE OUTPUT WINDOW Totals PRIMARY KEY DEDUCED AS SELECT Symbol, sum(Value) Total FROM Watchers GROUP BY Symbol;
         CREATE OUTPUT WINDOW Latest SCHEMA (Symbol string, Reason long) PRIMARY KEY (Symbol) AS SELECT Symbol, Reason FROM Halts;
         CREATE OUTPUT WINDOW Large PRIMARY KEY (Ticket) AS SELECT Ticket FROM Watchers WHERE Value > 2;
         INSERT INTO Halts (Symbol, Reason) VALUES ('A', 7), ('A', 8); DELETE FROM Watchers WHERE Ticket = 4",
    );
    assert_eq!(desk.all("Totals"), ["A 3.5", "B 3"]);
    assert_eq!(desk.all("Latest"), ["A 8"]);
    assert_eq!(desk.all("Large"), ["3"]);
    for (statement, cause) in [
        ("INSERT INTO Watchers VALUES (1, 'A', 1)", "already has the key"),
        ("CREATE INPUT WINDOW w SCHEMA (a long)", "expected PRIMARY KEY"),
        ("CREATE INPUT WINDOW w SCHEMA (a long) PRIMARY KEY (a) KEEP 5 ROWS", "KEEP, other than"),
        ("CREATE INPUT STREAM s (a long)", "expected SCHEMA"),
        ("CREATE INPUT STREAM s SCHEMA (a long) AS SELECT 1", "an input has no query"),
        ("CREATE OUTPUT STREAM s SCHEMA (a long)", "expected AS"),
    ] {
        desk.refuses(statement, cause);
    }
}

#[test]
fn a_dynamic_table_is_current_whatever_its_interval_and_every_table_is_tracked() {
    let mut desk = Desk::new(
        "CREATE TABLE t (n INT) PROPERTIES ('change_tracking' = 'true');
         ALTER TABLE t SET PROPERTIES ('change_tracking' = 'FALSE');
         CREATE TABLE STREAM s ON TABLE t WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD');
         CREATE DYNAMIC TABLE a REFRESH INTERVAL 1 DAY AS SELECT sum(n) AS n FROM t;
         CREATE OR REPLACE DYNAMIC TABLE b (n BIGINT) COMMENT 'x' REFRESH INTERVAL '10' MINUTE VCLUSTER default
           PROPERTIES ('change_tracking' = 'true') AS SELECT n + 1 FROM a;
         ALTER TABLE a SET PROPERTIES ('change_tracking' = 'true')",
    );
    desk.feed("INSERT INTO t VALUES (2), (3)");
    assert_eq!(desk.rows("SELECT a.n, b.n, (SELECT count(*) FROM s) FROM a, b"), ["5 6 2"]);
    for (statement, cause) in [
        ("ALTER TABLE t SET PROPERTIES ('change_tracking' = 'yes')", "is true or false"),
        ("ALTER TABLE u SET PROPERTIES ('change_tracking' = 'true')", "there is no"),
        ("CREATE DYNAMIC TABLE c REFRESH INTERVAL 1 MOON AS SELECT n FROM t", "not a unit of time"),
        (
            "CREATE TABLE c REFRESH INTERVAL 1 DAY AS SELECT n FROM t",
            "REFRESH INTERVAL is not supported",
        ),
    ] {
        desk.refuses(statement, cause);
    }
}
