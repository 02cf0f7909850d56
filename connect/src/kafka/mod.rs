//! Kafka, in and out, through librdkafka. `docs/kafka.md` has the options and the records.

mod access;
mod admin;
mod cluster;
mod key;
mod news;
mod patience;
mod sink;
mod source;
mod topic;

use std::collections::BTreeMap;
use std::str::FromStr;

use deltabus::Timestamp;
use deltabus_sql::{Connector, Creation, Feed, Link, Outbox, Result};

use self::access::Access;
use self::sink::Sink;
use self::source::Source;
use crate::options::Options;

pub(crate) struct Kafka;

/// What the value of a record is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Json,
    Debezium,
}

impl FromStr for Format {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "json" => Ok(Self::Json),
            "debezium-json" => Ok(Self::Debezium),
            _ => Err(()),
        }
    }
}

impl Format {
    fn take(options: &mut Options) -> Result<Option<Self>> {
        options.parsed("value.format", "'json' or 'debezium-json'", |_| true)
    }
}

impl Connector for Kafka {
    fn check(&self, link: &Link) -> Result<()> {
        if link.is_sink() { Sink::of(link)?.check() } else { Source::of(link)?.check() }
    }

    fn create(&self, link: &Link) -> Result<Creation> {
        if link.is_sink() { Sink::of(link)?.create() } else { Source::of(link)?.create() }
    }

    fn receive(&self, link: &Link, feed: &mut Feed) -> Result<()> {
        Source::of(link)?.receive(feed)
    }

    fn send(&self, link: &Link, outbox: &mut Outbox) -> Result<()> {
        Sink::of(link)?.send(outbox)
    }

    fn remove(&self, link: &Link) -> Result<()> {
        if link.is_sink() { Sink::of(link)?.remove() } else { Ok(()) }
    }

    fn takes_connection(&self, kind: &str, options: &BTreeMap<String, String>) -> Result<bool> {
        if kind != "kafka" {
            return Ok(false);
        }
        let mut options = Options(options.clone());
        Access::take(&mut options)?;
        options.finish("a Kafka connection").map(|()| true)
    }

    fn rows_since(&self, link: &Link, time: Option<Timestamp>) -> Result<String> {
        Source::of(link)?.rows_since(time)
    }
}
