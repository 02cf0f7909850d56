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
use std::thread;
use std::time::Duration;

use deltabus_sql::{Connector, Creation, Error, Feed, Link, Result, Stop};

use self::listing::Listing;
use self::settings::{Settings, Store};
use crate::error::fail;
use crate::options::Options;

/// The note with a listing's [`anchors`](Listing::anchors).
const ANCHORS: &str = "anchors";
/// How often a link that waits for a listing looks whether it is to stop.
const STOP_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Volumes;

impl Connector for Volumes {
    fn create(&self, link: &Link) -> Result<Creation> {
        let settings = Settings::of(link)?;
        let mut creation = Creation::default();
        creation.fields = listing::fields();
        if settings.has_directory {
            let listing = list(&settings, "", &Stop::default())?;
            creation.notes.insert(ANCHORS.into(), listing.anchors.clone());
            creation.rows = listing.into_rows().collect();
        } else {
            creation.warnings.push(format!(
                "the table of volume {} stays empty without DIRECTORY = (ENABLE = TRUE)",
                link.name()
            ));
        }
        Ok(creation)
    }

    fn check(&self, link: &Link) -> Result<()> {
        self.create(link).map(drop)
    }

    fn receive(&self, link: &Link, feed: &mut Feed) -> Result<()> {
        let settings = Settings::of(link)?;
        while !feed.is_stopping() {
            if settings.has_directory {
                refresh(&settings, feed)?;
            }
            feed.set_caught_up()?;
            feed.sleep(settings.interval.unwrap_or(Duration::MAX));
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
    listed.map_err(|cause| Error::transient(format!("cannot list {}: {cause}", settings.location)))
}

/// A silent server or a hung mount can block a listing, so it has a thread that a stop leaves behind. That
/// holds nothing of the bus, and ends as soon as it is unblocked.
fn list_until_stopped(settings: &Settings, feed: &Feed) -> Result<Listing> {
    let (sender, listed) = mpsc::channel();
    let settings = settings.clone();
    let stop = feed.stop();
    let anchors = feed.note(ANCHORS).unwrap_or_default().to_owned();
    thread::Builder::new()
        .name("deltabus-list".into())
        .spawn(move || _ = sender.send(list(&settings, &anchors, &stop)))
        .map_err(Error::transient)?;
    loop {
        match listed.recv_timeout(STOP_INTERVAL) {
            Ok(listing) => return listing,
            Err(RecvTimeoutError::Timeout) => listing::check_not_stopped(&feed.stop())?,
            Err(RecvTimeoutError::Disconnected) => fail!("the listing has panicked"),
        }
    }
}

/// Makes the table equal to a new listing, and leaves the block open.
fn refresh(settings: &Settings, feed: &mut Feed) -> Result<()> {
    let listing = list_until_stopped(settings, feed)?;
    feed.set_note(ANCHORS, &listing.anchors);
    for row in listing.into_rows() {
        listing::check_not_stopped(&feed.stop())?;
        feed.restate(&row)?;
        feed.commit_if_large()?;
    }
    feed.delete_unstated()
}
