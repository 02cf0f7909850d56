//! The payload, and the check that makes a receiver read all of it.

use anyhow::{Result, ensure};

/// The message with this number. They count from 1.
#[inline]
pub fn message<const WORDS: usize>(number: u64) -> [u64; WORDS] {
    std::array::from_fn(|word| number + ((word as u64) << 48))
}

/// Compares every word received with what should have been sent.
#[derive(Default)]
pub struct Checker {
    pub received: u64,
    wrong_bits: u64,
}

impl Checker {
    #[inline]
    pub fn check<const WORDS: usize>(&mut self, words: &[u64; WORDS]) {
        self.received += 1;
        let expected = message::<WORDS>(self.received);
        self.wrong_bits |= words.iter().zip(expected).fold(0, |bits, (a, b)| bits | (a ^ b));
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.wrong_bits == 0, "a ring lost, repeated or damaged a message");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(messages: &[[u64; 3]]) -> bool {
        let mut checker = Checker::default();
        messages.iter().for_each(|words| checker.check(words));
        checker.finish().is_ok()
    }

    #[test]
    fn a_gap_a_repeat_and_a_torn_message_are_noticed() {
        let [first, second, third] = [1, 2, 3].map(message);
        assert!(passes(&[first, second, third]));
        assert!(!passes(&[first, third]));
        assert!(!passes(&[first, first]));
        assert!(!passes(&[[first[0], first[1], second[2]]]));
    }
}
