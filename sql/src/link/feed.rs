//! What a source writes its relation through.

use std::fmt;
use std::ops::{Deref, DerefMut};

use deltabus::{Dynamic, EventStream, Field, Table, Value};

use super::{Link, Task};
use crate::Result;
use crate::error::fail;
use crate::relation::Relation;
use crate::row_ids::RowIds;
use crate::target::Target;
use crate::value::{Map, Tuple, TupleRef, bytes_of, same_values};

/// How much [`Feed::commit_if_large`] lets a block have. An update takes twice its row.
const LARGE_BYTES: usize = 64 << 20;

/// Writes a source's relation. Nothing is published until it [commits](Task::commit).
///
/// A row has a value for each of the [`fields`](Self::fields). Where one stands for a row that is there,
/// only its key counts, unless the table has none.
pub struct Feed {
    task: Task,
    relation: Relation,
    target: Target,
    rejects: Option<EventStream<Dynamic>>,
    stated: Option<Stated>,
    /// About how much has been written since a large block was last committed.
    bytes: usize,
}

/// The rows that have been restated.
enum Stated {
    /// The table was empty, so they are all that it has.
    All,
    /// How often each key has been, or each row of a table without one.
    These(Map<usize>),
}

fn key_of(key: &[usize], row: &[Value]) -> Vec<Value> {
    key.iter().map(|&column| row[column].clone()).collect()
}

impl Feed {
    /// The task has declared the link's relations.
    pub(super) fn new(task: Task, link: &Link) -> Self {
        let info = |name: &str| task.own.tables().iter().find(|table| table.name() == name);
        let mut relation = link.relations[0].relation();
        relation.fields = info(&relation.name).expect("it is declared").schema().fields().into();
        let rejects = link.relations.get(1).and_then(|rejects| info(&rejects.name)?.event_stream());
        Self {
            target: Target::of(&task.own, &relation),
            task,
            relation,
            rejects,
            stated: None,
            bytes: 0,
        }
    }

    pub(super) fn into_task(self) -> Task {
        self.task
    }

    /// The relation's columns.
    pub fn fields(&self) -> &[Field] {
        &self.relation.fields
    }

    /// Whether the relation is a table with a key.
    pub fn has_key(&self) -> bool {
        matches!(self.target, Target::Keyed(..))
    }

    /// Gives the relation more columns.
    pub fn add_fields(&mut self, fields: Vec<Field>) -> Result<()> {
        self.relation.fields.extend(fields);
        self.declare()
    }

    fn declare(&mut self) -> Result<()> {
        self.relation.declare(&mut self.task.own)?;
        self.target = Target::of(&self.task.own, &self.relation);
        Ok(())
    }

    /// Undoes the rows since the last commit. New columns and notes stay as they are.
    pub fn roll_back(&mut self) -> Result<()> {
        self.task.own.roll_back();
        self.task.has_rows = false;
        self.declare()
    }

    /// The table's row with the key of this one.
    pub fn get(&self, row: &[Value]) -> Option<Vec<Value>> {
        let Target::Keyed(table, key) = &self.target else { return None };
        self.task.own.rows(*table).get(&key_of(key, row)).map(|record| record.values())
    }

    /// Emits an event, or writes a row in place of `old`, or else of any with its key. It gives false if
    /// the table lacks `old`, and writes the row all the same.
    pub fn put(&mut self, old: Option<&[Value]>, new: &[Value]) -> Result<bool> {
        self.bytes += new.iter().map(bytes_of).sum::<usize>();
        self.task.has_rows = true;
        let block = &mut self.task.own.block();
        Ok(match &mut self.target {
            Target::Events(stream) => block.emit(*stream, new).map(|()| true)?,
            Target::Keyed(table, key) => {
                let had_old = match old.map(|old| key_of(key, old)) {
                    Some(old) if same_values(&old, &key_of(key, new)) => {
                        block.rows(*table).contains(&old)
                    }
                    Some(old) => block.delete(*table, &old)?.is_some(),
                    None => true,
                };
                block.upsert(*table, new).map(|()| had_old)?
            }
            Target::Keyless(table, ids) => {
                ids.change(block, *table, old, Some(new))?
                    || !ids.change(block, *table, None, Some(new))?
            }
        })
    }

