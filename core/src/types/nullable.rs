use std::fmt;

use bytemuck::{Pod, Zeroable};

/// A field that may be null: the value, then one byte that says whether it is there.
///
/// It needs no alignment, so it causes no padding before it. All zeros is null.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Nullable<T> {
    value: T,
    present: u8,
}

impl<T: Pod> Nullable<T> {
    /// The value, or `None` for null.
    #[inline]
    pub fn get(self) -> Option<T> {
        (self.present != 0).then_some(self.value)
    }
}

impl<T: Pod> From<Option<T>> for Nullable<T> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::zeroed(), |value| Self { value, present: 1 })
    }
}

impl<T: Pod + PartialEq> PartialEq for Nullable<T> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Nullable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
