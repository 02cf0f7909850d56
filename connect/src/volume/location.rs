//! Where a volume is, and paths in URLs.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use deltabus_sql::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::error::{error, fail};

/// All but what means nothing special anywhere in a URL.
pub(super) const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

pub(super) fn escaped(path: &[u8]) -> impl Display {
    percent_encode(path, RESERVED_IN_PATH)
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Location {
    Folder(PathBuf),
    /// The prefix is empty, or ends in a slash.
    Bucket {
        name: String,
        prefix: String,
    },
}

impl Location {
    /// A parser of URLs would cut a name at `#` or `?`, and resolve `..`, which is part of a key in S3.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let path: Vec<u8> = percent_decode_str(path).collect();
        match scheme.to_lowercase().as_str() {
            "file" if ["", "localhost"].contains(&host) && !path.is_empty() => {
                Ok(Self::Folder(PathBuf::from(OsString::from_vec(path)).components().collect()))
            }
            "file" => Err(error!("'{text}' has no absolute path; write 'file:///path'")),
            "s3" => {
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                if !host.starts_with(char::is_alphanumeric) || !host.chars().all(is_plain) {
                    fail!("'{text}' names no bucket; write 's3://bucket/prefix'");
                }
                let mut prefix = String::from_utf8(path.get(1..).unwrap_or_default().into())
                    .map_err(|_| error!("the prefix of '{text}' is not UTF-8"))?;
                if !prefix.is_empty() && !prefix.ends_with('/') {
                    prefix.push('/');
                }
                Ok(Self::Bucket { name: host.into(), prefix })
            }
            _ => Err(error!(
                "a LOCATION is 'file:///path' or 's3://bucket/prefix', and not '{text}'"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_keeps_every_character_but_its_escapes() {
        for (text, path) in [
            ("file:///a b/c#1?", "/a b/c#1?"),
            ("FILE://localhost/a%20b/100%/", "/a b/100%"),
            ("file:///", "/"),
        ] {
            assert_eq!(Location::parse(text).unwrap(), Location::Folder(path.into()));
        }
        for (text, prefix) in
            [("s3://b", ""), ("s3://b/", ""), ("s3://b/p", "p/"), ("s3://b//p/../%25/", "/p/../%/")]
        {
            let bucket = Location::Bucket { name: "b".into(), prefix: prefix.into() };
            assert_eq!(Location::parse(text).unwrap(), bucket);
        }
    }

    #[test]
    fn a_location_must_be_whole() {
        for text in
            ["", "/a", "file://", "file://a/b", "s3:///p", "s3://../p", "s3://u@b", "s3://b/%FF"]
        {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }
}
