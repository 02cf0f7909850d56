//! A transactional producer.

use std::thread;
use std::time::{Duration, Instant};

use deltabus::Stop;
use deltabus_sql::{Error, Result};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};

use crate::error::{error, fail};
use crate::kafka::access::ClientSettings;
use crate::kafka::deadline::{Deadline, GRACE, stopped};
use crate::kafka::events::ClientEvents;
use crate::options::Options;

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// How long it waits before it looks at the queue again. A poll that waits would spin.
const PAUSE: Duration = Duration::from_micros(250);
/// A start that finds no connection yet rests for half a second, unless it is asked for again.
const START_SLICE: Duration = Duration::from_millis(20);
const ABORT_TIME: Duration = Duration::from_millis(500);

/// The producer's settings that are options too.
pub(super) struct ProducerSettings {
    codec: String,
    max_bytes: u32,
    timeout_ms: u32,
}

impl ProducerSettings {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        let mut number = |key: &str, max: u32| {
            let what = format!("a number from 1000 to {max}");
            options.parsed(key, &what, |number| (1_000..=max).contains(number))
        };
        let max_bytes = number("message.max.bytes", 1_000_000_000)?.unwrap_or(1_000_000);
        let timeout_ms = number("transaction.timeout.ms", 86_400_000)?.unwrap_or(60_000);
        let what = format!("one of '{}'", CODECS.join("', '"));
        let codec =
            options.parsed("compression.type", &what, |name: &String| CODECS.contains(&&**name))?;
        Ok(Self { codec: codec.unwrap_or(CODECS[0].into()), max_bytes, timeout_ms })
    }
}

/// Dropping it aborts the open transaction, if the brokers answer at once.
pub(super) struct Sender {
    producer: BaseProducer<ClientEvents>,
    stop: Stop,
    max_bytes: u32,
    /// When the open transaction began.
    opened_at: Option<Instant>,
}

impl Sender {
    /// When it returns, any earlier producer with this id is fenced, and its transaction has ended.
    pub(super) fn start(
        access: &ClientSettings,
        tuning: &ProducerSettings,
        id: &str,
        stop: Stop,
    ) -> Result<Self> {
        let producer = access.client(&[
            ("transactional.id", id),
            ("transaction.timeout.ms", &tuning.timeout_ms.to_string()),
            ("message.max.bytes", &tuning.max_bytes.to_string()),
            ("compression.type", &tuning.codec),
            // A key goes to the partition that Kafka's Java client would give it.
            ("partitioner", "murmur2_random"),
            ("delivery.report.only.error", "true"),
        ])?;
        let sender = Self { producer, stop, max_bytes: tuning.max_bytes, opened_at: None };
        let start = |time: Duration| sender.producer.init_transactions(time.min(START_SLICE));
        sender.retry("starting transactions", start)?;
        Ok(sender)
    }

    pub(super) fn is_open(&self) -> bool {
        self.opened_at.is_some()
    }

    /// Takes one event. An idle producer must, or they would pile up.
    pub(super) fn poll_events(&self) {
        self.producer.poll(Duration::ZERO);
    }

    fn deadline(&self) -> Deadline<'_> {
        Deadline::new(self.producer.context(), &self.stop)
    }

    /// librdkafka goes on with a call that has timed out, and the same call takes it up again.
    fn retry(&self, what: &str, call: impl Fn(Duration) -> KafkaResult<()>) -> Result<()> {
        let deadline = self.deadline();
        loop {
            match call(deadline.slice()) {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(cause)) if cause.is_retriable() => {}
                Err(KafkaError::Flush(Code::OperationTimedOut)) => {}
                Err(cause) => return Err(self.failure(what, &cause)),
            }
            self.producer.poll(Duration::from_millis(1));
            deadline.check(what)?;
        }
    }

    /// A record that the brokers have refused explains all later errors.
    fn failure(&self, what: &str, cause: &KafkaError) -> Error {
        self.producer.poll(Duration::from_millis(10));
        let events = self.producer.context();
        let cause = events.observed().undelivered.clone().unwrap_or_else(|| cause.clone());
        let code = match &cause {
            KafkaError::Transaction(cause) => Some(cause.code()),
            other => other.rdkafka_error_code(),
        };
        match code {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => error!(
                "a record or a batch is too large for its topic; raise the topic's max.message.bytes to the sink's 'message.max.bytes', which is {}",
                self.max_bytes
            ),
            Some(Code::InvalidRecord) => error!(
                "Kafka has refused a record as invalid; a compacted topic needs keys, which 'key.columns' gives a stream"
            ),
            Some(Code::InvalidTransactionTimeout) => error!(
                "'transaction.timeout.ms' is more than the brokers' transaction.max.timeout.ms"
            ),
            Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => events.transient(
                "the sink was fenced: a copy of this bus runs it too, or a transaction took longer than 'transaction.timeout.ms'",
            ),
            _ => events.transient(format!("{what}: {cause}")),
        }
    }

    /// Adds a record to the transaction, which it opens if need be.
    pub(super) fn send(&mut self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        match self.opened_at {
            None => {
                let begun = self.producer.begin_transaction();
                begun.map_err(|cause| self.failure("beginning a transaction", &cause))?;
                self.opened_at = Some(Instant::now());
            }
            // A table's first rows can take minutes.
            Some(at) if self.stop.is_requested() && at.elapsed() > GRACE => return Err(stopped()),
            Some(_) => {}
        }
        let mut deadline = None;
        loop {
            let Err((cause, returned)) = self.producer.send(record) else { return Ok(()) };
            record = returned;
            match cause.rdkafka_error_code() {
                Some(Code::QueueFull) => {
                    self.pause(deadline.get_or_insert_with(|| self.deadline().endless()))?;
                }
                Some(Code::MessageSizeTooLarge) => {
                    let bytes: usize =
                        [record.key, record.payload].iter().flatten().map(|part| part.len()).sum();
                    fail!(
                        "a record of {bytes} bytes is too large: with its framing, it is over 'message.max.bytes', which is {}",
                        self.max_bytes
                    );
                }
                _ => return Err(self.failure("sending", &cause)),
            }
        }
    }

    fn pause(&self, deadline: &Deadline<'_>) -> Result<()> {
        thread::sleep(PAUSE);
        self.poll_events();
        let undelivered = self.producer.context().observed().undelivered.clone();
        undelivered
            .map_or_else(|| deadline.check("sending"), |cause| Err(self.failure("sending", &cause)))
    }

    /// After an error it is not known whether the transaction was committed.
    pub(super) fn commit(&mut self) -> Result<()> {
        // The crate's own flush waits in steps of 100 ms.
        let deadline = self.deadline().endless();
        while self.producer.in_flight_count() > 0 {
            self.pause(&deadline)?;
        }
        self.retry("committing", |time| self.producer.commit_transaction(time))?;
        self.opened_at = None;
        Ok(())
    }
}

impl Drop for Sender {
    /// Consumers of committed records wait for an open transaction, until it times out.
    fn drop(&mut self) {
        if !self.is_open() {
            return;
        }
        self.producer.purge(PurgeConfig::default().queue());
        let started = Instant::now();
        while self.producer.in_flight_count() > 0 && started.elapsed() < ABORT_TIME {
            self.producer.poll(Duration::from_millis(2));
        }
        let _ = self.producer.abort_transaction(ABORT_TIME);
    }
}
