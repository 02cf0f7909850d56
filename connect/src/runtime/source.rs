//! What a source writes its relations through.

use std::ops::{Deref, DerefMut};

use deltabus::{Dynamic, EventStream, Field, Table, Value};
use deltabus_sql::Result;
use deltabus_sql::rows::{RowCounts, RowIds, Target, bytes_of, same_values};

use super::TaskContext;
use crate::error::fail;

/// How much [`SourceWriter::commit_if_large`] lets a block have. An update takes twice its row.
const LARGE_BYTES: usize = 64 << 20;
const DECLARED: &str = "the runner declares the relation before the task starts";

/// Writes a source's relation, or the [selected](Self::select) one of several. Nothing is published until it [commits](TaskContext::commit).
///
/// A row has a value for each of the [`fields`](Self::fields). Where one stands for a row that is there,
/// only its key counts, unless the table has none.
#[derive(Debug)]
pub struct SourceWriter {
    task: TaskContext,
    outputs: Vec<Output>,
    selected: usize,
    rejects: Option<EventStream<Dynamic>>,
    /// About how much has been written since a large block was last committed.
    bytes: usize,
}

/// One of the source's relations.
#[derive(Debug)]
struct Output {
    name: String,
    fields: Vec<Field>,
    target: Target,
    merged: Option<Merged>,
}

/// The rows that a merge has had so far.
#[derive(Debug)]
enum Merged {
    /// The table was empty, so they are all that it has.
    All,
    /// The keys of the rows, or in a table without a key the whole rows.
    These(RowCounts),
}

fn key_of(key: &[usize], row: &[Value]) -> Vec<Value> {
    key.iter().map(|&column| row[column].clone()).collect()
}

impl SourceWriter {
    pub(super) fn new(task: TaskContext) -> Self {
        let info = |name: &str| task.own.tables().iter().find(|table| table.name() == name);
        let output = |name: &str| Output {
            name: name.into(),
            fields: info(name).expect(DECLARED).schema().fields().into(),
            target: Target::named(&task.own, name).expect(DECLARED),
            merged: None,
        };
        Self {
            outputs: task.assignment.config().relations().map(output).collect(),
            selected: 0,
            rejects: task.assignment.rejects().and_then(|name| info(name)?.event_stream()),
            task,
            bytes: 0,
        }
    }

    /// Chooses the relation that the methods for rows and columns act on, by its index among the source's
    /// [relations](deltabus_sql::ConnectorConfig::relations). A block may have rows of them all.
    ///
    /// # Panics
    /// If the source has no such relation.
    pub fn select(&mut self, index: usize) {
        assert!(index < self.outputs.len(), "the source has no relation {index}");
        self.selected = index;
    }

    fn output(&self) -> &Output {
        &self.outputs[self.selected]
    }

    pub(super) fn into_task(self) -> TaskContext {
        self.task
    }

    /// The relation's columns.
    pub fn fields(&self) -> &[Field] {
        &self.output().fields
    }

    /// Whether the relation is a table with a key.
    pub fn has_key(&self) -> bool {
        matches!(self.output().target, Target::Keyed(..))
    }

    /// Gives the relation more columns.
    ///
    /// # Errors
    /// If a name is taken, or the change would alter the key.
    pub fn add_fields(&mut self, fields: Vec<Field>) -> Result<()> {
        self.outputs[self.selected].fields.extend(fields);
        self.declare(self.selected)
    }

    fn declare(&mut self, index: usize) -> Result<()> {
        let output = &mut self.outputs[index];
        self.task.assignment.declare(&mut self.task.own, index, &output.fields)?;
        output.target = Target::named(&self.task.own, &output.name).expect(DECLARED);
        Ok(())
    }

    /// Undoes the rows of every relation since the last commit. New columns and notes stay as they are.
    ///
    /// # Errors
    /// If the new columns cannot be declared again.
    pub fn roll_back(&mut self) -> Result<()> {
        self.task.own.roll_back();
        self.task.has_rows = false;
        (0..self.outputs.len()).try_for_each(|index| self.declare(index))
    }

    /// How many rows the table has. An event stream has none.
    pub fn row_count(&self) -> usize {
        self.table().map_or(0, |table| self.task.own.rows(table).len())
    }

    /// Finds the table's row that has the key of `row`.
    pub fn get(&self, row: &[Value]) -> Option<Vec<Value>> {
        let Target::Keyed(table, key) = &self.output().target else { return None };
        self.task.own.rows(*table).get(&key_of(key, row)).map(|record| record.values())
    }

