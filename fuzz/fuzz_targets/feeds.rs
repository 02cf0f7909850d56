//! Any bytes as a market data file, whose format and compression are detected from them.
#![no_main]

#[path = "../src/market.rs"]
mod market;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| market::read_market_file(bytes.to_vec()));
