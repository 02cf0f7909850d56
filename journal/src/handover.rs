//! What a writer leaves for the next, beside its blocks. The journal does not look into it.

use crate::document::Format;
use crate::error::Result;
use crate::partition::Partition;

pub(crate) const FILE: &str = "handover";
const FORMAT: Format = Format { magic: b"dbus.hnd", version: 1 };

impl Partition {
    /// Replaces the bytes that later writers find. They are backed up, but not synced or shipped. Call it only while
    /// holding the partition.
    ///
    /// # Errors
    /// If their file cannot be written.
    pub fn store_handover(&self, handover: &[u8]) -> Result<()> {
        FORMAT.write_note(&self.folder().open_file(FILE)?, handover)
    }

    /// What was last [stored](Self::store_handover). It is empty if nothing was, or if that is torn.
    ///
    /// # Errors
    /// If their file cannot be read.
    pub fn handover(&self) -> Result<Vec<u8>> {
        let note =
            FORMAT.read_note(&self.folder().join(FILE), |note| Some(note.rest().to_vec()))?;
        Ok(note.unwrap_or_default())
    }
}
