//! Rows and deltas as Arrow's record batches. Every column is nullable, and padding is left out.

mod column;

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::{Schema, SchemaRef};
use deltabus::{Block, Delta, Dynamic, Field, Record, Result, Type, Value};

use self::column::{Column, Members, invalid, is_variable};

/// A batch counts as full with this many rows, or with this many bytes of text, binary and arrays.
const FULL_ROWS: usize = 1 << 16;
const FULL_BYTES: usize = 32 << 20;

fn batch(
    schema: &SchemaRef,
    rows: usize,
    columns: impl Iterator<Item = Result<arrow_data::ArrayData>>,
) -> Result<RecordBatch> {
    let columns = columns.map(|data| data.map(make_array)).collect::<Result<_>>()?;
    RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
    .map_err(invalid)
}

/// Gathers rows into batches. After an error it is of no more use.
#[derive(Debug)]
pub struct RowBatcher {
    schema: SchemaRef,
    members: Members,
    rows: usize,
}

impl RowBatcher {
    /// A batcher of rows with these fields. A row that lacks the last of them gets nulls, and later fields are
    /// ignored.
    pub fn new(fields: &[Field]) -> Self {
        let members = Members::new(fields);
        Self { schema: Schema::new(members.fields()).into(), members, rows: 0 }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Adds a row.
    ///
    /// # Errors
    /// If Arrow cannot hold one of the values exactly.
    #[inline]
    pub fn push(&mut self, record: Record<'_>) -> Result<()> {
        self.rows += 1;
        self.members.push_record(Some(record))
    }

    /// Adds a row that is a value for each field.
    ///
    /// # Errors
    /// If a value is not of its field's type, or Arrow cannot hold it exactly.
    pub fn push_values(&mut self, values: &[Value]) -> Result<()> {
        self.rows += 1;
        self.members.push_values(values)
    }

    /// Whether it is time to [take](Self::take) the batch.
    pub fn is_full(&self) -> bool {
        self.rows >= FULL_ROWS || self.members.bytes() >= FULL_BYTES
    }

    /// Takes the rows since the last batch.
    ///
    /// # Errors
    /// If a column has grown past 2 GiB, or a push has failed.
    pub fn take(&mut self) -> Result<RecordBatch> {
        batch(
            &self.schema,
            std::mem::take(&mut self.rows),
            self.members.columns().map(Column::take),
        )
    }
}

/// Gathers one table's deltas into batches, whose columns are `partition`, `epoch`, `block`, `time`,
/// `operation`, `modifyCount`, and the structs `old` and `new`. After an error it is of no more use.
#[derive(Debug)]
pub struct DeltaBatcher {
    schema: SchemaRef,
    columns: [Column; 8],
    is_variable: bool,
    rows: usize,
}

impl DeltaBatcher {
    /// A batcher of the deltas of a table with these fields.
    pub fn new(fields: &[Field]) -> Self {
        let count = Type::UInt(8);
        let row = Type::Struct(fields.into());
        let columns = [
            ("partition", &Type::Text),
            ("epoch", &count),
            ("block", &count),
            ("time", &Type::Timestamp),
            ("operation", &Type::Text),
            ("modifyCount", &count),
            ("old", &row),
            ("new", &row),
        ]
        .map(|(name, kind)| Column::new(name, kind));
        Self {
            schema: Schema::new(columns.iter().map(Column::field).collect::<Vec<_>>()).into(),
            columns,
            is_variable: is_variable(fields),
            rows: 0,
        }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Adds one of a block's deltas.
    ///
    /// # Errors
    /// If Arrow cannot hold one of the values exactly.
    #[inline]
    pub fn push(&mut self, block: Block<'_>, delta: &Delta<'_, Dynamic>) -> Result<()> {
        let [partition, epoch, number, time, operation, count, old, new] = &mut self.columns;
        let position = block.position();
        self.rows += 1;
        partition.push_bytes(position.partition_bytes());
        epoch.push_word(position.epoch());
        number.push_word(position.block());
        time.push_word(block.time().as_nanos() as u64);
        operation.push_bytes(delta.operation().as_str().as_bytes());
        count.push_word(delta.modify_count());
        old.push_record(delta.old())?;
        new.push_record(delta.new())
    }

    /// Whether the batch has no deltas.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Whether it is time to [take](Self::take) the batch.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows >= FULL_ROWS
            || self.is_variable
                && self.columns[6..].iter().map(Column::bytes).sum::<usize>() >= FULL_BYTES
    }

    /// Takes the deltas since the last batch.
    ///
    /// # Errors
    /// If a column has grown past 2 GiB, or a push has failed.
    pub fn take(&mut self) -> Result<RecordBatch> {
        batch(
            &self.schema,
            std::mem::take(&mut self.rows),
            self.columns.iter_mut().map(Column::take),
        )
    }
}
