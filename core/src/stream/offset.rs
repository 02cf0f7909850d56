use bytemuck::{Pod, Zeroable};

use crate::{Position, Result, Row, TableInfo, Text};

/// How far one shard has been consumed.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Offset {
    #[row(key)]
    pub(super) partition: Text<48>,
    epoch: u64,
    block: u64,
    /// The shard's id, which tells it from a later table of the same name.
    pub(super) table: u32,
    /// 1 while the rows that it had there are still to be shown.
    pub(super) initial: u32,
}

impl Offset {
    pub(super) fn new(position: Position, table: &TableInfo, initial: bool) -> Self {
        Self {
            partition: position.partition().parse().expect("a partition's name is shorter"),
            epoch: position.epoch(),
            block: position.block(),
            table: table.id,
            initial: initial.into(),
        }
    }

    pub(super) fn position(&self) -> Result<Position> {
        Ok(format!("{}:{}:{}", self.partition, self.epoch, self.block).parse()?)
    }
}
