//! The reading of one topic. Each has a consumer of its own, since `rdkafka` reports the end of a partition
//! without its topic.

use std::thread;
use std::time::Duration;

use deltabus_sql::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Source;
use super::offsets::Offsets;
use crate::kafka::cluster::Cluster;
use crate::kafka::events::ClientEvents;
use crate::runtime::TaskContext;

pub(super) struct Subscription {
    consumer: BaseConsumer<ClientEvents>,
    offsets: Offsets,
    /// How many partitions the consumer has been given.
    assigned: usize,
    /// Where each partition ended at the start, until that is reached.
    initial_ends: Vec<i64>,
}

impl Subscription {
    /// The calling thread is unparked when there is something to [`take`](Self::take).
    pub(super) fn start(
        source: &Source,
        topic: &str,
        task: &TaskContext,
        cluster: &Cluster,
    ) -> Result<Self> {
        let offsets = Offsets::resume(topic, task, cluster)?;
        let initial_ends = offsets.check_range(cluster)?;
        // librdkafka wants a group's name even from a consumer that never uses it.
        let group = source.group.as_deref().unwrap_or("deltabus");
        let mut consumer = source.access.consumer(&[("group.id", group)])?;
        let reader = thread::current();
        consumer.set_nonempty_callback(move || reader.unpark());
        let mut subscription = Self { consumer, offsets, assigned: 0, initial_ends };
        subscription.assign().map(|()| subscription)
    }

    pub(super) fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    fn transient(&self, cause: &KafkaError) -> deltabus_sql::Error {
        self.consumer
            .context()
            .transient(format!("reading topic {}: {cause}", self.offsets.topic()))
    }

    fn assign(&mut self) -> Result<()> {
        let count = self.offsets.next().len();
        let mut list = TopicPartitionList::new();
        if self.assigned < count {
            self.offsets.list(self.assigned, &mut list);
            self.consumer.incremental_assign(&list).map_err(|cause| self.transient(&cause))?;
            self.assigned = count;
        }
        Ok(())
    }

    /// Looks for new partitions. It is also what notices that the brokers or the topic are gone.
    pub(super) fn refresh_metadata(&mut self, cluster: &Cluster) -> Result<()> {
        self.offsets.follow(cluster.metadata(self.offsets.topic())?)?;
        self.assign()
    }

    /// Shows the next record to `handle`, with the number of partitions, and is past it if that succeeds. It
    /// gives false if nothing has come.
    pub(super) fn take(
        &mut self,
        cluster: &Cluster,
        handle: impl FnOnce(&BorrowedMessage<'_>, usize) -> Result<()>,
    ) -> Result<bool> {
        let lines = self.consumer.context().log_lines();
        let cause = match self.consumer.poll(Duration::ZERO) {
            None => return Ok(self.consumer.context().log_lines() != lines),
            Some(Err(cause)) => cause,
            Some(Ok(record)) => {
                // librdkafka reads on in a topic that has replaced its own, and logs that first.
                let topic = self.offsets.topic();
                self.offsets.check_id(self.consumer.context().observed().topic_ids.get(topic))?;
                handle(&record, self.assigned)?;
                self.offsets.advance(record.partition() as usize, record.offset() + 1);
                return Ok(true);
            }
        };
        match (&cause, cause.rdkafka_error_code()) {
            (&KafkaError::PartitionEOF(partition), _) => self.reach_end(partition)?,
            // It connects again by itself, and a group's coordinator is not needed for reading.
            (
                _,
                Some(
                    Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::Resolve
                    | Code::GroupAuthorizationFailed,
                ),
            ) => {}
            (_, code) => {
                self.refresh_metadata(cluster)?;
                self.offsets.check_range(cluster)?;
                // The offset is in range again, so other records have taken the place of some that were read.
                let is_cut = matches!(code, Some(Code::AutoOffsetReset | Code::LogTruncation));
                return Err(if is_cut { self.offsets.cut_short() } else { self.transient(&cause) });
            }
        }
        Ok(true)
    }

    /// Markers of transactions and aborted records have offsets too, and no record shows those.
    fn reach_end(&mut self, partition: i32) -> Result<()> {
        let topic = self.offsets.topic();
        self.offsets.check_id(self.consumer.context().observed().topic_ids.get(topic))?;
        let positions = self.consumer.position().map_err(|cause| self.transient(&cause))?;
        let position = positions.find_partition(topic, partition).map(|found| found.offset());
        if let Some(Offset::Offset(next)) = position {
            self.offsets.advance(partition as usize, next);
        }
        self.initial_ends.get_mut(partition as usize).into_iter().for_each(|end| *end = 0);
        Ok(())
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.initial_ends.iter().zip(self.offsets.next()).all(|(end, next)| next >= end)
    }

    pub(super) fn store(&mut self, task: &mut TaskContext) {
        self.offsets.store(|key, value| task.set_note(key, value));
    }
}
