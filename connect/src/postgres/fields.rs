//! Reading the fields of one of the server's messages.

use deltabus_sql::{Error, Result};

use crate::error::transient;

/// What is left of a message.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

pub(super) fn malformed() -> Error {
    transient!("the server sent a malformed message")
}

/// A number in a query's row.
pub(super) fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| malformed())
}

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*array)
    }

    pub(super) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn text(&mut self, bytes: usize) -> Result<&'a str> {
        str::from_utf8(self.0.split_off(..bytes).ok_or_else(malformed)?).map_err(|_| malformed())
    }

    /// Text that ends with a zero.
    pub(super) fn name(&mut self) -> Result<&'a str> {
        let name = self.text(self.0.iter().position(|&byte| byte == 0).ok_or_else(malformed)?)?;
        self.u8().map(|_| name)
    }

    /// Text after its length, or null.
    pub(super) fn value(&mut self) -> Result<Option<&'a str>> {
        usize::try_from(self.u32()? as i32).ok().map(|bytes| self.text(bytes)).transpose()
    }
}
