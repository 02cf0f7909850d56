//! `COPY`, which loads a CSV file.

use std::fs::File;
use std::io::Read;

use deltabus::{MAX_BLOCK_BYTES, Type, Value};
use deltabus_format::CsvTable;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::modify::write_rows;
use crate::error::{error, fail};
use crate::plan::Planner;
use crate::relation::Relation;
use crate::syntax::CopyFrom;
use crate::value::cast::{Mode, cast};
use crate::{Error, Result};

/// The rows between two checks for an interruption.
const STRIDE: usize = 1 << 10;

/// Inserts a file's rows, and tells how many.
pub(super) fn copy(mut planner: Planner<'_>, copy: &CopyFrom) -> Result<usize> {
    let relation = planner.target(&copy.table, false, "write to")?;
    let columns = relation.columns(&copy.columns)?;
    load(&mut planner, &relation, &columns, copy).map_err(|error| error.within(&copy.path))
}

fn read(path: &str) -> Result<String> {
    let unreadable = |cause| error!("cannot read it: {cause}");
    let file = File::open(path).map_err(unreadable)?;
    let mut size = file.metadata().map_err(unreadable)?.len();
    let mut bytes = Vec::new();
    if size <= MAX_BLOCK_BYTES as u64 {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(file);
        size = text.take(MAX_BLOCK_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?
            as u64;
    }
    if size > MAX_BLOCK_BYTES as u64 {
        fail!("it is larger than {} MiB; split it", MAX_BLOCK_BYTES >> 20);
    }
    String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        error!("line {line} is not UTF-8; save the file as CSV in that encoding")
    })
}

fn load(
    planner: &mut Planner<'_>,
    relation: &Relation,
    columns: &[usize],
    copy: &CopyFrom,
) -> Result<usize> {
    let text = read(&copy.path)?;
    let fields: Vec<_> = columns.iter().map(|&column| relation.fields[column].clone()).collect();
    let mut table = CsvTable::new(&text, &fields, &copy.options).map_err(Error::new)?;
    let filled: Vec<_> = table.filled().map(|field| columns[field]).collect();
    let defaults = (0..relation.fields.len()).map(|column| planner.default_of(relation, column));
    let mut row: Vec<_> = defaults.collect::<Result<_>>()?;
    let mut count = 0;
    for record in &mut table {
        let (line, values) = record.map_err(Error::new)?;
        if count % STRIDE == 0 && (planner.database.interrupt)().is_break() {
            return Err(deltabus::Error::Interrupted.into());
        }
        for (&column, value) in filled.iter().zip(values) {
            let field = &relation.fields[column];
            row[column] = match value {
                Value::Text(_) => {
                    cast(&value, &Type::Text, field, Mode::Implicit).map_err(|error| {
                        error.within(format!("line {line}: column {}", field.name()))
                    })?
                }
                other => other,
            };
        }
        write_rows(planner.database, relation, std::slice::from_ref(&row))
            .map_err(|error| error.within(format!("line {line}")))?;
        count += 1;
    }
    let warnings = table.warnings().iter().map(|warning| format!("{}: {warning}", copy.path));
    planner.database.warnings.extend(warnings);
    planner
        .database
        .warnings
        .extend((count == 0).then(|| format!("{}: it has no rows", copy.path)));
    Ok(count)
}
