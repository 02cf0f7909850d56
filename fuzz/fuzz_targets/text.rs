//! Rows of likely and unlikely cells under the header of each text format.
#![no_main]

#[path = "../src/market.rs"]
mod market;

/// A header, and a row that is sound under it.
const FORMATS: [(&str, &str); 4] = [
    ("", "34200.5,1,11,100,310400,1"),
    ("time,type,order id,size,price,direction", "34200.5,4,11,100,310400,-1"),
    ("exchange,symbol,local_timestamp,is_snapshot,side,price,amount", "e,A,1,true,bid,0.5,1e-05"),
    (
        "ts_recv,action,side,price,size,order_id,flags,instrument_id,symbol",
        "2025-07-17T08:05:03.3Z,A,B,5.51,100,7,160,1,A",
    ),
];

libfuzzer_sys::fuzz_target!(|input: (u8, u8, bool, Vec<(u8, &str)>)| {
    let (format, delimiter, is_utf16, changes) = input;
    let (header, row) = FORMATS[usize::from(format) % 4];
    let delimiter = [",", ";", "\t", " "][usize::from(delimiter) % 4];
    let mut lines = vec![header.replace(',', delimiter), row.replace(',', delimiter)];
    for (column, text) in changes {
        let mut cells: Vec<_> = row.split(',').collect();
        cells.get_mut(usize::from(column) % 10).into_iter().for_each(|cell| *cell = text);
        lines.push(cells.join(delimiter));
    }
    let text = lines.join("\n");
    let utf16 =
        || [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    market::read_market_file(if is_utf16 { utf16() } else { text.clone().into() });
});
