//! Reading a connector's options, so that none is overlooked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fs};

use deltabus_sql::{Error, Result};

use crate::error::error;

/// The default of Debezium's `unavailable.value.placeholder`, which stands in an event for a large value
/// that the log leaves out as unchanged.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka"))]
pub(crate) const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// Whether a host is this one, so that no network sees what is sent to it.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka"))]
pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.to_canonical().is_loopback())
}

/// The options that nothing has taken yet.
pub(crate) struct Options(pub(crate) BTreeMap<String, String>);

impl Options {
    pub(crate) fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    /// Takes and parses an option, in any case. `what` says what the value must be.
    pub(crate) fn parsed<T: FromStr>(
        &mut self,
        key: &str,
        what: &str,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let parse = |text: String| {
            text.trim()
                .to_lowercase()
                .parse()
                .ok()
                .filter(&is_valid)
                .ok_or_else(|| error!("'{key}' is {what}, and not '{text}'"))
        };
        self.take(key).map(parse).transpose()
    }

    #[cfg(feature = "volume")]
    pub(crate) fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.parsed(key, "TRUE or FALSE", |_| true)
    }

    pub(crate) fn password(&mut self) -> Result<Option<Password>> {
        match (self.take("password.env"), self.take("password.file")) {
            (Some(_), Some(_)) => {
                Err(error!("give 'password.env' or 'password.file', and not both"))
            }
            (variable, file) => Ok(variable
                .map(Password::Variable)
                .or(file.map(|file| Password::File(file.into())))),
        }
    }

    /// Fails if any is left, which `what` then does not have.
    pub(crate) fn finish(self, what: &str) -> Result<()> {
        self.0
            .into_keys()
            .next()
            .map_or(Ok(()), |key| Err(error!("'{key}' is not an option of {what}")))
    }
}

/// Where a password is.
#[derive(Clone, Debug)]
pub(crate) enum Password {
    Variable(String),
    File(PathBuf),
}

impl Password {
    /// Reads the password. Each connection does so, which lets it be changed while a connector runs.
    pub(crate) fn read(&self) -> Result<String> {
        match self {
            Self::Variable(name) => env::var(name).map_err(|_| {
                format!("the variable {name}, which 'password.env' names, is not set")
            }),
            Self::File(path) => match fs::read_to_string(path) {
                Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).into()),
                Err(cause) => Err(format!(
                    "cannot read {}, which 'password.file' names: {cause}",
                    path.display()
                )),
            },
        }
        .map_err(Error::transient)
    }
}
