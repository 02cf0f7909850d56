//! Carries each table's `modifyCount` from one writer to the next.
//!
//! The attempts after a table's last delta are in no block. A writer that closes notes them, each with the count of
//! that delta. So a note says nothing of a table that a later writer has changed, even if that writer has died.

use deltabus_journal::Partition;
use deltabus_support::codec::{Decoder, Encoder};
use deltabus_support::fork::Origin;

use crate::Result;
use crate::by_id::ById;
use crate::entry::MAX_COUNT;
use crate::table::TableState;

#[derive(Debug)]
pub(super) struct Handover {
    partition: Partition,
    found: Vec<u8>,
    origin: Origin,
}

impl Handover {
    /// Adds the attempts that earlier writers have noted to the counts of `tables`, which are as the journal has them.
    pub(super) fn take(partition: &Partition, tables: &mut ById<TableState>) -> Result<Self> {
        let found = partition.handover()?;
        let mut note = Decoder::new(&found);
        while let (Some(id), Some(published), Some(count)) =
            (note.number(), note.number::<u64>(), note.number())
        {
            if let Some(table) = tables.get_mut(id)
                && table.count == published
                && (published..MAX_COUNT / 2).contains(&count)
            {
                table.count = count;
            }
        }
        Ok(Self { partition: partition.clone(), found, origin: Origin::here() })
    }

    /// Notes the attempts that no block has. The writer still holds the partition.
    pub(super) fn leave(self, tables: &ById<TableState>) {
        let mut note = Encoder::default();
        for table in tables.iter().filter(|table| table.count > table.published_count) {
            note.number(table.info.id.into()).number(table.published_count).number(table.count);
        }
        let note = note.finish();
        if note != self.found
            && !self.origin.is_inherited()
            && let Err(cause) = self.partition.store_handover(&note)
        {
            let partition = self.partition.name();
            tracing::warn!(%partition, %cause, "the next writer will not count the attempts that left no delta");
        }
    }
}
