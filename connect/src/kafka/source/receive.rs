//! A source at work: records into blocks, each with the offsets after its records.

use std::thread;
use std::time::{Duration, Instant};

use deltabus_sql::{POSITION_NOTE, Result};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, TopicPartitionList};

use super::Source;
use super::change::Surroundings;
use super::group::Group;
use super::subscription::Subscription;
use crate::error::error;
use crate::kafka::cluster::Cluster;
use crate::runtime::SourceWriter;

/// A block has what has come from one topic, up to about this much.
const BLOCK_RECORDS: usize = 4_096;
const BLOCK_BYTES: usize = 4 << 20;
const METADATA_INTERVAL: Duration = Duration::from_secs(2);

/// A block, and the offsets in it.
type CommittedOffsets = (u64, TopicPartitionList);

struct Receiver<'a> {
    source: Source,
    writer: &'a mut SourceWriter,
    cluster: Cluster,
    subscriptions: Vec<Subscription>,
    group: Option<Group>,
    /// What the group is to be told once it is safe.
    uncommitted: Option<CommittedOffsets>,
}

impl Source {
    pub(crate) fn receive(self, writer: &mut SourceWriter) -> Result<()> {
        let cluster = Cluster::new(&self.access, writer.stop())?;
        let topics = self.topics.iter();
        let subscriptions =
            topics.map(|topic| Subscription::start(&self, &topic.name, writer, &cluster));
        let subscriptions = subscriptions.collect::<Result<_>>()?;
        let group = self.group.as_ref().map(|name| Group::start(&self.access, name)).transpose()?;
        Receiver { source: self, writer, cluster, subscriptions, group, uncommitted: None }.run()
    }

    fn handle(
        &mut self,
        record: &BorrowedMessage<'_>,
        surroundings: Surroundings,
        writer: &mut SourceWriter,
    ) -> Handled {
        let repeats = self.repeats.as_mut();
        let mut sighting =
            repeats.and_then(|repeats| repeats.look_at(record, surroundings.partitions, writer));
        let decoded = match sighting.as_mut().and_then(|sighting| sighting.fault.take()) {
            Some(fault) => Err(fault),
            None => self.decoder.decode(record, surroundings, writer),
        };
        // A record that stops the source comes again.
        if let Some(sighting) = sighting.filter(|_| decoded.is_ok() || self.sets_aside) {
            sighting.store(writer);
        }
        let cause = match decoded {
            Ok(change) => return change.apply(writer).map(Ok),
            Err(cause) => cause,
        };
        let topic = record.topic();
        let partition = record.partition();
        let offset = record.offset();
        if self.sets_aside {
            let location = format!("{topic}:{partition}:{offset}");
            return writer.set_aside(&location, record.key(), record.payload(), &cause).map(Ok);
        }
        Ok(Err(error!(
            "the record at offset {offset} of topic {topic}, partition {partition}: {cause}; 'bad.records' = 'set_aside' would keep it apart and go on"
        )))
    }
}

/// The inner error is the record's fault, and leaves the open block as it was.
type Handled = Result<Result<()>>;

impl Receiver<'_> {
    fn run(mut self) -> Result<()> {
        self.commit_offsets()?;
        let mut refreshed_at = Instant::now();
        let mut is_caught_up = false;
        while !self.writer.is_stopping() {
            let mut has_records = false;
            for index in 0..self.subscriptions.len() {
                has_records |= self.take_block(index)?;
            }
            if !is_caught_up && self.subscriptions.iter().all(Subscription::has_caught_up) {
                is_caught_up = true;
                self.check_compaction()?;
                self.commit_offsets()?;
                self.writer.set_caught_up()?;
            }
            match METADATA_INTERVAL.checked_sub(refreshed_at.elapsed()) {
                Some(_) if has_records => {}
                Some(left) => thread::park_timeout(left),
                None => {
                    self.subscriptions
                        .iter_mut()
                        .try_for_each(|topic| topic.refresh_metadata(&self.cluster))?;
                    self.check_compaction()?;
                    self.commit_to_group()?;
                    let mark = self.commit_offsets()?;
                    self.uncommitted.get_or_insert(mark);
                    refreshed_at = Instant::now();
                }
            }
        }
        self.uncommitted = Some(self.commit_offsets()?);
        if self.group.is_some() {
            self.writer.wait_durable()?;
            self.commit_to_group()?;
        }
        self.group.into_iter().for_each(Group::close);
        Ok(())
    }

    fn check_compaction(&mut self) -> Result<()> {
        let Self { source, writer, cluster, subscriptions, .. } = self;
        subscriptions
            .iter_mut()
            .try_for_each(|topic| topic.check_compaction(source, cluster, writer))
    }

    /// Writes what has come from one topic as a block, and tells whether anything had come.
    fn take_block(&mut self, index: usize) -> Result<bool> {
        let Self { source, writer, cluster, subscriptions, .. } = self;
        let subscription = &mut subscriptions[index];
        let mut taken = 0;
        let mut bytes = 0;
        while taken < BLOCK_RECORDS && bytes < BLOCK_BYTES {
            let mut is_bad = false;
            let outcome = subscription.take(cluster, |record, surroundings| {
                bytes += record.key_len() + record.payload_len();
                source.handle(record, surroundings, writer)?.inspect_err(|_| is_bad = true)
            });
            match outcome {
                Ok(true) => taken += 1,
                Ok(false) => break,
                // The source stops right before the bad record, wherever its block began.
                Err(cause) if is_bad => return self.commit_offsets().and(Err(cause)),
                Err(cause) => return Err(cause),
            }
        }
        if taken > 0 {
            subscription.store(writer);
            writer.commit()?;
        }
        Ok(taken > 0)
    }

    /// Commits, with the position that `SHOW` has. That is too long to be in every block.
    fn commit_offsets(&mut self) -> Result<CommittedOffsets> {
        self.subscriptions.iter_mut().for_each(|topic| topic.store(self.writer));
        let offsets = || self.subscriptions.iter().map(Subscription::offsets);
        let descriptions: Vec<_> = offsets().flat_map(|offsets| offsets.descriptions()).collect();
        self.writer.set_note(POSITION_NOTE, &descriptions.join(", "));
        let mut list = TopicPartitionList::new();
        offsets().for_each(|offsets| offsets.list(0, &mut list));
        Ok((self.writer.commit()?, list))
    }

    fn commit_to_group(&mut self) -> Result<()> {
        let Some(group) = &self.group else { return Ok(()) };
        let safe = self.writer.safe_block()?;
        if let Some((_, offsets)) = self.uncommitted.take_if(|(block, _)| *block <= safe) {
            group.commit(offsets);
        }
        Ok(())
    }
}
