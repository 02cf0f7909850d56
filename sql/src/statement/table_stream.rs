//! `CREATE TABLE STREAM`.

use deltabus::{ReaderOptions, Start, StreamMode, StreamOptions, Timestamp};

use super::define::remove;
use crate::database::Database;
use crate::definition::Definition;
use crate::error::fail;
use crate::plan::Planner;
use crate::relation::property::{COMMENT, ROWS_WHERE};
use crate::relation::{Relation, delta_stream_of};
use crate::shape::check_keys;
use crate::syntax::{CreateTableStream, IfTaken, Kind, Property};
use crate::{ConnectorConfig, ConnectorKind, Result};

const MODE: &str = "table_stream_mode";
const INITIAL: &str = "show_initial_rows";

/// The table stream's mode, and whether it shows initial rows.
fn settings(
    CreateTableStream { properties, is_on_volume, .. }: &CreateTableStream,
) -> Result<(StreamMode, bool)> {
    check_keys(properties, &[MODE, INITIAL, COMMENT], Kind::TableStream)?;
    let find = |key: &str| properties.iter().find(|property| property.key == key);
    let is = |property: &Property, value: &str| property.value.eq_ignore_ascii_case(value);
    let mode = match find(MODE) {
        Some(mode) if is(mode, "standard") => StreamMode::Standard,
        Some(mode) if is(mode, "append_only") => StreamMode::AppendOnly,
        Some(mode) => {
            fail!(at mode.at, "'TABLE_STREAM_MODE' is 'STANDARD' or 'APPEND_ONLY', and not '{}'", mode.value)
        }
        None if *is_on_volume => StreamMode::Standard,
        None => fail!(
            "a table stream needs WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD'), or 'APPEND_ONLY'"
        ),
    };
    match find(INITIAL) {
        Some(initial) if !is(initial, "true") && !is(initial, "false") => {
            fail!(at initial.at, "'SHOW_INITIAL_ROWS' is 'TRUE' or 'FALSE', and not '{}'", initial.value)
        }
        initial => Ok((mode, initial.is_some_and(|initial| is(initial, "true")))),
    }
}

fn check_volume(name: &str, config: Option<&ConnectorConfig>) -> Result<()> {
    let Some(options) = config
        .filter(|config| config.kind() == ConnectorKind::Volume)
        .map(ConnectorConfig::options)
    else {
        fail!("{name} is no volume; SHOW VOLUMES lists them")
    };
    for (key, clause) in
        [("directory.enable", "DIRECTORY = (ENABLE = TRUE)"), ("recursive", "RECURSIVE = TRUE")]
    {
        if !options.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            fail!("a stream on a volume needs {clause}; create the volume {name} again with that");
        }
    }
    Ok(())
}

/// The bus gets an external table's rows some time after the outside does. So a stream on one starts early,
/// and has a condition that leaves out the rows from before its start outside.
fn on_external_table(
    database: &Database,
    config: &ConnectorConfig,
    table: &Relation,
    shows_initial: bool,
    as_of: Option<Timestamp>,
) -> Result<StreamOptions> {
    let mut options = StreamOptions::new(StreamMode::AppendOnly);
    if !shows_initial {
        options = options
            .property(ROWS_WHERE, database.connectors.of(config)?.rows_since(config, as_of)?);
    }
    let oldest = database
        .bus
        .reader(&table.partitions(), &ReaderOptions::default().start(Start::Oldest))?
        .time();
    Ok(match (as_of, table.info().created()) {
        (None, _) if !shows_initial => options,
        (_, created) if oldest <= created => options.as_of(created),
        _ => options.as_of(as_of.map_or(oldest, |time| time.min(oldest))),
    })
}

pub(super) fn create<'a>(mut planner: Planner<'a>, create: &'a CreateTableStream) -> Result<()> {
    let name = Relation::planned(&create.name, Kind::TableStream)?.name;
    let (mode, shows_initial) = settings(create)?;
    let old = planner.taken(&create.name, Kind::TableStream, create.if_taken)?;
    if old.is_some() && create.if_taken == IfTaken::Keep {
        return Ok(());
    } else if delta_stream_of(&create.table).is_some() {
        fail!(at create.table.span.start, "{} is a delta stream; name its table", create.table.value);
    }
    let table = planner.get(&create.table, false)?;
    let as_of = create.as_of.as_ref().map(|time| planner.instant(time)).transpose()?;
    let writer = planner.database.writer_of(&table)?;
    let config = writer
        .as_ref()
        .and_then(Definition::connector)
        .filter(|config| config.name() == table.name);
    if create.is_on_volume {
        check_volume(&table.name, config)?;
    }
    let mut options = match config.filter(|config| config.kind() == ConnectorKind::ExternalTable) {
        Some(_) if mode == StreamMode::Standard => {
            fail!(
                "STANDARD is not supported on an external table, whose rows never change; use 'APPEND_ONLY'"
            )
        }
        Some(_) if as_of.is_some_and(|time| time > Timestamp::now()) => {
            fail!("a table stream cannot start in the future")
        }
        Some(config) => on_external_table(planner.database, config, &table, shows_initial, as_of)?,
        None => {
            let options = as_of.into_iter().fold(StreamOptions::new(mode), StreamOptions::as_of);
            if shows_initial { options.show_initial_rows() } else { options }
        }
    };
    for comment in create.properties.iter().filter(|property| property.key == COMMENT) {
        options = options.property(COMMENT, &comment.value);
    }
    old.iter().try_for_each(|old| remove(planner.database, old))?;
    Ok(planner.database.writer()?.create_table_stream(&name, &table.name, &options).map(drop)?)
}
