//! What the hot path asks of a layout, answered at compile time where a row's type allows.
//!
//! Tables have one implementation, which is generic over a [`Shape`]. With [`Exact`] its lengths and
//! branches are constants, so a row moves through registers. With a plain `&Layout` it serves any row.

use std::marker::PhantomData;

use super::layout::signature;
use super::{Layout, RowType, hash_pair};
use crate::storage::{At, slot_words};

pub(crate) trait Shape: Copy {
    fn layout(&self) -> &Layout;
    /// The words of a row before its tail.
    fn words(self) -> usize;
    /// The words from one slot to the next.
    fn stride(self) -> u32;
    fn is_variable(self) -> bool;
    /// Whether the rows start with an [`Order`](crate::Order).
    fn is_orders(self) -> bool;

    #[inline(always)]
    fn slot(self, slot: u32) -> At {
        At { cell: slot, stride: self.stride() }
    }

    /// The hash of the row's key.
    #[inline(always)]
    fn hash(self, row: &[u64]) -> u32 {
        if self.is_orders() {
            let [instrument, id] = order_key(row);
            return hash_pair(instrument, id);
        }
        self.layout().hash_any_key(row)
    }

    #[inline(always)]
    fn same_key(self, a: &[u64], b: &[u64]) -> bool {
        if self.is_orders() {
            let (a, b) = (order_key(a), order_key(b));
            return (a[0] ^ b[0]) | (a[1] ^ b[1]) == 0;
        }
        self.layout().same_any_key(a, b)
    }

    /// Whether words from another process can be used as a row.
    #[inline(always)]
    fn fits(self, row: &[u64]) -> bool {
        if self.is_variable() {
            return row.len() >= self.words() && self.layout().is_sound(row);
        }
        row.len() == self.words()
    }
}

#[inline(always)]
fn order_key(row: &[u64]) -> [u64; 2] {
    [u64::from(row[0] as u32), row[1]]
}

impl Shape for &Layout {
    #[inline(always)]
    fn layout(&self) -> &Layout {
        self
    }

    #[inline(always)]
    fn words(self) -> usize {
        self.words
    }

    #[inline(always)]
    fn stride(self) -> u32 {
        self.stride
    }

    #[inline(always)]
    fn is_variable(self) -> bool {
        self.variable
    }

    #[inline(always)]
    fn is_orders(self) -> bool {
        self.orders
    }
}

/// A layout whose rows are the bytes of an `R`, and nothing more.
pub(crate) struct Exact<'a, R>(&'a Layout, PhantomData<fn() -> R>);

impl<'a, R: RowType> Exact<'a, R> {
    #[inline(always)]
    pub(crate) fn of(layout: &'a Layout) -> Option<Self> {
        let is_exact = R::BYTES > 0 && layout.exact == signature(R::BYTES, R::IS_ORDER);
        is_exact.then_some(Self(layout, PhantomData))
    }
}

impl<R> Clone for Exact<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Exact<'_, R> {}

impl<R: RowType> Shape for Exact<'_, R> {
    #[inline(always)]
    fn layout(&self) -> &Layout {
        self.0
    }

    #[inline(always)]
    fn words(self) -> usize {
        R::BYTES.div_ceil(8)
    }

    #[inline(always)]
    fn stride(self) -> u32 {
        const { slot_words(R::IS_ORDER, R::BYTES.div_ceil(8)) }
    }

    #[inline(always)]
    fn is_variable(self) -> bool {
        false
    }

    #[inline(always)]
    fn is_orders(self) -> bool {
        R::IS_ORDER
    }
}
