//! What a read of a table stream gives.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Offset;
use super::netting::Net;
use crate::row::Codec;
use crate::{Dynamic, Position, Result, Row, RowId, RowType, Schema, TableInfo, Timestamp};

/// What a [`Change`] says of its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChangeType {
    /// The row is new.
    Insert,
    /// The row has changed, and this is how it was. The next change is how it is.
    UpdateBefore,
    /// The row has changed, and this is how it is.
    UpdateAfter,
    /// The row is gone, and this is how it was.
    Delete,
}

impl ChangeType {
    /// The type's name: `INSERT`, `UPDATE_BEFORE`, `UPDATE_AFTER` or `DELETE`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::UpdateBefore => "UPDATE_BEFORE",
            Self::UpdateAfter => "UPDATE_AFTER",
            Self::Delete => "DELETE",
        }
    }
}

/// A table's changes from a stream's offset on, in the order of the blocks that last touched them.
#[derive(Debug)]
pub struct Changes {
    pub(super) stream: Arc<TableInfo>,
    /// The shard with the most fields. Every row has its layout.
    pub(super) table: Arc<TableInfo>,
    pub(super) words: Vec<u64>,
    pub(super) nets: Vec<Net>,
    /// For each shard, its offset before them, unless the shard is new, and after.
    pub(super) moves: Vec<(Option<Offset>, Offset)>,
}

impl Changes {
    /// The table that the changes are of.
    pub fn table(&self) -> &TableInfo {
        &self.table
    }

    /// Whether there are no changes. Consuming them may still move the offset.
    pub fn is_empty(&self) -> bool {
        self.nets.is_empty()
    }

    /// The last position that was read in each shard.
    ///
    /// # Errors
    /// If the stored offset is damaged.
    pub fn end(&self) -> Result<Vec<Position>> {
        self.moves.iter().map(|(_, to)| to.position()).collect()
    }

    /// Each change, with its row as an `R`.
    ///
    /// # Errors
    /// [`WrongRowType`](crate::Error::WrongRowType) if the table's rows are not `R`s.
    pub fn iter<R: Row>(&self) -> Result<impl Iterator<Item = Change<'_, R>>> {
        self.table.check_schema(&Schema::of::<R>()?, self.table.declaration.kept)?;
        Ok(self.all())
    }

    /// Each change, whatever the rows are.
    pub fn records(&self) -> impl Iterator<Item = Change<'_, Dynamic>> {
        self.all()
    }

    fn all<R>(&self) -> impl Iterator<Item = Change<'_, R>> {
        self.nets.iter().flat_map(move |net| {
            let (old, new) = (net.old.of(&self.words), net.new.of(&self.words));
            let types = match old.is_empty() || new.is_empty() {
                true => [ChangeType::Delete, ChangeType::Insert],
                false => [ChangeType::UpdateBefore, ChangeType::UpdateAfter],
            };
            let rows = types.into_iter().zip([old, new]).filter(|(_, words)| !words.is_empty());
            rows.map(move |(change_type, words)| Change {
                change_type,
                words,
                net,
                changes: self,
                row: PhantomData,
            })
        })
    }
}

/// One row of a table stream.
pub struct Change<'a, R> {
    change_type: ChangeType,
    words: &'a [u64],
    net: &'a Net,
    changes: &'a Changes,
    row: PhantomData<fn() -> R>,
}

impl<'a, R: RowType> Change<'a, R> {
    /// What happened to the row.
    pub fn change_type(&self) -> ChangeType {
        self.change_type
    }

    /// The row.
    pub fn row(&self) -> R::Output<'a> {
        R::decode(self.words, &self.changes.table.layout)
    }

    /// The id of the row, if its table has no key.
    pub fn row_id(&self) -> Option<RowId> {
        self.words[..self.changes.table.layout.prefix].first().copied().map(RowId)
    }

    /// The partition of the row's shard.
    pub fn partition(&self) -> &'a str {
        self.changes.moves[self.net.shard as usize].1.partition.as_str()
    }

    /// The number of the last block that touched the row.
    pub fn block(&self) -> u64 {
        self.net.commit.block
    }

    /// The commit time of the last block that touched the row.
    pub fn time(&self) -> Timestamp {
        self.net.commit.time
    }
}

impl<R> fmt::Debug for Change<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = Dynamic::decode(self.words, &self.changes.table.layout);
        f.debug_tuple(self.change_type.as_str()).field(&row).finish()
    }
}
