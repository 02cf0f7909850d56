//! Little-endian numbers and length-prefixed bytes, for everything that is off the hot path.

/// Appends values to a byte buffer.
#[derive(Debug, Default)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    /// Appends a number, in eight bytes.
    pub fn number(&mut self, value: u64) -> &mut Self {
        self.0.extend_from_slice(&value.to_le_bytes());
        self
    }

    /// Appends whether there is a number, then the number or zero.
    pub fn optional(&mut self, value: Option<u64>) -> &mut Self {
        self.number(value.is_some().into()).number(value.unwrap_or(0))
    }

    /// Appends the length of `value` as a number, then `value`.
    pub fn bytes(&mut self, value: &[u8]) -> &mut Self {
        self.number(value.len() as u64).0.extend_from_slice(value);
        self
    }

    /// Appends the count of `texts` as a number, then each as bytes.
    pub fn texts(&mut self, texts: &[impl AsRef<str>]) -> &mut Self {
        let counted = self.number(texts.len() as u64);
        texts.iter().fold(counted, |out, text| out.bytes(text.as_ref().as_bytes()))
    }

    /// All that was appended, padded with zeros to whole words.
    pub fn into_words(self) -> Vec<u64> {
        let mut words = vec![0; self.0.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..self.0.len()].copy_from_slice(&self.0);
        words
    }

    /// All that was appended.
    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

/// Reads what an [`Encoder`] wrote. Every method gives `None` on input that it cannot have written.
#[derive(Debug)]
pub struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    /// Starts at the first byte.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Reads a number that fits in `T`.
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        u64::from_le_bytes(*bytes).try_into().ok()
    }

    /// Reads a number that is 0 or 1.
    pub fn flag(&mut self) -> Option<bool> {
        self.number::<u8>()?.try_into().ok()
    }

    /// Reads a number that may be absent.
    pub fn optional<T: TryFrom<u64>>(&mut self) -> Option<Option<T>> {
        Some(self.flag()?.then_some(self.number()?))
    }

    /// Reads bytes.
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len)
    }

    /// Reads bytes that are UTF-8.
    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// Reads a count, then that many texts.
    pub fn texts(&mut self) -> Option<Vec<String>> {
        self.list(|input| input.text().map(String::from))
    }

    /// All that has not been read.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    /// Reads a count, then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number::<u64>()?).map(|_| item(self)).collect()
    }
}
