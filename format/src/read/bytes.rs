//! Binary, which JSON has only as text.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use super::{Dialect, Reading, Result};

/// How bytes are written. The names are those of Debezium's `binary.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BinaryMode {
    /// `bytes` or `base64`.
    Base64,
    /// `base64-url-safe`.
    UrlSafe,
    /// `hex`.
    Hex,
}

impl FromStr for BinaryMode {
    type Err = ();

    fn from_str(name: &str) -> std::result::Result<Self, ()> {
        match name {
            "bytes" | "base64" => Ok(Self::Base64),
            "base64-url-safe" => Ok(Self::UrlSafe),
            "hex" => Ok(Self::Hex),
            _ => Err(()),
        }
    }
}

impl BinaryMode {
    pub(super) fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Base64 => STANDARD.decode(text).ok(),
            Self::UrlSafe => URL_SAFE.decode(text).ok(),
            Self::Hex => hex::decode(text).ok(),
        }
    }
}

impl Reading<'_> {
    pub(super) fn binary(self, text: &str) -> Result<Vec<u8>> {
        let mode = match (self.dialect, self.spelling.binary) {
            (Dialect::Own, _) => BinaryMode::Hex,
            _ if self.schema["type"] == "bytes" => BinaryMode::Base64,
            (_, Some(mode)) => mode,
            (Dialect::Plain, None) => BinaryMode::Hex,
            (Dialect::Debezium, None) => BinaryMode::Base64,
        };
        let name = if mode == BinaryMode::Hex { "hexadecimal" } else { "Base64" };
        mode.decode(text).ok_or_else(|| {
            format!("it is not {name}; 'binary.handling.mode' says how binary is written")
        })
    }
}
