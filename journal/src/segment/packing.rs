//! Shrinks a chunk of short records, several times as fast as LZ4 does (see `docs/formats.md`).
//!
//! Such records are much alike word for word: times, counts and ids differ in their low bytes. So each
//! word is stored as the low bytes of its difference from the word at its place in the record before.

use std::hint::select_unpredictable;
use std::mem::replace;

use crate::ring::line::LINE_WORDS;

const PLACES: usize = 32;
/// The tag of a word that repeats the one two places back, as the key of a small row does in an update.
const REPEAT: u8 = 9;

/// Whether a chunk's records are short enough to be packed.
pub(super) fn suits(words: usize, records: u64) -> bool {
    words as u64 <= records * PLACES as u64
}

/// A fragment that is one full line, with its header. Its loops are unrolled.
const LINE_FRAGMENT_WORDS: usize = 1 + LINE_WORDS;

/// How many words the fragment has that starts with `header`, unless only `left` are there.
#[inline(always)]
fn fragment_words(header: u64, left: usize) -> usize {
    (1 + (header >> 1) as usize).min(left)
}

/// Writes the low bytes of `difference` at `at`, and tells how many are not zero.
#[inline(always)]
fn put(bytes: &mut [u8], at: usize, difference: u64) -> usize {
    bytes[at..at + 8].copy_from_slice(&difference.to_le_bytes());
    // Counting leading zeros is slow on AMD without an instruction that x86-64 does not promise.
    (71 - difference.swap_bytes().trailing_zeros() as usize) / 8
}

/// Packs a fragment of one line, and gives its length.
#[inline(always)]
fn pack_line(
    fragment: &[u64; LINE_FRAGMENT_WORDS],
    last: &mut [u64; LINE_FRAGMENT_WORDS],
    tags: &mut [u8; LINE_FRAGMENT_WORDS],
    space: &mut [u8; 8 * LINE_FRAGMENT_WORDS + 8],
) -> usize {
    let mut at = 0;
    for place in 0..LINE_FRAGMENT_WORDS {
        let difference = fragment[place] ^ replace(&mut last[place], fragment[place]);
        // A header is nearly always that of the fragment before, and its tag is 0 already.
        if place > 0 || difference != 0 {
            // The mask changes nothing, and spares a check of the bounds.
            let len = put(space, at & 63, difference);
            tags[place] = len as u8;
            at += len;
        }
    }
    at
}

/// Gives the length. `out` holds 8.5 bytes a word, and 8 more. `tags` is working memory.
pub(super) fn pack(words: &[u64], tags: &mut Vec<u8>, out: &mut [u8]) -> usize {
    let (pairs, bytes) = out.split_at_mut(words.len().div_ceil(2));
    tags.clear();
    tags.resize(2 * pairs.len(), 0);
    let mut last = [0; PLACES];
    let mut start = 0;
    let mut at = 0;
    while let Some(&header) = words.get(start) {
        let count = fragment_words(header, words.len() - start);
        if count == LINE_FRAGMENT_WORDS {
            let fragment = words[start..].first_chunk().expect("it was counted");
            let space = bytes[at..].first_chunk_mut().expect("the buffer is large enough");
            let last = last.first_chunk_mut().expect("there are more places");
            let tags = tags[start..].first_chunk_mut().expect("each word has one");
            at += pack_line(fragment, last, tags, space);
        } else {
            for (place, index) in (start..start + count).enumerate() {
                let word = words[index];
                let len = put(bytes, at, word ^ replace(&mut last[place % PLACES], word));
                let repeats = index >= 2 && word == words[index - 2];
                tags[index] = select_unpredictable(repeats, REPEAT, len as u8);
                at += select_unpredictable(repeats, 0, len);
            }
        }
        start += count;
    }
    for (pair, &two) in pairs.iter_mut().zip(tags.as_chunks().0) {
        let two = u16::from_le_bytes(two);
        *pair = (two | two >> 4) as u8;
    }
    pairs.len() + at
}

/// Fills `words`, unless `stored` is not exactly that many.
pub(super) fn unpack(stored: &[u8], words: &mut [u64]) -> Option<()> {
    /// By tag: the bits of the difference. A repeat has none.
    const MASKS: [u64; 16] = {
        let mut masks = [0; 16];
        let mut len = 1;
        while len <= 8 {
            masks[len] = u64::MAX >> (64 - 8 * len);
            len += 1;
        }
        masks
    };
    const LENGTHS: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0, 0, 0, 0];

    let (tags, bytes) = stored.split_at_checked(words.len().div_ceil(2))?;
    let mut last = [0; PLACES];
    let mut recent = [0; 2];
    let mut at = 0;
    let mut highest_tag = 0;
    let mut next = |index: usize, place: usize| {
        let tag = tags[index / 2] >> (4 * (index % 2)) & 15;
        let loaded = match bytes.get(at..at + 8) {
            Some(all) => bytemuck::pod_read_unaligned(all),
            None => last_bytes(bytes, at),
        };
        let changed = loaded & MASKS[usize::from(tag)] ^ last[place % PLACES];
        let word = select_unpredictable(tag == REPEAT, recent[0], changed);
        last[place % PLACES] = word;
        recent = [recent[1], word];
        at += usize::from(LENGTHS[usize::from(tag)]);
        highest_tag = highest_tag.max(tag);
        word
    };
    let mut start = 0;
    while start < words.len() {
        words[start] = next(start, 0);
        let count = fragment_words(words[start], words.len() - start);
        for (place, word) in words[start..][..count].iter_mut().enumerate().skip(1) {
            *word = next(start + place, place);
        }
        start += count;
    }
    (highest_tag <= REPEAT && at == bytes.len()).then_some(())
}

/// The fewer than eight bytes from `at` on, as a word.
#[cold]
fn last_bytes(bytes: &[u8], at: usize) -> u64 {
    bytes.iter().skip(at).rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(words: &[u64]) -> Vec<u8> {
        let mut out = vec![0; 9 * words.len() + 9];
        let len = pack(words, &mut Vec::new(), &mut out);
        out[..len].into()
    }

    #[test]
    fn records_that_are_alike_take_their_differences() {
        let words = [7, 0x1122_3344, 5, 0x1122_3344, 7, 0x1122_3345, 5, 0x1122_3345];
        assert_eq!(packed(&words), [0x41, 0x91, 0x10, 0x90, 7, 0x44, 0x33, 0x22, 0x11, 5, 1]);
    }

    #[test]
    fn any_words_come_back_and_any_other_length_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (0..100).cycle().take(5_000) {
            let words: Vec<_> = (0..count)
                .map(|_| random.u64(..) >> random.u32(..64) >> random.u32(..64))
                .map(|word| if word % 3 == 0 { 2 * LINE_WORDS as u64 + 1 } else { word })
                .collect();
            let mut stored = packed(&words);
            let mut again = vec![0; count];
            assert!(unpack(&stored, &mut again).is_some() && again == words);
            assert!(count == 0 || unpack(&stored[..stored.len() - 1], &mut again).is_none());
            stored.push(0);
            assert!(unpack(&stored, &mut again).is_none());
            random.fill(&mut stored);
            let _ = unpack(&stored, &mut again);
        }
    }
}
