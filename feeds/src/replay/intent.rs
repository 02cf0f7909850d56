//! The intent log: what each of a batch's blocks will apply, journaled ahead in its first block.
//!
//! An entry has the block's file, and the [`Prefix`] of that file which ends with the block. Entries are
//! a stream of 21-bit *units*, three to a word, so that most blocks cost less than three bytes.

use bytemuck::{Pod, Zeroable};
use deltabus::Row;
use foldhash::HashMap;

use crate::prefix::{CHECKSUM_BITS, Prefix};

const UNIT_BITS: u32 = CHECKSUM_BITS + 1;
const DIGIT_BITS: u32 = CHECKSUM_BITS - 1;
const UNITS_PER_WORD: usize = 3;
/// With this many, a row and its header take 32 words, which is the stride of the archive's packing.
const WORDS_PER_ROW: usize = 28;

/// Marks the unit that ends an entry, and has its checksum. The number before it counts the messages
/// since the file's previous entry, less one.
const ENTRY: u64 = 1 << CHECKSUM_BITS;
/// Marks a unit that is a digit of a number, the highest first. Zero has no digits.
const DIGIT: u64 = 1 << DIGIT_BITS;
/// The unit that takes the number before it as the file of the following entries. That starts as 0.
const FILE: u64 = 1;

/// A row of the table `_feed_intents`.
#[derive(Row, Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Intents {
    /// The order of the rows, from 0.
    #[row(key)]
    index: u64,
    /// The position of the block that wrote the rows. The first entry is of the next block.
    pub(super) epoch: u64,
    pub(super) block: u64,
    /// The last row is padded with zeros.
    units: [u64; WORDS_PER_ROW],
}

/// Makes the rows of one batch at a time, and keeps its memory for the next.
#[derive(Default)]
pub(super) struct Encoder {
    units: Vec<u64>,
    /// By file, the prefix of its last entry.
    latest: HashMap<u32, Prefix>,
}

impl Encoder {
    /// Replaces the entries.
    pub(super) fn encode(&mut self, entries: impl Iterator<Item = (u32, Prefix)>) {
        self.units.clear();
        self.latest.clear();
        let mut current_file = 0;
        let mut previous = Prefix::default();
        for (file, prefix) in entries {
            if file != current_file {
                self.latest.insert(current_file, previous);
                current_file = file;
                previous = self.latest.get(&file).copied().unwrap_or_default();
                self.push_number(file.into());
                self.units.push(FILE);
            }
            let passed_over = prefix.messages() - previous.messages() - 1;
            if passed_over > 0 {
                self.push_number(passed_over);
            }
            self.units.push(ENTRY | prefix.checksum());
            previous = prefix;
        }
        self.latest.insert(current_file, previous);
        self.units.resize(self.units.len().next_multiple_of(UNITS_PER_WORD * WORDS_PER_ROW), 0);
    }

    fn push_number(&mut self, number: u64) {
        if number > 0 {
            self.push_number(number >> DIGIT_BITS);
            self.units.push(DIGIT | (number % DIGIT));
        }
    }

    /// The rows for the block at this epoch and number to write.
    pub(super) fn rows(&self, epoch: u64, block: u64) -> impl Iterator<Item = Intents> {
        let (words, _) = self.units.as_chunks::<UNITS_PER_WORD>();
        words.as_chunks::<WORDS_PER_ROW>().0.iter().zip(0..).map(move |(words, index)| {
            let mut row = Intents { index, epoch, block, units: [0; WORDS_PER_ROW] };
            for (word, [low, middle, high]) in row.units.iter_mut().zip(words) {
                *word = low | middle << UNIT_BITS | high << (2 * UNIT_BITS);
            }
            row
        })
    }

    /// The last entry of each file that has one.
    pub(super) fn latest(&self) -> impl Iterator<Item = (u32, Prefix)> {
        let all = self.latest.iter().map(|(&file, &prefix)| (file, prefix));
        all.filter(|(_, prefix)| prefix.messages() > 0)
    }
}

/// The entries in the rows of one batch, which may come in any order.
pub(super) fn decode(mut rows: Vec<Intents>) -> Vec<(u32, Prefix)> {
    rows.sort_unstable_by_key(|row| row.index);
    let units_of = |word: u64| [0, 1, 2].map(|at| (word >> (at * UNIT_BITS)) % (1 << UNIT_BITS));
    let mut entries = Vec::new();
    let mut counts = HashMap::<u32, u64>::default();
    let mut file = 0;
    let mut number = 0;
    for unit in rows.iter().flat_map(|row| row.units).flat_map(units_of) {
        match unit {
            ENTRY.. => {
                let count = counts.entry(file).or_default();
                *count = count.wrapping_add(std::mem::take(&mut number)).wrapping_add(1);
                entries.push((file, Prefix::new(*count, unit - ENTRY)));
            }
            DIGIT.. => number = number << DIGIT_BITS | (unit - DIGIT),
            FILE => file = std::mem::take(&mut number) as u32,
            _ => {}
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_of_any_files_and_distances_are_decoded_as_they_were() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut encoder = Encoder::default();
        for length in 0..300 {
            let mut counts = [0; 4];
            let entry = |_| {
                let file = random.usize(..4);
                let distance_bits = random.u32(..30);
                counts[file] += random.u64(1..=1 << distance_bits);
                ([0, 1, 2, 1 << 23][file], Prefix::new(counts[file], random.u64(..ENTRY)))
            };
            let entries: Vec<_> = (0..length).map(entry).collect();
            encoder.encode(entries.iter().copied());
            let mut rows: Vec<_> = encoder.rows(1, 1).collect();
            rows.reverse();
            assert_eq!(decode(rows), entries);
            assert_eq!(HashMap::from_iter(encoder.latest()), HashMap::from_iter(entries));
        }
    }
}
