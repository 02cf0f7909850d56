//! Kafka, with a real broker. Tests share one unless they restart it, so each has topics of its own.

mod compaction;
mod debezium;
mod external;
mod faults;
mod json;
mod offsets;
mod repeats;
mod security;
mod sink;
mod statements;

use std::collections::BTreeMap;

use deltabus_servers::{Kafka, KafkaClient};

use crate::fixture::Desk;

/// A desk whose bus has the connection `k`.
fn desk_on(broker: &Kafka) -> Desk {
    let desk = Desk::new();
    desk.sql(&format!(
        "CREATE STORAGE CONNECTION k TYPE kafka BOOTSTRAP_SERVERS = ['{}'] SECURITY_PROTOCOL = 'PLAINTEXT'",
        broker.address
    ));
    desk
}

fn shared() -> (Desk, KafkaClient) {
    (desk_on(Kafka::shared()), Kafka::shared().client())
}

/// The message of a run in which a source or a sink must fail.
#[track_caller]
fn failure(desk: &Desk) -> String {
    let message = desk.error("run bus --until-idle", 1);
    assert!(message.contains("something has failed"), "{message}");
    message
}

#[track_caller]
fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}

/// Writes keys and values to the first partition. An empty one is null.
fn write_keyed(client: &KafkaClient, topic: &str, records: &[(&str, &str)]) {
    let producer = client.producer(&[]);
    for &(key, value) in records {
        let [key, value] = [key, value].map(|text| Some(text).filter(|text| !text.is_empty()));
        producer.send(topic, 0, key, value);
    }
    producer.flush();
}

/// The value that each key has once the topic is compacted.
fn compacted(client: &KafkaClient, topic: &str) -> BTreeMap<String, String> {
    let last: BTreeMap<_, _> =
        client.read(topic).into_iter().map(|record| (record.key.unwrap(), record.value)).collect();
    last.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}
