//! Standbys that keep a node's tables ready for when it leads.

use deltabus::{Bus, Error, Standby, Writer};

use super::Cluster;
use crate::Result;

#[derive(Debug, Default)]
pub(super) struct Standbys {
    /// One for each of the cluster's partitions, or fewer while they are being attached.
    standbys: Vec<Standby>,
    /// Whether any standby may hold its partition.
    has_claims: bool,
}

impl Standbys {
    /// Applies blocks, and tells how many there were.
    pub(super) fn poll(&mut self, bus: &Bus, cluster: &Cluster) -> Result<usize> {
        let mut poll = || {
            for name in &cluster.partitions[self.standbys.len()..] {
                self.standbys.push(bus.standby(name)?);
            }
            self.standbys.iter_mut().map(|standby| standby.poll(|_| {})).sum()
        };
        match poll() {
            Err(Error::Journal(error)) if error.is_history_changed() => {
                self.standbys.clear();
                Ok(0)
            }
            polled => Ok(polled?),
        }
    }

    /// Gives the writers, once the standbys have claimed every partition.
    pub(super) fn try_take_over(&mut self, cluster: &Cluster) -> Result<Option<Vec<Writer>>> {
        self.has_claims = true;
        for standby in &mut self.standbys {
            if !standby.try_claim()? {
                return Ok(None);
            }
        }
        if self.standbys.len() < cluster.partitions.len() {
            return Ok(None);
        }
        let standbys = std::mem::take(self).standbys.into_iter();
        let writers = standbys.map(|standby| standby.take_over(&cluster.writer, |_| {}));
        Ok(Some(writers.collect::<deltabus::Result<_>>()?))
    }

    /// Lets go of any partitions, so that the follower can have them.
    pub(super) fn release(&mut self) {
        if self.has_claims {
            *self = Self::default();
        }
    }
}
