//! The order in which a writer has taken the blocks of other partitions.

use bytemuck::{Pod, Zeroable};

use crate::{OpenBlock, Position, Result, Row, Rows, Table, TableOptions, Timestamp, Writer};

pub(crate) const TABLE: &str = "_order";

/// Blocks of one input that were taken one after the other, up to this one.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct InputSpan {
    /// The span's place in the order.
    #[row(key)]
    pub number: u64,
    /// The number that the writer has given the input.
    pub input: u64,
    /// The epoch of `block`.
    pub epoch: u64,
    /// The span's last block.
    pub block: u64,
}

/// Journals the order in which a writer takes its inputs' blocks, as rows of the table `_order` in the blocks that it
/// makes of them. So a restart or a replay can take them in the same order. Services and SQL applications both use it.
///
/// An input's block that leads to no block of the writer's own is noted in the next that does.
#[derive(Debug)]
pub struct InputOrder {
    table: Table<InputSpan>,
    /// The last span, and those before it that are not in the table as they are now.
    spans: Vec<InputSpan>,
    is_behind: bool,
    /// The inputs that have moved since the last block that was published.
    moved: Vec<Position>,
}

impl InputOrder {
    /// Declares the table if need be, and goes on after the spans that it has.
    ///
    /// # Errors
    /// As for [`Writer::table`].
    pub fn open(writer: &mut Writer) -> Result<Self> {
        let table = writer.table_with(TABLE, &Self::table_options())?;
        Ok(Self::after(table, writer.rows(table)))
    }

    pub(crate) fn table_options() -> TableOptions {
        TableOptions::default().sharded().capacity(16)
    }

    pub(crate) fn after(table: Table<InputSpan>, rows: Rows<'_, InputSpan>) -> Self {
        let spans = rows.iter().max_by_key(|span| span.number).into_iter().collect();
        Self { table, spans, is_behind: false, moved: Vec::new() }
    }

    /// The spans that `writer` has published since the last [`clear`](Self::clear), in order.
    pub fn spans(&self, writer: &Writer) -> Vec<InputSpan> {
        let mut spans: Vec<_> = writer.rows(self.table).iter().collect();
        spans.sort_by_key(|span| span.number);
        spans
    }

    /// Takes note that the block of `input` at `position` was taken.
    #[inline]
    pub fn advance(&mut self, input: u64, position: Position) {
        self.extend(input, position.epoch(), position.block());
        self.depend_on(position);
    }

    /// Takes note of a step that no partition's block has caused, such as a timer's. The writer numbers the cause like
    /// an input, and `count` is how many such steps there have been. That becomes the span's `block`, and `time` its `epoch`.
    pub fn advance_own(&mut self, input: u64, time: Timestamp, count: u64) {
        self.extend(input, time.as_nanos() as u64, count);
    }

    #[inline]
    fn extend(&mut self, input: u64, epoch: u64, block: u64) {
        let span = |number| InputSpan { number, input, epoch, block };
        match self.spans.last_mut() {
            Some(last) if last.input == input => *last = span(last.number),
            last => {
                let number = last.map_or(0, |last| last.number + 1);
                if !self.is_behind {
                    self.spans.clear();
                }
                self.spans.push(span(number));
            }
        }
        self.is_behind = true;
    }

    /// Makes the next block depend on `position`, as when an input starts there.
    #[inline]
    pub fn depend_on(&mut self, position: Position) {
        match self
            .moved
            .iter_mut()
            .find(|moved| moved.partition_bytes() == position.partition_bytes())
        {
            Some(moved) => *moved = position,
            None => self.moved.push(position),
        }
    }

    /// The spans that the table lacks.
    #[inline(always)]
    pub(crate) fn unwritten(&self) -> &[InputSpan] {
        if self.is_behind { &self.spans } else { &[] }
    }

    /// Adds the spans that the table lacks to `block`, and makes that depend on the inputs that have moved. Call
    /// [`written`](Self::written) once it is published.
    ///
    /// # Errors
    /// As for [`OpenBlock::upsert`].
    #[inline]
    pub fn write(&self, block: &mut OpenBlock<'_>) -> Result<()> {
        self.moved.iter().for_each(|&position| block.depend_on(position));
        self.unwritten().iter().try_for_each(|&span| block.upsert(self.table, span))
    }

    /// Takes note that the block of the last [`write`](Self::write) is published.
    #[inline]
    pub fn written(&mut self) {
        self.spans.drain(..self.spans.len().saturating_sub(1));
        self.is_behind = false;
        self.moved.clear();
    }

    /// Removes every span in `block`, which stores a checkpoint of the inputs' positions, and makes that depend on
    /// those that have moved. If the block is not published, open the order again.
    ///
    /// # Errors
    /// As for [`OpenBlock::truncate`].
    pub fn clear(&mut self, block: &mut OpenBlock<'_>) -> Result<()> {
        self.spans.clear();
        self.write(block)?;
        self.written();
        block.truncate(self.table)
    }
}
