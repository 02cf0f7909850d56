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
use deltabus_sql::{Connector, Creation, Feed, Link, Outbox, Result};

use self::access::ClientSettings;
use self::sink::Sink;
use self::source::Source;
use crate::options::Options;

pub(crate) struct Kafka;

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
        ClientSettings::take(&mut options)?;
        options.finish("a Kafka connection").map(|()| true)
    }

    fn rows_since(&self, link: &Link, time: Option<Timestamp>) -> Result<String> {
        Source::of(link)?.rows_since(time)
    }
}
