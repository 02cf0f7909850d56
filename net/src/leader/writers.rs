//! Finds the writers that cannot publish, so that followers do not take their silence for a quiet market.

use std::collections::HashMap;
use std::time::Instant;

use deltabus_journal::{Partition, PartitionName, WriterWatch};
use deltabus_support::worker::lock;

use crate::context::NodeContext;

#[derive(Debug, Default)]
pub(super) struct Writers {
    watches: HashMap<PartitionName, WriterWatch>,
    looked_at: Option<Instant>,
}

impl Writers {
    /// Looks at the writers of these partitions, if that is due. One that cannot be looked at is not vouched for.
    pub(super) fn look(&mut self, context: &NodeContext, partitions: &[Partition]) {
        if self.looked_at.is_some_and(|at| at.elapsed() < WriterWatch::INTERVAL) {
            return;
        }
        self.looked_at = Some(Instant::now());
        let mut earlier = std::mem::take(&mut self.watches);
        let mut out_of_action = Vec::new();
        for partition in partitions {
            let name = partition.name();
            let mut watch = earlier.remove(&name).unwrap_or_else(|| WriterWatch::new(partition));
            if watch.is_out_of_action().unwrap_or(true) {
                out_of_action.push(name.to_string());
            }
            self.watches.insert(name, watch);
        }
        *lock(&context.out_of_action) = out_of_action;
    }
}
