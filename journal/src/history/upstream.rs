//! Which partitions a partition has ever depended on. A snapshot does not say what its blocks depended
//! on, so this bounds it. Each is an empty file, made before the first such block is archived.

use super::Positions;
use crate::dependency::Dependency;
use crate::directory::Directory;
use crate::error::Result;
use crate::partition::Partition;
use crate::position::PartitionName;

const FOLDER: &str = "sources";

/// The partitions that one partition's archived blocks have [depended](Dependency) on.
#[derive(Clone, Copy, Debug)]
pub struct Upstream<'p>(pub(crate) &'p Partition);

impl Upstream<'_> {
    /// The names of the upstream partitions.
    ///
    /// # Errors
    /// If their folder cannot be listed.
    pub fn names(self) -> Result<Vec<PartitionName>> {
        let names = self.0.folder().child(FOLDER).list()?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Adds a partition, durably. The archiver does so for each block, and whoever installs a snapshot
    /// does so for the blocks that it covers.
    ///
    /// # Errors
    /// If the disk fails.
    pub fn insert(self, name: PartitionName) -> Result<()> {
        let folder = self.0.folder().child(FOLDER);
        folder.create()?;
        folder.open_file(name.as_str())?;
        folder.sync()
    }

    /// The upstream partitions that never wait for this one, even by way of others. Only these can be
    /// waited for as a whole, and not block by block.
    ///
    /// # Errors
    /// If a folder cannot be listed.
    pub fn acyclic(self) -> Result<Vec<Partition>> {
        let mut acyclic = Vec::new();
        for name in self.names()? {
            let other = Partition::new(self.0.directory().clone(), name);
            if other.exists() && !Upstream(&other).reaches(self.0.name())? {
                acyclic.push(other);
            }
        }
        Ok(acyclic)
    }

    /// Whether `name` is upstream, directly or by way of other partitions.
    fn reaches(self, name: PartitionName) -> Result<bool> {
        let mut reached = self.names()?;
        let mut next = 0;
        while let Some(&other) = reached.get(next) {
            let mut further =
                Upstream(&Partition::new(self.0.directory().clone(), other)).names()?;
            further.retain(|name| !reached.contains(name));
            reached.extend(further);
            next += 1;
        }
        Ok(reached.contains(&name))
    }
}

impl Dependency {
    /// Whether the bus lacks the position, because it was lost, rewound or removed.
    ///
    /// # Errors
    /// If the files of the position's partition cannot be read.
    pub fn is_lost(self, bus: &Directory) -> Result<bool> {
        let Some(partition) = self.partition(bus)? else { return Ok(true) };
        let epoch = partition.manifest()?.find(partition.position(self.epoch(), self.block()));
        let end = epoch.and_then(|epoch| epoch.end);
        Ok(self.block() > end.map_or_else(|| Positions(&partition).published(), Ok)?)
    }

    pub(crate) fn partition(self, bus: &Directory) -> Result<Option<Partition>> {
        let name = bus
            .partition_names()?
            .into_iter()
            .find(|name| name.stable_hash() == self.partition_hash());
        Ok(name.map(|name| Partition::new(bus.clone(), name)).filter(Partition::exists))
    }
}
