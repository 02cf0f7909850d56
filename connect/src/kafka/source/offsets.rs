//! How far a topic has been read, and whether it can be read on from there.

use deltabus_sql::{Error, Result};
use rdkafka::{Offset, TopicPartitionList};

use crate::error::{error, fail};
use crate::kafka::cluster::{Cluster, TopicMetadata};
use crate::runtime::TaskContext;

const ADVICE: &str = "drop the source and create it again";

pub(super) struct Offsets {
    topic: String,
    id: Option<String>,
    /// Each partition's next offset, and those that the notes have.
    next: Vec<i64>,
    stored: Vec<i64>,
}

/// A topic's name has no space in it.
fn offset_note(topic: &str, partition: usize) -> String {
    format!("offset {topic} {partition}")
}

fn id_note(topic: &str) -> String {
    format!("id {topic}")
}

impl Offsets {
    pub(super) fn new(topic: &str, id: Option<String>, next: Vec<i64>) -> Self {
        Self { topic: topic.into(), id, next, stored: Vec::new() }
    }

    /// Reads the offsets from the notes. A topic that has none starts with its oldest records.
    pub(super) fn resume(topic: &str, task: &TaskContext, cluster: &Cluster) -> Result<Self> {
        let noted = (0..).map_while(|index| task.note(&offset_note(topic, index))?.parse().ok());
        let stored = noted.collect::<Vec<_>>();
        let metadata = cluster.metadata(topic)?;
        if stored.is_empty() {
            let starts = cluster.offsets(topic, metadata.partitions, Offset::Beginning)?;
            return Ok(Self::new(topic, metadata.id, starts));
        }
        let id = task.note(&id_note(topic)).map(String::from);
        let mut offsets = Self { topic: topic.into(), id, next: stored.clone(), stored };
        offsets.follow(metadata).map(|()| offsets)
    }

    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    pub(super) fn next(&self) -> &[i64] {
        &self.next
    }

    /// Whether any differs from what the notes have.
    pub(super) fn has_moved(&self) -> bool {
        self.next != self.stored
    }

    pub(super) fn advance(&mut self, partition: usize, next: i64) {
        self.next[partition] = self.next[partition].max(next);
    }

    fn replaced(&self, sign: &str) -> Error {
        error!(
            "topic {} was deleted and created again, or is another cluster's: {sign}; {ADVICE}",
            self.topic
        )
    }

    pub(super) fn cut_short(&self) -> Error {
        error!("topic {} has lost records that were read from it; {ADVICE}", self.topic)
    }

    pub(super) fn check_id(&self, id: Option<&String>) -> Result<()> {
        match (&self.id, id) {
            (Some(old), Some(new)) if old != new => {
                Err(self.replaced(&format!("its id was {old}, and is {new}")))
            }
            _ => Ok(()),
        }
    }

    /// Takes in new partitions. They start at 0, so that it shows if they have lost records already.
    pub(super) fn follow(&mut self, TopicMetadata { partitions, id }: TopicMetadata) -> Result<()> {
        self.check_id(id.as_ref())?;
        // With the same id, it is a broker that has not heard of the new ones yet.
        if partitions < self.next.len() && self.id.as_ref().and(id.as_ref()).is_none() {
            return Err(self.replaced("it has fewer partitions than it had"));
        }
        self.next.resize(partitions.max(self.next.len()), 0);
        self.id = self.id.take().or(id);
        Ok(())
    }

    /// Fails unless each partition can be read on with no gap, and gives their ends.
    pub(super) fn check_range(&self, cluster: &Cluster) -> Result<Vec<i64>> {
        let topic = &self.topic;
        let count = self.next.len();
        let starts = cluster.offsets(topic, count, Offset::Beginning)?;
        let ends = cluster.offsets(topic, count, Offset::End)?;
        for (index, &next) in self.next.iter().enumerate() {
            let start = starts[index];
            let end = ends[index];
            if next < start {
                fail!(
                    "Kafka has deleted the offsets {next} to {} of topic {topic}, partition {index}, before they were read; to go on without them, {ADVICE}",
                    start - 1
                );
            } else if next > end {
                fail!(
                    "topic {topic} was created again or has lost records: partition {index} was read up to offset {next}, and ends at {end}; {ADVICE}"
                );
            }
        }
        Ok(ends)
    }

    /// Gives `set_note` what has changed.
    pub(super) fn store(&mut self, mut set_note: impl FnMut(&str, &str)) {
        if let Some(id) = &self.id {
            set_note(&id_note(&self.topic), id);
        }
        for (index, next) in self.next.iter().enumerate() {
            if self.stored.get(index) != Some(next) {
                set_note(&offset_note(&self.topic, index), &next.to_string());
            }
        }
        self.stored.clone_from(&self.next);
    }

    /// Adds them to `list`, from the partition `first` on.
    pub(super) fn list(&self, first: usize, list: &mut TopicPartitionList) {
        for (index, &next) in self.next.iter().enumerate().skip(first) {
            list.add_partition_offset(&self.topic, index as i32, Offset::Offset(next))
                .expect("no offset is negative");
        }
    }

    /// For people: `topic:partition:offset` for each partition.
    pub(super) fn descriptions(&self) -> impl Iterator<Item = String> {
        self.next.iter().enumerate().map(|(index, next)| format!("{}:{index}:{next}", self.topic))
    }
}
