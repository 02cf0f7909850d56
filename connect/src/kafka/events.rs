//! What librdkafka tells a client on the side, whenever that is polled. None of it is printed.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use deltabus_sql::Error;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};

use crate::error::transient;

/// The part of librdkafka's debug log that has topics' ids. The `rdkafka` crate has no other safe way to
/// them, and only its id tells a topic from an earlier one of the same name.
pub(super) const ID_LOG: &str = "metadata";

pub(super) struct ClientEvents {
    servers: String,
    observed: Mutex<Observed>,
    lines: AtomicU64,
}

#[derive(Default)]
pub(super) struct Observed {
    /// How often all brokers have been down, and why the last connection failed.
    pub(super) outages: u64,
    pub(super) reason: Option<String>,
    /// How often TLS or SASL has failed.
    pub(super) refusals: u64,
    /// Why the first record that was not delivered was not.
    pub(super) undelivered: Option<KafkaError>,
    pub(super) topic_ids: BTreeMap<String, String>,
}

impl ClientEvents {
    pub(super) fn new(servers: &str) -> Self {
        Self { servers: servers.into(), observed: Mutex::default(), lines: AtomicU64::new(0) }
    }

    pub(super) fn observed(&self) -> MutexGuard<'_, Observed> {
        self.observed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many lines have been logged. A poll that takes one gives nothing, like one that finds nothing.
    pub(super) fn log_lines(&self) -> u64 {
        // Relaxed, here and below: only the thread that polls counts and reads it.
        self.lines.load(Ordering::Relaxed)
    }

    /// A transient error that names the brokers.
    pub(super) fn transient(&self, what: impl Display) -> Error {
        transient!("Kafka at {}: {what}", self.servers)
    }
}

impl ClientContext for ClientEvents {
    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        self.lines.fetch_add(1, Ordering::Relaxed);
        let Some((before, after)) = line.split_once(" changed id from ") else { return };
        if let (Some((_, topic)), Some((_, id))) =
            (before.rsplit_once(' '), after.split_once(" to "))
        {
            self.observed().topic_ids.insert(topic.into(), id.into());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut observed = self.observed();
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => return observed.outages += 1,
            Some(Code::Authentication | Code::SSL) => observed.refusals += 1,
            Some(Code::BrokerTransportFailure | Code::Resolve) => {}
            _ => return,
        }
        // The rest has times and counts, which would make each attempt's message a new one.
        observed.reason = reason.split(" (after ").next().map(String::from);
    }
}

impl ConsumerContext for ClientEvents {}

impl ProducerContext for ClientEvents {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((cause, _)) = outcome {
            let undelivered = &mut self.observed().undelivered;
            // One failure has the others purged, and their reports may come first.
            let is_effect = |cause: &KafkaError| {
                matches!(cause.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight))
            };
            if undelivered.as_ref().is_none_or(is_effect) {
                *undelivered = Some(cause.clone());
            }
        }
    }
}
