//! Shrinks a chunk of short records, several times as fast as LZ4 does (see `docs/formats.md`).
//!
//! Such records are much alike word for word: times, counts and ids differ in their low bytes. So each
//! word is stored as the low bytes of its difference from the word at its place in the record before.

const PLACES: usize = 32;
/// The tag of a word that repeats the one two places back, as the key of a small row does in an update.
const REPEAT: u8 = 9;

/// Whether a chunk's records are short enough to be packed.
pub(super) fn suits(words: usize, records: u64) -> bool {
    words as u64 <= records * PLACES as u64
}

/// The last word at each place of a fragment, and the last two of all.
#[derive(Default)]
struct Model {
    last: [u64; PLACES],
    recent: [u64; 2],
    place: usize,
    /// The words of the fragment after this one.
    left: u64,
}

impl Model {
    #[inline(always)]
    fn expected(&self) -> u64 {
        self.last[self.place % PLACES]
    }

    #[inline(always)]
    fn take(&mut self, word: u64) {
        (self.last[self.place % PLACES], self.recent) = (word, [self.recent[1], word]);
        self.left = if self.place == 0 { word >> 1 } else { self.left - 1 };
        self.place = if self.left == 0 { 0 } else { self.place + 1 };
    }
}

/// Gives the length. `out` has room for 8.5 bytes a word, and 8 more.
pub(super) fn pack(words: &[u64], out: &mut [u8]) -> usize {
    let (tags, bytes) = out.split_at_mut(words.len().div_ceil(2));
    let (mut model, mut at) = (Model::default(), 0);
    let mut put = |word: u64| {
        let (difference, repeats) = (word ^ model.expected(), word == model.recent[0]);
        // Counting leading zeros is slow on AMD without an instruction that x86-64 does not promise.
        let len = if repeats { 0 } else { 8 - difference.swap_bytes().trailing_zeros() / 8 };
        bytes[at..at + 8].copy_from_slice(&difference.to_le_bytes());
        at += len as usize;
        model.take(word);
        if repeats { REPEAT } else { len as u8 }
    };
    for (pair, tag) in words.chunks(2).zip(tags.iter_mut()) {
        *tag = put(pair[0]) | pair.get(1).map_or(0, |&second| put(second) << 4);
    }
    tags.len() + at
}

/// Fills `words`, unless `stored` is not exactly that many.
pub(super) fn unpack(stored: &[u8], words: &mut [u64]) -> Option<()> {
    let (tags, bytes) = stored.split_at_checked(words.len().div_ceil(2))?;
    let (mut model, mut at) = (Model::default(), 0);
    for (index, word) in words.iter_mut().enumerate() {
        let tag = Some(tags[index / 2] >> (4 * (index % 2)) & 15).filter(|&tag| tag <= REPEAT)?;
        let (len, rest) = (if tag == REPEAT { 0 } else { usize::from(tag) }, bytes.get(at..)?);
        let loaded = rest.first_chunk().map_or_else(
            || rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
            |&all| u64::from_le_bytes(all),
        );
        let difference = loaded & ((1u128 << (8 * len)) - 1) as u64;
        *word = if tag == REPEAT { model.recent[0] } else { difference ^ model.expected() };
        model.take(*word);
        at += len;
    }
    (at == bytes.len()).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(words: &[u64]) -> Vec<u8> {
        let mut out = vec![0; 9 * words.len() + 9];
        let len = pack(words, &mut out);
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
                .collect();
            let (mut stored, mut again) = (packed(&words), vec![0; count]);
            assert!(unpack(&stored, &mut again).is_some() && again == words);
            assert!(count == 0 || unpack(&stored[..stored.len() - 1], &mut again).is_none());
            stored.push(0);
            assert!(unpack(&stored, &mut again).is_none());
            random.fill(&mut stored);
            let _ = unpack(&stored, &mut again);
        }
    }
}
