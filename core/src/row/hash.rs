//! The hash of keys. Its seeds are drawn once in each process, so nobody can choose keys that collide.

use std::hash::{BuildHasher, RandomState};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// At a fixed address, so that loading them waits for no pointer. Every access is relaxed: nothing
/// is hashed without a layout, and making one calls [`draw_seeds`], which orders the stores.
static SEEDS: [AtomicU64; 2] = [AtomicU64::new(0), AtomicU64::new(0)];

pub(super) fn draw_seeds() {
    static DRAWN: Once = Once::new();
    DRAWN.call_once(|| {
        SEEDS.iter().for_each(|seed| seed.store(RandomState::new().hash_one(0), Relaxed));
    });
}

/// Folds a full product, which spreads every bit of both factors over the result.
#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

/// Two rounds, because one leaves runs of nearby keys clustered under some seeds.
#[inline(always)]
pub(crate) fn hash_pair(a: u64, b: u64) -> u32 {
    let first = mix(a ^ SEEDS[0].load(Relaxed), b ^ SEEDS[1].load(Relaxed));
    (first.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}
