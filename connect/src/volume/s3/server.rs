//! The options that say where an S3 server is, and who asks it.

use std::path::PathBuf;

use deltabus_sql::Result;
use url::Url;

use crate::error::{error, fail};
use crate::options::{Options, Password};

/// What servers that have no regions expect in a signature.
const DEFAULT_REGION: &str = "us-east-1";

#[derive(Clone, Debug)]
pub(crate) struct Server {
    pub(super) endpoint: Url,
    pub(super) region: String,
    /// The access key's id and its secret. Without them, requests are not signed.
    pub(super) key: Option<(String, Password)>,
    pub(super) authority: Option<PathBuf>,
    is_path_style: bool,
}

/// An option that goes into a header.
fn checked_word(key: &str, value: Option<String>) -> Result<Option<String>> {
    match value {
        Some(word) if word.is_empty() || !word.chars().all(|c| c.is_ascii_graphic()) => {
            Err(error!("'{key}' is one word of ASCII, and not {word:?}"))
        }
        word => Ok(word),
    }
}

fn endpoint_of(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && (url.username(), url.password(), url.query(), url.fragment())
                == ("", None, None, None)
    };
    Url::parse(&if text.contains("://") { text.into() } else { format!("https://{text}") })
        .ok()
        .filter(is_plain)
        // The value is not repeated, since it may have a secret in it.
        .ok_or_else(|| error!("an ENDPOINT is 'https://host:port', or 'http://host:port'"))
}

impl Server {
    /// Takes all the server's options even if it fails, so that any which are left are unknown.
    pub(crate) fn take(options: &mut Options) -> Result<Self> {
        let [endpoint, region, id, authority] =
            ["endpoint", "region", "access.key.id", "ssl.ca"].map(|key| options.take(key));
        let password = options.password();
        let is_path_style = options.flag("path.style.access");
        let endpoint = endpoint_of(&endpoint.ok_or_else(|| {
            error!("S3 needs an ENDPOINT; Amazon's is 'https://s3.REGION.amazonaws.com'")
        })?)?;
        if authority.is_some() && endpoint.scheme() == "http" {
            fail!("SSL_CA needs an ENDPOINT with https");
        }
        let key = match (checked_word("access.key.id", id)?, password?) {
            (Some(_), None) => {
                fail!("ACCESS_KEY_ID needs its secret, from PASSWORD_ENV or PASSWORD_FILE");
            }
            (None, Some(_)) => fail!("a secret needs its ACCESS_KEY_ID"),
            (id, password) => id.zip(password),
        };
        Ok(Self {
            endpoint,
            region: checked_word("region", region)?.unwrap_or(DEFAULT_REGION.into()),
            key,
            authority: authority.map(PathBuf::from),
            is_path_style: is_path_style?.unwrap_or(true),
        })
    }

    pub(super) fn url_of(&self, bucket: &str) -> Result<Url> {
        let mut url = self.endpoint.clone();
        if self.is_path_style {
            url.set_path(&format!("{}/{bucket}", self.endpoint.path().trim_end_matches('/')));
            return Ok(url);
        }
        let host = self.endpoint.domain().map(|domain| format!("{bucket}.{domain}"));
        host.and_then(|host| url.set_host(Some(&host)).ok()).map(|()| url).ok_or_else(|| {
            error!(
                "with PATH_STYLE_ACCESS = FALSE, the bucket and the ENDPOINT must make a host name"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(endpoint: &str, is_path_style: bool) -> Option<String> {
        let options = [("endpoint", endpoint), ("path.style.access", &is_path_style.to_string())];
        let mut options = Options(options.map(|(key, value)| (key.into(), value.into())).into());
        Some(Server::take(&mut options).ok()?.url_of("b").ok()?.into())
    }

    #[test]
    fn a_bucket_is_in_the_path_or_the_host_and_http_is_never_assumed() {
        assert_eq!(url("localhost:9000", true).unwrap(), "https://localhost:9000/b");
        assert_eq!(url("http://[::1]:80/s3/", true).unwrap(), "http://[::1]/s3/b");
        assert_eq!(url("localhost", false).unwrap(), "https://b.localhost/");
        assert_eq!(url("127.0.0.1", false), None);
        for endpoint in ["", "ftp://localhost", "u:p@localhost", "localhost?a", "local host"] {
            assert_eq!(url(endpoint, true), None, "{endpoint}");
        }
    }
}
