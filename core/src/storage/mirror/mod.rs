//! Immutable versions of a column, as copy-on-write pages from a recycled pool.
//!
//! The column is cut into *leaves* of one cache line, or of one cell if that is longer. One table, which
//! all versions share, has a *head* for each leaf: its newest page, and the version that it was *born* in.
//! Pages that have been replaced hang from the head in a chain of *records*, newest first. So a freeze
//! touches a head and a page for each leaf that changed and nothing else, however long the column is.
//!
//! - **Who writes.** One thread owns the [`Mirror`]. It writes a page only between taking it from the
//!   free list and the end of that `freeze`, when no [`Version`] is new enough for it.
//! - **Who reads.** Any thread with an `Arc<Version>`, for as long as it likes. `chain` finds it its
//!   pages while the mirror goes on replacing them, and is the only part in which threads race.
//! - **Reclaiming.** A record goes on the *retired* list of the newest version that has its page. Once only
//!   the mirror holds that version, each record on its list moves to the list of the next older version
//!   if the page was already in that one, and otherwise leaves its chain and is free, with its page. So
//!   a version that is held for minutes keeps its own pages and no others. `Arc::get_mut` acquires
//!   the release of the last other holder's drop, so every read of a page happens before its reuse.
//!
//! `tests/loom.rs` runs these files under a model checker, which checks the orderings of the chains. It
//! takes `Arc`'s own orderings on trust.

mod chain;
mod version;
mod pool;

pub(super) use pool::Mirror;
pub(super) use version::Version;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::{Arc, mpsc};
    use std::thread;

    use super::*;
    use crate::storage::buffer::LINE_WORDS;
    use crate::sync::SPARE_WORDS;

    fn words(version: &Version) -> Vec<u64> {
        (0..version.arena.cells as u32).flat_map(|cell| version.cell(cell)).copied().collect()
    }

    #[test]
    fn versions_stay_as_they_were_whatever_is_held_and_dropped() {
        let mut random = fastrand::Rng::with_seed(1);
        for (cells, stride) in [(1, 1), (65, 1), (5_000, 1), (700, 8), (130, 24), (70, 104)] {
            let mut column = vec![0; cells * stride];
            let mut mirror = Mirror::new(&column, stride);
            let mut held = Vec::new();
            for _ in 0..300 {
                let mut dirty = BTreeSet::new();
                for _ in 0..random.usize(..6) {
                    let word = random.usize(..column.len());
                    dirty.insert((word / stride * stride / LINE_WORDS) as u32);
                    column[word] = random.u64(..);
                }
                held.push((mirror.freeze(&column, &Vec::from_iter(dirty)), column.clone()));
                while held.len() > random.usize(..12) {
                    let (version, expected) = held.remove(random.usize(..held.len()));
                    assert_eq!(words(&version), expected);
                }
            }
            drop(mirror);
            held.iter().for_each(|(version, expected)| assert_eq!(&words(version), expected));
        }
    }

    #[test]
    fn an_old_version_reads_its_own_pages_while_newer_ones_are_reused_under_it() {
        let mut column = Vec::from_iter(0..64);
        let mut mirror = Mirror::new(&column, 1);
        let (versions, received) = mpsc::channel::<(Arc<Version>, Vec<u64>)>();
        let reader = thread::spawn(move || {
            for (version, expected) in received {
                (0..2_000).for_each(|_| assert_eq!(words(&version), expected));
            }
        });
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2_000_000 {
            let cell = random.usize(..64);
            column[cell] = round;
            let version = mirror.freeze(&column, &[(cell / LINE_WORDS) as u32]);
            if round % 20_000 == 0 {
                versions.send((version, column.clone())).unwrap();
            }
        }
        drop(versions);
        reader.join().unwrap();
    }

    #[test]
    fn a_version_that_is_held_for_long_keeps_only_its_own_pages() {
        let column = vec![0; 16_000];
        let mut mirror = Mirror::new(&column, 1);
        let _held = mirror.freeze(&column, &[]);
        for cell in (0..16_000).cycle().step_by(61).take(50_000) {
            mirror.freeze(&column, &[cell / LINE_WORDS as u32]);
        }
        let words: usize = mirror.arena.pages.lock().unwrap().iter().map(|b| b.len()).sum();
        assert!(words < 9 * column.len() / 4 + 2 * SPARE_WORDS, "{words} words for two copies");
    }
}
