//! The groups of an aggregate, side by side in a few arrays.
//!
//! A group is a number, which is its place in each array. So a change follows no pointer, and a new group
//! takes the place of one that has gone.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use deltabus::Value;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize, Serializer};

use super::State;
use super::accumulator::Accumulator;
use crate::Result;
use crate::error::{error, fail};
use crate::value::{Tuple, TupleRef, bytes_of, same_values, set_all};

pub(super) struct Groups {
    keys: usize,
    calls: usize,
    hasher: foldhash::fast::RandomState,
    by_key: HashTable<u32>,
    /// The groups whose key is one integer are here instead, where a search reads no other array.
    by_integer: HashTable<(i64, u32)>,
    heads: Vec<Head>,
    /// Each group's output row: its keys, and then its aggregates as they were last shown.
    values: Vec<Value>,
    accumulators: Vec<Accumulator>,
    /// The groups by the end of their window, so that those of a closed one are found at once.
    windows: BTreeMap<i64, Vec<u32>>,
    vacant: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub(super) rows: i64,
    end_ns: i64,
    /// Where it is among the groups of its window.
    place: u32,
    /// Whether its row is in the output.
    pub(super) is_shown: bool,
    pub(super) is_touched: bool,
}

#[inline(always)]
fn as_integer(key: &[Value]) -> Option<i64> {
    if let [Value::Int(whole)] = key { i64::try_from(*whole).ok() } else { None }
}

