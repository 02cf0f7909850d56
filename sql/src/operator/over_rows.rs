use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use deltabus::Value;
use serde::{Deserialize, Serialize};

use super::closed::window_end_ns;
use super::frame::Frames;
use super::{Adjustment, Batch, Operator, Over, Sign, State, Turn, Window, WindowFunction};
use crate::Result;
use crate::value::{Direction, Map, Ranked, Tuple};

/// `OVER` any rows in any order. It computes each partition that a turn has changed afresh, and gives the difference.
pub(crate) struct OverRows {
    over: Over,
    /// Whether its input's rows can go again. If not, those that tie are in the order that they came.
    retracts: bool,
    /// The column among the partition's keys that is a window, if any is.
    window: Option<(usize, Window)>,
    /// How many of a partition's first rows anything reads.
    limit: usize,
    state: Sorted,
    /// The partitions that this turn has changed, by window.
    touched: BTreeMap<i64, Map<()>>,
}

// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Sorted {
    count: u64,
    /// By the end of their window, so that a closed one is freed at once.
    partitions: BTreeMap<i64, Map<Partition>>,
}

// The order of the fields is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Partition {
    /// Each row and how often it is there.
    rows: BTreeMap<Vec<Ranked>, (Tuple, i64)>,
    /// Its present output.
    shown: Vec<Tuple>,
}

impl OverRows {
    pub(crate) fn new(over: Over, retracts: bool, window: Option<(usize, Window)>) -> Self {
        let (state, touched) = Default::default();
        Self { over, retracts, window, limit: usize::MAX, state, touched }
    }

    fn take(&mut self, sign: Sign, row: &[Value]) -> Result<()> {
        let mut rank = self.over.rank_of(row)?;
        if self.retracts {
            // A row that goes is found by all that it has, even where nothing tells it from another.
            rank.extend(row.iter().map(|value| Ranked(value.clone(), Direction::ASCENDING)));
        } else {
            self.state.count += 1;
            rank.push(Ranked(self.state.count.into(), Direction::ASCENDING));
        }
        let key = self.over.key_of(row)?;
        let end_ns = window_end_ns(row, self.window);
        let partitions = self.state.partitions.entry(end_ns).or_default();
        let rows = &mut partitions.entry(key.clone()).or_default().rows;
        match rows.entry(rank) {
            Entry::Vacant(entry) => _ = entry.insert((row.into(), sign.count())),
            Entry::Occupied(entry) if entry.get().1 + sign.count() == 0 => _ = entry.remove(),
            Entry::Occupied(mut entry) => entry.get_mut().1 += sign.count(),
        }
        if !self.retracts && rows.len() > self.limit {
            rows.pop_last();
        }
        self.touched.entry(end_ns).or_default().insert(key, ());
        Ok(())
    }

    fn compute(&self, partition: &Partition, out: &mut Batch) -> Result<()> {
        let mut frames = Frames::default();
        let copies = partition.rows.iter().flat_map(|(rank, (row, count))| {
            (0..*count).map(|_| (rank[..self.over.order.len()].to_vec(), row.clone()))
        });
        copies.take(self.limit).for_each(|(rank, row)| frames.push(&self.over, rank, row));
        (0..frames.len()).try_for_each(|_| frames.emit_next(&self.over, out))
    }

    fn materialize(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        let mut changes = Batch::new(out.width());
        for (end_ns, keys) in std::mem::take(&mut self.touched) {
            let mut partitions = self.state.partitions.remove(&end_ns).unwrap_or_default();
            for key in keys.keys() {
                let partition = &mut partitions[key];
                if !turn.is_continuous {
                    self.compute(&std::mem::take(partition), out)?;
                    continue;
                }
                partition.shown.drain(..).for_each(|row| changes.push_row(Sign::Retract, &row));
                let before = changes.len();
                self.compute(partition, &mut changes)?;
                let rows = (before..).map_while(|index| changes.get(index));
                partition.shown.extend(rows.map(|(_, row)| row.into()));
                if partition.rows.is_empty() {
                    partitions.swap_remove(key);
                }
            }
            self.state.partitions.insert(end_ns, partitions);
        }
        out.extend_netted(&changes);
        Ok(())
    }
}

impl Operator for OverRows {
    fn run(&mut self, turn: &Turn<'_>, out: &mut Batch) -> Result<()> {
        turn.inputs[0].rows().try_for_each(|(sign, row)| self.take(sign, row))?;
        if turn.must_emit() {
            self.materialize(turn, out)?;
        }
        while let Some(oldest) = self.state.partitions.first_entry()
            && Some(*oldest.key()) <= turn.inputs[0].closed_ns
        {
            oldest.remove();
        }
        Ok(())
    }

    fn reads(&self, wanted: &[bool], read: &mut dyn FnMut(usize)) {
        self.over.reads(wanted, read);
    }

    fn check(&self, row: &[Value]) -> Result<()> {
        self.over.check(row)
    }

    fn describe(&self) -> String {
        match self.limit {
            usize::MAX => "window functions".into(),
            limit => format!("top {limit} of each partition"),
        }
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.state)
    }

    fn remembered(&self) -> usize {
        let partitions = self.state.partitions.values().flat_map(Map::values);
        partitions.map(|partition| partition.rows.len()).sum()
    }

    fn adjust(&mut self, adjustment: Adjustment) {
        if let Adjustment::KeepFirst(count) = adjustment
            && self.over.functions == [WindowFunction::RowNumber]
        {
            self.limit = self.limit.min(count);
        }
    }
}
