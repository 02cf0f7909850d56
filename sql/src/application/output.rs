//! Writes what a turn gives to one of an application's relations.

use deltabus::{OpenBlock, Value, Writer};

use crate::Result;
use crate::error::fail;
use crate::operator::{Batch, Graph, Sign, Step};
use crate::relation::Relation;
use crate::rows::Target;
use crate::value::{TupleRef, compare, same_values};

pub(super) struct OutputWriter {
    name: String,
    step: Step,
    target: Target,
    netted: Batch,
}

/// A row before and after. At least one is there.
type Change<'a> = (Option<&'a [Value]>, Option<&'a [Value]>);

impl OutputWriter {
    /// The writer has declared `relation`.
    pub(super) fn new(writer: &Writer, relation: &Relation, step: Step) -> Self {
        Self {
            name: relation.name.clone(),
            step,
            target: Target::named(writer, &relation.name).expect("it is declared"),
            netted: Batch::new(relation.fields.len()),
        }
    }

    #[inline]
    pub(super) fn has_rows(&self, graph: &Graph) -> bool {
        !graph.batch(self.step).is_empty()
    }

    /// Writes the turn's rows, with no change that the block would coalesce away. That would raise
    /// `modifyCount` without a trace in the journal, and a job that was restarted would count differently
    /// from one that was not.
    #[inline]
    pub(super) fn write(&mut self, graph: &Graph, block: &mut OpenBlock<'_>) -> Result<()> {
        let mut batch = graph.batch(self.step);
        if let Target::Events(stream) = self.target {
            let written = batch.rows().try_for_each(|(_, row)| block.emit(stream, row));
            return written.map_err(|error| self.explained(error.into()));
        }
        if let Target::Keyed(table, key) = &self.target
            && has_only_updates_and_inserts(batch, key)
        {
            let mut rows = batch.rows();
            while let Some((sign, row)) = rows.next() {
                let written = match (sign == Sign::Retract).then(|| rows.next()).flatten() {
                    None => block.insert(*table, row),
                    Some((_, new)) if same_values(row, new) => continue,
                    Some((_, new)) => block.update(*table, new),
                };
                written.map_err(|error| self.explained(error.into()))?;
            }
            return Ok(());
        }
        if self.target.has_lone_retraction(batch) || self.target.changes_a_row_twice(batch) {
            self.netted.clear();
            self.netted.extend_netted(batch);
            batch = &self.netted;
        }
        let mut index = 0;
        while let Some(change) = self.target.change_at(batch, &mut index) {
            if let Err(error) = self.target.apply(change, block) {
                return Err(self.explained(error));
            }
        }
        Ok(())
    }

    #[cold]
    fn explained(&self, error: crate::Error) -> crate::Error {
        error.within(format!("cannot write to {}", self.name))
    }
}

/// Whether each retraction is followed by an insertion with its key, as nearly all of an aggregate's are.
#[inline]
fn has_only_updates_and_inserts(batch: &Batch, key: &[usize]) -> bool {
    let mut rows = batch.rows();
    while let Some((sign, old)) = rows.next() {
        if sign == Sign::Retract {
            let Some((Sign::Insert, new)) = rows.next() else { return false };
            for &column in key {
                if compare(&old[column], &new[column]).is_ne() {
                    return false;
                }
            }
        }
    }
    true
}

impl Target {
    /// Takes the next row, or the next two if they are an update.
    #[inline]
    fn change_at<'a>(&self, batch: &'a Batch, index: &mut usize) -> Option<Change<'a>> {
        let (sign, row) = batch.get(*index)?;
        *index += 1;
        if sign == Sign::Insert {
            return Some((None, Some(row)));
        }
        let key = if let Self::Keyed(_, key) = self { &key[..] } else { &[] };
        let follows = |(sign, new): &(Sign, &[Value])| {
            *sign == Sign::Insert
                && key.iter().all(|&column| compare(&row[column], &new[column]).is_eq())
        };
        let new = batch.get(*index).filter(follows).map(|(_, new)| new);
        *index += usize::from(new.is_some());
        Some((Some(row), new))
    }

    fn has_lone_retraction(&self, batch: &Batch) -> bool {
        let mut index = 0;
        std::iter::from_fn(|| self.change_at(batch, &mut index)).any(|(_, new)| new.is_none())
    }

    /// Only a table without a key can meet this, as when the sides of a union trade values.
    fn changes_a_row_twice(&self, batch: &Batch) -> bool {
        if batch.len() <= 2 || !matches!(self, Self::Keyless(..)) || !batch.has_both_signs() {
            return false;
        }
        let mut index = 0;
        let mut written = foldhash::HashSet::default();
        std::iter::from_fn(|| self.change_at(batch, &mut index))
            .map(|(old, new)| (old.map(TupleRef), new.map(TupleRef)))
            .filter(|(old, new)| old != new)
            .any(|(old, new)| {
                let is_again = old.is_some_and(|old| written.contains(&old));
                written.extend(new);
                is_again
            })
    }

    #[inline]
    fn apply(&mut self, change: Change<'_>, block: &mut OpenBlock<'_>) -> Result<()> {
        match (self, change) {
            (_, (Some(old), Some(new))) if same_values(old, new) => {}
            (Self::Keyed(table, _), (Some(_), Some(new))) => block.update(*table, new)?,
            (Self::Keyed(table, _), (None, Some(new))) => block.insert(*table, new)?,
            (Self::Keyed(table, key), (Some(old), None)) => {
                block.delete_strict(
                    *table,
                    &key.iter().map(|&column| old[column].clone()).collect::<Vec<_>>(),
                )?;
            }
            (Self::Keyless(table, ids), (old, new)) => {
                if !ids.change(block, *table, old, new)? {
                    fail!(
                        "it lacks the row {} that its query takes back",
                        Value::Struct(old.unwrap_or_default().into())
                    );
                }
            }
            _ => fail!("a stream takes only events"),
        }
        Ok(())
    }
}
