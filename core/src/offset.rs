//! The rows of a table stream.

use bytemuck::{Pod, Zeroable};

use crate::{Position, Result, Row, Table, TableInfo, Text};

/// How far one shard has been consumed.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Offset {
    #[row(key)]
    pub(crate) partition: Text<48>,
    epoch: u64,
    block: u64,
    /// The shard's id, which tells it from a later table of the same name.
    pub(crate) table: u32,
    /// 1 while the rows that it had there are still to be shown.
    pub(crate) initial: u32,
}

pub(crate) fn offset_table(stream: &TableInfo) -> Table<Offset> {
    Table::new(stream.handle(stream.schema().fields().len()))
}

impl Offset {
    pub(crate) fn new(position: Position, table: &TableInfo, initial: bool) -> Self {
        Self {
            partition: position.partition().parse().expect("a partition's name is shorter"),
            epoch: position.epoch(),
            block: position.block(),
            table: table.id,
            initial: initial.into(),
        }
    }

    pub(crate) fn position(&self) -> Result<Position> {
        Ok(format!("{}:{}:{}", self.partition, self.epoch, self.block).parse()?)
    }
}