    /// Deletes a row, and tells whether the table had it.
    pub fn delete(&mut self, old: &[Value]) -> Result<bool> {
        self.bytes += old.iter().map(bytes_of).sum::<usize>();
        self.task.has_rows = true;
        let block = &mut self.task.own.block();
        match &mut self.target {
            Target::Events(_) => fail!("an event cannot be deleted"),
            Target::Keyed(table, key) => Ok(block.delete(*table, &key_of(key, old))?.is_some()),
            Target::Keyless(table, ids) => ids.change(block, *table, Some(old), None),
        }
    }

    /// Empties the table.
    pub fn truncate(&mut self) -> Result<()> {
        let table = self.table()?;
        if let Target::Keyless(_, ids) = &mut self.target {
            *ids = RowIds::default();
        }
        self.task.has_rows = true;
        Ok(self.task.own.block().truncate(table)?)
    }

    fn table(&self) -> Result<Table<Dynamic>> {
        match self.target {
            Target::Keyed(table, _) | Target::Keyless(table, _) => Ok(table),
            Target::Events(_) => fail!("{} is a stream, and keeps no rows", self.relation.name),
        }
    }

    /// Says that the outside has this row, and tells whether that changes the table. A round of such
    /// calls ends with [`delete_unstated`](Self::delete_unstated) or [`forget_stated`](Self::forget_stated).
    /// Without a key, the table gets a row as often as a round states it.
    // For `deltabus-connect`.
    #[doc(hidden)]
    pub fn restate(&mut self, row: &[Value]) -> Result<bool> {
        let is_empty = self.task.own.rows(self.table()?).is_empty();
        let stated = self.stated.get_or_insert_with(|| {
            if is_empty { Stated::All } else { Stated::These(Map::default()) }
        });
        let mut count = |identity: Tuple| match stated {
            Stated::All => usize::MAX,
            Stated::These(counts) => {
                *counts.entry(identity).and_modify(|count| *count += 1).or_insert(1)
            }
        };
        let is_there = match &self.target {
            Target::Keyless(_, ids) => count(row.into()) <= ids.count(row),
            Target::Keyed(_, key) => {
                count(key_of(key, row)[..].into());
                self.get(row).is_some_and(|kept| same_values(&kept, row))
            }
            Target::Events(_) => unreachable!("it is a table"),
        };
        if is_there { Ok(false) } else { self.put(None, row) }
    }

    /// Deletes the rows that this round has not stated. It may commit, as
    /// [`commit_if_large`](Self::commit_if_large) does.
    // For `deltabus-connect`.
    #[doc(hidden)]
    pub fn delete_unstated(&mut self) -> Result<()> {
        let Stated::These(mut counts) = self.stated.take().unwrap_or(Stated::These(Map::default()))
        else {
            return Ok(());
        };
        let mut unstated = Vec::new();
        for record in self.task.own.rows(self.table()?).iter() {
            match counts.get_mut(&TupleRef(&if self.has_key() {
                record.key()
            } else {
                record.values()
            })) {
                Some(count @ 1..) => *count -= 1,
                _ => unstated.push(record.values()),
            }
        }
        unstated.iter().try_for_each(|row| self.delete(row).and_then(|_| self.commit_if_large()))
    }

    /// Ends a round, and keeps the rows that it has not stated.
    // For `deltabus-connect`.
    #[doc(hidden)]
    pub fn forget_stated(&mut self) {
        self.stated = None;
    }

    /// Commits if the block might otherwise outgrow the bus's limit.
    pub fn commit_if_large(&mut self) -> Result<()> {
        if self.bytes >= LARGE_BYTES {
            self.commit()?;
        }
        Ok(())
    }

    /// As [`Task::commit`].
    pub fn commit(&mut self) -> Result<u64> {
        self.bytes = 0;
        self.task.commit()
    }

    /// Keeps a record that cannot be made a row, in the stream `NAME_rejects`. The source must have been
    /// [created](super::Creation::sets_aside) for that.
    pub fn set_aside(
        &mut self,
        place: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        error: &str,
    ) -> Result<()> {
        let Some(rejects) = self.rejects else { fail!("{place}: {error}") };
        let [key, value] = [key, value]
            .map(|bytes| bytes.map_or(Value::Null, |bytes| Value::Binary(bytes.into())));
        let event = [place.into(), key, value, error.into()];
        self.bytes += event.iter().map(bytes_of).sum::<usize>();
        self.task.has_rows = true;
        Ok(self.task.own.block().emit(rejects, &event)?)
    }
}

impl Deref for Feed {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}

impl DerefMut for Feed {
    fn deref_mut(&mut self) -> &mut Task {
        &mut self.task
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("relation", &self.relation.name).finish_non_exhaustive()
    }
}
