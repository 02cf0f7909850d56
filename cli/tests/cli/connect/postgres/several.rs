//! One source with several tables.

use std::collections::BTreeMap;
use std::process::Stdio;

use super::Capture;
use crate::fixture::{Process, wait_until};

const BOOKS: &str = "CREATE SCHEMA ledger;
    CREATE TABLE cash (id int PRIMARY KEY, amount int); INSERT INTO cash VALUES (1, 1000);
    CREATE TABLE ledger.positions (id int PRIMARY KEY, memo text, qty int); INSERT INTO ledger.positions VALUES (1, 'x', 0)";
const BOTH: &str = "cash, ledger.positions (id, qty AS amount) AS held";

impl Capture {
    fn books(&self, tables: &str, options: &str) -> String {
        let url = self.url();
        format!(
            "CREATE SOURCE books FOR TABLES ({tables}) WITH ('type' = 'cdc', 'url' = '{url}?user=admin' {options})"
        )
    }
}

#[test]
fn a_transfer_between_two_tables_is_one_block_also_in_a_snapshot_and_across_kills() {
    let capture = Capture::new(BOOKS);
    let script = capture.desk.path("transfer.sql");
    let transfer = "BEGIN;\nUPDATE cash SET amount = amount - 1;\nUPDATE ledger.positions SET qty = qty + 1;\nEND;";
    std::fs::write(&script, transfer).unwrap();
    let mut pgbench = capture.server.client("pgbench");
    pgbench.args(["-n", "-T600", "-R200", "-f"]).arg(script).stdout(Stdio::null());
    let load = Process(pgbench.spawn().unwrap());
    capture.desk.sql(&capture.books(BOTH, ""));
    for _ in 0..3 {
        let count =
            || capture.desk.lines("SELECT count(*) FROM _SB_delta_held")[0].parse::<u32>().unwrap();
        let before = count();
        let _killed = capture.desk.start_running();
        wait_until(|| count() > before + 10);
    }
    drop(load);
    wait_until(|| {
        capture
            .server
            .sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'")
            .is_empty()
    });
    capture.desk.catch_up();

    let mut blocks = BTreeMap::<_, Vec<_>>::new();
    for delta in
        ["cash", "held"].iter().flat_map(|table| capture.desk.json(&format!("tail bus {table}")))
    {
        blocks
            .entry(delta["block"].as_u64())
            .or_default()
            .push(delta["new"]["amount"].as_i64().unwrap());
    }
    assert!(blocks.values().all(|both| both.len() == 2 && both[0] + both[1] == 1000), "{blocks:?}");
    assert!(blocks.len() > 30 && capture.shown("partition") == "source-books");
    capture.agrees("SELECT * FROM cash");
    assert_eq!(
        (capture.slots(), capture.publications()),
        (vec!["deltabus_books".into()], vec!["deltabus_books".into()])
    );
}

#[test]
fn each_table_has_its_own_columns_and_all_go_with_the_source() {
    let capture = Capture::new(BOOKS);
    for (tables, options, cause) in [
        ("cash, ledger.positions AS Cash", "", "two tables would be named Cash"),
        ("cash, public.cash AS again", "", "twice"),
        ("cash, nope", "", "no table public.nope"),
        ("cash (amount)", "", "must have id"),
        (BOTH, ", 'table.name' = 'cash'", "not both"),
        (BOTH, ", 'mode' = 'polling', 'polling.column' = 'id'", "takes one table"),
    ] {
        capture.refuses(&capture.books(tables, options), cause);
    }
    capture.desk.sql(&capture.books("cash AS books, ledger.positions", ""));
    capture.desk.catch_up();
    capture.change("ALTER TABLE ledger.positions ADD desk text DEFAULT 'fx'; TRUNCATE cash; INSERT INTO cash VALUES (2, 5)");
    assert_eq!(capture.desk.lines("SELECT * FROM books, positions"), ["2|5|1|x|0|fx"]);
    capture.change("TRUNCATE cash, ledger.positions");
    assert!(
        capture.desk.lines("SELECT id FROM books UNION ALL SELECT id FROM positions").is_empty()
    );
    capture.refuses("DROP TABLE books", "use DROP SOURCE");
    capture.desk.sql("DROP SOURCE books");
    assert!(capture.desk.sql("SHOW TABLES").is_empty());
    assert!(capture.slots().is_empty() && capture.publications().is_empty());

    capture.desk.sql(&capture.books(BOTH, ", 'operation' = 'insert'"));
    capture
        .change("INSERT INTO cash VALUES (3, 4); INSERT INTO ledger.positions VALUES (3, 'y', 6)");
    let [cash, held] = ["cash", "held"].map(|stream| capture.deltas(stream));
    assert!(
        cash.len() == 1 && cash[0].0 == held[0].0 && held[0].1.contains(r#""amount":6"#),
        "{cash:?} {held:?}"
    );
}