impl Groups {
    pub(super) fn new(keys: usize, calls: usize) -> Self {
        Self {
            keys,
            calls,
            hasher: Default::default(),
            by_key: HashTable::new(),
            by_integer: HashTable::new(),
            heads: Vec::new(),
            values: Vec::new(),
            accumulators: Vec::new(),
            windows: BTreeMap::new(),
            vacant: Vec::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    /// How many groups there are, and values that their aggregates keep.
    pub(super) fn remembered(&self) -> usize {
        self.heads.len() - self.vacant.len()
            + self.accumulators.iter().map(Accumulator::remembered).sum::<usize>()
    }

    /// About how much memory they take.
    pub(super) fn bytes(&self) -> usize {
        self.heads.len() * (size_of::<Head>() + 4 * size_of::<u32>())
            + self.values.iter().map(bytes_of).sum::<usize>()
            + self.accumulators.iter().map(Accumulator::bytes).sum::<usize>()
    }

    #[inline(always)]
    fn row(&self, group: u32) -> &[Value] {
        let width = self.keys + self.calls;
        &self.values[group as usize * width..][..width]
    }

    #[inline(always)]
    pub(super) fn find(&self, key: &[Value]) -> Option<u32> {
        let Some(whole) = as_integer(key) else { return self.find_any(key) };
        let found = self.by_integer.find(self.hasher.hash_one(whole), |entry| entry.0 == whole);
        found.map(|entry| entry.1)
    }

    #[inline(never)]
    fn find_any(&self, key: &[Value]) -> Option<u32> {
        let is_same = |&group: &u32| same_values(key, &self.row(group)[..key.len()]);
        self.by_key.find(self.hasher.hash_one(TupleRef(key)), is_same).copied()
    }

    #[inline(always)]
    pub(super) fn state_mut(&mut self, group: u32) -> (&mut Head, &mut [Accumulator]) {
        let group = group as usize;
        (&mut self.heads[group], &mut self.accumulators[group * self.calls..][..self.calls])
    }

    /// A group's head, its accumulators and its output row.
    #[inline(always)]
    pub(super) fn get_mut(&mut self, group: u32) -> (&mut Head, &mut [Accumulator], &mut [Value]) {
        let (group, width) = (group as usize, self.keys + self.calls);
        (
            &mut self.heads[group],
            &mut self.accumulators[group * self.calls..][..self.calls],
            &mut self.values[group * width..][..width],
        )
    }

    /// Adds a group of no rows, whose key no other has.
    pub(super) fn insert(
        &mut self,
        key: &[Value],
        end_ns: i64,
        accumulators: impl Iterator<Item = Accumulator>,
    ) -> Result<u32> {
        let group = self.vacant.pop().map_or_else(|| self.grow(), Ok)?;
        let window = self.windows.entry(end_ns).or_default();
        let place = window.len() as u32;
        window.push(group);
        let (head, own, row) = self.get_mut(group);
        *head = Head { end_ns, place, ..Head::default() };
        own.iter_mut().zip(accumulators).for_each(|(own, accumulator)| *own = accumulator);
        set_all(row, key);
        let Self { keys, calls, hasher, by_key, by_integer, values, .. } = self;
        if let Some(whole) = as_integer(key) {
            let hash = |entry: &(i64, u32)| hasher.hash_one(entry.0);
            by_integer.insert_unique(hash(&(whole, group)), (whole, group), hash);
            return Ok(group);
        }
        let hash = |&group: &u32| {
            hasher.hash_one(TupleRef(&values[group as usize * (*keys + *calls)..][..*keys]))
        };
        by_key.insert_unique(hash(&group), group, hash);
        Ok(group)
    }

    fn grow(&mut self) -> Result<u32> {
        let Ok(group) = u32::try_from(self.heads.len()) else {
            fail!("an aggregate has more than {} groups", u32::MAX);
        };
        self.heads.push(Head::default());
        self.values.resize(self.values.len() + self.keys + self.calls, Value::Null);
        self.accumulators.extend((0..self.calls).map(|_| Accumulator::EMPTY));
        Ok(group)
    }

    pub(super) fn remove(&mut self, group: u32) {
        let Head { end_ns, place, .. } = self.heads[group as usize];
        let window = self.windows.get_mut(&end_ns).expect("every group is in its window");
        window.swap_remove(place as usize);
        if let Some(&moved) = window.get(place as usize) {
            self.heads[moved as usize].place = place;
        } else if window.is_empty() {
            self.windows.remove(&end_ns);
        }
        self.vacate(group);
    }

    /// Forgets the groups of the windows that end at this time or before.
    #[inline]
    pub(super) fn close(&mut self, closed_ns: i64) {
        while let Some(oldest) = self.windows.first_entry()
            && *oldest.key() <= closed_ns
        {
            oldest.remove().into_iter().for_each(|group| self.vacate(group));
        }
    }

    fn vacate(&mut self, group: u32) {
        let key = &self.row(group)[..self.keys];
        if let Some(whole) = as_integer(key) {
            let entry =
                self.by_integer.find_entry(self.hasher.hash_one(whole), |own| own.1 == group);
            entry.expect("it has a key").remove();
        } else {
            let hash = self.hasher.hash_one(TupleRef(key));
            self.by_key.find_entry(hash, |&own| own == group).expect("it has a key").remove();
        }
        let (_, accumulators, row) = self.get_mut(group);
        accumulators.fill_with(|| Accumulator::EMPTY);
        row.fill(Value::Null);
        self.vacant.push(group);
    }
}

/// A group in a checkpoint, which is a list of windows, each with its end and a list of these.
// The order of the fields is a stored format.
#[derive(Serialize, Deserialize)]
struct StoredGroup<A> {
    key: Tuple,
    rows: i64,
    accumulators: A,
    shown: Option<Tuple>,
}

/// The groups of one window, which are copied one at a time as they are stored.
struct StoredWindow<'a>(&'a Groups, &'a [u32]);

impl Serialize for StoredWindow<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self(groups, members) = *self;
        out.collect_seq(members.iter().map(|&group| {
            let head = groups.heads[group as usize];
            let (key, shown) = groups.row(group).split_at(groups.keys);
            StoredGroup {
                key: key.into(),
                rows: head.rows,
                accumulators: &groups.accumulators[group as usize * groups.calls..][..groups.calls],
                shown: head.is_shown.then(|| shown.into()),
            }
        }))
    }
}

impl State for Groups {
    fn save(&self) -> Result<Vec<u8>> {
        let windows = self.windows.iter().map(|(end, members)| (end, StoredWindow(self, members)));
        postcard::to_stdvec(&windows.collect::<Vec<_>>())
            .map_err(|cause| error!("cannot write a checkpoint: {cause}"))
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let mut windows = Vec::<(i64, Vec<StoredGroup<Vec<Accumulator>>>)>::new();
        windows.restore(bytes)?;
        *self = Self::new(self.keys, self.calls);
        for (end_ns, members) in windows {
            for StoredGroup { key, rows, accumulators, shown } in members {
                if (key.len(), accumulators.len()) != (self.keys, self.calls) {
                    fail!("the checkpoint is of another plan");
                }
                let group = self.insert(&key, end_ns, accumulators.into_iter())?;
                let (head, _, row) = self.get_mut(group);
                (head.rows, head.is_shown) = (rows, shown.is_some());
                set_all(&mut row[key.len()..], shown.as_deref().unwrap_or_default());
            }
        }
        Ok(())
    }
}
