//! Reading a table stream: each shard's blocks from its offset on.

use std::sync::Arc;

use super::netting::{Netting, Stamp};
use super::place::Place;
use super::widener::Widener;
use super::{Changes, Offset, StreamMode, TableStream};
use crate::entry::Kind;
use crate::history::{Shard, shards};
use crate::{
    Error, JournalError, Position, Reader, ReaderOptions, Result, Start, TableInfo, Timestamp,
};

/// The most bytes of a reader's name. A stream's may have more.
const READER_NAME_BYTES: usize = 64;

/// How far a table stream is read. Initial rows count as changes of the block at the offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Every block that is durable.
    #[default]
    Durable,
    /// Every block that is published. The block that consumes them becomes durable only after they do.
    Published,
    /// The durable blocks whose commit time is this or earlier.
    Time(Timestamp),
    /// The blocks of one shard up to this position, and none of any other.
    Position(Position),
}

impl TableStream {
    /// The changes from its offset on that are durable.
    pub fn read(&self) -> Result<Changes> {
        self.read_until(Until::Durable)
    }

    /// The changes from its offset on, as far as `until`.
    pub fn read_until(&self, until: Until) -> Result<Changes> {
        let places = self.places()?;
        if let Until::Position(position) = until
            && !places.iter().any(|place| place.from.partition() == position.partition())
        {
            let (table, partition) = (self.tracks().0, position.partition());
            return Err(Error::Invalid(format!("table {table} is not in partition {partition}")));
        }
        let ends: Vec<_> = places.iter().map(|place| place.end(until)).collect::<Result<_>>()?;
        // The ends are taken first, so that no block before them has more fields than this.
        let table = self.widest(&places)?;
        let (mut words, mut nets, mut moves) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (place, end)) in places.iter().zip(ends).enumerate() {
            let mut netting = Netting::new(&table.layout, index as u32, &mut words);
            let to = match end {
                Some(end) => {
                    let to = self.read_shard(place, end, &table, &mut netting);
                    Offset::new(to.map_err(|error| self.explain(error))?, &place.shard.table, false)
                }
                None => Offset::new(place.from, &place.shard.table, place.shows_rows()),
            };
            moves.push((place.stored, to));
            match nets.is_empty() {
                true => nets = netting.finish(),
                false => nets.append(&mut netting.finish()),
            }
        }
        if moves.len() > 1 {
            nets.sort_by_key(|net| net.stamp.time);
        }
        Ok(Changes { stream: Arc::clone(&self.info), table, words, nets, moves })
    }

    /// Fails with [`Error::StaleStream`] if the blocks after its offset are gone, or its table was
    /// dropped or replaced.
    pub fn check(&self) -> Result<()> {
        self.places().map(drop)
    }

    fn tracks(&self) -> (&str, StreamMode) {
        self.info.tracks().expect("it was found as a table stream")
    }

    fn stale(&self, cause: String) -> Error {
        Error::StaleStream { stream: self.info.name().into(), cause }
    }

    fn explain(&self, error: Error) -> Error {
        match error {
            Error::Journal(gone @ JournalError::Gone { .. }) => {
                self.stale(format!("its offset is gone, since {gone}"))
            }
            other => other,
        }
    }

    /// The latest declaration with the most fields, among the shards of `places`.
    fn widest(&self, places: &[Place]) -> Result<Arc<TableInfo>> {
        let mut latest = shards(&self.directory, self.tracks().0, Some(&self.catalog))?;
        latest.retain(|shard| places.iter().any(|place| place.is_in(shard)));
        let is_whole = latest.len() == places.len();
        let tables = latest.into_iter().map(|shard| shard.table);
        let widest = tables.max_by_key(|table| table.schema().fields().len());
        widest.filter(|_| is_whole).ok_or_else(|| self.dropped())
    }

    fn dropped(&self) -> Error {
        self.stale(format!("its table {} was dropped", self.tracks().0))
    }

    fn places(&self) -> Result<Vec<Place>> {
        let name = self.tracks().0;
        let shards = shards(&self.directory, name, Some(&self.catalog))?;
        let is_of = |offset: &Offset, shard: &Shard| {
            offset.partition.as_str() == shard.partition.name().as_str()
                && offset.table == shard.table.id
        };
        let is_lost = |offset: &&Offset| !shards.iter().any(|shard| is_of(offset, shard));
        if shards.is_empty() {
            return Err(self.dropped());
        } else if let Some(Offset { partition, .. }) = self.offsets.iter().find(is_lost) {
            let has_another = |shard: &Shard| shard.partition.name().as_str() == partition.as_str();
            return Err(self.stale(match shards[0].table.is_sharded() {
                true if !shards.iter().any(has_another) => {
                    format!("its table {name} was dropped in partition {partition}")
                }
                _ => format!("its table {name} was replaced"),
            }));
        }
        let place = |shard: Shard| {
            let stored = self.offsets.iter().find(|offset| is_of(offset, &shard)).copied();
            let Shard { partition, table } = &shard;
            let from = match stored {
                Some(offset) => offset.position()?,
                None => partition.positions().of(table.since.saturating_sub(1))?,
            };
            if !partition.positions().has(from)? {
                return Err(self.stale(format!(
                    "its offset {from} is gone, since the partition has lost that block"
                )));
            } else if let Some(&(_, last)) =
                partition.positions().gaps()?.iter().rfind(|gap| gap.1 > from.block())
            {
                return Err(self.stale(format!(
                    "its offset {from} is gone, since the blocks up to {last} are no longer kept"
                )));
            }
            Ok(Place { shard, stored, from })
        };
        shards.into_iter().map(place).collect()
    }

    /// Nets the blocks up to `end`, as rows of `widest`, and gives the position of the last.
    fn read_shard(
        &self,
        place: &Place,
        end: u64,
        widest: &TableInfo,
        netting: &mut Netting<'_>,
    ) -> Result<Position> {
        let Shard { partition, table } = &place.shard;
        let is_netted = self.tracks().1 == StreamMode::Standard && !table.is_event_stream();
        // Whether every row that was there at the offset has a net, as a truncate needs.
        let mut knows_all_rows = place.shows_rows();
        if knows_all_rows {
            place.rows_at_offset(widest, |row, stamp| match is_netted {
                true => netting.change(&[], row, stamp),
                false => netting.append(row, stamp),
            })?;
        }
        if end <= place.from.block() {
            return Ok(place.from);
        }
        let name = self.info.name();
        let options = ReaderOptions::default()
            .name(&name[..name.floor_char_boundary(READER_NAME_BYTES)])
            .start(Start::After(place.from));
        let (mut reader, mut widener) = (Reader::attach(partition, &options)?, Widener::to(widest));
        while reader.journal.block() < end
            && let Some(block) = reader.read()?
        {
            let stamp = Stamp { block: block.reader.journal.block(), time: block.time() };
            for (entry, info) in block.selected(|id| id == table.id) {
                if info.declaration.dropped {
                    return Err(self.dropped());
                }
                let [old, new] = widener.widen(info, [entry.old, entry.new])?;
                match entry.kind {
                    Kind::Insert if !is_netted => netting.append(new, stamp),
                    _ if !is_netted => {}
                    Kind::Truncate => {
                        if !std::mem::replace(&mut knows_all_rows, true) {
                            place.rows_at_offset(widest, |row, at| netting.include(row, at))?;
                        }
                        netting.truncate(stamp);
                    }
                    _ => netting.change(old, new, stamp),
                }
            }
        }
        Ok(reader.position())
    }
}
