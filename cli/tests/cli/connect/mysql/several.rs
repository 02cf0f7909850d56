//! One source of several tables.

use std::collections::BTreeMap;

use super::shop::{EVENTS, Shop, assert_has};

impl Shop {
    pub(super) fn source_of(&self, name: &str, tables: &str, options: &str) -> String {
        self.source(&format!("{name} FOR TABLES ({tables})"), "", options)
            .replace(", 'table.name' = ''", "")
    }
}

#[test]
fn a_transaction_over_two_tables_is_one_block_and_so_is_their_snapshot() {
    let shop = Shop::shared();
    let far = shop.neighbour();
    let closed = format!("{}.closed", far.database);
    shop.db(&format!(
        "CREATE TABLE held (id INT PRIMARY KEY, n INT); CREATE TABLE {closed} (n BIGINT, id INT PRIMARY KEY, note TEXT);
         INSERT INTO held VALUES (1, 10), (2, 20), (3, 30); INSERT INTO {closed} VALUES (40, 4, '')"
    ));
    assert_has(&shop.refusal(&shop.source_of("books", "held, absent", "")), "`absent`");
    shop.sql(&shop.source_of("books", &format!("held, {closed} (id, n) AS done"), ""));
    shop.sql(&shop.source_of(
        "events",
        &format!("held AS held_events, {closed} AS done_events"),
        EVENTS,
    ));
    shop.catch_up();
    let close = |id: u32| {
        format!(
            "BEGIN; INSERT INTO {closed} (id, n) SELECT id, n FROM held WHERE id = {id};
             SAVEPOINT s; DELETE FROM held WHERE id = {id}; COMMIT"
        )
    };
    shop.db(&close(1));
    shop.catch_up();
    shop.db(&format!("{}; ALTER TABLE held ADD more INT FIRST; {}", close(2), close(3)));
    shop.catch_up();
    assert_eq!(shop.lines("SELECT id FROM done ORDER BY id"), ["1", "2", "3", "4"]);
    assert_eq!(shop.lines("SELECT id FROM done_events"), ["1", "2", "3"]);
    assert_eq!(shop.lines("SELECT count(more) + count(*) FROM held"), ["0"]);

    // The first block brings the whole amount, and no later one changes it.
    let mut amounts = BTreeMap::<u64, i64>::new();
    for delta in ["held", "done"]
        .iter()
        .flat_map(|table| shop.json(&format!("tail bus {table} --from start")))
    {
        let amount = |side: &str| delta[side]["n"].as_i64().unwrap_or(0);
        *amounts.entry(delta["block"].as_u64().unwrap()).or_default() +=
            amount("new") - amount("old");
    }
    assert_eq!(Vec::from_iter(amounts.into_values()), [100, 0, 0, 0]);

    shop.db(&format!("INSERT INTO held VALUES (0, 5, 50); TRUNCATE {closed}"));
    shop.catch_up();
    assert_eq!(
        [shop.lines("SELECT id FROM held"), shop.lines("SELECT id FROM done")],
        [vec!["5"], vec![]]
    );
}
