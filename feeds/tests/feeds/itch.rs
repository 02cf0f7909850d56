use std::io::Write;

use deltabus_feeds::{Error, Instrument, Trade};

use crate::fixture::{Fixture, Itch, file};

fn day() -> Vec<u8> {
    let id = u64::to_be_bytes;
    let size = u32::to_be_bytes;
    let mut itch = Itch::default();
    itch.message(b'S', 0, &[b"O"]);
    for order in 1..=5 {
        itch.add(1, order, b'B', 100, 10_000);
    }
    itch.add(2, 1, b'S', 7, 12_345)
        .message(b'U', 1, &[&id(1), &id(6), &size(50), &size(10_000)])
        .message(b'E', 1, &[&id(3), &size(30), &id(0)])
        .message(b'C', 1, &[&id(3), &size(10), &id(0), b"Y", &size(9_900)])
        .message(b'C', 1, &[&id(3), &size(10), &id(0), b"N", &size(9_900)])
        .message(b'X', 1, &[&id(2), &size(1)])
        .message(b'X', 1, &[&id(5), &size(101)])
        .message(b'D', 1, &[&id(4)])
        .message(b'D', 1, &[&id(99)])
        .message(b'E', 9, &[&id(1), &size(1), &id(0)])
        .message(b'z', 1, &[b"a message from the future"])
        .message(b'P', 1, &[&id(0), b"B", &size(5), b"S1      ", &size(10_050), &id(0)])
        .add(2, 1, b'S', 8, 12_345);
    itch.0
}

const BOOKS: [&str; 2] = ["S1 bid 1 2:99 3:50 6:50", "S2 ask 1.2345 1:8"];

#[test]
fn every_order_message_changes_the_book_as_specified() {
    let bus = Fixture::new();
    let summary = bus.feed(file("day", day()).unwrap()).unwrap();
    assert_eq!(bus.books(), BOOKS);
    assert_eq!(bus.trades(), ["ask 30@1 #3", "ask 10@0.99 #3", "none 5@1.005 #0"]);
    let counts = (
        summary.messages,
        summary.blocks,
        summary.unknown_orders,
        summary.duplicate_orders,
        summary.overfills,
    );
    assert_eq!((counts, summary.skipped["messages of an unknown type"]), ((19, 19, 2, 1, 1), 1));
}

#[test]
fn compressed_files_give_the_same_books_and_a_cut_in_them_is_an_error() {
    let mut long = Itch::default();
    (0..20_000)
        .for_each(|id| _ = long.add(3, id, b'B', 1, 1).message(b'D', 3, &[&id.to_be_bytes()]));
    let content = [day(), long.0].concat();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&content).unwrap();
    for compressed in [gzip.finish().unwrap(), zstd::encode_all(&content[..], 1).unwrap()] {
        let bus = Fixture::new();
        let error =
            bus.feed(file("day", &compressed[..compressed.len() - 3]).unwrap()).unwrap_err();
        assert!(error.to_string().contains("cut off"), "{error}");
        bus.feed(file("day", compressed).unwrap()).unwrap();
        assert_eq!(bus.books(), [BOOKS[0], BOOKS[1], "S3 "]);
    }
}

#[test]
fn a_cut_off_file_applies_its_whole_messages_and_names_the_byte() {
    let bus = Fixture::new();
    let content = day();
    let error = bus.feed(file("day", &content[..14 + 38 + 20]).unwrap()).unwrap_err();
    assert!(
        matches!(&error, Error::Malformed { location, .. } if location == "byte 52"),
        "{error}"
    );
    assert_eq!(bus.books(), ["S1 bid 1 1:100"]);
}

#[test]
fn what_is_not_market_data_is_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..5_000).map(|_| random.u8(..)).collect();
    for content in [&b""[..], b"name,price\nA,1\n", b"DBN is a format\n", &[0; 100], &noise] {
        assert!(
            matches!(file("x", content), Err(Error::NotMarketData { .. })),
            "{}",
            content.escape_ascii()
        );
    }
}

#[test]
fn the_directory_halts_crosses_and_broken_trades_are_recorded() {
    let bus = Fixture::new();
    let mut itch = Itch::default();
    let name = b"S1      ";
    itch.message(b'R', 1, &[name, b"QN", &100u32.to_be_bytes(), &[b'N'; 14]])
        .message(
            b'Q',
            1,
            &[&500u64.to_be_bytes(), name, &20_000u32.to_be_bytes(), &77u64.to_be_bytes(), b"O"],
        )
        .message(b'B', 1, &[&77u64.to_be_bytes()])
        .message(b'H', 1, &[name, b"P LUDP"])
        .message(b'h', 2, &[b"S2      ", b"QH"])
        .message(b'h', 1, &[name, b"BT"]);
    assert_eq!(bus.feed(file("day", itch.0).unwrap()).unwrap().trades, 1);
    assert_eq!(bus.levels(), ["S1@XNAS / paused", "S2@XNAS / halted"]);
    let mut replica = bus.bus.replica("feed-0").unwrap();
    let mut seen = Vec::new();
    let trades = replica.event_stream::<Trade>("trades").unwrap();
    let instruments = replica.table::<Instrument>("instruments").unwrap();
    replica
        .poll(|block| {
            seen.extend(block.events(trades).map(|t| format!("{:?} {} {}", t.kind, t.id, t.size)));
        })
        .unwrap();
    assert_eq!(
        (seen, replica.rows(instruments).get(&0).unwrap().round_lot),
        (vec!["cross 77 500".into(), "broken 77 0".into()], 100)
    );
}
