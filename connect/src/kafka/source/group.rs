//! Telling a consumer group how far a source has got. That is for those who watch lag, and nothing relies
//! on it, so failures are ignored.
//!
//! It has a thread and a consumer of its own: one that has sent offsets cannot be closed until the brokers
//! answer, and a source must be able to stop without them.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use deltabus::cores;
use deltabus_sql::Result;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{CommitMode, Consumer};

use crate::kafka::access::ClientSettings;
use crate::kafka::deadline::GRACE;

pub(super) struct Group {
    offsets: Sender<TopicPartitionList>,
    /// A channel that is disconnected when the thread has ended.
    ended: Receiver<()>,
}

impl Group {
    pub(super) fn start(access: &ClientSettings, name: &str) -> Result<Self> {
        // With no coordinator, a commit waits for as long as a session would last.
        let consumer = access.consumer(&[("group.id", name), ("session.timeout.ms", "2000")])?;
        let (offsets, queue) = mpsc::channel();
        let (alive, ended) = mpsc::channel();
        cores::spawn_worker("deltabus-group", &[], move |_| {
            while let Ok(first) = queue.recv() {
                let _ =
                    consumer.commit(&queue.try_iter().last().unwrap_or(first), CommitMode::Sync);
                while consumer.poll(Duration::from_millis(1)).is_some() {}
            }
            drop((consumer, alive));
        })?
        .detach();
        Ok(Self { offsets, ended })
    }

    pub(super) fn commit(&self, offsets: TopicPartitionList) {
        let _ = self.offsets.send(offsets);
    }

    /// Gives the last offsets a moment to get there.
    pub(super) fn close(self) {
        drop(self.offsets);
        let _ = self.ended.recv_timeout(GRACE);
    }
}
