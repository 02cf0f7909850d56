//! Damage as changes to sound bytes. So an empty input is already valid, and no seeds are needed.

use arbitrary::Arbitrary;

/// One fault in a run of bytes. Offsets wrap, so that every fault lands.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Edit {
    Byte {
        at: u16,
        value: u8,
    },
    Word {
        word: u16,
        value: u64,
    },
    /// Counts and lengths are most dangerous just beside their right values.
    Add {
        word: u16,
        amount: i8,
        shift: u8,
    },
    Copy {
        from: u16,
        to: u16,
        words: u8,
    },
}

impl Edit {
    pub fn apply_all(edits: &[Self], bytes: &mut [u8]) {
        edits.iter().for_each(|edit| edit.apply(bytes));
    }

    pub fn apply(self, bytes: &mut [u8]) {
        let len = bytes.len();
        let words = bytes.as_chunks_mut::<8>().0;
        let count = words.len();
        let index = |word: u16| usize::from(word) % count;
        match self {
            _ if count == 0 => {}
            Self::Byte { at, value } => bytes[usize::from(at) % len] = value,
            Self::Word { word, value } => words[index(word)] = value.to_le_bytes(),
            Self::Add { word, amount, shift } => {
                let word = &mut words[index(word)];
                let amount = i64::from(amount) << (shift % 64);
                *word = i64::from_le_bytes(*word).wrapping_add(amount).to_le_bytes();
            }
            Self::Copy { from, to, words: len } => {
                let from = index(from);
                let to = index(to);
                let len = usize::from(len).min(count - from.max(to));
                words.copy_within(from..from + len, to);
            }
        }
    }
}

/// One fault in a list of payloads or frames.
#[derive(Arbitrary, Clone, Debug)]
pub enum Change {
    Edit(u8, Edit),
    Resize(u8, u8),
    Remove(u8),
    Repeat { from: u8, to: u8 },
    Join(u8, u8),
    Insert(u8, Vec<u64>),
}

impl Change {
    /// `sound` with the changes made. At least one of its items stays.
    pub fn apply_all(changes: &[Self], sound: &[Vec<u64>]) -> Vec<Vec<u64>> {
        // Joins can double an item each time.
        const MAX_WORDS: usize = 1 << 12;
        let mut items = sound.to_vec();
        for change in changes {
            let len = items.len();
            let index = |item: u8| usize::from(item) % len;
            match *change {
                Self::Edit(at, edit) => edit.apply(bytemuck::cast_slice_mut(&mut items[index(at)])),
                Self::Resize(at, words) => items[index(at)].resize(words.into(), 0),
                Self::Remove(at) if len > 1 => _ = items.remove(index(at)),
                Self::Remove(_) => {}
                Self::Repeat { from, to } => items.insert(index(to), items[index(from)].clone()),
                Self::Join(front, back) => {
                    let mut joined = [&items[index(front)][..], &items[index(back)]].concat();
                    joined.truncate(MAX_WORDS);
                    items[index(front)] = joined;
                }
                Self::Insert(after, ref words) => items.insert(index(after) + 1, words.clone()),
            }
        }
        items
    }
}
