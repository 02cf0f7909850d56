//! The atomics of the protocol behind views. `tests/loom.rs` compiles the same protocol files against
//! its own version of this module, so that the model checker runs the code that ships.

pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering, fence};

/// A mirror's pool of pages grows by a sixteenth of its column, and by this much. The model has less,
/// so that the pool grows while it is read.
pub(crate) const SPARE_WORDS: usize = 1 << 11;

/// Labels an ordering that the protocol depends on. Both ends of a pair carry the same label.
///
/// The model checker weakens each labelled ordering in turn and demands a failure.
#[inline(always)]
pub(crate) const fn paired(_label: &'static str, ordering: Ordering) -> Ordering {
    ordering
}
