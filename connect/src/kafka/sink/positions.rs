//! The compacted topic in which sinks keep their positions, each under its `transactional.id`.
//!
//! It also has how many partitions a table's topic had when it was first sent to. Keys stay spread over those,
//! since a tombstone in another partition than its row would delete nothing. And it has how far each table has been
//! sent to each topic by any sink, which outlasts that sink.

use std::time::Duration;

use deltabus::{Position, Timestamp};
use deltabus_sql::Result;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::sender::Sender;
use crate::error::{error, fail, transient};
use crate::kafka::access::ClientSettings;
use crate::kafka::admin;
use crate::kafka::cluster::{Cluster, TopicMetadata};
use crate::kafka::deadline::Deadline;
use crate::kafka::topic::{CLEANUP, Topic};
use crate::options::Options;

const USUAL_TOPIC: &str = "deltabus-positions";
/// The only one that is used.
const PARTITION: i32 = 0;
const REPLICAS: usize = 3;
/// The newest segment is never compacted, and each start reads all of it.
const SEGMENT_BYTES: usize = 4 << 20;
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Positions {
    topic: String,
}

fn parse(list: &str) -> Option<Vec<Position>> {
    list.split(", ").filter(|text| !text.is_empty()).map(|text| text.parse().ok()).collect()
}

/// What the topic has for one sink.
pub(super) struct Stored {
    pub(super) positions: Vec<Position>,
    /// Those of the last sink that has sent the same table to the same topic.
    pub(super) predecessor: Vec<Position>,
    /// How many partitions the keys of the sink's topic are spread over, and that topic's id.
    spread: Option<(usize, String)>,
}

/// No `transactional.id` ends in this way.
fn spread_key(topic: &str) -> String {
    format!("{topic} partitions")
}

/// The key for a table, by its time of creation, in a topic with this id.
pub(super) fn table_key(topic: &str, id: Option<&str>, created: Timestamp) -> String {
    format!("{topic} {} table {}", id.unwrap_or_default(), created.as_nanos())
}

