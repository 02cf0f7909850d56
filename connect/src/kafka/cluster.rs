//! Questions to the brokers. They have a client of their own, since an answer would wait behind a fetch.

use std::thread;
use std::time::Duration;

use deltabus::Stop;
use deltabus_sql::{Error, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::access::ClientSettings;
use super::deadline::Deadline;
use super::events::ClientEvents;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Cluster {
    client: BaseConsumer<ClientEvents>,
    stop: Stop,
}

/// A topic as it is now.
pub(super) struct TopicMetadata {
    pub(super) partitions: usize,
    /// Brokers before version 2.8 give none.
    pub(super) id: Option<String>,
}

impl Cluster {
    /// A client for which a partition ends where its first open transaction starts.
    pub(super) fn new(access: &ClientSettings, stop: Stop) -> Result<Self> {
        Ok(Self { client: access.consumer(&[])?, stop })
    }

    /// A client for which a partition ends after its last record, committed or not.
    pub(super) fn with_uncommitted(access: &ClientSettings, stop: Stop) -> Result<Self> {
        Ok(Self { client: access.consumer(&[("isolation.level", "read_uncommitted")])?, stop })
    }

    pub(super) fn events(&self) -> &ClientEvents {
        self.client.context()
    }

    pub(super) fn stop(&self) -> &Stop {
        &self.stop
    }

    /// Asks until `done` gives something. `what` is what it waits for.
    pub(super) fn wait_for<T>(
        &self,
        what: &str,
        mut done: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = Deadline::new(self.events(), &self.stop);
        loop {
            match done()? {
                Some(answer) => return Ok(answer),
                None => deadline.check(what).map(|()| thread::sleep(RETRY_PAUSE))?,
            }
        }
    }

    fn ask<T>(&self, topic: &str, question: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        self.poll_events();
        let deadline = Deadline::new(self.events(), &self.stop);
        loop {
            let answer = question(deadline.slice());
            self.poll_events();
            match answer {
                Ok(answer) => return Ok(answer),
                Err(cause)
                    if cause.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) =>
                {
                    return Err(self
                        .events()
                        .transient(format!("it denies access to topic {topic}")));
                }
                Err(cause) => deadline.check(format_args!("topic {topic}: {cause}"))?,
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    fn poll_events(&self) {
        loop {
            let lines = self.events().log_lines();
            if self.client.poll(Duration::ZERO).is_none() && self.events().log_lines() == lines {
                return;
            }
        }
    }

    pub(super) fn brokers(&self, topic: &str) -> Result<usize> {
        self.ask(topic, |time| Ok(self.client.fetch_metadata(Some(topic), time)?.brokers().len()))
    }

    /// Fetches a topic's metadata, or gives `None` if there is no such topic.
    pub(super) fn find(&self, topic: &str) -> Result<Option<TopicMetadata>> {
        let partitions = self.ask(topic, |time| {
            let metadata = self.client.fetch_metadata(Some(topic), time)?;
            let Some(found) = metadata.topics().first() else { return Ok(None) };
            match found.error().map(Code::from) {
                None => Ok(Some(found.partitions().len())),
                Some(Code::UnknownTopicOrPartition) => Ok(None),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        })?;
        let id = self.events().observed().topic_ids.get(topic).cloned();
        Ok(partitions.map(|partitions| TopicMetadata { partitions, id }))
    }

    /// A missing topic is transient, since brokers learn of a new one at different times.
    pub(super) fn metadata(&self, topic: &str) -> Result<TopicMetadata> {
        self.find(topic)?.ok_or_else(|| self.missing(topic))
    }

    pub(super) fn missing(&self, topic: &str) -> Error {
        self.events().transient(format!("there is no topic {topic}"))
    }

    /// Each partition's offset at its `Beginning` or its `End`.
    pub(super) fn offsets(&self, topic: &str, partitions: usize, at: Offset) -> Result<Vec<i64>> {
        self.ask(topic, |time| {
            let offsets = self.look_up(topic, partitions, at, time)?;
            let unknown = KafkaError::MetadataFetch(Code::OffsetNotAvailable);
            offsets.into_iter().collect::<Option<_>>().ok_or(unknown)
        })
    }

    /// Each partition's first offset whose record has this time or a later one, if it has such a record.
    pub(super) fn offsets_since(
        &self,
        topic: &str,
        partitions: usize,
        time_ms: i64,
    ) -> Result<Vec<Option<i64>>> {
        // Negative times stand for other questions.
        self.ask(topic, |time| {
            self.look_up(topic, partitions, Offset::Offset(time_ms.max(0)), time)
        })
    }

    fn look_up(
        &self,
        topic: &str,
        partitions: usize,
        at: Offset,
        time: Duration,
    ) -> KafkaResult<Vec<Option<i64>>> {
        let mut list = TopicPartitionList::new();
        (0..partitions as i32).try_for_each(|index| list.add_partition_offset(topic, index, at))?;
        let mut offsets = vec![None; partitions];
        for found in self.client.offsets_for_times(list, time)?.elements() {
            found.error()?;
            offsets[found.partition() as usize] = found.offset().to_raw().filter(|raw| *raw >= 0);
        }
        Ok(offsets)
    }
}
