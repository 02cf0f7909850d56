//! Deep and long statements give a result or a clear error on a small stack.

use std::thread;

use crate::fixture::Fixture;

/// A statement is the first part, the second again and again, the third, and the fourth as often as the
/// second. `#` is the number of the repeat, and `@` the one after it.
const SHAPES: &[[&str; 4]] = &[
    ["SELECT ", "(", "a", ")"],
    ["SELECT ", "(", "", ""],
    ["SELECT ", "NOT ", "true", ""],
    ["SELECT a FROM t WHERE 0 < ", "- ", "a", ""],
    ["SELECT a", " + a", " FROM t", ""],
    ["SELECT a", " + a", " x FROM t GROUP BY x HAVING x > 0 ORDER BY x", " + 1"],
    ["SELECT a", " || a", " FROM t", ""],
    ["SELECT a FROM t WHERE a = 1", " OR a = #", "", ""],
    ["SELECT t.a FROM t, t u WHERE t.a = u.a", " + u.a", "", ""],
    ["SELECT a", " IS NULL", " FROM t", ""],
    ["SELECT a = a", " = true", " FROM t", ""],
    ["SELECT a = a", " IN (true)", " FROM t", ""],
    ["SELECT a", "::TEXT::INT", " FROM t", ""],
    ["SELECT (a, a)", "::STRUCT<x INT, y INT>", " FROM t", ""],
    ["SELECT a", " & a", " FROM t", ""],
    ["SELECT (a", " + a", ") COLLATE x FROM t", ""],
    ["SELECT a", "[1]", " FROM t", ""],
    ["SELECT a", ".a", " FROM t", ""],
    ["SELECT ", "abs(", "1", ")"],
    ["SELECT ", "CAST(", "1", " AS INT)"],
    ["SELECT ", "CAST(", "1", ")"],
    ["SELECT ", "ceil(", "1", ", 1, 1)"],
    ["SELECT ", "position(", "'a'", ", 'a')"],
    ["SELECT ", "substring(", "'a'", ", 1)"],
    ["SELECT ", "trim(", "'a'", ", 'b')"],
    ["SELECT ", "ARRAY[", "NULL", "]"],
    ["SELECT ", "ARRAY(", "1", ")"],
    ["SELECT ", "STRUCT(", "NULL", ")"],
    ["SELECT ", "{a: ", "1", "}"],
    ["SELECT ", "INTERVAL ", "1", " DAY"],
    ["SELECT ", "WITHIN 1 DAY ", "1", ""],
    ["SELECT ", "CASE WHEN true THEN ", "1", " END"],
    ["SELECT ", "CASE ", "1", ""],
    ["SELECT CASE a", " WHEN # THEN #", " END FROM t", ""],
    ["SELECT NULL::INT", "[]", "", ""],
    ["SELECT NULL::", "ARRAY<", "INT", ">"],
    ["SELECT NULL::", "STRUCT<a ", "INT", ">"],
    ["SELECT ", "(SELECT ", "1", ")"],
    ["SELECT ", "1 IN ((SELECT ", "1", ") UNION SELECT 1)::INT"],
    ["", "(", "SELECT 1", ")"],
    ["", "SELECT * FROM (", "SELECT 1", ")"],
    ["", "SELECT *, * FROM (", "SELECT 1", ")"],
    ["", "SELECT (x, x, x, x, x, x, x, x) x FROM (", "SELECT 1 x", ")"],
    ["SELECT 1 FROM ", "(", "t CROSS JOIN t u", ")"],
    ["SELECT 1 FROM ", "((SELECT 1 FROM ", "t", ") x CROSS JOIN t)"],
    ["SELECT 1 FROM t t0", " JOIN t t@ ON t#.a = t@.a", "", ""],
    ["SELECT 1 FROM t", " JOIN t", "", " ON true"],
    ["SELECT 1 FROM t", ", t", "", ""],
    ["SELECT 1 FROM t", " PIVOT (sum(a) FOR a IN (1))", "", ""],
    ["SELECT 1", " UNION SELECT #", "", ""],
    ["SELECT 1", " INTERSECT SELECT 1", "", ""],
    ["WITH q0 AS (SELECT 1 x)", ", q@ AS (SELECT x + 1 x FROM q#)", " SELECT 1", ""],
    ["WITH q0 AS (SELECT 1 x)", ", q@ AS (SELECT a.x FROM q# a, q# b)", " SELECT 1", ""],
    ["WITH q0 AS (SELECT 1 x)", ", q@ AS (SELECT (SELECT x FROM q#) x)", " SELECT 1", ""],
    ["", "WITH q AS (", "SELECT 1", ") SELECT 1 FROM q, q r"],
    ["", "WITH q AS (SELECT 1) INSERT INTO t ", "SELECT 1", ""],
    ["", "EXPLAIN ", "SELECT 1", ""],
    ["", "IF true THEN ", "SELECT 1", " END IF"],
    ["SELECT a", ", a", " FROM t", ""],
    ["SELECT [0", ", sum(a + #)", "] FROM t", ""],
    ["SELECT (a", ", a", ") FROM t", ""],
    ["SELECT concat(a", ", a", ") FROM t", ""],
    ["SELECT a FROM t ORDER BY a", ", a + #", "", ""],
    ["SELECT a FROM t GROUP BY a", ", a + #", "", ""],
    ["VALUES (0", ", #", ")", ""],
    ["CREATE OR REPLACE TABLE wide (a INT", ", a# INT", ")", ""],
    ["MERGE INTO t USING t u ON false", " WHEN MATCHED THEN DELETE", "", ""],
];

