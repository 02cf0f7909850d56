//! What listening needs of the server, and where its log is.

use std::collections::HashMap;

use deltabus::Stop;
use deltabus_sql::{Creation, Error, POSITION_NOTE, Result};

use super::Mysql;
use super::connection::{is_denial, needing};
use super::layout::{LAYOUT, Layout};
use super::position::BinlogPosition;
use crate::capture::Settings;
use crate::error::{error, fail, transient};

/// The note that tells the server from another, whose log has other positions.
pub(super) const ORIGIN: &str = "origin";
/// The note that tells the log's file from another of the same name, as after `RESET MASTER`.
pub(super) const FILE_MARK: &str = "file mark";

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

    /// Where the log ends now.
    pub(super) fn end(&self) -> Result<BinlogPosition> {
        // MySQL 8.4 knows only the second spelling.
        let status = match self.rows("SHOW MASTER STATUS") {
            Err(error) if error.to_string().contains("MASTER STATUS") => {
                self.rows("SHOW BINARY LOG STATUS")
            }
            status => status,
        };
        match status.map_err(needing("REPLICATION CLIENT ON *.*"))?.first().map(Vec::as_slice) {
            Some([file, offset, only, ignored, ..]) => {
                let has_schema = |list: &str| list.split(',').any(|schema| self.name.is_in(schema));
                if !only.is_empty() && !has_schema(only) || has_schema(ignored) {
                    fail!(
                        "the server does not log {}; change binlog_do_db or binlog_ignore_db",
                        self.name.schema
                    );
                }
                format!("{file}:{offset}").parse()
            }
            _ => Err(transient!("the server has no binary log; set log_bin")),
        }
    }

    pub(super) fn has_log_at(&self, position: &BinlogPosition) -> Result<bool> {
        let files = self.rows("SHOW BINARY LOGS").map_err(needing("REPLICATION CLIENT ON *.*"))?;
        Ok(files.iter().any(|file| {
            file[0] == position.file
                && file[1].parse().is_ok_and(|bytes: u64| bytes >= position.offset)
        }))
    }

    /// Starts a transaction, and gives the position in the log that its rows are those of.
    fn begin(&self, connect: &dyn Fn() -> Result<Self>) -> Result<BinlogPosition> {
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
        // MySQL does not say, so the table's writers are held up for as long as it takes to ask. The other
        // lock holds up every writer, and waits for every query.
        self.rows("COMMIT")?;
        let locker = connect()?;
        locker.rows(&format!("SET lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}"))?;
        match locker.rows(&format!("LOCK TABLES {} READ", self.quoted_name())) {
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

    /// The position that `find` gives, and the columns that the table has there.
    fn with_layout(
        &self,
        find: impl Fn() -> Result<BinlogPosition>,
    ) -> Result<(BinlogPosition, Layout)> {
        loop {
            let before = self.layout()?.ok_or_else(|| self.missing_table())?;
            let position = find()?;
            // In a transaction, this keeps the table from being altered. It also fails if the user may not
            // see some columns, without which the log's could not be counted.
            self.rows(&format!("SELECT * FROM {} LIMIT 0", self.quoted_name()))?;
            if self.layout()?.as_ref() == Some(&before) {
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
    ) -> Result<(BinlogPosition, Layout)> {
        let mut begun = self.with_layout(|| self.begin(connect))?;
        for _ in 0..COMMIT_TRIES {
            if earliest.is_none_or(|earliest| begun.0.has_reached(earliest)) {
                break;
            }
            self.rows("COMMIT")?;
            self.rows("DO SLEEP(0.05)")?;
            begun = self.with_layout(|| self.begin(connect))?;
        }
        Ok(begun)
    }

    fn check_table(&self, settings: &Settings) -> Result<()> {
        let name = self.quoted_name();
        let found = self.about_table(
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

    fn warnings(&self, settings: &Settings, layout: &Layout) -> Result<Vec<String>> {
        // MariaDB's `information_schema` hides foreign keys from a user who may only read.
        let definition =
            self.rows(&format!("SHOW CREATE TABLE {}", self.quoted_name()))?.concat().concat();
        let cascade = |line: &str| {
            let (name, rest) =
                line.trim().strip_prefix("CONSTRAINT ")?.split_once(" FOREIGN KEY ")?;
            let actions = rest.rsplit(')').next()?;
            (actions.contains("CASCADE") || actions.contains("SET NULL")).then(|| {
                format!("the log may lack the changes that the foreign key {name} cascades")
            })
        };
        let mut warnings: Vec<_> = definition.lines().filter_map(cascade).collect();
        if self
            .pairs("SHOW GLOBAL VARIABLES LIKE 'binlog_row_metadata'")?
            .values()
            .all(|value| value != "FULL")
        {
            warnings.extend(settings.is_stream().then(|| {
                "without binlog_row_metadata = 'FULL', the source fails if the columns are altered twice before it has read the rows between".into()
            }));
            let unsure = layout
                .described
                .iter()
                .filter(|described| described.representation.may_have_lost_labels());
            warnings.extend(unsure.map(|described| {
                format!(
                    "a label of {} has a ?, which may stand for a character that the server cannot show; if so, set binlog_row_metadata = 'FULL'",
                    described.column.name
                )
            }));
        }
        Ok(warnings)
    }
}

pub(super) fn prepare(
    database: &Mysql,
    settings: &Settings,
    creation: &mut Creation,
) -> Result<()> {
    let origin = database.check_settings()?;
    if settings.server_id.is_some_and(|id| id.to_string() == origin) {
        fail!(
            "'database.server.id' is {origin}, which is the server's own server_id; choose another"
        );
    }
    database.check_table(settings)?;
    let connect = || Mysql::open(settings, Stop::default());
    // All that the source will do is tried, so that a missing privilege shows now.
    database.has_log_at(&database.end()?)?;
    let (position, layout) = database.with_layout(|| {
        if settings.is_stream() { database.end() } else { database.begin(&connect) }
    })?;
    database.rows("COMMIT")?;
    layout.check_is_logged_plainly()?;
    let dump = connect()?.into_dump(None, &position)?;
    if let Some(id) = settings.server_id.filter(|&id| database.is_id_taken(id)) {
        creation.warnings.push(format!(
            "'database.server.id' is {id}, which another replica has now; the source waits until it is free"
        ));
    }
    creation.warnings.extend(database.warnings(settings, &layout)?);
    creation.notes.extend([
        (POSITION_NOTE.into(), position.to_string()),
        (LAYOUT.into(), layout.to_note()),
        (FILE_MARK.into(), dump.file_mark()),
        (ORIGIN.into(), origin),
    ]);
    Ok(())
}
