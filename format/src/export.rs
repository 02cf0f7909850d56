//! A table's rows or deltas as a file, written as they are read.

use std::io::{self, Write};

use deltabus::{Block, Delta, Dynamic, Field, Record, Type, Value};

#[cfg(feature = "parquet")]
use crate::parquet::ParquetFile;
use crate::spreadsheet::Sheet;

/// The kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// CSV in which text that a spreadsheet would take for anything else starts with `'`.
    Csv,
    /// CSV with text as it is.
    RawCsv,
    /// Parquet, compressed with Snappy.
    #[cfg(feature = "parquet")]
    Parquet,
}

/// Writes either the rows or the deltas of one table. The file is whole only once it is finished.
///
/// ```
/// use deltabus::{Field, Schema, TableOptions, Type};
/// use deltabus_format::{Export, ExportFormat};
/// # let scratch = tempfile::tempdir()?;
/// # let bus = deltabus::Bus::open(scratch.path())?;
///
/// let number = |name| Field::new(name, Type::Int(8));
/// let schema = Schema::new([number("account").key(), number("quantity")])?;
/// let mut writer = bus.writer("risk")?;
/// let holdings = writer.dynamic_table("holdings", &schema, &TableOptions::default())?;
/// writer.insert(holdings, &[7.into(), 100.into()])?;
///
/// let mut file = Vec::new();
/// let mut export = Export::of_rows(&mut file, ExportFormat::Csv, schema.fields())?;
/// for record in writer.rows(holdings).iter() {
///     export.row(record)?;
/// #   assert!(Export::of_deltas(Vec::new(), ExportFormat::Csv, schema.fields())?.row(record).is_err());
/// }
/// export.finish()?;
/// assert_eq!(str::from_utf8(&file)?, "\"account\",\"quantity\"\n7,100\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Export<W: Write + Send> {
    fields: Vec<Field>,
    has_deltas: bool,
    target: Target<W>,
}

enum Target<W: Write + Send> {
    Csv(Sheet<W>),
    #[cfg(feature = "parquet")]
    Parquet(Box<ParquetFile<W>>),
}

impl<W: Write + Send> Export<W> {
    /// For [rows](Self::row) with these fields.
    pub fn of_rows(out: W, format: ExportFormat, fields: &[Field]) -> io::Result<Self> {
        Self::new(out, format, fields, false)
    }

    /// For the [deltas](Self::delta) of a table with these fields.
    pub fn of_deltas(out: W, format: ExportFormat, fields: &[Field]) -> io::Result<Self> {
        Self::new(out, format, fields, true)
    }

    fn new(out: W, format: ExportFormat, fields: &[Field], has_deltas: bool) -> io::Result<Self> {
        #[cfg(feature = "parquet")]
        if format == ExportFormat::Parquet {
            let target = Target::Parquet(ParquetFile::new(out, fields, has_deltas)?.into());
            return Ok(Self { fields: fields.into(), has_deltas, target });
        }
        let mut sheet = Sheet::new(out, format == ExportFormat::Csv);
        let (own, prefixes): (&[_], &[_]) = match has_deltas {
            true => (
                &["partition", "epoch", "block", "time", "operation", "modifyCount"],
                &["old_", "new_"],
            ),
            false => (&[], &[""]),
        };
        own.iter().try_for_each(|name| sheet.text(name))?;
        for prefix in prefixes {
            fields
                .iter()
                .filter(|field| !field.is_padding())
                .try_for_each(|field| sheet.text(&format!("{prefix}{}", field.name())))?;
        }
        sheet.end_line()?;
        Ok(Self { fields: fields.into(), has_deltas, target: Target::Csv(sheet) })
    }

    fn check_kind(&self, is_delta: bool) -> io::Result<()> {
        if is_delta == self.has_deltas {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::InvalidInput, "an export has rows or deltas, not both"))
    }

    /// Writes a row. It fails on an export of deltas.
    pub fn row(&mut self, record: Record<'_>) -> io::Result<()> {
        self.check_kind(false)?;
        match &mut self.target {
            Target::Csv(sheet) => {
                cells(sheet, &self.fields, Some(record)).and_then(|()| sheet.end_line())
            }
            #[cfg(feature = "parquet")]
            Target::Parquet(file) => file.row(record),
        }
    }

    /// Writes one of a block's deltas. It fails on an export of rows.
    pub fn delta(&mut self, block: Block<'_>, delta: &Delta<'_, Dynamic>) -> io::Result<()> {
        self.check_kind(true)?;
        match &mut self.target {
            Target::Csv(sheet) => {
                let (at, operation) = (block.position(), delta.operation().as_str());
                let own = [
                    at.partition().into(),
                    at.epoch().into(),
                    at.block().into(),
                    block.time().into(),
                    operation.into(),
                    delta.modify_count().into(),
                ];
                own.into_iter().try_for_each(|value| sheet.value(&Type::UInt(8), value))?;
                [delta.old(), delta.new()]
                    .into_iter()
                    .try_for_each(|record| cells(sheet, &self.fields, record))?;
                sheet.end_line()
            }
            #[cfg(feature = "parquet")]
            Target::Parquet(file) => file.delta(block, delta),
        }
    }

    /// Writes what is left, and flushes.
    pub fn finish(self) -> io::Result<()> {
        match self.target {
            Target::Csv(mut sheet) => sheet.flush(),
            #[cfg(feature = "parquet")]
            Target::Parquet(file) => file.finish(),
        }
    }
}

impl<W: Write + Send> std::fmt::Debug for Export<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Export").field("fields", &self.fields).finish_non_exhaustive()
    }
}

fn cells(
    sheet: &mut Sheet<impl Write>,
    fields: &[Field],
    record: Option<Record<'_>>,
) -> io::Result<()> {
    let values = record
        .map(|record| record.values())
        .unwrap_or_default()
        .into_iter()
        .chain(std::iter::repeat(Value::Null));
    fields
        .iter()
        .zip(values)
        .filter(|(field, _)| !field.is_padding())
        .try_for_each(|(field, value)| sheet.value(field.kind(), value))
}
