mod columns;
mod faults;
mod harm;
mod listening;
mod polling;
mod publication;
mod replacing;
mod restoring;
mod secrets;
mod setup;
mod several;
mod types;
mod unlogged;

use std::io::Write;
use std::process::Stdio;

use deltabus_servers::Postgres;

use crate::fixture::{Desk, Process, wait_until};

/// A server, and a bus that captures from it.
struct Capture {
    server: Postgres,
    desk: Desk,
}

impl Capture {
    /// After these statements on the server.
    fn new(statements: &str) -> Self {
        Self::with(&[], statements)
    }

    fn with(settings: &[&str], statements: &str) -> Self {
        let server = Postgres::start(settings);
        server.sql(statements);
        Self { server, desk: Desk::new() }
    }

    fn url(&self) -> String {
        format!("postgresql://127.0.0.1:{}/postgres", self.server.port)
    }

    /// The statement for a source, whose `head` is its name and any list of columns.
    fn source(&self, head: &str, table: &str, options: &str) -> String {
        let url = self.url();
        let comma = if options.is_empty() { "" } else { "," };
        format!(
            "CREATE SOURCE {head} WITH ('type' = 'cdc', 'url' = '{url}?user=admin', 'table.name' = '{table}'{comma} {options})"
        )
    }

    /// Creates a source with the name of its table.
    #[track_caller]
    fn create(&self, table: &str, options: &str) {
        self.desk.sql(&self.source(table, table, options));
    }

    /// Runs statements on the server, and lets the bus catch up.
    #[track_caller]
    fn change(&self, statements: &str) {
        self.server.sql(statements);
        self.desk.catch_up();
    }

    /// Checks that a query gives the same on both sides.
    #[track_caller]
    fn agrees(&self, query: &str) {
        assert_eq!(self.desk.lines(query), self.server.sql(query));
    }

    /// Each delta of a table as its block, its operation and its new row.
    fn deltas(&self, table: &str) -> Vec<(u64, String)> {
        let delta = |delta: &serde_json::Value| {
            (
                delta["block"].as_u64().unwrap(),
                format!("{} {}", delta["operation"].as_str().unwrap(), delta["new"]),
            )
        };
        self.desk.json(&format!("tail bus {table}")).iter().map(delta).collect()
    }

    fn slots(&self) -> Vec<String> {
        self.server.sql("SELECT slot_name FROM pg_replication_slots WHERE NOT temporary ORDER BY 1")
    }

    fn publications(&self) -> Vec<String> {
        self.server.sql("SELECT pubname FROM pg_publication ORDER BY 1")
    }

    /// Checks that a statement is refused for this cause.
    #[track_caller]
    fn refuses(&self, statement: &str, cause: &str) {
        let refusal = self.desk.refusal(statement);
        assert!(refusal.contains(cause), "{statement}: {refusal}");
    }

    /// Checks that catching up fails for this cause.
    #[track_caller]
    fn fails(&self, cause: &str) {
        let error = self.desk.error("run bus --until-idle", 1);
        assert!(error.contains("has failed") && error.contains(cause), "{error}");
    }

    /// Runs a statement until it waits for a slot to be made, and kills it there.
    fn kill_while_it_makes_a_slot(&self, statement: &str) {
        let mut psql = self.server.client("psql");
        let mut open =
            Process(psql.arg("-X").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
        writeln!(open.0.stdin.as_mut().unwrap(), "BEGIN; SELECT txid_current();").unwrap();
        let sessions = |condition| {
            self.server.sql(&format!("SELECT 1 FROM pg_stat_activity WHERE {condition}")).len()
        };
        wait_until(|| sessions("backend_xid IS NOT NULL AND state = 'idle in transaction'") == 1);
        let statement = Process(self.desk.sql_command(statement).spawn().unwrap());
        wait_until(|| sessions("wait_event = 'transactionid'") == 1);
        drop((statement, open));
        wait_until(|| sessions("backend_type = 'client backend'") == 1);
    }

    /// One column of what `SHOW SOURCES` says of the first.
    fn shown(&self, column: &str) -> serde_json::Value {
        self.desk.sql("SHOW SOURCES")[0][column].clone()
    }
}
