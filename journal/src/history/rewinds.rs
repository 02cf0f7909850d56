//! A follower's decision to rewind several partitions. One file holds it, so that no crash leaves a
//! source rewound and the blocks that need it in place.
//!
//! An entry names its partition's last part, and so lapses when another part begins.

use crate::document::Format;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::{Directory, Partition};
use deltabus_support::codec::Encoder;

const FILE: &str = "rewinds";
const FORMAT: Format = Format { magic: b"dbus.rwd", version: 1 };

impl Directory {
    /// Decides, durably, that each partition is to end with the block beside it.
    /// [`Partition::claim_copy`] carries that out. The caller has claimed every partition since the
    /// last decision, and appends to none of these before claiming it again.
    pub fn decide_rewinds(&self, rewinds: &[(Partition, u64)]) -> Result<()> {
        let mut out = Encoder::default();
        out.number(rewinds.len() as u64);
        for (partition, block) in rewinds {
            let key = partition.manifest()?.epochs.last().map_or(0, |part| part.key);
            out.number(key).number(*block);
        }
        self.folder().replace_file(FILE, &FORMAT.seal(&out.finish())).map(drop)
    }

    /// The block that the partition of `manifest` is to end with, if that has been decided.
    pub(crate) fn decided_rewind(&self, manifest: &Manifest) -> Result<Option<u64>> {
        let rewinds = FORMAT.read(&self.folder().join(FILE), |input| {
            input.list(|input| Some((input.number::<u64>()?, input.number::<u64>()?)))
        })?;
        let last = manifest.epochs.last().map(|part| part.key);
        Ok(rewinds
            .into_iter()
            .flatten()
            .find(|&(key, _)| Some(key) == last)
            .map(|(_, block)| block))
    }
}
