//! A follower's decision to rewind several partitions. One file holds it, so that no crash leaves a
//! partition rewound and the blocks that depend on it in place.
//!
//! It names each partition by the key of its last manifest entry, and so lapses when another is added.

use deltabus_support::codec::Encoder;

use crate::document::Format;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::{Directory, Partition};

const FILE: &str = "rewinds";
const FORMAT: Format = Format { magic: b"dbus.rwd", version: 1 };

impl Directory {
    /// Decides, durably, that each partition is to end with the block beside it.
    /// [`Partition::claim_copy`] carries that out. The caller has claimed every partition since the
    /// last decision, and appends to none of these before claiming it again.
    ///
    /// # Errors
    /// If the decision cannot be stored.
    pub fn decide_rewinds(&self, rewinds: &[(Partition, u64)]) -> Result<()> {
        let mut out = Encoder::default();
        out.number(rewinds.len() as u64);
        for (partition, block) in rewinds {
            let key = partition.manifest()?.epochs.last().map_or(0, |epoch| epoch.key);
            out.number(key).number(*block);
        }
        self.folder().replace_file(FILE, &FORMAT.seal(&out.finish())).map(drop)
    }

    /// The block that the partition of `manifest` is to end with, if that has been decided.
    pub(crate) fn decided_rewind(&self, manifest: &Manifest) -> Result<Option<u64>> {
        let rewinds = FORMAT.read(&self.folder().join(FILE), |input| {
            input.list(|input| Some((input.number::<u64>()?, input.number::<u64>()?)))
        })?;
        let last = manifest.epochs.last().map(|epoch| epoch.key);
        Ok(rewinds
            .into_iter()
            .flatten()
            .find(|&(key, _)| Some(key) == last)
            .map(|(_, block)| block))
    }
}
