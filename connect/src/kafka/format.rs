//! The option `value.format`.

use std::str::FromStr;

use deltabus_sql::Result;

use crate::options::Options;

/// What the value of a record is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    Debezium,
}

impl FromStr for Format {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "json" => Ok(Self::Json),
            "debezium-json" => Ok(Self::Debezium),
            _ => Err(()),
        }
    }
}

impl Format {
    pub(super) fn take(options: &mut Options) -> Result<Option<Self>> {
        options.parsed("value.format", "'json' or 'debezium-json'", |_| true)
    }
}
