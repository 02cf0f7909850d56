use dbn::encode::{DbnEncoder, EncodeRecord};
use dbn::{FlagSet, MboMsg, Metadata, RecordHeader, SType, Schema, flags, rtype};
use deltabus_feeds::Error;

use crate::fixture::{Fixture, file};

/// Each record is (instrument, action, side, order id, price, size, whether it ends its event).
fn encode(schema: Schema, records: &[(u32, u8, u8, u64, i64, u32, bool)]) -> Vec<u8> {
    let metadata = Metadata::builder()
        .dataset("GLBX.MDP3")
        .schema(Some(schema))
        .start(0)
        .stype_in(None)
        .stype_out(SType::InstrumentId);
    let mut bytes = Vec::new();
    let mut encoder = DbnEncoder::new(&mut bytes, &metadata.build()).unwrap();
    for (ts_recv, &(instrument, action, side, order_id, price, size, last)) in (1..).zip(records) {
        let record = MboMsg {
            hd: RecordHeader::new::<MboMsg>(rtype::MBO, 1, instrument, 0),
            flags: FlagSet::new(if last { flags::LAST } else { 0 }),
            action: action as _,
            side: side as _,
            order_id,
            price,
            size,
            ts_recv,
            ..MboMsg::default()
        };
        encoder.encode_record(&record).unwrap();
    }
    bytes
}

fn events() -> Vec<u8> {
    const ONE: i64 = 1_000_000_000;
    encode(
        Schema::Mbo,
        &[
            (5, b'A', b'B', 1, ONE, 10, false),
            (6, b'A', b'A', 1, ONE, 10, true),
            (6, b'R', b'N', 0, dbn::UNDEF_PRICE, 0, true),
            (5, b'A', b'B', 2, ONE, 10, false),
            (5, b'A', b'B', 3, ONE, 10, false),
            (5, b'M', b'A', 4, -ONE / 4, 1, true),
            (5, b'M', b'B', 1, ONE, 11, true),
            (5, b'T', b'A', 0, ONE, 4, false),
            (5, b'F', b'B', 2, ONE, 4, false),
            (5, b'C', b'B', 2, ONE, 4, true),
        ],
    )
}

#[test]
fn an_event_is_a_block_and_only_order_records_change_the_book() {
    let bus = Fixture::new();
    let summary = bus.feed(file("x", events()).unwrap()).unwrap();
    assert_eq!(bus.books(), ["5 bid 1 2:6 3:10 1:11 | ask -0.25 4:1", "6 "]);
    assert_eq!(bus.trades(), ["ask 4@1 #0"]);
    assert_eq!((summary.messages, summary.blocks, summary.unknown_orders), (10, 5, 1));
}

#[test]
fn an_event_that_is_cut_off_is_not_applied() {
    let bus = Fixture::new();
    let content = events();
    let error = bus.feed(file("x", &content[..content.len() - 1]).unwrap()).unwrap_err();
    let start_of_last = format!("byte {}", content.len() - size_of::<MboMsg>());
    assert!(
        matches!(&error, Error::Malformed { location, .. } if *location == start_of_last),
        "{error}"
    );
    assert!(bus.trades().is_empty());
}

#[test]
fn another_schema_is_refused_by_name() {
    let error = file("x", encode(Schema::Trades, &[])).unwrap_err();
    assert!(error.to_string().contains("the schema is trades"), "{error}");
}

#[test]
fn a_length_that_no_record_or_metadata_has_is_an_error_at_its_byte() {
    let bus = Fixture::new();
    let mut content = events();
    let third = content.len() - 8 * size_of::<MboMsg>();
    content[third] += 1;
    let error = bus.feed(file("x", content).unwrap()).unwrap_err().to_string();
    assert!(
        error.contains(&format!("byte {third}:")) && error.contains("no record has 60 bytes"),
        "{error}"
    );
    assert_eq!(bus.books(), ["5 bid 1 1:10", "6 ask 1 1:10"]);
    assert!(
        file("x", b"DBN\x03\0\0\0\x0f and little more")
            .unwrap_err()
            .to_string()
            .contains("cut off")
    );
}
