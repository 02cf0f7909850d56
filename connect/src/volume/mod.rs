//! Volumes: the files of a folder or of an S3 bucket, as a table.
//!
//! A refresh first gets a whole listing, and only then touches the table. So one that fails half way
//! changes nothing, and there is no place to resume from: the table itself is what was last seen.

mod location;
mod listing;
mod folder;
mod s3;
mod settings;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use deltabus::{Stop, cores};
use deltabus_sql::{ConnectorConfig, Creation, Error, Result};

use self::listing::Listing;
use self::settings::{Settings, Store};
use crate::error::{fail, transient};
use crate::options::Options;
use crate::runtime::{Connector, SourceWriter};

/// The note with a listing's [`anchors`](Listing::anchors).
const ANCHORS: &str = "anchors";
/// How often a volume that waits for a listing looks whether it is to stop.
const STOP_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Volumes;

impl Connector for Volumes {
    fn create(&self, config: &ConnectorConfig) -> Result<Creation> {
        let settings = Settings::of(config)?;
        let mut creation = Creation::default();
        creation.fields = listing::fields();
        if settings.has_directory {
            let listing = list(&settings, "", &Stop::default())?;
            creation.notes.insert(ANCHORS.into(), listing.anchors.clone());
            creation.warnings.extend(listing.outward_link.iter().map(|path| {
                let path = String::from_utf8_lossy(path);
                format!(
                    "links that lead out of {}, such as {path:?}, are left out",
                    settings.location
                )
            }));
            creation.rows = listing.into_rows().collect();
        } else {
            creation.warnings.push(format!(
                "the table of volume {} stays empty without DIRECTORY = (ENABLE = TRUE)",
                config.name()
            ));
        }
        Ok(creation)
    }

    fn receive(&self, config: &ConnectorConfig, writer: &mut SourceWriter) -> Result<()> {
        let settings = Settings::of(config)?;
        while !writer.is_stopping() {
            if settings.has_directory {
                refresh(&settings, writer)?;
            }
            writer.set_caught_up()?;
            writer.sleep(settings.interval.unwrap_or(Duration::MAX));
        }
        Ok(())
    }

    fn takes_connection(&self, kind: &str, options: &BTreeMap<String, String>) -> Result<bool> {
        if kind != "s3" {
            return Ok(false);
        }
        let mut options = Options(options.clone());
        let server = s3::Server::take(&mut options);
        options.finish("a connection of the TYPE s3").and(server).map(|_| true)
    }
}

/// Any cause may pass: a disk is mounted again, a bucket is restored, a secret is put right.
fn list(settings: &Settings, anchors: &str, stop: &Stop) -> Result<Listing> {
    let listed = match &settings.store {
        Store::Folder(root) => folder::list(root, settings.is_recursive, anchors, stop),
        Store::Bucket(bucket) => bucket.list(settings.is_recursive, stop),
    };
    listed.map_err(|cause| transient!("cannot list {}: {cause}", settings.location))
}

/// A silent server or a hung mount can block a listing, so it has a thread that a stop leaves behind. That
/// holds nothing of the bus, and ends as soon as it is unblocked.
fn list_until_stopped(settings: &Settings, writer: &SourceWriter) -> Result<Listing> {
    let (sender, listed) = mpsc::channel();
    let settings = settings.clone();
    let stop = writer.stop();
    let anchors = writer.note(ANCHORS).unwrap_or_default().to_owned();
    let work = move |_: &Stop| _ = sender.send(list(&settings, &anchors, &stop));
    cores::spawn_worker("deltabus-list", &[], work).map_err(Error::transient)?.detach();
    loop {
        match listed.recv_timeout(STOP_INTERVAL) {
            Ok(listing) => return listing,
            Err(RecvTimeoutError::Timeout) => listing::check_not_stopped(&writer.stop())?,
            Err(RecvTimeoutError::Disconnected) => fail!("the listing has panicked"),
        }
    }
}

/// Makes the table equal to a new listing, and leaves the block open.
fn refresh(settings: &Settings, writer: &mut SourceWriter) -> Result<()> {
    let listing = list_until_stopped(settings, writer)?;
    writer.set_note(ANCHORS, &listing.anchors);
    for row in listing.into_rows() {
        listing::check_not_stopped(&writer.stop())?;
        writer.merge(&row)?;
        writer.commit_if_large()?;
    }
    writer.delete_unmerged()
}
