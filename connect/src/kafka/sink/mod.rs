//! A table's deltas into a topic, exactly once.
//!
//! Each Kafka transaction has whole blocks and the positions after them. A sink that starts first ends its
//! predecessor's transaction, by taking its `transactional.id`, and only then reads the positions. So it
//! does not matter how or where that one stopped, or whether it still runs.

mod sender;
mod positions;
mod records;

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use deltabus::Stop;
use deltabus_sql::{ConnectorConfig, ConnectorKind, Creation, POSITION_NOTE, Result};

use self::positions::{Positions, table_key};
use self::records::{Destination, Records};
use self::sender::{ProducerSettings, Sender};
use super::access::ClientSettings;
use super::admin;
use super::cluster::Cluster;
use super::format::Format;
use super::key::Key;
use super::topic::{CLEANUP, Topic};
use crate::error::fail;
use crate::options::Options;
use crate::runtime::SinkReader;

/// The note that tells the sink from every other of its name, on any bus and at any time.
const ID: &str = "id";
/// A transaction ends when there is no more to send, or with the first block after this long.
const LONGEST_TRANSACTION: Duration = Duration::from_millis(250);
/// How often it stores positions that only other tables' blocks have moved, so that those can be pruned.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Sink {
    access: ClientSettings,
    destination: Destination,
    tuning: ProducerSettings,
    positions: Positions,
    is_stream: bool,
    id: String,
    transactional_id: String,
}

impl Sink {
    pub(super) fn of(config: &ConnectorConfig) -> Result<Self> {
        let mut options = Options(config.options());
        let access = ClientSettings::take(&mut options)?;
        let mut topic = Topic::take(&mut options, config.relation())?;
        let usual =
            if config.kind() == ConnectorKind::Sink { Format::Debezium } else { Format::Json };
        let format = Format::take(&mut options)?.unwrap_or(usual);
        // Such a topic is the table itself, so no row may expire from it.
        if format == Format::Json && !config.is_stream() {
            topic.settings.entry(CLEANUP.into()).or_insert("compact".into());
        }
        // The keys of the standard hasher come from the system's source of randomness.
        let new_id = || format!("{:016x}", RandomState::new().hash_one(config.name()));
        let id = config.note(ID).map_or_else(new_id, String::from);
        let prefix = options.take("transactional.id.prefix").unwrap_or("deltabus".into());
        let key = Key::take(&mut options, config.fields(), config.is_stream())?;
        let sink = Self {
            access,
            destination: Destination { topic, format, key },
            tuning: ProducerSettings::take(&mut options)?,
            positions: Positions::take(&mut options)?,
            transactional_id: format!("{prefix}-{}-{id}", config.name()),
            is_stream: config.is_stream(),
            id,
        };
        if sink.destination.topic.name == sink.positions.topic() {
            fail!("topic {} cannot have both records and positions", sink.destination.topic.name);
        }
        options.finish("a Kafka sink").map(|()| sink)
    }

    pub(super) fn create(self) -> Result<Creation> {
        let cluster = Cluster::new(&self.access, Stop::default())?;
        let mut creation = Creation::default();
        self.positions.prepare(&self.access, &cluster)?;
        let partitions = admin::ensure(&self.access, &cluster, &self.destination.topic)?;
        if self.destination.topic.partitions.is_some_and(|wanted| wanted as usize != partitions) {
            creation.warnings.push(format!(
                "topic {} exists, so 'topic.partitions' is ignored: it has {partitions}",
                self.destination.topic.name
            ));
        }
        creation.notes.insert(ID.into(), self.id);
        Ok(creation)
    }

    fn sender(&self, stop: Stop) -> Result<Sender> {
        Sender::start(&self.access, &self.tuning, &self.transactional_id, stop)
    }

    pub(super) fn send(&self, reader: &mut SinkReader) -> Result<()> {
        let cluster = Cluster::new(&self.access, reader.stop())?;
        let topic = &self.destination.topic.name;
        let metadata = cluster.metadata(topic)?;
        let mut sender = self.sender(reader.stop())?;
        let id = metadata.id.clone();
        let created = reader.table_created()?.filter(|_| !self.is_stream);
        let table_key = created.map(|created| table_key(topic, id.as_deref(), created));
        let (own_key, table_key) = (&self.transactional_id, table_key.as_deref());
        let shown = reader.note(POSITION_NOTE).unwrap_or_default();
        let stored =
            self.positions.read(&self.access, &cluster, own_key, topic, table_key, shown)?;
        let spread =
            (!self.is_stream).then(|| self.positions.spread(&mut sender, &stored, topic, metadata));
        let spread = spread.transpose()?;
        reader.resume(&stored.positions)?;
        if stored.positions.is_empty()
            && let Some(end) = stored.predecessor.iter().find(|&&end| reader.has_passed(end))
        {
            fail!(
                "topic {topic} has the table as it was at {end}, and the blocks after that are pruned, so it would keep rows that they deleted; drop the sink, and create it on a new topic or delete this one first"
            );
        }

        let mut records = Records::new(&self.destination, spread);
        let mut checked_at = Instant::now();
        let mut stored_at = Instant::now();
        while !reader.is_stopping() {
            // A producer goes on in a topic that has replaced its own. The next start says what that means.
            if spread.is_some() && checked_at.elapsed() >= IDLE_INTERVAL {
                if cluster.metadata(topic)?.id != id {
                    return Err(cluster
                        .events()
                        .transient(format!("topic {topic} has another id")));
                }
                checked_at = Instant::now();
            }
            let started = Instant::now();
            let mut has_more = true;
            while has_more && started.elapsed() < LONGEST_TRANSACTION {
                has_more = reader.take(|batch| records.send(batch, &mut sender))?;
            }
            if sender.is_open() || stored_at.elapsed() >= IDLE_INTERVAL && reader.has_moved() {
                self.commit(&mut sender, reader, table_key)?;
                stored_at = Instant::now();
            } else if !has_more {
                sender.poll_events();
                reader.idle()?;
            }
        }
        if reader.has_moved() { self.commit(&mut sender, reader, table_key) } else { Ok(()) }
    }

    fn commit(
        &self,
        sender: &mut Sender,
        reader: &mut SinkReader,
        table_key: Option<&str>,
    ) -> Result<()> {
        let positions = reader.positions();
        for key in [&*self.transactional_id].into_iter().chain(table_key) {
            self.positions.write(sender, key, Some(&positions))?;
        }
        sender.commit()?;
        reader.acknowledge()
    }

    /// The topic stays, for its consumers. A transaction that a killed sink has left open no longer holds
    /// them up.
    pub(super) fn remove(&self) -> Result<()> {
        let cluster = Cluster::new(&self.access, Stop::default())?;
        let has_positions = cluster.find(self.positions.topic())?.is_some();
        let mut sender = self.sender(Stop::default())?;
        if has_positions {
            self.positions.write(&mut sender, &self.transactional_id, None)?;
            sender.commit()?;
        }
        Ok(())
    }
}
