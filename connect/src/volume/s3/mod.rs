//! Listing a bucket of an S3-compatible store.
//!
//! `object_store` signs the requests, but its own listing will not do here. It fails for good on one key
//! with an empty segment or a control character, gives the marker `a/` as the file `a`, and takes any XML
//! for an empty bucket. Its client also asks the instance's metadata service when it has no credentials.

mod server;
mod page;
mod client;

use std::collections::HashSet;

use deltabus::Stop;
use deltabus_sql::Result;
use percent_encoding::utf8_percent_encode;
use url::Url;

use self::client::Client;
use self::page::Page;
pub(super) use self::server::Server;
use super::listing::{Listing, check_not_stopped};
use super::location::{RESERVED, escaped};
use crate::error::fail;

/// The objects of a bucket whose keys have a prefix.
#[derive(Clone, Debug)]
pub(super) struct Bucket {
    server: Server,
    name: String,
    prefix: String,
    url: Url,
}

impl Bucket {
    pub(super) fn new(server: Server, name: String, prefix: String) -> Result<Self> {
        Ok(Self { url: server.url_of(&name)?, server, name, prefix })
    }

    pub(super) fn list(&self, is_recursive: bool, stop: &Stop) -> Result<Listing> {
        let client = Client::new(&self.server)?;
        let mut listing =
            Listing::new(format!("s3://{}/{}", self.name, escaped(self.prefix.as_bytes())));
        let mut token = None;
        let mut tokens = HashSet::new();
        loop {
            check_not_stopped(stop)?;
            let page = Page::parse(&client.get(&self.page_url(is_recursive, token.as_deref()))?)?;
            for object in page.objects {
                let Some(path) = object.key.strip_prefix(self.prefix.as_bytes()) else {
                    let key = String::from_utf8_lossy(&object.key);
                    fail!("the server has listed {key:?}, which is elsewhere");
                };
                let is_folder_marker = object.key.ends_with(b"/") && object.size == 0;
                if !is_folder_marker {
                    listing.add(path.into(), object.size, object.modified_ns);
                }
            }
            match page.next {
                None => return Ok(listing),
                Some(next) if tokens.insert(next.clone()) => token = Some(next),
                Some(_) => fail!("the server's pages go round in a circle"),
            }
        }
    }

    fn page_url(&self, is_recursive: bool, token: Option<&str>) -> String {
        // XML cannot hold every key, so the server is asked to escape them.
        let mut url = format!("{}?list-type=2&encoding-type=url", self.url);
        for (key, value) in [
            ("prefix", Some(self.prefix.as_str()).filter(|prefix| !prefix.is_empty())),
            ("delimiter", (!is_recursive).then_some("/")),
            ("continuation-token", token),
        ] {
            url.extend(
                value.map(|value| format!("&{key}={}", utf8_percent_encode(value, RESERVED))),
            );
        }
        url
    }
}
