//! A plain table, for the groups that need no book.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use deltabus::{Row, Table, TableOptions, Writer};

pub const TABLE: &str = "holdings";
const ROWS_PER_BLOCK: u64 = 1_000;

#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Holding {
    #[row(key)]
    pub account: u64,
    pub quantity: i64,
}

pub fn declare(writer: &mut Writer, rows: u64) -> Result<Table<Holding>> {
    Ok(writer.table_with(TABLE, &TableOptions::default().capacity(rows as usize))?)
}

/// Inserts the accounts below `rows` in large blocks, and calls `published` after each.
pub fn fill(
    writer: &mut Writer,
    rows: u64,
    mut published: impl FnMut() -> Result<()>,
) -> Result<Table<Holding>> {
    let table = declare(writer, rows)?;
    for first in (0..rows).step_by(ROWS_PER_BLOCK as usize) {
        let mut accounts = first..rows.min(first + ROWS_PER_BLOCK);
        writer.block(|block| {
            accounts.try_for_each(|account| block.insert(table, Holding { account, quantity: 0 }))
        })?;
        published()?;
    }
    Ok(table)
}