impl Positions {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        let name = options.take("positions.topic").unwrap_or(USUAL_TOPIC.into());
        Ok(Self { topic: Topic::named(&name)?.name })
    }

    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    /// Creates the topic, or checks that positions do not expire from it.
    pub(super) fn prepare(&self, access: &ClientSettings, cluster: &Cluster) -> Result<()> {
        let name = &self.topic;
        if cluster.find(name)?.is_some() {
            return match admin::settings(access, cluster, name)?.remove(CLEANUP) {
                Some(policy) if policy != "compact" => Err(error!(
                    "positions would expire from topic {name}, whose {CLEANUP} is {policy}; make that compact, or name another with 'positions.topic'"
                )),
                _ => Ok(()),
            };
        }
        let settings = [(CLEANUP, "compact".into()), ("segment.bytes", SEGMENT_BYTES.to_string())];
        let topic = Topic {
            name: name.clone(),
            partitions: Some(1),
            replicas: Some(cluster.brokers(name)?.min(REPLICAS) as i32),
            settings: settings.map(|(key, value)| (key.into(), value)).into(),
        };
        admin::ensure(access, cluster, &topic).map(drop)
    }

    /// Adds a sink's positions to its transaction, or the tombstone for them.
    pub(super) fn write(
        &self,
        sender: &mut Sender,
        id: &str,
        positions: Option<&[Position]>,
    ) -> Result<()> {
        let list =
            positions.map(|all| all.iter().map(Position::to_string).collect::<Vec<_>>().join(", "));
        let record = BaseRecord::to(&self.topic).partition(PARTITION).key(id.as_bytes());
        sender.send(BaseRecord { payload: list.as_ref().map(String::as_bytes), ..record })
    }

    /// How many of its topic's partitions a table is sent to. The first sink to ask settles that.
    pub(super) fn spread(
        &self,
        sender: &mut Sender,
        stored: &Stored,
        topic: &str,
        metadata: TopicMetadata,
    ) -> Result<usize> {
        let id = metadata.id.unwrap_or_default();
        match &stored.spread {
            Some((count, own))
                if *count <= metadata.partitions && (*own == id || own.is_empty()) =>
            {
                return Ok(*count);
            }
            Some((_, own)) if *own != id && !stored.positions.is_empty() => {
                fail!(
                    "topic {topic} was deleted and created again, so it lacks the rows that were sent; drop the sink and create it again"
                );
            }
            Some((_, own)) if *own == id && !id.is_empty() => {
                return Err(transient!(
                    "a broker does not know all the partitions of topic {topic} yet"
                ));
            }
            _ => {}
        }
        let [key, value] = [spread_key(topic), format!("{} {id}", metadata.partitions)];
        sender.send(
            BaseRecord::to(&self.topic)
                .partition(PARTITION)
                .key(key.as_bytes())
                .payload(value.as_bytes()),
        )?;
        sender.commit().map(|()| metadata.partitions)
    }

    /// A sink's positions. The bus has `shown` some that Kafka had taken, so they cannot be before those.
    pub(super) fn read(
        &self,
        access: &ClientSettings,
        cluster: &Cluster,
        id: &str,
        destination: &str,
        table_key: Option<&str>,
        shown: &str,
    ) -> Result<Stored> {
        let topic = &self.topic;
        let keys = [id, &spread_key(destination), table_key.unwrap_or_default()];
        let [last, spread, predecessor] = self.last(access, cluster, keys)?;
        let predecessor = str::from_utf8(&predecessor).ok().and_then(parse).unwrap_or_default();
        let spread = str::from_utf8(&spread).ok().and_then(|text| {
            let (count, id) = text.split_once(' ')?;
            Some((count.parse().ok().filter(|count| *count > 0)?, id.into()))
        });
        let stored = str::from_utf8(&last).ok().and_then(parse);
        let stored = stored
            .ok_or_else(|| error!("topic {topic} has something else than positions for {id}"))?;
        let has = |sent: &Position| {
            stored
                .iter()
                .any(|own| own.partition() == sent.partition() && own.block() >= sent.block())
        };
        match parse(shown).unwrap_or_default().iter().find(|sent| !has(sent)) {
            Some(sent) => Err(error!(
                "topic {topic} has lost the sink's positions, which had got to {sent}; to send everything again, drop the sink and create it again"
            )),
            None => Ok(Stored { positions: stored, predecessor, spread }),
        }
    }

    /// The last value of each key, which is empty if there is none.
    fn last(
        &self,
        access: &ClientSettings,
        cluster: &Cluster,
        keys: [&str; 3],
    ) -> Result<[Vec<u8>; 3]> {
        let topic = &self.topic;
        cluster.metadata(topic)?;
        let uncommitted = Cluster::with_uncommitted(access, cluster.stop().clone())?;
        // A client that is asked for offsets first can take the partition for unknown, again and again.
        uncommitted.metadata(topic)?;
        // Another sink's open transaction hides all that follows its record, and this sink's last may.
        let end = uncommitted.offsets(topic, 1, Offset::End)?[0];
        cluster.wait_for(&format!("another sink's open transaction in topic {topic}"), || {
            Ok((cluster.offsets(topic, 1, Offset::End)?[0] >= end).then_some(()))
        })?;

        // The brokers hold a fetch that finds nothing, and only its answer says that the end is reached.
        let consumer = access.consumer(&[
            ("group.id", "deltabus"),
            ("fetch.wait.max.ms", "10"),
            ("auto.offset.reset", "earliest"),
        ])?;
        let events = consumer.context();
        let mut list = TopicPartitionList::new();
        // Asked for the beginning before it knows the leader, librdkafka would wait for half a second.
        list.add_partition_offset(topic, PARTITION, Offset::Offset(0))
            .and_then(|()| consumer.assign(&list))
            .map_err(|cause| events.transient(cause))?;
        let deadline = Deadline::new(events, cluster.stop());
        let mut last = keys.map(|_| Vec::new());
        let mut last_error = KafkaError::NoMessageReceived;
        loop {
            match consumer.poll(POLL) {
                Some(Ok(record)) if record.offset() >= end => return Ok(last),
                Some(Ok(record)) => {
                    if let Some(index) =
                        keys.iter().position(|key| record.key() == Some(key.as_bytes()))
                    {
                        last[index] = record.payload().unwrap_or_default().into();
                    }
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(last),
                Some(Err(cause)) => last_error = cause,
                None => {}
            }
            deadline.check(format_args!("reading topic {topic}: {last_error}"))?;
        }
    }
}
