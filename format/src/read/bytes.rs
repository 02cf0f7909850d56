//! Binary, which JSON has only as text.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use super::reading::{BinaryMode, Dialect, Reading};
use super::token::Result;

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
