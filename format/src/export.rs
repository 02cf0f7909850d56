//! A table's rows or deltas as a file, written as they are read.

use std::io::{self, Write};

use deltabus::{Block, Delta, Dynamic, Field, Record, Type, Value};

#[cfg(feature = "parquet")]
use crate::parquet::ParquetFile;
use crate::spreadsheet::CsvFile;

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
    Csv(CsvFile<W>),
    #[cfg(feature = "parquet")]
    Parquet(Box<ParquetFile<W>>),
}

impl<W: Write + Send> Export<W> {
    /// Starts a file of [rows](Self::row) with these fields.
    ///
    /// # Errors
    /// If the header cannot be written.
    pub fn of_rows(out: W, format: ExportFormat, fields: &[Field]) -> io::Result<Self> {
        Self::new(out, format, fields, false)
    }

    /// Starts a file of the [deltas](Self::delta) of a table with these fields.
    ///
    /// # Errors
    /// If the header cannot be written.
    pub fn of_deltas(out: W, format: ExportFormat, fields: &[Field]) -> io::Result<Self> {
        Self::new(out, format, fields, true)
    }

    fn new(out: W, format: ExportFormat, fields: &[Field], has_deltas: bool) -> io::Result<Self> {
        #[cfg(feature = "parquet")]
        if format == ExportFormat::Parquet {
            let target = Target::Parquet(ParquetFile::new(out, fields, has_deltas)?.into());
            return Ok(Self { fields: fields.into(), has_deltas, target });
        }
        let mut file = CsvFile::new(out, format == ExportFormat::Csv);
        let (own, prefixes): (&[_], &[_]) = match has_deltas {
            true => (
                &["partition", "epoch", "block", "time", "operation", "modifyCount"],
                &["old_", "new_"],
            ),
            false => (&[], &[""]),
        };
        own.iter().try_for_each(|name| file.text(name))?;
        for prefix in prefixes {
            fields
                .iter()
                .filter(|field| !field.is_padding())
                .try_for_each(|field| file.text(&format!("{prefix}{}", field.name())))?;
        }
        file.end_line()?;
        Ok(Self { fields: fields.into(), has_deltas, target: Target::Csv(file) })
    }

    fn check_kind(&self, is_delta: bool) -> io::Result<()> {
        if is_delta == self.has_deltas {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::InvalidInput, "an export has rows or deltas, not both"))
    }

    /// Writes a row.
    ///
    /// # Errors
    /// If this is an export of deltas, the output fails, or Parquet cannot hold a value exactly.
    pub fn row(&mut self, record: Record<'_>) -> io::Result<()> {
        self.check_kind(false)?;
        match &mut self.target {
            Target::Csv(file) => {
                cells(file, &self.fields, Some(record)).and_then(|()| file.end_line())
            }
            #[cfg(feature = "parquet")]
            Target::Parquet(file) => file.row(record),
        }
    }

    /// Writes one of a block's deltas.
    ///
    /// # Errors
    /// If this is an export of rows, the output fails, or Parquet cannot hold a value exactly.
    pub fn delta(&mut self, block: Block<'_>, delta: &Delta<'_, Dynamic>) -> io::Result<()> {
        self.check_kind(true)?;
        match &mut self.target {
            Target::Csv(file) => {
                let at = block.position();
                let operation = delta.operation().as_str();
                let own = [
                    at.partition().into(),
                    at.epoch().into(),
                    at.block().into(),
                    block.time().into(),
                    operation.into(),
                    delta.modify_count().into(),
                ];
                own.into_iter().try_for_each(|value| file.value(&Type::UInt(8), value))?;
                [delta.old(), delta.new()]
                    .into_iter()
                    .try_for_each(|record| cells(file, &self.fields, record))?;
                file.end_line()
            }
            #[cfg(feature = "parquet")]
            Target::Parquet(file) => file.delta(block, delta),
        }
    }

    /// Writes what is left, and flushes.
    ///
    /// # Errors
    /// If the output fails.
    pub fn finish(self) -> io::Result<()> {
        match self.target {
            Target::Csv(mut file) => file.flush(),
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
    file: &mut CsvFile<impl Write>,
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
        .try_for_each(|(field, value)| file.value(field.kind(), value))
}
