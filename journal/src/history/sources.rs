//! Which partitions a partition has ever needed. A snapshot does not say what its blocks needed, so
//! this bounds it. Each is an empty file, made before the first such block is archived.

use crate::error::Result;
use crate::{Partition, PartitionName};

const FOLDER: &str = "sources";

impl Partition {
    /// The partitions that its archived blocks have [needed](crate::Need).
    pub fn sources(&self) -> Result<Vec<PartitionName>> {
        let names = self.folder().child(FOLDER).list()?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Adds to its sources, durably. A follower does so for the blocks that a snapshot stands for.
    pub fn add_source(&self, source: PartitionName) -> Result<()> {
        let folder = self.folder().child(FOLDER);
        folder.create()?;
        folder.open_file(source.as_str())?;
        folder.sync()
    }

    /// The sources that never wait for this partition, even by way of others. Only these can be
    /// waited for as a whole, and not block by block.
    pub fn upstream(&self) -> Result<Vec<Partition>> {
        let mut upstream = Vec::new();
        for name in self.sources()? {
            let source = Self::new(self.directory().clone(), name);
            if source.exists() && !source.depends_on(self.name())? {
                upstream.push(source);
            }
        }
        Ok(upstream)
    }

    /// Whether `other` is among its sources, or theirs.
    pub fn depends_on(&self, other: PartitionName) -> Result<bool> {
        let (mut reached, mut next) = (self.sources()?, 0);
        while let Some(&name) = reached.get(next) {
            let mut further = Self::new(self.directory().clone(), name).sources()?;
            further.retain(|name| !reached.contains(name));
            reached.extend(further);
            next += 1;
        }
        Ok(reached.contains(&other))
    }
}
