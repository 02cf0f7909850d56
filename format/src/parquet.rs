//! Arrow's batches as a Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use deltabus::{Block, Delta, Dynamic, Field, Record};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use crate::{DeltaBatcher, RowBatcher};

/// A row group is held in memory until it is this large.
const GROUP_BYTES: usize = 64 << 20;

pub(crate) struct ParquetFile<W: Write + Send> {
    writer: ArrowWriter<W>,
    batcher: Batcher,
}

enum Batcher {
    Rows(RowBatcher),
    Deltas(Box<DeltaBatcher>),
}

/// The file's own errors keep their kind.
fn failure(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast().map_or_else(io::Error::other, |cause| *cause)
        }
        other => io::Error::other(other),
    }
}

impl<W: Write + Send> ParquetFile<W> {
    pub(crate) fn new(out: W, fields: &[Field], has_deltas: bool) -> io::Result<Self> {
        let batcher = if has_deltas {
            Batcher::Deltas(DeltaBatcher::new(fields).into())
        } else {
            Batcher::Rows(RowBatcher::new(fields))
        };
        let schema = Arc::clone(match &batcher {
            Batcher::Rows(rows) => rows.schema(),
            Batcher::Deltas(deltas) => deltas.schema(),
        });
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self {
            writer: ArrowWriter::try_new(out, schema, Some(properties)).map_err(failure)?,
            batcher,
        })
    }

    pub(crate) fn row(&mut self, record: Record<'_>) -> io::Result<()> {
        let Batcher::Rows(rows) = &mut self.batcher else {
            return Err(io::Error::other("this file is for deltas"));
        };
        rows.push(record).map_err(io::Error::other)?;
        if rows.is_full() { self.write_batch() } else { Ok(()) }
    }

    pub(crate) fn delta(&mut self, block: Block<'_>, delta: &Delta<'_, Dynamic>) -> io::Result<()> {
        let Batcher::Deltas(deltas) = &mut self.batcher else {
            return Err(io::Error::other("this file is for rows"));
        };
        deltas.push(block, delta).map_err(io::Error::other)?;
        if deltas.is_full() { self.write_batch() } else { Ok(()) }
    }

    fn write_batch(&mut self) -> io::Result<()> {
        let batch = match &mut self.batcher {
            Batcher::Rows(rows) => rows.take(),
            Batcher::Deltas(deltas) => deltas.take(),
        };
        self.writer.write(&batch.map_err(io::Error::other)?).map_err(failure)?;
        if self.writer.memory_size() >= GROUP_BYTES {
            self.writer.flush().map_err(failure)
        } else {
            Ok(())
        }
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.write_batch()?;
        self.writer.into_inner().map_err(failure)?.flush()
    }
}
