//! Questions to the brokers. They have a client of their own, since an answer would wait behind a fetch.

use std::thread;
use std::time::Duration;

use deltabus_sql::{Error, Result, Stop};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::access::Access;
use super::news::News;
use super::patience::Patience;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Cluster {
    client: BaseConsumer<News>,
    stop: Stop,
}

/// A topic as it is now.
pub(super) struct Layout {
    pub(super) partitions: usize,
    /// Brokers before version 2.8 give none.
    pub(super) id: Option<String>,
}

impl Cluster {
    /// For it, a partition ends where its first open transaction starts.
    pub(super) fn new(access: &Access, stop: Stop) -> Result<Self> {
        Ok(Self { client: access.consumer(&[])?, stop })
    }

    /// For it, a partition ends after its last record, committed or not.
    pub(super) fn with_uncommitted(access: &Access, stop: Stop) -> Result<Self> {
        Ok(Self { client: access.consumer(&[("isolation.level", "read_uncommitted")])?, stop })
    }

    pub(super) fn news(&self) -> &News {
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
        let patience = Patience::new(self.news(), &self.stop);
        loop {
            match done()? {
                Some(answer) => return Ok(answer),
                None => patience.check(what).map(|()| thread::sleep(RETRY_PAUSE))?,
            }
        }
    }

    fn ask<T>(&self, topic: &str, question: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        self.hear();
        let patience = Patience::new(self.news(), &self.stop);
        loop {
            let answer = question(patience.slice());
            self.hear();
            match answer {
                Ok(answer) => return Ok(answer),
                Err(cause)
                    if cause.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) =>
                {
                    return Err(self.news().trouble(format!("it denies access to topic {topic}")));
                }
                Err(cause) => patience.check(format_args!("topic {topic}: {cause}"))?,
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    fn hear(&self) {
        loop {
            let lines = self.news().lines();
            if self.client.poll(Duration::ZERO).is_none() && self.news().lines() == lines {
                return;
            }
        }
    }

    pub(super) fn brokers(&self, topic: &str) -> Result<usize> {
        self.ask(topic, |time| Ok(self.client.fetch_metadata(Some(topic), time)?.brokers().len()))
    }

    /// It gives none if there is no such topic.
    pub(super) fn find(&self, topic: &str) -> Result<Option<Layout>> {
        let partitions = self.ask(topic, |time| {
            let metadata = self.client.fetch_metadata(Some(topic), time)?;
            let Some(found) = metadata.topics().first() else { return Ok(None) };
            match found.error().map(Code::from) {
                None => Ok(Some(found.partitions().len())),
                Some(Code::UnknownTopicOrPartition) => Ok(None),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        })?;
        let id = self.news().heard().topic_ids.get(topic).cloned();
        Ok(partitions.map(|partitions| Layout { partitions, id }))
    }

    /// A missing topic is transient, since brokers learn of a new one at different times.
    pub(super) fn layout(&self, topic: &str) -> Result<Layout> {
        self.find(topic)?.ok_or_else(|| self.missing(topic))
    }

    pub(super) fn missing(&self, topic: &str) -> Error {
        self.news().trouble(format!("there is no topic {topic}"))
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
