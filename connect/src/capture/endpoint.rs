//! Where a database is, and how to prove who connects.

use std::path::PathBuf;

use deltabus_sql::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::dialect::Dialect;
use crate::error::{error, fail, transient};
use crate::options::{Options, Password};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tls {
    Off,
    /// If the server has it, with any certificate.
    Preferred,
    /// TLS with any certificate.
    Required,
    /// TLS with a certificate that a trusted authority has signed for the host.
    Verified,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) database: String,
    pub(crate) user: String,
    password: Option<Password>,
    pub(crate) tls: Tls,
    /// The authorities to trust, if not the usual ones.
    pub(crate) authority: Option<PathBuf>,
}

fn tls_of(mode: &str) -> Result<Tls> {
    Ok(match mode.to_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" | "false" => Tls::Off,
        "allow" | "prefer" | "preferred" => Tls::Preferred,
        "require" | "required" | "trust" | "true" => Tls::Required,
        "verify-ca" | "verify-full" | "verify-identity" => Tls::Verified,
        _ => {
            fail!("{mode} is no mode of TLS; write disable, prefer, require or verify-full");
        }
    })
}

impl Endpoint {
    /// Options beat the URL.
    pub(super) fn of(
        url: &str,
        dialect: Dialect,
        options: &mut Options,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let url = Url::parse(url).map_err(|cause| error!("the 'url' is malformed: {cause}"))?;
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned())
                .filter(|text| !text.is_empty())
        };
        let mut user = decoded(url.username());
        let mut mode = None;
        let mut authority = None;
        for (key, value) in url.query_pairs() {
            match key.to_lowercase().replace(['-', '_'], "").as_str() {
                "user" => user = Some(value.into()),
                "sslmode" => mode = Some(value.into()),
                "ssl" if dialect == Dialect::Postgres && value == "true" => {
                    mode = mode.or(Some("verify-full".into()));
                }
                "ssl" | "usessl" | "requiressl" => mode = mode.or(Some(value.into())),
                "sslrootcert" | "sslca" | "serversslcert" => authority = Some(String::from(value)),
                // A connection that is less safe than was asked for is no matter for a warning.
                other
                    if other.contains("ssl")
                        || other.contains("cert")
                        || other.contains("tls")
                        || other == "channelbinding" =>
                {
                    fail!(
                        "the URL's parameter {key} is not supported; use sslmode and sslrootcert"
                    );
                }
                _ => warnings.push(format!("the URL's parameter {key} has no use here")),
            }
        }
        let authority = options.take("ssl.ca").or(authority).map(PathBuf::from);
        let tls = match options.take("ssl.mode").or(mode).as_deref().map(tls_of).transpose()? {
            None | Some(Tls::Preferred | Tls::Required) if authority.is_some() => Tls::Verified,
            tls => tls.unwrap_or(Tls::Preferred),
        };
        let password = options.password()?;
        let host = url.host_str().ok_or_else(|| error!("the 'url' names no host"))?;
        Ok(Self {
            host: host.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(if dialect == Dialect::Postgres { 5432 } else { 3306 }),
            database: decoded(url.path().trim_start_matches('/')).unwrap_or_default(),
            user: options.take("username").or(options.take("user")).or(user).unwrap_or_default(),
            password,
            tls,
            authority,
        })
    }

    pub(crate) fn password(&self) -> Result<Option<String>> {
        self.password.as_ref().map(Password::read).transpose()
    }

    pub(crate) fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        transient!("cannot talk to the database at {}:{}: {cause}", self.host, self.port)
    }
}
