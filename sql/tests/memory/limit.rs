//! A query stops at its memory limit, and not long after.

use deltabus::{Bus, Config};
use deltabus_sql::Session;
use tempfile::TempDir;

use crate::USED;

const LIMIT: isize = 4 << 20;
/// A million rows, from tables that take no memory to speak of.
const PAIRS: &str = "(SELECT a.n * 1000 + b.n AS n FROM t a, t b)";

fn session() -> (Session, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let bus = Bus::open_with(folder.path(), &Config::default().ring_bytes(1 << 18)).unwrap();
    let mut session = Session::new(&bus);
    let rows: Vec<_> = (0..1000).map(|n| format!("({n})")).collect();
    let fill = format!("INSERT INTO t VALUES {}", rows.join(", "));
    session
        .execute(&format!("CREATE TABLE t (n INT); {fill}; SET memory_limit = '4 MiB'"))
        .unwrap();
    (session, folder)
}

#[test]
fn whatever_grows_stops_the_query_near_its_limit_and_is_named() {
    let (mut session, _folder) = session();
    session.execute("CREATE STREAM s (n INT) WITH ('timestamp' = 'n')").unwrap();
    for second in 0..40 {
        session.execute(&format!("INSERT INTO s SELECT n + {second}000 FROM t")).unwrap();
    }
    let long = "x".repeat(50_000);
    let sums: String = (0..200).map(|n| format!(", sum(n + {n})")).collect();
    for (query, place) in [
        (format!("SELECT * FROM {PAIRS}"), "its result"),
        (format!("SELECT n || '{long}' FROM t"), "its result"),
        (format!("INSERT INTO t SELECT * FROM {PAIRS}"), "its result"),
        (format!("SELECT 1 IN (SELECT n FROM {PAIRS})"), "its result"),
        (format!("SELECT 1{}", ", 1 IN (SELECT n FROM t)".repeat(200)), "its result"),
        (format!("SELECT n FROM {PAIRS} ORDER BY n"), "sort"),
        (format!("SELECT n FROM {PAIRS} GROUP BY n"), "aggregate"),
        (format!("SELECT n{sums} FROM t GROUP BY n"), "aggregate"),
        (format!("SELECT count(DISTINCT n) FROM {PAIRS}"), "aggregate"),
        (format!("SELECT count(DISTINCT n || '{long}') FROM t"), "aggregate"),
        (format!("SELECT median(n) FROM {PAIRS}"), "aggregate"),
        (format!("SELECT count(*) FROM t JOIN {PAIRS} p ON t.n = p.n"), "inner join"),
        (format!("SELECT count(*) FROM {PAIRS} p FULL JOIN t ON t.n = p.n"), "full join"),
        (format!("SELECT count(*) FROM t ASOF JOIN {PAIRS} p ON t.n >= p.n"), "remembers"),
        (format!("SELECT row_number() OVER (ORDER BY n) FROM {PAIRS}"), "remembers"),
        ("SELECT 1 FROM SESSION(s, GAP 1 DAY)".into(), "remembers"),
        // One row makes a million in its turn.
        ("SELECT count(*) FROM (SELECT 1) one, t a, t b".into(), "every pair"),
        ("SELECT count(*) FROM t a, t b, t c, t d, t e".into(), "every pair"),
        ("SELECT count(*) FROM t a, t b FULL JOIN t c ON true".into(), "join"),
    ] {
        USED.set((0, 0));
        let shown = &query[..query.len().min(80)];
        let message = session.execute(&query).expect_err(shown).to_string();
        let peak = USED.get().1;
        println!("{:.2} times the limit: {shown}", peak as f64 / LIMIT as f64);
        assert!(message.contains("memory limit of 4 MiB"), "{shown}: {message}");
        assert!(message.contains(place), "{shown}: {message}");
        assert!((LIMIT / 4..3 * LIMIT).contains(&peak), "{shown} took {peak} bytes");
    }
    assert_eq!(session.execute("SELECT count(*) FROM t").unwrap().rows(), [[1000.into()]]);
}

#[test]
fn rows_that_only_pass_through_count_for_nothing() {
    let (mut session, _folder) = session();
    let long = "x".repeat(20_000);
    for (query, expected) in [
        (format!("SELECT count(*) FROM {PAIRS} GROUP BY n % 2 LIMIT 1"), 500_000),
        (format!("SELECT n FROM {PAIRS} ORDER BY n DESC LIMIT 1"), 999_999),
        (format!("SELECT count(s) FROM (SELECT n, n || '{long}' s FROM t) JOIN t USING (n)"), 1000),
    ] {
        assert_eq!(session.execute(&query).unwrap().rows(), [[expected.into()]]);
    }
}

#[test]
fn a_session_sets_its_own_limit_for_each_later_statement() {
    let (mut session, _folder) = session();
    let query = "SELECT a.n FROM t a, t b WHERE b.n < 100";
    let message = session.execute(query).unwrap_err().to_string();
    assert!(message.contains("SET memory_limit = '8 MiB'"), "{message}");
    for setting in ["= '12MB'", "TO '0.5 gib'", "= DEFAULT"] {
        session.execute(&format!("set MEMORY_LIMIT {setting}")).unwrap();
        for _ in 0..2 {
            assert_eq!(session.execute(query).unwrap().rows().len(), 100_000, "{setting}");
        }
    }
    for setting in ["'lots'", "'-4 GiB'", "'4 GiBs'", "'100'", "''", "4"] {
        let error = session.execute(&format!("SET memory_limit = {setting}")).unwrap_err();
        assert!(error.to_string().contains("a size of at least '1 MiB'"), "{error}");
    }
}
