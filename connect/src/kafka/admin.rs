//! Creating topics, and reading their settings.

use std::collections::BTreeMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use deltabus_sql::Result;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::access::ClientSettings;
use super::cluster::Cluster;
use super::events::ClientEvents;
use super::topic::Topic;
use crate::error::error;

/// Asks for the brokers' default.
const DEFAULT: i32 = -1;

/// The admin client has only futures, and a thread that completes them.
fn finish<T>(
    cluster: &Cluster,
    what: &str,
    request: impl Future<Output = KafkaResult<T>>,
) -> Result<T> {
    let mut request = pin!(request);
    cluster.wait_for(what, || {
        match request.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Err(cause)) => Err(cluster.events().transient(format!("{what}: {cause}"))),
            Poll::Ready(Ok(answer)) => Ok(Some(answer)),
            Poll::Pending => Ok(None),
        }
    })
}

/// Creates the topic if it is missing, and gives how many partitions it has.
pub(super) fn ensure(access: &ClientSettings, cluster: &Cluster, topic: &Topic) -> Result<usize> {
    let Topic { name, partitions, replicas, settings } = topic;
    if let Some(metadata) = cluster.find(name)? {
        return Ok(metadata.partitions);
    }
    let replicas = TopicReplication::Fixed(replicas.unwrap_or(DEFAULT));
    let new = NewTopic::new(name, partitions.unwrap_or(DEFAULT), replicas);
    let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value));
    let admin = access.client::<AdminClient<ClientEvents>>(&[])?;
    let what = format!("creating topic {name}");
    let outcome = finish(cluster, &what, admin.create_topics([&new], &AdminOptions::new()))?;
    let hint = match outcome.into_iter().find_map(|outcome| outcome.err()) {
        None | Some((_, Code::TopicAlreadyExists)) => {
            return cluster.wait_for(&what, || Ok(cluster.find(name)?.map(|new| new.partitions)));
        }
        Some((_, Code::InvalidReplicationFactor)) => "'topic.replicas' is more than it has brokers",
        Some((_, Code::InvalidConfig)) => "it refuses a 'kafka.topic.' option",
        Some((_, code)) => &code.to_string(),
    };
    Err(error!("Kafka cannot create topic {name}: {hint}"))
}

/// A topic's settings, which are none if the brokers keep them to themselves.
pub(super) fn settings(
    access: &ClientSettings,
    cluster: &Cluster,
    topic: &str,
) -> Result<BTreeMap<String, String>> {
    let admin = access.client::<AdminClient<ClientEvents>>(&[])?;
    let resource = ResourceSpecifier::Topic(topic);
    let request = admin.describe_configs([&resource], &AdminOptions::new());
    let found = finish(cluster, &format!("reading the settings of topic {topic}"), request)?;
    let entries = found.into_iter().flatten().flat_map(|settings| settings.entries);
    Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
}
