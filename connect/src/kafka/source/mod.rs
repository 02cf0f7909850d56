//! Topics into a table or a stream.

mod change;
mod wrapper;
mod placeholder;
mod times;
mod rows;
mod external;
mod debezium;
mod decoder;
mod repeats;
mod compaction;
mod offsets;
mod group;
mod settings;
mod subscription;
mod receive;

use deltabus::{Field, Stop, Timestamp};
use deltabus_sql::{Creation, Error, Result};
use rdkafka::Offset;

use self::compaction::Policy;
use self::decoder::Decoder;
use self::offsets::Offsets;
use self::repeats::Repeats;
use super::access::ClientSettings;
use super::admin;
use super::cluster::{Cluster, TopicMetadata};
use super::topic::Topic;
use crate::error::{error, fail};

pub(super) struct Source {
    access: ClientSettings,
    topics: Vec<Topic>,
    /// The group that is told how far the source has got.
    group: Option<String>,
    starts_at_end: bool,
    sets_aside: bool,
    /// Whether a topic must have an id.
    needs_ids: bool,
    /// The columns of the source's relation.
    fields: Vec<Field>,
    is_stream: bool,
    decoder: Decoder,
    /// There if an event that came twice would be taken twice.
    repeats: Option<Repeats>,
}

fn missing(topic: &Topic) -> Error {
    error!("Kafka has no topic {}; create it first, or name another", topic.name)
}

impl Source {
    /// Refuses a topic that the relation could come to differ from, with nothing to show that.
    fn check_topic(&self, cluster: &Cluster, topic: &str, metadata: &TopicMetadata) -> Result<()> {
        if self.needs_ids && metadata.id.is_none() {
            fail!(
                "the brokers give topic {topic} no id, as those before Kafka 2.8 do, so it would not show if that were created again; \
                 'topic.ids' = 'optional' accepts this"
            );
        }
        let needs_every_record =
            matches!(self.decoder, Decoder::Debezium(_)) && !self.is_stream && !self.has_key();
        if needs_every_record && Policy::of(&self.access, cluster, topic)?.compacts == Some(true) {
            fail!(
                "topic {topic} is compacted, which only a table with a key can follow; declare its PRIMARY KEY"
            );
        }
        Ok(())
    }

    fn has_key(&self) -> bool {
        !self.is_stream && self.fields.iter().any(Field::is_key)
    }

    pub(super) fn create(self) -> Result<Creation> {
        let cluster = Cluster::new(&self.access, Stop::default())?;
        let mut creation = Creation::default();
        for topic in &self.topics {
            if topic.is_described() {
                admin::ensure(&self.access, &cluster, topic)?;
            }
            let metadata = cluster.find(&topic.name)?.ok_or_else(|| missing(topic))?;
            self.check_topic(&cluster, &topic.name, &metadata)?;
            // Its start is left open: retention may move that before the source first runs.
            if self.starts_at_end {
                let ends = cluster.offsets(&topic.name, metadata.partitions, Offset::End)?;
                Offsets::new(&topic.name, metadata.id, ends).store(|key, value| {
                    creation.notes.insert(key.into(), value.into());
                });
            }
        }
        creation.fields = self.fields;
        creation.is_stream = self.is_stream;
        creation.sets_aside = self.sets_aside;
        Ok(creation)
    }

    pub(super) fn rows_since(&self, time: Option<Timestamp>) -> Result<String> {
        let cluster = Cluster::new(&self.access, Stop::default())?;
        let starts = |Topic { name, .. }: &Topic| {
            let partitions = cluster.metadata(name)?.partitions;
            // The ends come first, so that a record which arrives in between is after them.
            let mut starts = cluster.offsets(name, partitions, Offset::End)?;
            if let Some(time) = time {
                let time_ms = time.as_nanos().saturating_add(999_999).div_euclid(1_000_000);
                let found = cluster.offsets_since(name, partitions, time_ms)?;
                starts =
                    found.iter().zip(starts).map(|(found, end)| found.unwrap_or(end)).collect();
            }
            Ok((name.clone(), starts))
        };
        Ok(external::rows_from(&self.topics.iter().map(starts).collect::<Result<Vec<_>>>()?))
    }
}
