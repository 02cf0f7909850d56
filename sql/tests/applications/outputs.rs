//! Outputs are ordinary relations of the bus.

use crate::fixture::{Desk, catch_up, line};

const RISK: &str = "CREATE TABLE lots (id INT PRIMARY KEY, book INT, size INT);
    BEGIN APPLICATION risk
      CREATE CHANGELOG net AS SELECT book, sum(size) AS size FROM lots GROUP BY book;
      CREATE MATERIALIZED VIEW large AS SELECT id FROM lots WHERE size > 5;
    END APPLICATION";

#[test]
fn replicas_and_views_follow_an_output_while_its_job_runs() {
    let mut desk = Desk::new(RISK);
    let mut replica = desk.bus.replica("app-risk").unwrap();
    replica.catch_up().unwrap();
    let net = replica.dynamic_table("net").unwrap();
    let view = replica.view(net);
    let mut job = desk.job("risk");
    for (id, expected) in [(1, "7 3"), (2, "7 6")] {
        desk.sql(&format!("INSERT INTO lots VALUES ({id}, 7, 3)"));
        catch_up(&mut job);
        replica.catch_up().unwrap();
        assert_eq!(line(&replica.rows(net).get(&[7.into()]).unwrap().values()), expected);
        assert_eq!(line(&view.load().get(&[7.into()]).unwrap().values()), expected);
    }
}

#[test]
fn a_table_stream_on_an_output_yields_its_changes_once() {
    let mut desk = Desk::new(RISK);
    desk.feed(
        "CREATE TABLE STREAM news ON TABLE net WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD');
         CREATE TABLE seen (kind VARCHAR, book INT, size BIGINT);
         INSERT INTO lots VALUES (1, 7, 3); INSERT INTO lots VALUES (2, 7, 4)",
    );
    let consume = "INSERT INTO seen SELECT __change_type, book, size FROM news";
    desk.feed(&format!("{consume}; {consume}; DELETE FROM lots"));
    desk.sql(consume);
    assert_eq!(desk.all("seen"), ["DELETE 7 7", "INSERT 7 7"]);
}

#[test]
fn an_input_block_gives_one_coalesced_block_with_its_commit_time_or_none() {
    let mut desk = Desk::new(RISK);
    desk.feed(
        "BEGIN; INSERT INTO lots VALUES (1, 7, 3), (2, 7, 9); INSERT INTO lots VALUES (3, 8, 1); COMMIT;
         UPDATE lots SET size = size + 2 * id - 3 WHERE book = 7;
         TRUNCATE TABLE lots",
    );
    let input = desk.blocks("sql");
    let output = desk.blocks("app-risk");
    assert_eq!(Vec::from_iter(output.iter().map(|block| block.0)), [input[0].0, input[2].0]);
    let deltas = |block: usize| output[block].1.values().flatten().collect::<Vec<_>>();
    assert_eq!(deltas(0), ["1: - > 2", "1: - > 7 12", "2: - > 8 1"]);
    assert_eq!(deltas(1), ["2: 2 > -", "3: 7 12 > -", "4: 8 1 > -"]);
}

#[test]
fn an_output_block_and_a_checkpoint_may_be_larger_than_the_ring() {
    let mut desk = Desk::new(
        "CREATE TABLE digits (d INT);
         CREATE CHANGELOG numbers AS SELECT DISTINCT ((a.d * 30) + b.d) * 30 + c.d AS n
           FROM digits a, digits b, digits c",
    );
    let digits: Vec<_> = (0..30).map(|digit| format!("({digit})")).collect();
    desk.feed(&format!("INSERT INTO digits VALUES {}", digits.join(", ")));
    assert_eq!(desk.rows("SELECT count(*), max(n) FROM numbers"), ["27000 26999"]);
    desk.feed("DELETE FROM digits WHERE d > 9");
    assert_eq!(desk.rows("SELECT count(*), max(n) FROM numbers"), ["1000 8379"]);
}
