use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};

use crate::Error;

/// UTF-8 text of up to `N` bytes, held in the row and padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    /// The text. Bytes that are not UTF-8, which only a cast can put there, end it.
    pub fn as_str(&self) -> &str {
        read_padded(&self.0)
    }
}

/// Fills `field` with `text` and zeros, or says what is wrong with the text.
pub(crate) fn write_padded(text: &str, field: &mut [u8]) -> Result<(), String> {
    if text.len() > field.len() || text.contains('\0') {
        return Err(format!("is over {} bytes or holds a NUL", field.len()));
    }
    field.fill(0);
    field[..text.len()].copy_from_slice(text.as_bytes());
    Ok(())
}

pub(crate) fn read_padded(field: &[u8]) -> &str {
    field.utf8_chunks().next().map_or("", |chunk| chunk.valid().trim_end_matches('\0'))
}

impl<const N: usize> FromStr for Text<N> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut bytes = [0; N];
        let invalid = |cause| Error::InvalidText { text: text.into(), cause };
        write_padded(text, &mut bytes).map(|()| Self(bytes)).map_err(invalid)
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
