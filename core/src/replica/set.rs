use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use crate::{AppliedBlock, Replica, Result, WriterState};

/// Replicas of several partitions, for one thread to poll. It dereferences to a slice of them.
#[derive(Debug, Default)]
pub struct ReplicaSet {
    replicas: Vec<Replica>,
    /// For each replica that has no writer, when it last had nothing to read.
    idle_at: Vec<Option<Instant>>,
}

impl ReplicaSet {
    /// Polling a partition without a writer takes system calls, so it is done only this often.
    const DORMANT_INTERVAL: Duration = Duration::from_millis(1);

    /// Adds a replica, and gives its index.
    pub fn push(&mut self, replica: Replica) -> usize {
        self.replicas.push(replica);
        self.idle_at.push(None);
        self.replicas.len() - 1
    }

    /// Polls each replica for up to `limit` blocks, so that a busy partition starves no other.
    /// It calls `each` with the replica's index, and tells how many blocks there were in all.
    ///
    /// # Errors
    /// The first error of any [`Replica::poll`].
    pub fn poll(
        &mut self,
        limit: usize,
        mut each: impl FnMut(usize, AppliedBlock<'_>),
    ) -> Result<usize> {
        let mut total = 0;
        for (index, (replica, idle_at)) in
            self.replicas.iter_mut().zip(&mut self.idle_at).enumerate()
        {
            if idle_at.is_some_and(|at| at.elapsed() < Self::DORMANT_INTERVAL) {
                continue;
            }
            let count = replica.poll_up_to(limit, |block| each(index, block))?;
            *idle_at = (count < limit && replica.reader.journal.is_dormant()).then(Instant::now);
            total += count;
        }
        Ok(total)
    }

    /// The index of the replica whose next block has the earliest commit time, of those that have
    /// one. Polling that replica for one block, again and again, merges the partitions by time.
    ///
    /// # Errors
    /// The first error of any [`Replica::next_time`].
    pub fn earliest(&mut self) -> Result<Option<usize>> {
        let mut earliest = None;
        for (index, (replica, idle_at)) in
            self.replicas.iter_mut().zip(&mut self.idle_at).enumerate()
        {
            if idle_at.is_some_and(|at| at.elapsed() < Self::DORMANT_INTERVAL) {
                continue;
            }
            let next = replica.next_time()?;
            *idle_at = (next.is_none() && replica.reader.journal.is_dormant()).then(Instant::now);
            earliest = earliest.into_iter().chain(next.map(|time| (time, index))).min();
        }
        Ok(earliest.map(|(_, index)| index))
    }

    /// The indexes of the replicas whose writer has died. This makes system calls.
    ///
    /// # Errors
    /// If a partition's files cannot be read.
    pub fn dead_writers(&mut self) -> Result<Vec<usize>> {
        let mut dead = Vec::new();
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            dead.extend((replica.writer_state()? == WriterState::Dead).then_some(index));
        }
        Ok(dead)
    }
}

impl FromIterator<Replica> for ReplicaSet {
    fn from_iter<I: IntoIterator<Item = Replica>>(replicas: I) -> Self {
        let replicas = Vec::from_iter(replicas);
        Self { idle_at: vec![None; replicas.len()], replicas }
    }
}

impl Deref for ReplicaSet {
    type Target = [Replica];

    fn deref(&self) -> &[Replica] {
        &self.replicas
    }
}

impl DerefMut for ReplicaSet {
    fn deref_mut(&mut self) -> &mut [Replica] {
        &mut self.replicas
    }
}
