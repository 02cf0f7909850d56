//! The answers to `ListObjectsV2`.

use std::fmt;

use deltabus_sql::Result;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::error::{error, fail};

#[derive(Debug)]
pub(super) struct Page {
    pub(super) objects: Vec<Object>,
    /// The token of the next page, unless this is the last.
    pub(super) next: Option<String>,
}

#[derive(Debug)]
pub(super) struct Object {
    pub(super) key: Vec<u8>,
    pub(super) size: i64,
    pub(super) modified_ns: i128,
}

/// The name of the root element is checked, so that no other document passes for an empty bucket.
#[derive(Deserialize)]
enum Document {
    ListBucketResult(ListBucketResult),
    Error(Refusal),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListBucketResult {
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
    #[serde(default)]
    contents: Vec<Contents>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Contents {
    key: String,
    size: i64,
    last_modified: String,
}

/// Why a server has not done what was asked. Its other fields differ from one request to the next, and
/// would make each retry a new error.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Refusal {
    code: String,
    #[serde(default)]
    message: String,
}

impl Refusal {
    pub(super) fn parse(body: &[u8]) -> Option<Self> {
        match quick_xml::de::from_reader(body) {
            Ok(Document::Error(refusal)) => Some(refusal),
            _ => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}: {}", self.code, self.message);
        f.write_str(&text.chars().filter(|c| !c.is_control()).take(300).collect::<String>())
    }
}

impl Page {
    pub(super) fn parse(body: &[u8]) -> Result<Self> {
        let result = match quick_xml::de::from_reader(body) {
            Ok(Document::ListBucketResult(result)) => result,
            Ok(Document::Error(refusal)) => fail!("the server answers {refusal}"),
            Err(cause) => fail!("the server's answer is no listing: {cause}"),
        };
        let next = result.next_continuation_token.filter(|token| !token.is_empty());
        if result.is_truncated && next.is_none() {
            fail!("the server's listing stops early; it must support ListObjectsV2");
        }
        let is_escaped = result.encoding_type.is_some_and(|encoding| encoding == "url");
        let object = |Contents { key, size, last_modified }| {
            let time: jiff::Timestamp = last_modified
                .parse()
                .map_err(|_| error!("the server gives {key:?} the time {last_modified:?}"))?;
            let key = if is_escaped {
                percent_decode_str(&key.replace('+', " ")).collect()
            } else {
                key.into_bytes()
            };
            Ok(Object { key, size, modified_ns: time.as_nanosecond() })
        };
        Ok(Self {
            objects: result.contents.into_iter().map(object).collect::<Result<_>>()?,
            next: next.filter(|_| result.is_truncated),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(key: &str, more: &str) -> String {
        format!(
            "<?xml version=\"1.0\"?>\n<ListBucketResult><IsTruncated>false</IsTruncated><Contents>\
             <Key>{key}</Key><Size>1</Size><LastModified>1970-01-01T00:00:01.5Z</LastModified>\
             </Contents>{more}</ListBucketResult>"
        )
    }

    #[test]
    fn a_key_is_unescaped_only_if_the_server_has_escaped_it() {
        let key = |page: String| Page::parse(page.as_bytes()).unwrap().objects.remove(0).key;
        assert_eq!(key(page("+a%2B%01", "<EncodingType>url</EncodingType>")), b" a+\x01");
        assert_eq!(key(page(" +a%2B &amp; ", "")), b" +a%2B & ");
    }

    #[test]
    fn no_part_of_a_page_passes_for_a_whole_one() {
        let page = page("a", "");
        assert_eq!(Page::parse(page.as_bytes()).unwrap().objects[0].modified_ns, 1_500_000_000);
        for length in 0..page.len() {
            assert!(Page::parse(&page.as_bytes()[..length]).is_err(), "{}", &page[..length]);
        }
    }
}
