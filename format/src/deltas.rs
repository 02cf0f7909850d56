//! Deltas, one to a line.

use std::io::{self, Write};

use deltabus::{Block, Delta, Dynamic, Schema};
use serde_json::{Value as Json, json};

use crate::envelope::key_value;
use crate::value::{plain, record_to_json};
use crate::{EnvelopeWriter, escape, format_time};

const COLUMNS: [&str; 7] =
    ["table", "position", "block", "last", "time", "operation", "modifyCount"];

/// How deltas are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeltaFormat {
    /// For people. An update shows `old->new` in the fields that changed.
    Table,
    /// One object a line.
    Json,
    /// A column for each key of [`Json`](Self::Json). Rows of one table spread over `old_` and `new_` columns,
    /// and rows of several are JSON in the columns `old` and `new`.
    Csv,
    /// Debezium's envelope: `before`, `after`, `source`, `op`, `ts_ms` and `transaction`.
    Debezium,
    /// One flat object: `operation`, the new row's fields, and the old row's after `before_`.
    KeyValue,
}

/// Prints the deltas of blocks.
///
/// ```
/// use deltabus::{Field, ReaderOptions, Schema, TableOptions, Type};
/// use deltabus_format::{DeltaFormat, DeltaPrinter};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let number = |name| Field::new(name, Type::Int(8));
/// let schema = Schema::new([number("account").key(), number("quantity")])?;
/// let mut writer = bus.writer("risk")?;
/// let holdings = writer.dynamic_table("holdings", &schema, &TableOptions::default())?;
/// writer.insert(holdings, &[7.into(), 100.into()])?;
///
/// let printer = DeltaPrinter::new(DeltaFormat::KeyValue, Some(&schema));
/// let mut out = Vec::new();
/// printer.header(&mut out)?;
/// let mut reader = bus.reader("risk", &ReaderOptions::default())?;
/// while let Some(block) = reader.read()? {
///     printer.block(&mut out, block, |delta| delta.table().name() == "holdings")?;
/// }
/// assert_eq!(str::from_utf8(&out)?.trim(), r#"{"operation":"insert","account":7,"quantity":100}"#);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct DeltaPrinter {
    format: DeltaFormat,
    /// The fields of the one table that is printed, if it is one.
    fields: Option<Vec<String>>,
}

impl DeltaPrinter {
    /// A printer of this format. Give a `schema` if all deltas will be of one table.
    pub fn new(format: DeltaFormat, schema: Option<&Schema>) -> Self {
        let names = |schema: &Schema| {
            schema
                .fields()
                .iter()
                .filter(|field| !field.is_padding())
                .map(|field| field.name().into())
                .collect()
        };
        Self { format, fields: schema.map(names) }
    }

    /// Writes what comes before the first delta.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn header(&self, out: &mut impl Write) -> io::Result<()> {
        match self.format {
            DeltaFormat::Json | DeltaFormat::Debezium | DeltaFormat::KeyValue => Ok(()),
            DeltaFormat::Table => {
                write_line(out, ["position", "time", "table", "operation", "count", "row"])
            }
            DeltaFormat::Csv => {
                let spread = |row: &str| match &self.fields {
                    Some(fields) => fields.iter().map(|field| format!("{row}_{field}")).collect(),
                    None => vec![row.to_owned()],
                };
                write_csv(
                    out,
                    COLUMNS.map(String::from).into_iter().chain(spread("old")).chain(spread("new")),
                )
            }
        }
    }

    /// Writes the block's deltas that are `wanted`. `last` is true on the last of those.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn block(
        &self,
        out: &mut impl Write,
        block: Block<'_>,
        wanted: impl Fn(&Delta<'_, Dynamic>) -> bool,
    ) -> io::Result<()> {
        let mut deltas = block.all_deltas().filter(wanted).peekable();
        if self.format == DeltaFormat::Debezium {
            return write_envelopes(out, block, deltas);
        }
        while let Some(delta) = deltas.next() {
            let object = match self.format {
                DeltaFormat::KeyValue => key_value(&delta),
                _ => json!({
                    "table": delta.table().name(),
                    "position": block.position().to_string(),
                    "block": block.position().block(),
                    "last": deltas.peek().is_none(),
                    "time": format_time(block.time()),
                    "operation": delta.operation().as_str(),
                    "modifyCount": delta.modify_count(),
                    "old": delta.old().map(record_to_json),
                    "new": delta.new().map(record_to_json),
                }),
            };
            match self.format {
                DeltaFormat::Json | DeltaFormat::Debezium | DeltaFormat::KeyValue => {
                    writeln!(out, "{object}")?;
                }
                DeltaFormat::Table => {
                    let [a, b, c, d, e] = ["position", "time", "table", "operation", "modifyCount"]
                        .map(|key| plain(&object[key]));
                    write_line(
                        out,
                        [&a, &b, &c, &d, &e, &describe(&object["old"], &object["new"])],
                    )?;
                }
                DeltaFormat::Csv => {
                    let spread = |row: &Json| match &self.fields {
                        Some(fields) => fields.iter().map(|field| plain(&row[field])).collect(),
                        None => vec![plain(row)],
                    };
                    let cells = COLUMNS.iter().map(|&key| plain(&object[key]));
                    write_csv(
                        out,
                        cells.chain(spread(&object["old"])).chain(spread(&object["new"])),
                    )?;
                }
            }
        }
        Ok(())
    }
}

fn write_envelopes<'a>(
    out: &mut impl Write,
    block: Block<'a>,
    deltas: impl Iterator<Item = Delta<'a, Dynamic>>,
) -> io::Result<()> {
    let mut writer = None;
    let mut line = Vec::new();
    for (delta, order) in deltas.zip(1..) {
        let table = delta.table();
        let position = block.position();
        let time = block.time();
        let writer = writer.get_or_insert_with(|| EnvelopeWriter::new(table, position, time));
        writer.move_to(table, position, time);
        line.clear();
        writer.delta(&mut line, &delta, order);
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(())
}

fn describe(old: &Json, new: &Json) -> String {
    let Some(row) = new.as_object().or(old.as_object()) else { return "all rows".into() };
    let shown = |value: &Json| if value.is_null() { "null".into() } else { plain(value) };
    let field = |(name, value): (&String, &Json)| match old.get(name) {
        Some(before) if before != value => format!("{name}={}->{}", shown(before), shown(value)),
        _ => format!("{name}={}", shown(value)),
    };
    row.iter().map(field).collect::<Vec<_>>().join(" ")
}

/// The widths are fixed, because later lines are not known yet.
fn write_line(out: &mut impl Write, cells: [&str; 6]) -> io::Result<()> {
    let [position, time, table, operation, count, row] = cells.map(escape);
    writeln!(out, "{position:<18}  {time:<30}  {table:<12}  {operation:<9}  {count:>8}  {row}")
}

fn write_csv(out: &mut impl Write, cells: impl Iterator<Item = String>) -> io::Result<()> {
    let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    line.write_record(cells)?;
    out.write_all(&line.into_inner().map_err(|error| error.into_error())?)
}
