//! The stored catalogs that have been read of an open bus, so that looking up each of many tables reads them once.

use std::collections::HashMap;
use std::sync::Arc;

use deltabus_journal::{CatalogStamp, Directory, Partition, PartitionName, Tokens};

use super::Catalog;
use crate::Result;

/// With more, it starts afresh, so that partitions which are gone do not stay for ever.
const MOST_PARTITIONS: usize = 1 << 12;

/// The stored catalog of each partition, in the order of their names.
pub(crate) type Catalogs = Arc<[(PartitionName, Arc<Catalog>)]>;

#[derive(Default)]
struct Known {
    partitions: HashMap<PartitionName, (CatalogStamp, Arc<Catalog>)>,
    /// With the tokens from before they were read.
    all: Option<(Tokens, Catalogs)>,
}

impl Catalog {
    /// Every catalog of a bus. It looks only at the partitions that have changed since the last call, so that
    /// declaring a table in each of many takes time in proportion.
    pub(crate) fn all(bus: &Directory) -> Result<Catalogs> {
        let tokens = bus.tokens();
        let known = bus.with_cache(|known: &mut Known| known.all.clone());
        if let Some((then, all)) = &known
            && tokens.of_catalogs().is_some_and(|token| then.of_catalogs() == Some(token))
        {
            return Ok(Arc::clone(all));
        }
        let unchanged = |name: PartitionName| {
            let (then, all) = known.as_ref()?;
            let index =
                all.binary_search_by(|(other, _)| other.as_str().cmp(name.as_str())).ok()?;
            (then.of_partition(name.as_str())? == tokens.of_partition(name.as_str())?)
                .then(|| Arc::clone(&all[index].1))
        };
        let read = |name: PartitionName| {
            let latest = || Self::latest(&bus.partition(name.as_str())?);
            Ok((name, unchanged(name).map_or_else(latest, Ok)?))
        };
        let all = bus.partition_names()?.into_iter().map(read).collect::<Result<Catalogs>>()?;
        bus.with_cache(|known: &mut Known| known.all.replace((tokens, Arc::clone(&all))));
        Ok(all)
    }

    /// The stored copy, with all of its declarations.
    pub(crate) fn latest(partition: &Partition) -> Result<Arc<Self>> {
        let Some(stamp) = partition.catalog_stamp()? else {
            return Ok(Self::new(partition).into());
        };
        let (bus, name) = (partition.directory(), partition.name());
        let known = bus.with_cache(|known: &mut Known| match known.partitions.get(&name)? {
            (then, catalog) if *then == stamp => Some((stamp, Arc::clone(catalog))),
            // It is taken out, so that it can be extended without a copy.
            _ => known.partitions.remove(&name),
        });
        if let Some((_, catalog)) = known.as_ref().filter(|(then, _)| *then == stamp) {
            return Ok(Arc::clone(catalog));
        }
        let bring_up_to_date = |(then, mut catalog): (CatalogStamp, Arc<Self>)| {
            let more = partition.catalog_between(then, stamp)?;
            Arc::make_mut(&mut catalog).extend(&more).map(|()| catalog)
        };
        let catalog = match known.and_then(bring_up_to_date) {
            Some(catalog) => catalog,
            None => Self::load(partition, u64::MAX)?.into(),
        };
        bus.with_cache(|Known { partitions, .. }| {
            if partitions.len() >= MOST_PARTITIONS {
                partitions.clear();
            }
            partitions.insert(name, (stamp, Arc::clone(&catalog)))
        });
        Ok(catalog)
    }

    /// Whether a table's capacity is small, or the stored catalog has the same declaration. The catalog has a
    /// checksum and the ring has none, so one wrong bit there would have replicas touch gigabytes.
    pub(crate) fn confirms_capacity(partition: &Partition, table: &super::TableInfo) -> bool {
        const SMALL_WORDS: usize = 1 << 17;
        let has_it = |stored: &Self| {
            stored.find(table.name()).is_some_and(|own| own.declaration == table.declaration)
        };
        table.declaration.capacity.saturating_mul(table.layout.words) <= SMALL_WORDS
            || Self::latest(partition).is_ok_and(|stored| has_it(&stored))
            || Self::load(partition, table.block).is_ok_and(|stored| has_it(&stored))
    }
}
