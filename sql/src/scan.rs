//! How a relation's rows and deltas become the rows of a query's leaves.

use deltabus::{
    Block, Change, Delta, Dynamic, Field, Record, Replica, RowId, Timestamp, Type, Value,
};

use crate::Result;
use crate::access::Access;
use crate::operator::{Batch, Sign, Step};
use crate::relation::{DELTA_PREFIX, Relation};
use crate::syntax::Kind;
use crate::tops::{self, Tops};
use crate::value::types::nullable;
use crate::value::{Tuple, compare};

/// A step of a query's graph that has no input, and what fills it.
pub(crate) struct Leaf {
    pub(crate) step: Step,
    pub(crate) rows: LeafRows,
}

pub(crate) enum LeafRows {
    Values(Vec<Tuple>),
    Scan(Box<Scan>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// The relation's rows. A continuous query gets every change to them, and an event stream has no other.
    Rows,
    /// Every change to its rows, even in a one-off query.
    History,
    /// The relation's delta stream.
    Deltas,
    /// The changes that this table stream on it yields.
    Changes,
    /// `QUOTES`: the best level of each of its books, after each block that changed that.
    Quotes,
    /// `LEVELS`: so many of the best levels.
    Levels(usize),
}

impl Reading {
    /// How many levels of each book it reads, if it reads books.
    pub(crate) fn depth(self) -> Option<usize> {
        match self {
            Self::Quotes => Some(1),
            Self::Levels(depth) => Some(depth),
            _ => None,
        }
    }
}

pub(crate) const COMMIT_TIMESTAMP: &str = "__commit_timestamp";
const COMMIT_VERSION: &str = "__commit_version";

/// A scan's place in one replica.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    /// The id of the table that it reads there, once that is declared.
    pub(crate) table_id: Option<u32>,
    tops: Tops,
}

#[derive(Clone, Debug)]
pub(crate) struct Scan {
    pub(crate) relation: Relation,
    pub(crate) reading: Reading,
    /// For [`Reading::Changes`].
    pub(crate) stream: Option<Relation>,
    pub(crate) as_of: Option<Timestamp>,
    /// For [`Reading::Rows`] of a table, in a one-off query.
    pub(crate) access: Access,
    /// Whether its rows are events that end with their block's commit time and number, and their place in the
    /// partition's order.
    pub(crate) is_stamped: bool,
    /// The columns that anything reads, but for those three.
    wanted: Vec<usize>,
    wanted_stamps: [bool; STAMP_COLUMNS],
}

pub(crate) const STAMP_COLUMNS: usize = 3;

/// How many columns a table stream has before its table's.
const CHANGE_COLUMNS: usize = 3;

impl Scan {
    pub(crate) fn new(relation: Relation, reading: Reading) -> Self {
        Self {
            relation,
            reading,
            stream: None,
            as_of: None,
            access: Access::All,
            is_stamped: false,
            wanted: Vec::new(),
            wanted_stamps: [false; STAMP_COLUMNS],
        }
    }

    /// Whether its rows are events, which are never retracted.
    pub(crate) fn is_of_events(&self) -> bool {
        match self.reading {
            Reading::Rows | Reading::History => self.relation.kind == Kind::Stream,
            Reading::Changes => false,
            Reading::Deltas | Reading::Quotes | Reading::Levels(_) => true,
        }
    }

    /// Has it fill these columns, and leave the others null.
    pub(crate) fn want(&mut self, mut columns: Vec<usize>) {
        if self.is_stamped {
            let first = self.fields().len() - STAMP_COLUMNS;
            self.wanted_stamps = std::array::from_fn(|index| columns.contains(&(first + index)));
            columns.retain(|&column| column < first);
        }
        self.wanted = columns;
    }

    /// The name that it is read by.
    pub(crate) fn name(&self) -> String {
        let name = &self.stream.as_ref().unwrap_or(&self.relation).name;
        match self.reading {
            Reading::Deltas => format!("{DELTA_PREFIX}{name}"),
            Reading::Quotes => format!("QUOTES({name})"),
            Reading::Levels(depth) => format!("LEVELS({name}, {depth})"),
            _ => name.clone(),
        }
    }

