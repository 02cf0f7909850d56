//! A leader's own side of the account: its positions in, and what is replicated out to its files.

use std::time::Duration;

use deltabus_journal::FenceLock;

use super::Hub;
use crate::membership::Duty;
use crate::protocol::Positions;
use crate::{Acknowledge, Error, FollowerStatus, NodeStatus, Result};

/// While it lasts, the bus counts as led.
#[derive(Debug)]
pub(crate) struct Term {
    pub(crate) number: u64,
    name: String,
    stored: Positions,
    status: Option<NodeStatus>,
    /// Whether a follower may hold a block that only this node's own disk keeps from being replicated.
    awaits_disk: bool,
    failure: Option<String>,
    _duty: Option<FenceLock>,
}

impl Term {
    /// The term has been stored.
    pub(crate) fn begin(hub: &Hub, number: u64) -> Result<Self> {
        let name = hub.identity()?.member.name;
        let mut term = Self {
            number,
            name,
            stored: Positions::new(),
            status: None,
            awaits_disk: false,
            failure: None,
            _duty: None,
        };
        term.try_survey(hub)?;
        term._duty = Some(
            Duty::Leader
                .try_take(&hub.directory)?
                .ok_or(Error::Invalid("the bus has another leader".into()))?,
        );
        Ok(term)
    }

    /// How long the next survey can wait, if no follower has news.
    pub(crate) fn rest(&self) -> Duration {
        Duration::from_millis(if self.awaits_disk { 1 } else { 20 })
    }

    pub(crate) fn survey(&mut self, hub: &Hub) {
        let failure = self.try_survey(hub).err().map(|error| error.to_string());
        if let Some(failure) = failure.as_ref().filter(|_| failure != self.failure) {
            hub.options.tell(format!("warning: the replicated position stands still: {failure}"));
        }
        self.failure = failure;
    }

    fn try_survey(&mut self, hub: &Hub) -> Result<()> {
        let (partitions, mut published, mut held) =
            (hub.directory.partitions()?, Positions::new(), Positions::new());
        for partition in &partitions {
            let durable = partition.positions().durable()?;
            let last = partition.positions().published()?;
            held.insert(
                partition.name().to_string(),
                if hub.options.acknowledge == Acknowledge::Ring { last } else { durable },
            );
            published.insert(partition.name().to_string(), last);
        }
        let is_ahead_of_disk = held != published;
        let account = hub.with_quorum(self.number, |quorum, now| {
            quorum.observe(now, published, held.clone());
            let follower = |(name, is_connected, lag): (&str, _, _)| FollowerStatus {
                name: name.into(),
                is_connected,
                lag,
            };
            let ((available, needed), followers) =
                (quorum.strength(now), quorum.lags().map(follower).collect());
            let status = NodeStatus {
                name: self.name.clone(),
                in_sync: quorum.in_sync(),
                available,
                needed,
                followers,
                ..NodeStatus::default()
            };
            (quorum.replicated().clone(), status)
        });
        let Some((replicated, status)) = account else { return Ok(()) };
        self.awaits_disk = is_ahead_of_disk && replicated == held;
        for partition in &partitions {
            let name = partition.name().to_string();
            if let Some(&block) =
                replicated.get(&name).filter(|&block| Some(block) != self.stored.get(&name))
            {
                partition.positions().store_replicated(block)?;
                self.stored.insert(name, block);
            }
        }
        status.publish(&hub.directory, &mut self.status);
        Ok(())
    }
}
