use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::wait_until;

/// A time-out that only turns a hang into a failure.
const LONG: Duration = Duration::from_secs(120);
const BRIEF: Duration = Duration::from_secs(1);

/// What a test does to a broker, as its other users would.
#[derive(Clone, Debug)]
pub struct KafkaClient {
    address: String,
}

/// A committed record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KafkaRecord {
    /// The record's partition.
    pub partition: i32,
    /// The record's offset in its partition.
    pub offset: i64,
    /// The record's key, with what is not UTF-8 replaced.
    pub key: Option<String>,
    /// The record's value, with what is not UTF-8 replaced.
    pub value: Option<String>,
}

fn finish<T>(request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    let mut answer = Poll::Pending;
    wait_until("the broker answers", || {
        answer = request.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        answer.is_ready()
    });
    let Poll::Ready(answer) = answer else { unreachable!("it is ready") };
    answer
}

impl KafkaClient {
    pub(crate) fn new(address: &str) -> Self {
        Self { address: address.into() }
    }

    fn open<T: FromClientConfig>(&self, settings: &[(&str, &str)]) -> T {
        self.config(settings).create().unwrap()
    }

    fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("reconnect.backoff.max.ms", "200");
        settings.iter().fold(&mut config, |config, &(key, value)| config.set(key, value));
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.open(&[])
    }

    pub(crate) fn is_served(&self) -> bool {
        let metadata = self.open::<BaseConsumer>(&[]).fetch_metadata(None, BRIEF);
        metadata.is_ok_and(|metadata| !metadata.brokers().is_empty())
    }

    /// How many partitions a topic has, which is none if it is missing.
    pub fn partitions(&self, topic: &str) -> usize {
        let metadata = self.open::<BaseConsumer>(&[]).fetch_metadata(Some(topic), LONG).unwrap();
        metadata.topics()[0].partitions().len()
    }

    /// Creates a topic with `settings` such as `cleanup.policy`.
    pub fn create(&self, topic: &str, partitions: usize, settings: &[(&str, &str)]) {
        let new = NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(1));
        let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value));
        finish(self.admin().create_topics([&new], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("the topic is there", || self.partitions(topic) == partitions);
        self.ends(topic, "read_committed");
    }

    /// Gives a topic this many partitions in all.
    pub fn widen(&self, topic: &str, partitions: usize) {
        let admin = self.admin();
        let new = NewPartitions::new(topic, partitions);
        finish(admin.create_partitions([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the partitions are there", || self.partitions(topic) == partitions);
    }

    /// Deletes a topic.
    pub fn delete(&self, topic: &str) {
        finish(self.admin().delete_topics(&[topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("the topic is gone", || self.partitions(topic) == 0);
    }

    /// Deletes the first partition's records before this offset, as retention does.
    pub fn expire(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        let done = finish(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
        assert_eq!(done.elements()[0].offset(), Offset::Offset(offset));
    }

    /// One of a topic's settings.
    pub fn setting(&self, topic: &str, key: &str) -> String {
        let admin = self.admin();
        let topic = ResourceSpecifier::Topic(topic);
        let found =
            finish(admin.describe_configs([&topic], &AdminOptions::new())).unwrap().remove(0);
        found.unwrap().get(key).unwrap().value.clone().unwrap()
    }

    /// The offset that a group has for a topic's first partition.
    pub fn group_offset(&self, group: &str, topic: &str) -> Option<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        let found = self.open::<BaseConsumer>(&[("group.id", group)]).committed_offsets(list, LONG);
        found.ok()?.elements()[0].offset().to_raw().filter(|offset| *offset >= 0)
    }

    fn ends(&self, topic: &str, isolation: &str) -> Vec<i64> {
        let client: BaseConsumer = self.open(&[("isolation.level", isolation)]);
        let end = |partition| {
            let mut found = None;
            wait_until("the partition has a leader", || {
                found = client.fetch_watermarks(topic, partition, BRIEF).ok();
                found.is_some()
            });
            found.unwrap().1
        };
        (0..self.partitions(topic) as i32).map(end).collect()
    }

    /// Where the first partition's committed records end.
    pub fn committed_end(&self, topic: &str) -> i64 {
        self.ends(topic, "read_committed")[0]
    }

    /// Waits until a topic has no open transaction, and gives each partition's end. A commit returns
    /// before its markers are written.
    pub fn stable_ends(&self, topic: &str) -> Vec<i64> {
        let mut ends = Vec::new();
        wait_until("the transactions have ended", || {
            ends = self.ends(topic, "read_committed");
            ends == self.ends(topic, "read_uncommitted")
        });
        ends
    }

    /// All committed records, by partition and then in order, once the topic has no open transaction.
    pub fn read(&self, topic: &str) -> Vec<KafkaRecord> {
        let mut unread = self.stable_ends(topic).len();
        let mut list = TopicPartitionList::new();
        let consumer: BaseConsumer = self.open(&[
            ("group.id", "tests"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "10"),
        ]);
        list.add_partition_range(topic, 0, unread as i32 - 1);
        list.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&list).unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        let mut records = Vec::new();
        while unread > 0 {
            match consumer.poll(LONG).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => unread -= 1,
                Err(cause) => panic!("reading {topic}: {cause}"),
                Ok(record) => records.push(KafkaRecord {
                    partition: record.partition(),
                    offset: record.offset(),
                    key: record.key().map(text),
                    value: record.payload().map(text),
                }),
            }
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// Writes values with no keys to the first partition.
    pub fn write(&self, topic: &str, values: &[impl AsRef<str>]) {
        let producer = self.producer(&[]);
        values.iter().for_each(|value| producer.send(topic, 0, None, Some(value.as_ref())));
        producer.flush();
    }

    /// An idempotent producer with further `settings`. With a `transactional.id`, it can
    /// [begin](KafkaProducer::begin).
    pub fn producer(&self, settings: &[(&str, &str)]) -> KafkaProducer {
        let mut config = self.config(settings);
        let producer: BaseProducer<Strict> =
            config.set("enable.idempotence", "true").create_with_context(Strict).unwrap();
        if settings.iter().any(|(key, _)| *key == "transactional.id") {
            producer.init_transactions(LONG).unwrap();
        }
        KafkaProducer(producer)
    }
}

/// A record that is refused would otherwise look like one that deltabus has lost.
struct Strict;

impl ClientContext for Strict {}

impl ProducerContext for Strict {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((cause, _)) = outcome {
            assert!(std::thread::panicking(), "a record was not delivered: {cause}");
        }
    }
}

/// Writes records.
#[derive(Debug)]
pub struct KafkaProducer(BaseProducer<Strict>);

impl KafkaProducer {
    /// Queues a record.
    pub fn send(&self, topic: &str, partition: i32, key: Option<&str>, value: Option<&str>) {
        self.send_bytes(topic, partition, [key, value].map(|text| text.map(str::as_bytes)), None);
    }

    /// Queues a key and a value, with a time in milliseconds or the present.
    pub fn send_bytes(
        &self,
        topic: &str,
        partition: i32,
        [key, payload]: [Option<&[u8]>; 2],
        timestamp: Option<i64>,
    ) {
        let record =
            || BaseRecord { key, payload, timestamp, ..BaseRecord::to(topic).partition(partition) };
        while let Err((cause, _)) = self.0.send(record()) {
            assert_eq!(cause.rdkafka_error_code(), Some(RDKafkaErrorCode::QueueFull));
            self.0.poll(Duration::from_millis(10));
        }
    }

    /// Waits until the broker has all that is queued.
    pub fn flush(&self) {
        self.0.flush(LONG).unwrap();
    }

    /// Begins a transaction.
    pub fn begin(&self) {
        self.0.begin_transaction().unwrap();
    }

    /// Commits it.
    pub fn commit(&self) {
        self.0.commit_transaction(LONG).unwrap();
    }

    /// Aborts it, after its records have reached the broker.
    pub fn abort(&self) {
        self.flush();
        self.0.abort_transaction(LONG).unwrap();
    }
}
