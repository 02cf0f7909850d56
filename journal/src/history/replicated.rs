//! How far a partition is known to be replicated. The note names its block's epoch, so it says
//! nothing of other blocks that have since got the same numbers.

use crate::document::Format;
use crate::{Partition, Result, changes};
use deltabus_support::codec::Encoder;

const FILE: &str = "replicated";
const FORMAT: Format = Format { magic: b"dbus.rpl", version: 1 };

impl Partition {
    /// The last block that is known to be held by every in-sync node.
    pub fn replicated(&self) -> Result<u64> {
        let note = FORMAT.read_note(&self.folder().join(FILE), |input| {
            Some([input.number::<u64>()?, input.number()?])
        })?;
        let Some([id, block]) = note else { return Ok(0) };
        let manifest = self.manifest()?;
        let ends = manifest
            .epochs
            .iter()
            .filter(|epoch| epoch.name.id == id)
            .map(|epoch| epoch.end.unwrap_or(block));
        Ok(ends.max().unwrap_or(0).min(block))
    }

    /// Notes that `block`, which is published, is replicated, unless a later one is known to be.
    pub fn store_replicated(&self, block: u64) -> Result<()> {
        let is_new = self.replicated()? < block;
        let Some(epoch) = self.manifest()?.writer_of(block).filter(|_| is_new) else {
            return Ok(());
        };
        let mut note = Encoder::default();
        note.number(epoch.name.id).number(block);
        FORMAT.write_note(&self.folder().open_file(FILE)?, &note.finish())?;
        changes::announce(self.folder());
        Ok(())
    }
}
