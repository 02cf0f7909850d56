//! What listening needs of the server, and where its log is.

use std::collections::{BTreeSet, HashMap};

use deltabus_sql::{Error, Result};

use super::Mysql;
use super::connection::{is_denial, needing};
use super::layout::Layout;
use super::position::BinlogPosition;
use super::statement::Name;
use crate::capture::Settings;
use crate::error::{error, fail, transient};

/// How often a snapshot is begun again, for a transaction that is in the log to be committed.
const COMMIT_TRIES: u32 = 20;
/// Writers queue behind a lock that is waited for.
const LOCK_TIMEOUT_SECONDS: u32 = 3;

/// Each with the value that it must have, if the server has such a setting.
const SETTINGS: [(&str, &str); 6] = [
    ("log_bin", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_value_options", ""),
    ("log_bin_compress", "OFF"),
    ("binlog_transaction_compression", "OFF"),
];

/// What the server does as a replica of another.
pub(super) struct Replication {
    /// Whether it logs what it replicates, if it does replicate.
    pub(super) would_log: bool,
    /// Whether it replicates now, and does not.
    pub(super) is_unlogged: bool,
    /// A text that changes with each transaction that MariaDB replicates.
    pub(super) applied: Option<String>,
}

impl Mysql {
    fn pairs(&self, sql: &str) -> Result<HashMap<String, String>> {
        let pair = |row: Vec<String>| Some((row.first()?.to_lowercase(), row.get(1)?.clone()));
        Ok(self.rows(sql)?.into_iter().filter_map(pair).collect())
    }

    /// Fails unless the server logs what a source needs. It gives the server's id.
    pub(super) fn check_settings(&self) -> Result<String> {
        let mut variables = self.pairs("SHOW GLOBAL VARIABLES")?;
        let wrong = SETTINGS.iter().filter_map(|(name, wanted)| {
            let found = variables.get(*name).filter(|found| !found.eq_ignore_ascii_case(wanted))?;
            Some(format!("the server has {name} = {found}; set {name} = '{wanted}'"))
        });
        match wrong.collect::<Vec<_>>() {
            // It may be set right without a change to the source.
            wrong if !wrong.is_empty() => Err(Error::transient(wrong.join("; "))),
            _ => Ok(variables.remove("server_id").unwrap_or_default()),
        }
    }

    pub(super) fn logs_names(&self) -> Result<bool> {
        Ok(self
            .pairs("SHOW GLOBAL VARIABLES LIKE 'binlog_row_metadata'")?
            .values()
            .any(|value| value == "FULL"))
    }

    pub(super) fn replication(&self) -> Result<Replication> {
        let variables = self.pairs(
            "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_slave_updates', 'log_replica_updates', 'gtid_slave_pos', 'wsrep_on')",
        )?;
        let is_on = |name| variables.get(name).is_some_and(|value: &String| value == "ON");
        let would_log = is_on("log_slave_updates") || is_on("log_replica_updates");
        let applied = variables.get("gtid_slave_pos").map(|gtids| format!("[{gtids}]"));
        let is_unlogged = if would_log {
            false
        } else if applied.is_some() {
            // MariaDB's list of its primaries would take one more privilege.
            is_on("wsrep_on")
                || self
                    .pairs("SHOW GLOBAL STATUS LIKE 'Slaves_running'")?
                    .values()
                    .any(|count| count != "0")
        } else {
            !self
                .rows("SHOW REPLICA STATUS")
                .or_else(|_| self.rows("SHOW SLAVE STATUS"))?
                .is_empty()
        };
        Ok(Replication { would_log, is_unlogged, applied })
    }

    /// The log's last file and its size, and the databases that it is limited to and that it leaves out.
    fn status(&self) -> Result<[String; 4]> {
        // MySQL 8.4 knows only the second spelling.
        let status = match self.rows("SHOW MASTER STATUS") {
            Err(error) if error.to_string().contains("MASTER STATUS") => {
                self.rows("SHOW BINARY LOG STATUS")
            }
            status => status,
        };
        let rows = status.map_err(needing("REPLICATION CLIENT ON *.*"))?;
        let status = rows.first().and_then(|row| row.first_chunk().cloned());
        status.ok_or_else(|| transient!("the server has no binary log; set log_bin"))
    }

    /// Where the log ends now.
    pub(super) fn end(&self) -> Result<BinlogPosition> {
        let [file, offset, ..] = self.status()?;
        format!("{file}:{offset}").parse()
    }

    pub(super) fn check_is_logged<'a>(
        &self,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> Result<()> {
        let [.., only, ignored] = self.status()?;
        for name in names {
            let has_schema = |list: &str| list.split(',').any(|schema| name.is_in(schema));
            if !only.is_empty() && !has_schema(&only) || has_schema(&ignored) {
                fail!(
                    "the server does not log {}; change binlog_do_db or binlog_ignore_db",
                    name.schema
                );
            }
        }
        Ok(())
    }

    pub(super) fn has_log_at(&self, position: &BinlogPosition) -> Result<bool> {
        let files = self.rows("SHOW BINARY LOGS").map_err(needing("REPLICATION CLIENT ON *.*"))?;
        Ok(files.iter().any(|file| {
            file[0] == position.file
                && file[1].parse().is_ok_and(|bytes: u64| bytes >= position.offset)
        }))
    }

    /// Starts a transaction, and gives the position in the log that its rows are those of.
    pub(super) fn begin(&self, connect: &dyn Fn() -> Result<Self>) -> Result<BinlogPosition> {
        const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
        self.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        self.rows(BEGIN)?;
        let ask = || -> Result<_> {
            let status = self.pairs("SHOW STATUS LIKE 'binlog_snapshot_%'")?;
            let position =
                status.get("binlog_snapshot_file").zip(status.get("binlog_snapshot_position"));
            Ok(position.map(|(file, offset)| format!("{file}:{offset}")))
        };
        // MariaDB passes the answer through variables that all clients share, so it must come twice.
        let mut answer = ask()?;
        while let Some(position) = answer {
            answer = ask()?;
            if answer.as_ref() == Some(&position) {
                return position.parse();
            }
        }
        // MySQL does not say, so the tables' writers are held up for as long as it takes to ask. The other
        // lock holds up every writer, and waits for every query.
        self.rows("COMMIT")?;
        let locker = connect()?;
        locker.rows(&format!("SET lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}"))?;
        let locks = BTreeSet::from_iter(self.names.iter().map(|name| format!("{name} READ")));
        match locker.rows(&format!("LOCK TABLES {}", Vec::from_iter(locks).join(", "))) {
            Err(error) if is_denial(&error) => locker.rows("FLUSH TABLES WITH READ LOCK"),
            locked => locked,
        }
        .map_err(needing("LOCK TABLES"))
        .map_err(|error| error.within("cannot lock the table to begin its snapshot"))?;
        self.rows(BEGIN)?;
        let position = self.end()?;
        // It also shows that the lock has lasted.
        locker.rows("UNLOCK TABLES").map(|_| position)
    }

    /// The position that `find` gives, and the columns that each table has there.
    pub(super) fn with_layouts(
        &self,
        find: impl Fn() -> Result<BinlogPosition>,
    ) -> Result<(BinlogPosition, Vec<Layout>)> {
        let layouts =
            || self.names.iter().map(|name| self.present_layout(name)).collect::<Result<Vec<_>>>();
        loop {
            let before = layouts()?;
            let position = find()?;
            // In a transaction, this keeps a table from being altered. It also fails if the user may not
            // see some columns, without which the log's could not be counted.
            for name in &self.names {
                self.rows(&format!("SELECT * FROM {name} LIMIT 0"))?;
            }
            if layouts()? == before {
                return Ok((position, before));
            }
            self.rows("COMMIT")?;
        }
    }

    /// The log has a transaction a moment before queries see it, so a snapshot could undo what was read up
    /// to `earliest`. It waits for that moment, but not for a log that will never get there.
    pub(super) fn begin_snapshot(
        &self,
        earliest: Option<&BinlogPosition>,
        connect: &dyn Fn() -> Result<Self>,
    ) -> Result<(BinlogPosition, Vec<Layout>)> {
        let mut begun = self.with_layouts(|| self.begin(connect))?;
        for _ in 0..COMMIT_TRIES {
            if earliest.is_none_or(|earliest| begun.0.has_reached(earliest)) {
                break;
            }
            self.rows("COMMIT")?;
            self.rows("DO SLEEP(0.05)")?;
            begun = self.with_layouts(|| self.begin(connect))?;
        }
        Ok(begun)
    }

    pub(super) fn check_table(&self, name: &Name, settings: &Settings) -> Result<()> {
        let found = self.about(name,
                "SELECT table_type, engine FROM information_schema.tables WHERE table_schema = ? AND table_name = ?",
            )?;
        match found.first().map(Vec::as_slice) {
            Some([kind, _]) if kind != "BASE TABLE" => Err(error!(
                "{name} is of the type {kind}, which the log does not show as it is; use 'mode' = 'polling'"
            )),
            Some([_, engine])
                if !engine.eq_ignore_ascii_case("innodb") && !settings.is_stream() =>
            {
                Err(error!("a consistent snapshot of {name} needs ENGINE = InnoDB"))
            }
            _ => Ok(()),
        }
    }
}
