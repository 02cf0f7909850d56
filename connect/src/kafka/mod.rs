//! Kafka, in and out, through librdkafka. `docs/kafka.md` has the options and the records.

mod format;
mod key;
mod topic;
mod events;
mod deadline;
mod access;
mod cluster;
mod admin;
mod sink;
mod source;

use std::collections::BTreeMap;

use deltabus::Timestamp;
use deltabus_sql::{ConnectorConfig, Creation, Result};

use self::access::ClientSettings;
use self::sink::Sink;
use self::source::Source;
use crate::options::Options;
use crate::runtime::{Connector, SinkReader, SourceWriter};

pub(crate) struct Kafka;

impl Connector for Kafka {
    fn create(&self, config: &ConnectorConfig) -> Result<Creation> {
        if config.is_sink() { Sink::of(config)?.create() } else { Source::of(config)?.create() }
    }

    fn receive(&self, config: &ConnectorConfig, writer: &mut SourceWriter) -> Result<()> {
        Source::of(config)?.receive(writer)
    }

    fn send(&self, config: &ConnectorConfig, reader: &mut SinkReader) -> Result<()> {
        Sink::of(config)?.send(reader)
    }

    fn remove(&self, config: &ConnectorConfig) -> Result<()> {
        if config.is_sink() { Sink::of(config)?.remove() } else { Ok(()) }
    }

    fn takes_connection(&self, kind: &str, options: &BTreeMap<String, String>) -> Result<bool> {
        if kind != "kafka" {
            return Ok(false);
        }
        let mut options = Options(options.clone());
        ClientSettings::take(&mut options)?;
        options.finish("a Kafka connection").map(|()| true)
    }

    fn rows_since(&self, config: &ConnectorConfig, time: Option<Timestamp>) -> Result<String> {
        Source::of(config)?.rows_since(time)
    }
}
