//! What listening needs of the server, and places in its log.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use deltabus_sql::{Creation, Error, Result};

use super::Mysql;
use crate::capture::{POSITION, Settings};
use crate::error;

/// The note with the id that the source has among the server's replicas.
pub(super) const SERVER_ID: &str = "server id";
/// The note that tells the server from another, whose log has other places.
pub(super) const ORIGIN: &str = "origin";

/// Each with the value that it must have, if the server has such a setting.
const SETTINGS: [(&str, &str); 7] = [
    ("log_bin", "ON"),
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    // The log then names its columns, as they were at each change.
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
    ("log_bin_compress", "OFF"),
    ("binlog_transaction_compression", "OFF"),
];

/// A place in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) file: String,
    pub(super) offset: u64,
}

impl Place {
    /// The number in a file's name gains a digit after a million files.
    pub(super) fn has_reached(&self, other: &Self) -> bool {
        (self.file.len(), &self.file, self.offset) >= (other.file.len(), &other.file, other.offset)
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.rsplit_once(':').and_then(|(file, offset)| {
            Some(Self { file: file.into(), offset: offset.parse().ok()? })
        });
        parsed.ok_or_else(|| error!("{text} is not a place in a binary log"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

impl Mysql {
    fn pairs(&mut self, sql: &str) -> Result<HashMap<String, String>> {
        Ok(self
            .rows(sql, &[])?
            .into_iter()
            .filter_map(|row| Some((row.first()?.to_lowercase(), row.get(1)?.clone())))
            .collect())
    }

    /// Fails unless the server logs what a source needs. It gives the server's id.
    pub(super) fn check_settings(&mut self) -> Result<String> {
        let mut variables = self.pairs("SHOW GLOBAL VARIABLES")?;
        if !variables.contains_key("binlog_row_metadata") {
            return Err(error!(
                "listening needs binlog_row_metadata, which came with MySQL 8 and MariaDB 10.5; use 'mode' = 'polling'"
            ));
        }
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
    pub(super) fn end(&mut self) -> Result<Place> {
        // MySQL 8.4 knows only the second spelling.
        let status = self
            .rows("SHOW MASTER STATUS", &[])
            .or_else(|first| self.rows("SHOW BINARY LOG STATUS", &[]).map_err(|_| first))?;
        match status.first().map(Vec::as_slice) {
            Some([file, offset, only, ignored, ..]) => {
                let has_schema = |list: &str| list.split(',').any(|schema| schema == self.schema);
                if !only.is_empty() && !has_schema(only) || has_schema(ignored) {
                    return Err(error!(
                        "the server does not log {}; change binlog_do_db or binlog_ignore_db",
                        self.schema
                    ));
                }
                format!("{file}:{offset}").parse()
            }
            _ => Err(Error::transient("the server has no binary log; set log_bin")),
        }
    }

    pub(super) fn has_log_at(&mut self, place: &Place) -> Result<bool> {
        let files = self.rows("SHOW BINARY LOGS", &[])?;
        Ok(files.iter().any(|file| {
            file[0] == place.file && file[1].parse().is_ok_and(|bytes: u64| bytes >= place.offset)
        }))
    }

    /// Starts a transaction, and gives the place in the log that its rows are those of.
    pub(super) fn begin_snapshot(&mut self) -> Result<Place> {
        const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
        const PLACE: &str = "SHOW STATUS LIKE 'binlog_snapshot_%'";
        self.rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ", &[])?;
        self.rows(BEGIN, &[])?;
        let status = self.pairs(PLACE)?;
        if let Some((file, offset)) =
            status.get("binlog_snapshot_file").zip(status.get("binlog_snapshot_position"))
        {
            return format!("{file}:{offset}").parse();
        }
        // MySQL does not say, so commits are held up for as long as it takes to ask.
        for sql in ["COMMIT", "FLUSH TABLES WITH READ LOCK", BEGIN] {
            self.rows(sql, &[])?;
        }
        let place = self.end()?;
        self.rows("UNLOCK TABLES", &[]).map(|_| place)
    }
}

pub(super) fn prepare(
    database: &mut Mysql,
    settings: &Settings,
    creation: &mut Creation,
) -> Result<()> {
    let origin = database.check_settings()?;
    let id = settings
        .server_id
        .unwrap_or_else(|| 5_400 + (RandomState::new().hash_one(0) % 1_001) as u32);
    if id.to_string() == origin {
        return Err(error!(
            "'database.server.id' is {id}, which is the server's own server_id; choose another"
        ));
    }
    let engine = database.about_table(
        "SELECT engine FROM information_schema.tables WHERE table_schema = ? AND table_name = ?",
    )?;
    if !engine.iter().flatten().any(|engine| engine.eq_ignore_ascii_case("innodb"))
        && !settings.is_stream()
    {
        return Err(error!("a consistent snapshot of {} needs ENGINE = InnoDB", database.name()));
    }
    let cascades = database.about_table(
        "SELECT constraint_name FROM information_schema.referential_constraints WHERE constraint_schema = ? AND table_name = ? \
         AND NOT (update_rule IN ('RESTRICT', 'NO ACTION') AND delete_rule IN ('RESTRICT', 'NO ACTION'))",
    )?;
    creation.warnings.extend(
        cascades
            .iter()
            .flatten()
            .map(|name| format!("the log lacks the changes that the foreign key {name} cascades")),
    );
    creation.notes.extend([
        (POSITION.into(), database.end()?.to_string()),
        (SERVER_ID.into(), id.to_string()),
        (ORIGIN.into(), origin),
    ]);
    Ok(())
}
