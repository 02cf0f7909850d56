//! The readers' side of a mirror.
#![allow(unsafe_code, reason = "pages are shared between versions without reference counts")]

use std::slice;
use std::sync::{Arc, Mutex};

use super::chain::{Head, Record};
use crate::storage::buffer::{Buffer, LINE_WORDS};

/// A leaf holds two to this power of cells. A stride below a line is a power of two.
#[inline(always)]
pub(super) fn leaf_bits(stride: usize) -> u32 {
    LINE_WORDS.ilog2().saturating_sub(stride.trailing_zeros())
}

/// The memory that a mirror and its versions share. None of it moves or is freed before the arena is.
#[derive(Debug)]
pub(super) struct Arena {
    pub(super) cells: usize,
    pub(super) stride: usize,
    pub(super) heads: Buffer<Head>,
    /// The two locks are taken only to add more.
    pub(super) pages: Mutex<Vec<Buffer>>,
    pub(super) records: Mutex<Vec<Buffer<Record>>>,
}

/// The column at one moment.
#[derive(Debug)]
pub(crate) struct Version {
    pub(super) number: u64,
    pub(super) arena: Arc<Arena>,
}

impl Version {
    #[inline]
    pub(crate) fn stride(&self) -> usize {
        self.arena.stride
    }

    #[inline]
    pub(crate) fn cell(&self, cell: u32) -> &[u64] {
        let Arena { cells, stride, .. } = *self.arena;
        assert!((cell as usize) < cells);
        let cell = cell as usize;
        let leaf_bits = leaf_bits(stride);
        let leaf = cell >> leaf_bits;
        let page = self.arena.heads[leaf].page_in(leaf, self.number);
        // SAFETY: the page is this version's own, so it is not reused while `self` lives, and it
        // holds `1 << leaf_bits` cells.
        unsafe { slice::from_raw_parts(page.add(cell % (1 << leaf_bits) * stride), stride) }
    }
}