fn statement([first, opening, middle, closing]: [&str; 4], times: usize) -> String {
    let numbered = |number: usize| {
        opening.replace('#', &number.to_string()).replace('@', &(number + 1).to_string())
    };
    [first, &(0..times).map(numbered).collect::<String>(), middle, &closing.repeat(times)].concat()
}

fn on_a_small_stack(test: impl FnOnce(&mut Fixture) + Send + 'static) {
    let thread = thread::Builder::new().stack_size(2 << 20).spawn(|| {
        let mut fixture = Fixture::new();
        fixture.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)");
        test(&mut fixture);
    });
    thread.unwrap().join().unwrap();
}

#[test]
fn every_shape_at_every_size_gives_a_result_or_a_short_error_with_a_place() {
    on_a_small_stack(|fixture| {
        for shape in SHAPES {
            for times in [8, 15, 30, 48, 95, 245, 490, 990, 20_000] {
                if let Err(error) = fixture.session.execute(&statement(*shape, times)) {
                    assert!(error.location().is_some(), "{shape:?} {times} times: {error}");
                    assert!(error.to_string().len() < 300, "{shape:?} {times} times: {error}");
                }
            }
        }
    });
}

#[test]
fn each_limit_allows_what_it_states_and_names_itself_beyond() {
    on_a_small_stack(|fixture| {
        for (shape, most, beyond, message) in [
            (["SELECT ", "(", "1", ")"], 32, 33, "nest more than 32 deep"),
            (["SELECT ", "NOT ", "true", ""], 64, 65, "nest more than 64 deep"),
            (["SELECT ", "CASE WHEN true THEN ", "1", " END"], 64, 65, "nest more than 64 deep"),
            (["SELECT ", "- ", "1", ""], 90, 101, "nests more than 100 deep"),
            (["SELECT t.a", " + a", " FROM t", ""], 990, 1_001, "more than 1000 operators"),
            (["SELECT ", "[", "1", "]"], 16, 17, "nest more than 16 deep"),
            (["SELECT a", ", a", " FROM t", ""], 4_095, 4_096, "more than 4096 columns"),
            (["SELECT 1 FROM t", ", t", "", ""], 99, 100, "more than 100 relations"),
            (
                ["SELECT [0", ", (SELECT a FROM t)", "]", ""],
                1_999,
                2_000,
                "more than 2000 relations",
            ),
        ] {
            assert_eq!(fixture.run(&statement(shape, most)).len(), 1, "{shape:?}");
            fixture.fails(&statement(shape, beyond), message);
        }
        let text = "x".repeat((16 << 20) - 20);
        assert_eq!(fixture.run(&format!("SELECT length('{text}') n")), [text.len().to_string()]);
        fixture.fails(&format!("SELECT length('{text}') AS too_long"), "longer than 16 MiB");
    });
}

#[test]
fn long_lists_and_hard_patterns_are_no_chains() {
    on_a_small_stack(|fixture| {
        fixture.run(&statement(["INSERT INTO t VALUES (0)", ", (-@)", "", ""], 50_000));
        let among = statement(["SELECT count(*) FROM t WHERE a IN (0", ", -@", ")", ""], 50_000);
        assert_eq!(fixture.run(&among), ["50001"]);
        let like = format!("SELECT '{}' LIKE '{}b'", "a".repeat(2_000), "%a".repeat(1_000));
        assert_eq!(fixture.run(&like), ["false"]);
    });
}

#[test]
fn a_value_that_grows_at_each_level_overflows_before_memory_does() {
    on_a_small_stack(|fixture| {
        let seed = format!("SELECT '{}' x", "x".repeat(1 << 20));
        for level in ["SELECT [x, x, x, x] x FROM (", "SELECT concat(x, x, x, x) x FROM ("] {
            fixture.fails(&statement(["", level, &seed, ")"], 16), "overflow");
        }
    });
}

#[test]
fn a_long_insert_is_still_one_statement() {
    on_a_small_stack(|fixture| {
        let insert = |row, last| statement(["INSERT INTO t VALUES (0)", row, last, ""], 1_500);
        for (last, message) in [
            (",\n (1 / 0)", "line 1502, column 2: division by zero"),
            (", (1, 2)", "line 1501, column 18: 1 columns of t are to be filled"),
            (", (1 +)", "line 1501, column 22: syntax error"),
            (", (1) (2)", "line 1501, column 22: syntax error"),
            (",", "syntax error"),
            (" ON CONFLICT DO NOTHING", "ON CONFLICT"),
            (", ((SELECT count(*) FROM _SB_delta_t))", "downstream"),
        ] {
            fixture.fails(&insert(",\n(length('é),'))", last), message);
        }
        assert_eq!(fixture.run("SELECT count(*) FROM t"), ["1"]);
        fixture.run(&insert(", ((SELECT count(*) FROM t) /* '),( */)", ""));
        assert_eq!(fixture.run("SELECT count(*), max(a) FROM t"), ["1502 1"]);
        fixture.run(&insert(", (@)", " ORDER BY 1 DESC LIMIT 1"));
        assert_eq!(fixture.run("SELECT count(*), max(a) FROM t"), ["1503 1500"]);
        fixture.run("CREATE TABLE times (at TIMESTAMP)");
        fixture.run(&statement(["INSERT INTO times VALUES (now())", ", (now())", "", ""], 1_500));
        assert_eq!(fixture.run("SELECT count(DISTINCT at) FROM times"), ["1"]);
    });
}
