//! Inner joins follow their conditions, in whatever order the relations are written.

use rusqlite::Connection;

use crate::fixture::Fixture;

/// How many of a query's joins have no key.
fn products(fixture: &mut Fixture, query: &str) -> usize {
    let steps = fixture.run(&format!("EXPLAIN {query}"));
    steps.iter().filter(|step| step.contains("every pair")).count()
}

/// Each row of `t` leads to the next, in a circle.
fn circle() -> Fixture {
    let mut fixture = Fixture::new();
    let rows: Vec<_> = (0..10).map(|id| format!("({id}, {})", (id + 1) % 10)).collect();
    fixture.run("CREATE TABLE t (id INT PRIMARY KEY, next INT)");
    fixture.run(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
    fixture
}

#[test]
fn a_chain_of_64_tables_in_any_order_pairs_no_rows_without_a_key() {
    let mut fixture = circle();
    let mut random = fastrand::Rng::with_seed(1);
    let mut order: Vec<_> = (0..64).collect();
    let mut links: Vec<_> = (1..64).map(|to| format!("t{}.next = t{to}.id", to - 1)).collect();
    for _ in 0..4 {
        random.shuffle(&mut order);
        random.shuffle(&mut links);
        let tables: Vec<_> = order.iter().map(|number| format!("t t{number}")).collect();
        let all = links.join(" AND ");
        let each: String = (tables[1..].iter().zip(&links))
            .map(|(table, link)| format!(" JOIN {table} ON {link}"))
            .collect();
        for from in [
            format!("{} WHERE {all}", tables.join(", ")),
            format!("{} WHERE {all}", tables.join(" CROSS JOIN ")),
            format!("{} JOIN {} ON {all} WHERE true", tables[1..].join(" CROSS JOIN "), tables[0]),
            format!("{}{each} WHERE true", tables[0]),
        ] {
            let query = format!("SELECT t0.id, t63.id FROM {from} AND t0.id < 2 ORDER BY 1");
            assert_eq!(products(&mut fixture, &query), 0, "{query}");
            assert_eq!(fixture.run(&query), ["0 3", "1 4"], "{query}");
        }
    }
}

#[test]
fn a_star_keeps_the_written_order_of_columns() {
    let mut fixture = circle();
    let query = "SELECT * FROM t a, t c, t b WHERE a.next = b.id AND b.next = c.id AND a.id = 1";
    assert_eq!(products(&mut fixture, query), 0);
    assert_eq!(fixture.run(query), ["1 2 3 4 2 3"]);
    let using = "SELECT * FROM t a JOIN t u USING (id), t c, t b
        WHERE a.next = b.id AND b.next = c.id AND u.id = 1";
    assert_eq!(products(&mut fixture, using), 0);
    assert_eq!(fixture.run(using), ["1 2 2 3 4 2 3"]);
}

#[test]
fn only_what_no_key_links_is_paired_and_that_comes_last() {
    let mut fixture = circle();
    for (condition, expected, rows) in [
        ("a.id = c.id AND b.id = d.id", 1, "100"),
        ("a.id + b.id = d.id AND d.id = c.id", 1, "55"),
        ("a.id < b.id AND a.id = d.id AND c.id = b.id AND c.id = d.next", 0, "9"),
    ] {
        let query = format!("SELECT count(*) FROM t a, t b, t c, t d WHERE {condition}");
        assert_eq!(products(&mut fixture, &query), expected, "{query}");
        assert_eq!(fixture.run(&query), [rows], "{query}");
    }
}

#[test]
fn an_on_looks_ahead_only_where_that_has_one_meaning() {
    let mut fixture = circle();
    for from in [
        "t a LEFT JOIN t b ON b.id = c.id JOIN t c ON true",
        "t a JOIN t b ON b.id = c.id RIGHT JOIN t c ON true",
        "t a JOIN t b ON b.id = c.id JOIN t d ON true",
    ] {
        fixture.fails(&format!("SELECT 1 FROM {from}"), "there is no column c.id");
    }
}

#[test]
fn random_mixes_of_inner_and_outer_joins_agree_with_sqlite() {
    let setup = "CREATE TABLE t (x INT, y INT);
        INSERT INTO t VALUES (0, 1), (1, 1), (1, 2), (2, NULL), (3, 0)";
    let mut fixture = Fixture::new();
    fixture.run(setup);
    let theirs = Connection::open_in_memory().unwrap();
    theirs.execute_batch(setup).unwrap();
    let mut with_rows = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.usize(3..6);
        let condition = |random: &mut fastrand::Rng, last: usize| {
            let [a, b, c] = [(); 3]
                .map(|()| format!("t{}.{}", random.usize(..=last), ["x", "y"][random.usize(..2)]));
            match random.usize(..8) {
                0 => format!("{a} <= {b}"),
                1 => format!("{a} + {b} = {c}"),
                2 => format!("({a} IS NULL OR {b} = {c})"),
                _ => format!("{a} = {b}"),
            }
        };
        let mut from = "t t0".to_owned();
        for last in 1..count {
            from += &match ["CROSS", "CROSS", "CROSS", "INNER", "LEFT", "FULL"][random.usize(..6)] {
                "CROSS" => format!(" CROSS JOIN t t{last}"),
                kind => format!(" {kind} JOIN t t{last} ON {}", condition(&mut random, last)),
            };
        }
        let conditions: Vec<_> = (1..count).map(|_| condition(&mut random, count - 1)).collect();
        let query = format!("SELECT * FROM {from} WHERE {}", conditions.join(" AND "));
        let mut statement = theirs.prepare(&query).unwrap();
        let rows = statement.query_map([], |row| {
            let cell = |column| row.get_unwrap::<_, Option<i64>>(column);
            let cells = (0..2 * count).map(|at| cell(at).map_or("NULL".into(), |n| n.to_string()));
            Ok(cells.collect::<Vec<_>>().join(" "))
        });
        let mut expected: Vec<_> = rows.unwrap().map(Result::unwrap).collect();
        let mut ours = fixture.run(&query);
        expected.sort();
        ours.sort();
        assert_eq!(ours, expected, "{query}");
        with_rows += usize::from(!ours.is_empty());
    }
    assert!(with_rows > 200, "{with_rows}");
}
