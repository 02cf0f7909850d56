//! Delta streams as sources, and the shapes that are refused.

use crate::fixture::Desk;

const SOURCES: &str = "CREATE TABLE t (k INT PRIMARY KEY, v INT); CREATE STREAM s (k INT, v INT)";

#[test]
fn a_delta_stream_gives_every_change_as_an_event() {
    let mut desk = Desk::new(SOURCES);
    desk.feed(
        "CREATE STREAM audit AS SELECT modifyCount, operation, old->v AS was, new->v AS now FROM _SB_delta_t;
         INSERT INTO t VALUES (1, 5), (2, 6); UPDATE t SET v = 7 WHERE k = 1",
    );
    desk.feed("DELETE FROM t WHERE k = 2; TRUNCATE TABLE t");
    assert_eq!(
        desk.all("audit"),
        [
            "1 insert null 5",
            "2 insert null 6",
            "3 update 5 7",
            "4 delete 6 null",
            "5 delete null null"
        ]
    );
}

#[test]
fn the_delta_stream_of_an_output_is_a_source_for_another_application() {
    let mut desk = Desk::new(SOURCES);
    desk.feed(
        "CREATE CHANGELOG sums AS SELECT k, sum(v) AS v FROM s GROUP BY k;
         CREATE STREAM steps AS SELECT new->v AS v FROM _SB_delta_sums;
         INSERT INTO s VALUES (1, 1), (1, 2); INSERT INTO s VALUES (1, 4)",
    );
    assert_eq!(desk.all("steps"), ["3", "7"]);
    desk.refuses(
        "BEGIN APPLICATION x CREATE CHANGELOG c AS SELECT * FROM t;
         CREATE STREAM d AS SELECT operation FROM _SB_delta_c; END APPLICATION",
        "only by another application",
    );
}

#[test]
fn a_table_cannot_be_read_or_written_downstream_of_its_delta_stream() {
    let mut desk = Desk::new(SOURCES);
    desk.sql(
        "CREATE STREAM near AS SELECT new->k AS k FROM _SB_delta_t;
         CREATE STREAM far AS SELECT * FROM near",
    );
    for statements in [
        "CREATE STREAM a AS SELECT t.v FROM _SB_delta_t d JOIN t ON d.new->k = t.k",
        "INSERT INTO t SELECT new->k, 0 FROM _SB_delta_t",
        "CREATE STREAM a AS SELECT t.v FROM far JOIN t ON far.k = t.k",
        "INSERT INTO t SELECT k, k FROM far",
        "CREATE VIRTUAL STREAM virtual.public.d AS SELECT new->k AS k FROM _SB_delta_t;
         CREATE VIRTUAL CHANGELOG virtual.public.c AS SELECT * FROM t;
         CREATE STREAM a AS SELECT c.v FROM virtual.public.d JOIN virtual.public.c ON d.k = c.k",
        "CREATE STREAM a (k INT); CREATE STREAM b AS SELECT t.v FROM a JOIN t ON a.k = t.k;
         INSERT INTO a SELECT k FROM near",
    ] {
        desk.refuses(
            &format!("BEGIN APPLICATION x {statements}; END APPLICATION"),
            "Accessing table t downstream of table delta stream is forbidden",
        );
    }
    desk.sql(
        "BEGIN APPLICATION beside CREATE STREAM a AS SELECT operation FROM _SB_delta_t;
         CREATE CHANGELOG b AS SELECT * FROM t; END APPLICATION",
    );
}

#[test]
fn any_cycle_is_refused() {
    let mut desk = Desk::new(SOURCES);
    for statements in [
        "INSERT INTO a SELECT * FROM a",
        "CREATE STREAM b AS SELECT * FROM a; INSERT INTO a SELECT * FROM b",
        "CREATE VIRTUAL STREAM virtual.public.v AS SELECT * FROM a; INSERT INTO a SELECT * FROM virtual.public.v",
    ] {
        desk.refuses(
            &format!("BEGIN APPLICATION x CREATE STREAM a AS SELECT * FROM s; {statements}; END APPLICATION"),
            "cycle",
        );
    }
}

#[test]
fn an_application_cannot_read_what_every_job_writes() {
    let mut desk = Desk::new(SOURCES);
    desk.feed("CREATE STREAM copy AS SELECT * FROM s");
    desk.refuses("CREATE CHANGELOG a AS SELECT * FROM _order", "bookkeeping");
    desk.refuses("CREATE STREAM a AS SELECT operation FROM _SB_delta__order", "bookkeeping");
}
