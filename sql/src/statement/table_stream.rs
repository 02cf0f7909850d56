//! `CREATE TABLE STREAM`.

use deltabus::{StreamMode, StreamOptions};

use super::define::remove;
use crate::Result;
use crate::error::fail;
use crate::plan::Planner;
use crate::relation::property::COMMENT;
use crate::relation::{Relation, delta_stream_of};
use crate::shape::check_keys;
use crate::syntax::{CreateTableStream, IfTaken, Kind, Property};

const MODE: &str = "table_stream_mode";
const INITIAL: &str = "show_initial_rows";

fn options(properties: &[Property]) -> Result<StreamOptions> {
    check_keys(properties, &[MODE, INITIAL, COMMENT], Kind::TableStream)?;
    let find = |key: &str| properties.iter().find(|property| property.key == key);
    let is = |property: &Property, value: &str| property.value.eq_ignore_ascii_case(value);
    let options = StreamOptions::new(match find(MODE) {
        Some(mode) if is(mode, "standard") => StreamMode::Standard,
        Some(mode) if is(mode, "append_only") => StreamMode::AppendOnly,
        Some(mode) => {
            fail!(at mode.at, "'TABLE_STREAM_MODE' is 'STANDARD' or 'APPEND_ONLY', and not '{}'", mode.value)
        }
        None => fail!(
            "a table stream needs WITH PROPERTIES ('TABLE_STREAM_MODE' = 'STANDARD'), or 'APPEND_ONLY'"
        ),
    });
    let options = match find(INITIAL) {
        Some(initial) if is(initial, "true") => options.show_initial_rows(),
        Some(initial) if !is(initial, "false") => {
            fail!(at initial.at, "'SHOW_INITIAL_ROWS' is 'TRUE' or 'FALSE', and not '{}'", initial.value)
        }
        _ => options,
    };
    Ok(find(COMMENT)
        .into_iter()
        .fold(options, |options, comment| options.property(COMMENT, &comment.value)))
}

pub(super) fn create<'a>(mut planner: Planner<'a>, create: &'a CreateTableStream) -> Result<()> {
    let (name, options) =
        (Relation::planned(&create.name, Kind::TableStream)?.name, options(&create.properties)?);
    let old = planner.taken(&create.name, Kind::TableStream, create.if_taken)?;
    if old.is_some() && create.if_taken == IfTaken::Keep {
        return Ok(());
    } else if delta_stream_of(&create.table).is_some() {
        fail!(at create.table.span.start, "{} is a delta stream; name its table", create.table.value);
    }
    let table = planner.get(&create.table, false)?;
    let as_of = create.as_of.as_ref().map(|time| planner.instant(time)).transpose()?;
    old.iter().try_for_each(|old| remove(planner.database, old))?;
    let options = as_of.into_iter().fold(options, StreamOptions::as_of);
    Ok(planner.database.writer()?.create_table_stream(&name, &table.name, &options).map(drop)?)
}
