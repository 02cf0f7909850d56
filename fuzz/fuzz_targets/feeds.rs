//! Any bytes as a market data file, whose format and compression are detected from them.
#![no_main]

use std::io::Cursor;

use deltabus_feeds::{FileOptions, MarketFile};

/// A few compressed bytes can rightly stand for hours of messages, which would pass for a hang.
const MAX_BLOCKS: usize = 10_000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let content = Cursor::new(bytes.to_vec());
    let Ok(mut file) = MarketFile::from_reader("input", content, &FileOptions::default()) else {
        return;
    };
    let mut block = Vec::new();
    for _ in 0..MAX_BLOCKS {
        if !matches!(file.next_block(&mut block), Ok(true)) {
            break;
        }
    }
});
