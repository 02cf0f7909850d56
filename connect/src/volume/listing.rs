//! What a store holds, and its rows in the directory table.

use std::collections::BTreeMap;

use deltabus::{Field, Stop, Timestamp, Type, Value};
use deltabus_sql::Result;

use super::location::escaped;
use crate::error::error;

pub(super) fn fields() -> Vec<Field> {
    vec![
        Field::new("relative_path", Type::Text).key(),
        Field::new("url", Type::Text),
        Field::new("size", Type::Int(8)),
        Field::new("last_modified_time", Type::Timestamp),
    ]
}

/// A listing that is cut short must end as an error, so that it cannot pass for a whole one.
pub(super) fn check_not_stopped(stop: &Stop) -> Result<()> {
    if stop.is_requested() { Err(error!("the volume is being stopped")) } else { Ok(()) }
}

/// Every file of a volume.
#[derive(Debug)]
pub(super) struct Listing {
    /// What a path is appended to, to make its URL.
    root_url: String,
    /// Each one's size and time, by its path below the root.
    files: BTreeMap<Vec<u8>, (i64, Timestamp)>,
    /// What the next listing of a folder needs to tell a missing disk from deleted files.
    pub(super) anchors: String,
    /// The first symbolic link that was left out because it leads out of the root.
    pub(super) outward_link: Option<Vec<u8>>,
}

impl Listing {
    pub(super) fn new(root_url: String) -> Self {
        Self { root_url, files: BTreeMap::new(), anchors: String::new(), outward_link: None }
    }

    /// A time that a timestamp cannot hold becomes the nearest that it can.
    pub(super) fn add(&mut self, path: Vec<u8>, size: i64, modified_ns: i128) {
        let nanos = modified_ns.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        self.files.insert(path, (size, Timestamp::from_nanos(nanos)));
    }

    pub(super) fn into_rows(self) -> impl Iterator<Item = Vec<Value>> {
        self.files.into_iter().map(move |(path, (size, modified))| {
            let url = format!("{}{}", self.root_url, escaped(&path));
            vec![text_of(path).into(), url.into(), size.into(), modified.into()]
        })
    }
}

/// No path in a folder starts with `./`, so one that is not UTF-8 never gets the key of another.
fn text_of(path: Vec<u8>) -> String {
    String::from_utf8(path).unwrap_or_else(|path| format!("./{}", escaped(path.as_bytes())))
}
