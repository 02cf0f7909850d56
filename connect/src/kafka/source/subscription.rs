//! The reading of one topic. Each has a consumer of its own, since `rdkafka` reports the end of a partition
//! without its topic.

use std::thread;
use std::time::Duration;

use deltabus::Timestamp;
use deltabus_sql::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::Source;
use super::change::Surroundings;
use super::compaction::{Compaction, Policy, Sweep};
use super::offsets::Offsets;
use crate::kafka::cluster::Cluster;
use crate::kafka::events::ClientEvents;
use crate::runtime::{SourceWriter, TaskContext};

pub(super) struct Subscription {
    consumer: BaseConsumer<ClientEvents>,
    offsets: Offsets,
    /// How many partitions the consumer has been given.
    assigned: usize,
    /// Where each partition ended at the start, until that is reached.
    initial_ends: Vec<i64>,
    /// Only a table with a key has it.
    compaction: Option<Compaction>,
}

impl Subscription {
    /// The calling thread is unparked when there is something to [`take`](Self::take).
    pub(super) fn start(
        source: &Source,
        topic: &str,
        writer: &SourceWriter,
        cluster: &Cluster,
    ) -> Result<Self> {
        let offsets = Offsets::resume(topic, writer, cluster)?;
        let now = Timestamp::now();
        let initial_ends = offsets.check_range(cluster)?;
        let policy =
            source.has_key().then(|| Policy::of(&source.access, cluster, topic)).transpose()?;
        let compaction = policy.map(|policy| {
            Compaction::resume(policy, writer, (initial_ends.clone(), now), writer.row_count() == 0)
        });
        // librdkafka wants a group's name even from a consumer that never uses it.
        let group = source.group.as_deref().unwrap_or("deltabus");
        let mut consumer = source.access.consumer(&[("group.id", group)])?;
        let reader = thread::current();
        consumer.set_nonempty_callback(move || reader.unpark());
        let mut subscription = Self { consumer, offsets, assigned: 0, initial_ends, compaction };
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

    /// Deletes the rows whose tombstones have expired unread, if there may be any.
    pub(super) fn check_compaction(
        &mut self,
        source: &mut Source,
        cluster: &Cluster,
        writer: &mut SourceWriter,
    ) -> Result<()> {
        let Some(compaction) = &mut self.compaction else { return Ok(()) };
        let Source { access, decoder, .. } = source;
        let mut sweep = Sweep { access, cluster, decoder, name: self.offsets.topic() };
        compaction.check(&mut sweep, self.offsets.next(), writer)
    }

    /// Shows the next record to `handle`, and is past it if that succeeds. It
    /// gives false if nothing has come.
    pub(super) fn take(
        &mut self,
        cluster: &Cluster,
        handle: impl FnOnce(&BorrowedMessage<'_>, Surroundings) -> Result<()>,
    ) -> Result<bool> {
        let lines = self.consumer.context().log_lines();
        let cause = match self.consumer.poll(Duration::ZERO) {
            None => return Ok(self.consumer.context().log_lines() != lines),
            Some(Err(cause)) => cause,
            Some(Ok(record)) => {
                // librdkafka reads on in a topic that has replaced its own, and logs that first.
                let topic = self.offsets.topic();
                self.offsets.check_id(self.consumer.context().observed().topic_ids.get(topic))?;
                let partition = record.partition() as usize;
                let may_follow_hidden_change = self.compaction.as_mut().is_some_and(|compaction| {
                    if record.offset() > self.offsets.next()[partition] {
                        compaction.skip();
                    }
                    compaction.may_have_hidden_changes()
                });
                handle(
                    &record,
                    Surroundings { partitions: self.assigned, may_follow_hidden_change },
                )?;
                self.offsets.advance(partition, record.offset() + 1);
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
        let read = self.offsets.next()[partition as usize];
        if let Some(Offset::Offset(next)) = position {
            self.offsets.advance(partition as usize, next);
        }
        if let Some(compaction) = &mut self.compaction {
            compaction.reach_end(partition as usize, read);
        }
        self.initial_ends.get_mut(partition as usize).into_iter().for_each(|end| *end = 0);
        Ok(())
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.initial_ends.iter().zip(self.offsets.next()).all(|(end, next)| next >= end)
    }

    pub(super) fn store(&mut self, task: &mut TaskContext) {
        // An idle source writes no blocks.
        if let Some(compaction) = self.compaction.as_ref().filter(|_| self.offsets.has_moved()) {
            compaction.store(task);
        }
        self.offsets.store(|key, value| task.set_note(key, value));
    }
}