    /// Emits an event, or writes a row in place of `old`, or else of any with its key. It gives false if
    /// the table lacks `old`, and writes the row all the same.
    ///
    /// # Errors
    /// If a row does not fit the columns.
    pub fn put(&mut self, old: Option<&[Value]>, new: &[Value]) -> Result<bool> {
        self.bytes += new.iter().map(bytes_of).sum::<usize>();
        self.task.has_rows = true;
        let block = &mut self.task.own.block();
        Ok(match &mut self.outputs[self.selected].target {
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
    ///
    /// # Errors
    /// If the relation is an event stream, or the row does not fit the columns.
    pub fn delete(&mut self, old: &[Value]) -> Result<bool> {
        self.bytes += old.iter().map(bytes_of).sum::<usize>();
        self.task.has_rows = true;
        let block = &mut self.task.own.block();
        match &mut self.outputs[self.selected].target {
            Target::Events(_) => fail!("an event cannot be deleted"),
            Target::Keyed(table, key) => Ok(block.delete(*table, &key_of(key, old))?.is_some()),
            Target::Keyless(table, ids) => ids.change(block, *table, Some(old), None),
        }
    }

    /// Empties the table.
    ///
    /// # Errors
    /// If the relation is an event stream.
    pub fn truncate(&mut self) -> Result<()> {
        let table = self.table()?;
        if let Target::Keyless(_, ids) = &mut self.outputs[self.selected].target {
            *ids = RowIds::default();
        }
        self.task.has_rows = true;
        Ok(self.task.own.block().truncate(table)?)
    }

    fn table(&self) -> Result<Table<Dynamic>> {
        match self.output().target {
            Target::Keyed(table, _) | Target::Keyless(table, _) => Ok(table),
            Target::Events(_) => fail!("{} is a stream, and keeps no rows", self.output().name),
        }
    }

    /// Makes the table have a row that the outside has, and tells whether that changed the table.
    ///
    /// Call it for each row of a snapshot or a poll, and then end the merge with
    /// [`delete_unmerged`](Self::delete_unmerged) or [`keep_unmerged`](Self::keep_unmerged). A table without a
    /// key gets a row as often as one merge has it.
    ///
    /// # Errors
    /// If the relation is an event stream, or the row does not fit the columns.
    pub fn merge(&mut self, row: &[Value]) -> Result<bool> {
        let is_empty = self.task.own.rows(self.table()?).is_empty();
        let output = &mut self.outputs[self.selected];
        let merged = output.merged.get_or_insert_with(|| {
            if is_empty { Merged::All } else { Merged::These(RowCounts::default()) }
        });
        let mut count = |identity: &[Value]| match merged {
            Merged::All => usize::MAX,
            Merged::These(counts) => counts.add(identity),
        };
        let is_there = match &output.target {
            Target::Keyless(_, ids) => count(row) <= ids.count(row),
            Target::Keyed(_, key) => {
                count(&key_of(key, row));
                self.get(row).is_some_and(|kept| same_values(&kept, row))
            }
            Target::Events(_) => unreachable!("it is a table"),
        };
        if is_there { Ok(false) } else { self.put(None, row) }
    }

    /// Ends a [merge](Self::merge), and deletes the rows that it has not had. It may commit, as
    /// [`commit_if_large`](Self::commit_if_large) does.
    ///
    /// # Errors
    /// If the relation is an event stream, or a commit fails.
    pub fn delete_unmerged(&mut self) -> Result<()> {
        let mut counts = match self.outputs[self.selected].merged.take() {
            Some(Merged::All) => return Ok(()),
            Some(Merged::These(counts)) => counts,
            None => RowCounts::default(),
        };
        let mut unmerged = Vec::new();
        for record in self.task.own.rows(self.table()?).iter() {
            if !counts.remove(&if self.has_key() { record.key() } else { record.values() }) {
                unmerged.push(record.values());
            }
        }
        unmerged.iter().try_for_each(|row| self.delete(row).and_then(|_| self.commit_if_large()))
    }

    /// Ends a [merge](Self::merge), and keeps the rows that it has not had.
    pub fn keep_unmerged(&mut self) {
        self.outputs[self.selected].merged = None;
    }

    /// Commits if the block might otherwise outgrow the bus's limit.
    ///
    /// # Errors
    /// As [`commit`](Self::commit).
    pub fn commit_if_large(&mut self) -> Result<()> {
        if self.bytes >= LARGE_BYTES {
            self.commit()?;
        }
        Ok(())
    }

    /// Publishes the rows and the notes that have changed, as one block, and gives the number of the
    /// partition's last block.
    ///
    /// # Errors
    /// If an earlier change has doomed the block, or the partition cannot be written.
    pub fn commit(&mut self) -> Result<u64> {
        self.bytes = 0;
        self.task.commit()
    }

    /// Keeps a record that cannot be made a row, in the stream `NAME_rejects`. The source must have been
    /// [created](deltabus_sql::Creation::sets_aside) for that.
    ///
    /// # Errors
    /// Gives `error` itself, after `location`, if the source has no such stream.
    pub fn set_aside(
        &mut self,
        location: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        error: &str,
    ) -> Result<()> {
        let Some(rejects) = self.rejects else { fail!("{location}: {error}") };
        let [key, value] = [key, value]
            .map(|bytes| bytes.map_or(Value::Null, |bytes| Value::Binary(bytes.into())));
        let event = [location.into(), key, value, error.into()];
        self.bytes += event.iter().map(bytes_of).sum::<usize>();
        self.task.has_rows = true;
        Ok(self.task.own.block().emit(rejects, &event)?)
    }
}

impl Deref for SourceWriter {
    type Target = TaskContext;

    fn deref(&self) -> &TaskContext {
        &self.task
    }
}

impl DerefMut for SourceWriter {
    fn deref_mut(&mut self) -> &mut TaskContext {
        &mut self.task
    }
}
