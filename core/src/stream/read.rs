//! Reading a table stream: each shard's blocks from its offset on.

use std::sync::Arc;

use super::netting::{Netting, Stamp};
use super::{Changes, Offset, StreamMode, TableStream};
use crate::entry::Kind;
use crate::history::{Shard, shards};
use crate::row::Layout;
use crate::{
    Error, JournalError, Position, Reader, ReaderOptions, Replica, Result, Start, TableInfo,
    Timestamp,
};

/// How far a table stream is read.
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

/// A shard, with where its reading starts.
struct Place {
    shard: Shard,
    /// None if the shard came after the stream was last consumed.
    stored: Option<Offset>,
    from: Position,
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
        // The ends are taken first, so that no block before them has more fields than these.
        let latest = shards(&self.directory, self.tracks().0, Some(&self.catalog))?;
        let is_read = |shard: &Shard| {
            places.iter().any(|place| {
                place.shard.table.tag == shard.table.tag && place.shard.table.id == shard.table.id
            })
        };
        let latest: Vec<_> = latest.into_iter().filter(is_read).map(|shard| shard.table).collect();
        if latest.len() < places.len() {
            return Err(self.stale(format!("its table {} was dropped", self.tracks().0)));
        }
        let widest = latest.into_iter().max_by_key(|table| table.schema().fields().len());
        let table = widest.expect("a stream that is not stale has a shard");
        let (mut words, mut nets, mut moves) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (place, end)) in places.iter().zip(ends).enumerate() {
            let mut netting = Netting::new(&table.layout, index as u32, &mut words);
            let to = self.read_shard(place, end, &table.layout, &mut netting);
            moves.push((
                place.stored,
                Offset::new(to.map_err(|e| self.explain(e))?, &place.shard.table, false),
            ));
            nets.append(&mut netting.finish());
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

    fn places(&self) -> Result<Vec<Place>> {
        let name = self.tracks().0;
        let shards = shards(&self.directory, name, Some(&self.catalog))?;
        let is_of = |offset: &Offset, shard: &Shard| {
            offset.partition.as_str() == shard.partition.name().as_str()
                && offset.table == shard.table.id
        };
        if shards.is_empty()
            || !self.offsets.iter().all(|offset| shards.iter().any(|shard| is_of(offset, shard)))
        {
            let fate = if shards.is_empty() { "dropped" } else { "replaced" };
            return Err(self.stale(format!("its table {name} was {fate}")));
        }
        let place = |shard: Shard| {
            let stored = self.offsets.iter().find(|offset| is_of(offset, &shard)).copied();
            let Shard { partition, table } = &shard;
            let from = match stored {
                Some(offset) => offset.position()?,
                None => partition.position_of(table.since - 1)?,
            };
            if !partition.has(from)? {
                return Err(self.stale(format!(
                    "its offset {from} is gone, since the partition has lost that block"
                )));
            } else if let Some(&(_, last)) =
                partition.gaps()?.iter().rfind(|gap| gap.1 > from.block())
            {
                return Err(self.stale(format!(
                    "its offset {from} is gone, since the blocks up to {last} are no longer kept"
                )));
            }
            Ok(Place { shard, stored, from })
        };
        shards.into_iter().map(place).collect()
    }

    /// Nets the blocks up to `end`, in the `wide` layout, and gives the position of the last.
    fn read_shard(
        &self,
        place: &Place,
        end: u64,
        wide: &Layout,
        netting: &mut Netting<'_>,
    ) -> Result<Position> {
        let Shard { partition, table } = &place.shard;
        let is_netted = self.tracks().1 == StreamMode::Standard && !table.is_event_stream();
        // Whether every row that was there at the offset has a net, as a truncate needs.
        let mut knows_all_rows = place.stored.is_some_and(|offset| offset.initial != 0);
        if knows_all_rows {
            place.rows_at_offset(wide, |row, stamp| netting.change(&[], row, stamp))?;
        }
        if end <= place.from.block() {
            return Ok(place.from);
        }
        let options =
            ReaderOptions::default().name(self.info.name()).start(Start::After(place.from));
        let (mut reader, mut spare) =
            (Reader::attach(partition, &options)?, [Vec::new(), Vec::new()]);
        while reader.position().block() < end
            && let Some(block) = reader.read()?
        {
            let stamp = Stamp { block: block.position().block(), time: block.time() };
            for (entry, info) in block.selected(|id| id == table.id) {
                if info.declaration.dropped {
                    return Err(self.stale(format!("its table {} was dropped", info.name())));
                }
                let [old, new] = &mut spare;
                let (old, new) =
                    (widened(entry.old, info, wide, old), widened(entry.new, info, wide, new));
                match entry.kind {
                    Kind::Insert if !is_netted => netting.append(old, new, stamp),
                    _ if !is_netted => {}
                    Kind::Truncate => {
                        if !std::mem::replace(&mut knows_all_rows, true) {
                            place.rows_at_offset(wide, |row, stamp| netting.include(row, stamp))?;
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

impl Place {
    fn end(&self, until: Until) -> Result<u64> {
        let partition = &self.shard.partition;
        Ok(match until {
            Until::Durable => partition.durable()?,
            Until::Published => partition.published_block()?,
            Until::Time(time) => match partition.position_at(time.as_nanos()) {
                Err(JournalError::Gone { .. }) => 0,
                position => position?.block().min(partition.durable()?),
            },
            Until::Position(position) if position.partition() != self.from.partition() => 0,
            Until::Position(position)
                if partition.has(position)?
                    && position.block() <= partition.published_block()? =>
            {
                position.block()
            }
            Until::Position(position) => {
                let cause = "the partition has no such block".into();
                return Err(JournalError::UnknownPosition { position, cause }.into());
            }
        })
    }

    /// Loads the shard as it was at the offset.
    fn rows_at_offset(&self, wide: &Layout, mut each: impl FnMut(&[u64], Stamp)) -> Result<()> {
        let Shard { partition, table } = &self.shard;
        let options = ReaderOptions::default().tables([table.name()]).frugal();
        let replica = Replica::restore(partition, &options, self.from.block())?;
        let (stamp, mut spare) =
            (Stamp { block: self.from.block(), time: replica.time() }, Vec::new());
        if let Some(table) = replica.tables.get(table.id as usize) {
            for row in table.store.rows_in_order(&table.info.layout) {
                each(widened(row, &table.info, wide, &mut spare), stamp);
            }
        }
        Ok(())
    }
}

/// `row`, which is of `table`, with the fields that it lacks as zeros.
#[inline]
fn widened<'a>(
    row: &'a [u64],
    table: &TableInfo,
    wide: &Layout,
    spare: &'a mut Vec<u64>,
) -> &'a [u64] {
    if row.is_empty() || table.schema().fields().len() == wide.schema.fields().len() {
        return row;
    }
    wide.widen(&table.layout, row, spare);
    spare
}
