//! Change capture from PostgreSQL, against `pg_recvlogical`, which only writes the same stream to a file.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltabus::{Bus, Value};
use deltabus_connect::connectors;
use deltabus_servers::Postgres;
use deltabus_sql::{Operators, Runner, Session};

use crate::method::{Stage, median};
use crate::report::Report;

const PEER: &str = "pg_recvlogical";
const ACCOUNTS: usize = 10_000;
const TRANSACTION_ROWS: [usize; 2] = [1, 1_000];

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let rows = stage.scale(50_000, 400_000);
    let measure = |&each: &usize| Ok((each.to_string(), paces(stage, rows, each)?));
    let paces: Vec<_> = TRANSACTION_ROWS.iter().map(measure).collect::<Result<_>>()?;
    let title = "Thousand updates a second from a slot, by the rows in a transaction";
    report.connector(title, "PostgreSQL capture, transactions", PEER, &paces);
    Ok(())
}

/// In each round both drain the same log from a slot of their own, and connect and sync inside the time.
fn paces(stage: &Stage, rows: usize, each: usize) -> Result<[f64; 2]> {
    let server = Postgres::start(&["autovacuum=off"]);
    let scratch = stage.disk_bus()?;
    let folder = stage.scratch_on_disk()?;
    server.sql(&format!(
        "CREATE TABLE accounts (id int PRIMARY KEY, owner text, balance bigint, cap numeric(12, 2), at timestamptz) WITH (fillfactor = 50);
         INSERT INTO accounts SELECT n, 'owner ' || n, 0, 1000.5, now() FROM generate_series(0, {ACCOUNTS} - 1) n"
    ));
    let mut session = Session::new(&scratch.bus).with_connectors(connectors());
    let url = format!("postgresql://admin@127.0.0.1:{}/postgres?sslmode=disable", server.port);
    session.execute(&format!(
        "CREATE SOURCE accounts WITH ('type' = 'cdc', 'url' = '{url}', 'table.name' = 'accounts')"
    ))?;
    capture(&scratch.bus)?;
    server.sql("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')");

    let rounds = stage.scale(3, 7);
    let mut paces = [const { Vec::new() }; 2];
    for round in 0..rounds {
        server.sql(&format!(
            "DO $$ BEGIN FOR n IN 0 .. {rows} - 1 LOOP
               UPDATE accounts SET balance = balance + 1, at = now() WHERE id = n % {ACCOUNTS};
               IF (n + 1) % {each} = 0 THEN COMMIT; END IF;
             END LOOP; END $$"
        ));
        let end = server.sql("SELECT pg_current_wal_flush_lsn()").remove(0);
        let file = folder.path().join(round.to_string());
        for contender in [round % 2, 1 - round % 2] {
            let start = Instant::now();
            if contender == 0 {
                capture(&scratch.bus)?;
            } else {
                let mut peer = server.client(PEER);
                peer.args([
                    "--start",
                    "-d",
                    "postgres",
                    "-S",
                    "peer",
                    "-o",
                    "proto_version=1",
                    "-o",
                    "publication_names=deltabus_accounts",
                ]);
                ensure!(
                    peer.args(["--no-loop", "--endpos", &end, "-f"]).arg(&file).status()?.success(),
                    "{PEER} has failed"
                );
                ensure!(file.metadata()?.len() > 50 * rows as u64, "{PEER} has not got every row");
            }
            paces[contender].push(rows as f64 / start.elapsed().as_secs_f64() / 1e3);
        }
    }
    let updates =
        session.execute("SELECT count(*) FROM _SB_delta_accounts WHERE operation = 'update'")?;
    ensure!(
        updates.rows() == [[Value::from((rounds * rows) as u64)]],
        "the bus does not have each update once"
    );
    Ok(paces.map(median))
}

fn capture(bus: &Bus) -> Result<()> {
    let mut runner = Runner::new(bus, Operators::default())?.with_connectors(connectors());
    while !runner.is_caught_up(|_| {})? {
        std::thread::sleep(Duration::from_millis(5));
    }
    ensure!(runner.longest_delay().is_none(), "the source cannot run");
    Ok(runner.close()?)
}
