//! Positions in the binary log.

use std::fmt;
use std::str::FromStr;

use deltabus_sql::{Error, Result};

use crate::error::error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct BinlogPosition {
    pub(super) file: String,
    pub(super) offset: u64,
}

impl BinlogPosition {
    /// The number in a file's name gains a digit after a million files.
    pub(super) fn has_reached(&self, other: &Self) -> bool {
        (self.file.len(), &self.file, self.offset) >= (other.file.len(), &other.file, other.offset)
    }
}

impl FromStr for BinlogPosition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.rsplit_once(':').and_then(|(file, offset)| {
            Some(Self { file: file.into(), offset: offset.parse().ok()? })
        });
        parsed.ok_or_else(|| error!("{text} is not a position in a binary log"))
    }
}

impl fmt::Display for BinlogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_millionth_file_comes_after_the_one_before() {
        let [early, late] =
            ["log.999999:900", "log.1000000:4"].map(|text| text.parse::<BinlogPosition>().unwrap());
        assert!(late.has_reached(&early) && !early.has_reached(&late));
    }
}