    /// The tables that a replica needs for it.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &str> {
        [self.relation.name.as_str()]
            .into_iter()
            .chain(self.reading.depth().map(|_| tops::LISTINGS))
    }

    /// What `EXPLAIN` says of it.
    pub(crate) fn describe(&self) -> String {
        format!("read {}{}", self.name(), self.access)
    }

    /// The scan's columns. Any that SQL does not show are marked as padding.
    pub(crate) fn fields(&self) -> Vec<Field> {
        let mut fields = self.unstamped_fields();
        if self.is_stamped {
            fields.extend([
                Field::new(COMMIT_TIMESTAMP, Type::Timestamp),
                Field::new(COMMIT_VERSION, Type::Int(8)),
                Field::new("", Type::UInt(8)).padding(),
            ]);
        }
        fields
    }

    fn unstamped_fields(&self) -> Vec<Field> {
        let own = self.relation.fields.iter().cloned();
        match self.reading {
            Reading::Deltas => {
                let member = |field: &Field| {
                    let member = crate::relation::refit(field, field.name(), field.is_nullable());
                    if field.is_padding() { member.padding() } else { member }
                };
                let row = |name| {
                    nullable(name, Type::Struct(self.relation.fields.iter().map(member).collect()))
                };
                vec![
                    Field::new("operation", Type::Text),
                    Field::new("modifyCount", Type::Int(8)),
                    row("old"),
                    row("new"),
                ]
            }
            Reading::Quotes | Reading::Levels(_) => tops::fields(self.reading != Reading::Quotes),
            Reading::Changes => {
                let extra: [_; CHANGE_COLUMNS] = [
                    Field::new("__change_type", Type::Text),
                    Field::new(COMMIT_VERSION, Type::Int(8)),
                    Field::new(COMMIT_TIMESTAMP, Type::Timestamp),
                ];
                extra.into_iter().chain(own).collect()
            }
            _ => own
                .chain(
                    self.relation
                        .has_row_ids()
                        .then(|| Field::new("", Type::UInt(8)).key().padding()),
                )
                .collect(),
        }
    }

    /// A shard may have fewer fields than the relation, or have had.
    #[inline(always)]
    fn read(&self, record: Record<'_>, column: usize, out: &mut Value) {
        if column < record.schema().fields().len().min(self.relation.fields.len()) {
            return record.read(column, out);
        }
        self.read_other(record, column, out);
    }

    #[inline(never)]
    fn read_other(&self, record: Record<'_>, column: usize, out: &mut Value) {
        *out = self
            .relation
            .fields
            .get(column)
            .map_or_else(|| record.id().map(RowId::get).into(), Field::missing);
    }

    #[inline(always)]
    pub(crate) fn push_row(&self, batch: &mut Batch, sign: Sign, record: Record<'_>) {
        let row = batch.push(sign);
        for &column in &self.wanted {
            self.read(record, column, &mut row[column]);
        }
    }

    pub(crate) fn push_change(&self, batch: &mut Batch, change: &Change<'_, Dynamic>) {
        let row = batch.push(Sign::Insert);
        for &column in &self.wanted {
            match column {
                0 => row[0] = change.change_type().as_str().into(),
                1 => row[1] = change.block().into(),
                2 => row[2] = change.time().into(),
                _ => self.read(change.row(), column - CHANGE_COLUMNS, &mut row[column]),
            }
        }
    }

    fn push_delta(&self, batch: &mut Batch, delta: &Delta<'_, Dynamic>) {
        let whole = |record: Option<Record<'_>>| {
            let Some(record) = record else { return Value::Null };
            let mut members = vec![Value::Null; self.relation.fields.len()];
            members.iter_mut().enumerate().for_each(|(column, out)| self.read(record, column, out));
            Value::Struct(members)
        };
        let row = batch.push(Sign::Insert);
        for &column in &self.wanted {
            row[column] = match column {
                0 => delta.operation().as_str().into(),
                1 => delta.modify_count().into(),
                2 => whole(delta.old()),
                _ => whole(delta.new()),
            };
        }
    }

    /// Adds what a block does to the cursor's table. `before` has the rows that it starts from. Once that has
    /// applied the block, call [`finish`](Self::finish).
    #[inline]
    pub(crate) fn push_block(
        &self,
        batch: &mut Batch,
        cursor: &mut Cursor,
        block: Block<'_>,
        before: &Replica,
    ) {
        let Some(id) = cursor.table_id else { return };
        if let Some(depth) = self.reading.depth() {
            return cursor.tops.before(id, depth, block, before);
        }
        // A loop would call `next`, which gives each delta back through memory and stalls.
        block.all_deltas().filter(|delta| delta.table().id() == id).for_each(|delta| {
            if self.reading == Reading::Deltas {
                self.push_delta(batch, &delta);
            } else if delta.is_truncate() {
                self.push_table(batch, Sign::Retract, id, before);
            } else {
                delta.old().into_iter().for_each(|old| self.push_row(batch, Sign::Retract, old));
                delta.new().into_iter().for_each(|new| self.push_row(batch, Sign::Insert, new));
            }
        });
    }

    /// Readies a cursor for a replica that goes on from where an earlier one stopped.
    pub(crate) fn attach(&self, cursor: &mut Cursor, replica: &mut Replica) -> Result<()> {
        if self.reading.depth().is_some() && cursor.table_id.is_some() {
            cursor.tops.books(&self.relation.name, replica)?;
        }
        Ok(())
    }

    /// Adds what a replica starts with.
    pub(crate) fn push_start(
        &self,
        batch: &mut Batch,
        cursor: &mut Cursor,
        replica: &mut Replica,
    ) -> Result<()> {
        match (
            cursor.table_id.filter(|&id| replica.table_by_id(id).is_some()),
            self.reading.depth(),
        ) {
            (None, _) => return Ok(()),
            (Some(_), Some(_)) => cursor.tops.start(&self.relation.name, replica)?,
            (Some(id), None) => self.push_table(batch, Sign::Insert, id, replica),
        }
        self.finish(batch, cursor, replica)
    }

    /// Completes the batch of the block that `replica` has just applied.
    #[inline]
    pub(crate) fn finish(
        &self,
        batch: &mut Batch,
        cursor: &mut Cursor,
        replica: &mut Replica,
    ) -> Result<()> {
        if let Some(depth) = self.reading.depth()
            && cursor.table_id.is_some_and(|id| replica.table_by_id(id).is_some())
        {
            let push = |row: [Value; 7]| batch.push_row(Sign::Insert, &row);
            cursor.tops.after(&self.relation.name, depth, replica, push)?;
        }
        if self.wanted_stamps != [false; STAMP_COLUMNS] && !batch.is_empty() {
            self.stamp(batch, replica);
        }
        Ok(())
    }

    fn stamp(&self, batch: &mut Batch, replica: &Replica) {
        let block = replica.position().block();
        for (index, row) in batch.rows_mut().enumerate() {
            let stamps = row.last_chunk_mut::<STAMP_COLUMNS>().expect("the scan is stamped");
            // No block has room for 2^26 events.
            let place = Value::Int(i128::from(block) << 26 | index as i128);
            let values = [replica.time().into(), block.into(), place];
            for ((out, value), _) in
                stamps.iter_mut().zip(values).zip(self.wanted_stamps).filter(|(_, wanted)| *wanted)
            {
                *out = value;
            }
        }
    }

    /// Adds every row that the table with this id has. They go by key, since their order in memory
    /// depends on where the replica started.
    fn push_table(&self, batch: &mut Batch, sign: Sign, id: u32, replica: &Replica) {
        let table = replica
            .table_by_id(id)
            .and_then(|info| info.table())
            .filter(|_| self.reading != Reading::Deltas);
        let rows = table.into_iter().flat_map(|table| replica.rows(table).iter());
        let mut rows: Vec<_> = rows.map(|record| (Value::Struct(record.key()), record)).collect();
        rows.sort_unstable_by(|(a, _), (b, _)| compare(a, b));
        rows.into_iter().for_each(|(_, record)| self.push_row(batch, sign, record));
    }
}
