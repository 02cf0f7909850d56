use std::time::{SystemTime, UNIX_EPOCH};

use bytemuck::{Pod, Zeroable};

/// An instant, in nanoseconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The instant `nanos` after the start of 1970.
    #[inline]
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// The nanoseconds since the start of 1970.
    #[inline]
    pub const fn as_nanos(self) -> i64 {
        self.0
    }

    /// The host's clock.
    #[inline]
    pub fn now() -> Self {
        Self(
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64),
        )
    }
}
