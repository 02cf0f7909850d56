//! What a table must do about a compacted topic, which keeps a tombstone only for a while.
//!
//! A tombstone can have gone unread only if offsets were skipped, and the source has been behind for longer
//! than `delete.retention.ms`. Its key then has no record left at all. So a *sweep* reads the topic's keys, and
//! deletes the other rows.

use std::time::{Duration, Instant};

use deltabus::Timestamp;
use deltabus_sql::Result;
use deltabus_sql::rows::RowCounts;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};

use super::decoder::Decoder;
use crate::error::fail;
use crate::kafka::access::ClientSettings;
use crate::kafka::admin;
use crate::kafka::cluster::Cluster;
use crate::kafka::deadline::{Deadline, stopped};
use crate::kafka::topic::CLEANUP;
use crate::runtime::{SourceWriter, TaskContext};

/// The notes with [`Compaction::whole_at`] and [`Compaction::has_skipped`].
const WHOLE_AT: &str = "whole at";
const SKIPPED: &str = "skipped";
/// Kafka's default, which is assumed of a topic whose settings are not shown.
const USUAL_RETENTION_MS: i64 = 86_400_000;
const SETTINGS_INTERVAL: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// A topic's settings for compaction.
pub(super) struct Policy {
    /// Whether it is compacted, unless the brokers do not say.
    pub(super) compacts: Option<bool>,
    retention_ms: i64,
    read_at: Instant,
}

impl Policy {
    pub(super) fn of(access: &ClientSettings, cluster: &Cluster, topic: &str) -> Result<Self> {
        let settings = admin::settings(access, cluster, topic)?;
        let retention_ms = settings.get("delete.retention.ms").and_then(|text| text.parse().ok());
        Ok(Self {
            compacts: settings.get(CLEANUP).map(|policy| policy.contains("compact")),
            retention_ms: retention_ms.unwrap_or(USUAL_RETENTION_MS),
            read_at: Instant::now(),
        })
    }
}

pub(super) struct Compaction {
    policy: Policy,
    /// A time before which no tombstone was written that the table has yet to apply.
    whole_at: Timestamp,
    /// Whether offsets without a record were passed since then. Those of transactions' markers count too.
    has_skipped: bool,
    /// The partitions' ends at a time. Once they are reached, that time is `whole_at`.
    goal: (Vec<i64>, Timestamp),
    /// Whether the table is being read for the first time, and so has no rows that could be outdated.
    is_new: bool,
}

impl Compaction {
    pub(super) fn resume(
        policy: Policy,
        task: &TaskContext,
        goal: (Vec<i64>, Timestamp),
        is_new: bool,
    ) -> Self {
        let noted = task.note(WHOLE_AT).and_then(|nanos| nanos.parse().ok());
        Self {
            policy,
            whole_at: if is_new { goal.1 } else { Timestamp::from_nanos(noted.unwrap_or(0)) },
            has_skipped: task.note(SKIPPED).is_some(),
            goal,
            is_new,
        }
    }

    pub(super) fn skip(&mut self) {
        self.has_skipped = true;
    }

    /// Takes note that a partition has no record from `next` on.
    pub(super) fn reach_end(&mut self, partition: usize, next: i64) {
        self.has_skipped |= self.goal.0.get(partition).is_some_and(|end| next < *end);
    }

    /// Whether a row may lack a change, because a later record has taken that one's place.
    pub(super) fn may_have_hidden_changes(&self) -> bool {
        self.has_skipped && !self.is_new && self.policy.compacts == Some(true)
    }

    pub(super) fn store(&self, task: &mut TaskContext) {
        task.set_note(WHOLE_AT, &self.whole_at.as_nanos().to_string());
        task.set_note(SKIPPED, if self.has_skipped { "true" } else { "" });
    }

    /// Sweeps the table if that is due. The topic has been read up to the offsets `next`.
    pub(super) fn check(
        &mut self,
        topic: &mut Sweep<'_>,
        next: &[i64],
        writer: &mut SourceWriter,
    ) -> Result<()> {
        if self.has_skipped && self.policy.read_at.elapsed() >= SETTINGS_INTERVAL {
            self.policy = Policy::of(topic.access, topic.cluster, topic.name)?;
        }
        let now = Timestamp::now();
        let behind_ms = (now.as_nanos() - self.whole_at.as_nanos()) / 1_000_000;
        if self.has_skipped
            && self.policy.compacts != Some(false)
            && behind_ms >= self.policy.retention_ms
        {
            topic.run(next.len(), writer)?;
            self.whole_at = now;
            self.has_skipped = false;
            self.store(writer);
        } else if self.goal.0.iter().zip(next).all(|(end, next)| next >= end) {
            self.whole_at = self.whole_at.max(self.goal.1);
            self.has_skipped = false;
            self.is_new = false;
            self.goal = (topic.cluster.offsets(topic.name, next.len(), Offset::End)?, now);
        }
        Ok(())
    }
}

/// What a sweep of one topic needs.
pub(super) struct Sweep<'a> {
    pub(super) access: &'a ClientSettings,
    pub(super) cluster: &'a Cluster,
    pub(super) decoder: &'a mut Decoder,
    pub(super) name: &'a str,
}

impl Sweep<'_> {
    /// Each partition is read to its end as that is by then, so a record that is compacted away meanwhile has
    /// its successor read.
    fn run(&mut self, partitions: usize, writer: &mut SourceWriter) -> Result<()> {
        let topic = self.name;
        tracing::info!("looking for rows whose tombstones have expired from topic {topic}");
        let consumer =
            self.access.consumer(&[("group.id", "deltabus"), ("fetch.wait.max.ms", "10")])?;
        let events = consumer.context();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, partitions as i32 - 1);
        let assigned =
            list.set_all_offsets(Offset::Beginning).and_then(|()| consumer.assign(&list));
        assigned.map_err(|cause| events.transient(cause))?;
        let mut unread = vec![true; partitions];
        let mut seen = RowCounts::default();
        let mut kept = 0;
        let mut deadline = Deadline::new(events, self.cluster.stop());
        while unread.contains(&true) {
            match consumer.poll(POLL) {
                _ if writer.is_stopping() => return Err(stopped()),
                Some(Ok(record)) => {
                    for key in self.decoder.keys(&record) {
                        if let Some(row) = writer.get(&key).filter(|_| seen.add(&key) == 1) {
                            writer.merge(&row)?;
                            kept += 1;
                        }
                    }
                    deadline = Deadline::new(events, self.cluster.stop());
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    unread[partition as usize] = false;
                }
                Some(Err(cause)) => {
                    return Err(events.transient(format!("reading topic {topic}: {cause}")));
                }
                None => deadline.check(format_args!("reading topic {topic}"))?,
            }
        }
        let starts = self.cluster.offsets(topic, partitions, Offset::Beginning)?;
        if kept < writer.row_count() && starts.iter().any(|start| *start > 0) {
            fail!(
                "the source was behind for longer than topic {topic} keeps tombstones, and old records expire from that too, \
                 so it is not known which rows were deleted; raise its delete.retention.ms, and drop the source and create it again"
            );
        }
        writer.delete_unmerged()
    }
}
