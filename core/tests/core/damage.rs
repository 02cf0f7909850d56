//! A journal that is sound as bytes can still hold blocks that no writer of tables would publish.

use deltabus::{Error, Field, Order, Row, Schema, TableOptions, Type, Value};
use deltabus_journal::{Dependency, Directory, WriterOptions};

use crate::fixture::{Fixture, Holding, bid, holding, standard};

fn forge(payloads: &[Vec<u64>]) -> Fixture {
    let bus = Fixture::new();
    let partition = Directory::open_existing(bus.bus.path()).unwrap().partition("p").unwrap();
    let mut writer = partition.claim().unwrap().begin(&WriterOptions::default()).unwrap();
    payloads.iter().for_each(|payload| writer.append(0, payload).unwrap());
    bus
}

#[test]
fn a_repeated_or_missing_block_is_an_error_and_never_reaches_a_view() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 1)).unwrap();
    writer.update(table, holding(1, 2)).unwrap();
    writer.block(|b| b.insert(table, holding(2, 1)).and(b.update(table, holding(1, 3)))).unwrap();
    let sound = bus.payloads();

    for order in [[0, 1, 1], [0, 1, 3]] {
        let forged = forge(&order.map(|i| sound[i].clone()));
        let mut replica = forged.bus.replica("p").unwrap();
        let view = replica.view(table);
        replica.poll_up_to(2, |_| {}).unwrap();
        for limit in [1, 1, 0] {
            assert!(matches!(
                replica.poll_up_to(limit, |_| panic!("delivered")),
                Err(Error::DamagedBlock { .. })
            ));
        }
        assert_eq!(view.load().rows(table).iter().collect::<Vec<_>>(), [holding(1, 1)]);
        assert!(matches!(forged.bus.writer("p"), Err(Error::DamagedBlock { .. })));
    }
}

#[test]
fn altered_blocks_never_cause_a_panic() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    let texts = Field::new("texts", Type::Array(Field::new("", Type::Text).into()));
    let schema = Schema::new([Field::new("name", Type::Text).key(), texts]).unwrap();
    let names = writer.dynamic_table("names", &schema, &TableOptions::default()).unwrap();
    for size in 1..4 {
        writer.block(|b| (0..3).try_for_each(|id| b.upsert(orders, bid(id, 1, size)))).unwrap();
        writer.upsert(names, &["k".into(), Value::Array(vec!["v".into(); size as usize])]).unwrap();
    }
    writer.truncate(orders).unwrap();
    let sound = bus.payloads();

    let mut random = fastrand::Rng::with_seed(9);
    let mut refused = 0;
    for _ in 0..1_000 {
        let mut altered = sound.clone();
        let payload = &mut altered[random.usize(..sound.len())];
        let word = random.usize(..payload.len());
        payload[word] ^= 1 << (8 * random.u32(..8) + random.u32(..3));
        let forged = forge(&altered);
        let mut replica =
            forged.bus.replica_with("p", &deltabus::ReaderOptions::default().frugal()).unwrap();
        let shown = replica.poll(|block| {
            block.all_deltas().for_each(|delta| assert!(format!("{delta:?}").len() > 9));
        });
        refused += usize::from(shown.is_err());
    }
    assert!(refused > 500, "{refused}");
}

#[test]
fn bytes_in_the_padding_of_a_row_never_become_a_field() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let options = TableOptions::default();
    let fields = [Field::new("id", Type::UInt(2)).key(), Field::new("name", Type::Text)];
    let narrow = Schema::new(fields[..1].to_vec()).unwrap();
    let table = writer.dynamic_table("t", &narrow, &options).unwrap();
    writer.insert(table, &[7.into()]).unwrap();
    writer.dynamic_table("t", &Schema::new(fields).unwrap(), &options).unwrap();
    let mut altered = bus.payloads();
    altered[1][1] |= u64::MAX << 16;

    let replica = forge(&altered).replica();
    let rows: Vec<_> = replica.rows(table).iter().map(|row| row.values()).collect();
    assert_eq!(rows, [[7.into(), Value::from("")]]);
}

#[test]
fn an_order_or_a_count_that_no_writer_can_have_written_is_an_error() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    writer.insert(orders, bid(1, 1, 1)).unwrap();
    let [declaration, insert] = &bus.payloads()[..] else { panic!("there are two blocks") };
    let ten_tenths = 10 << 4 | 1;

    // The side, the price, the size and the priority; then the count, in a long header.
    let altered = [(1, 1), (3, ten_tenths), (4, 0), (5, u64::MAX)].map(|(word, value)| {
        let mut altered = insert.clone();
        altered[word] = value;
        altered
    });
    let counted = |count| [&[1, count, 5 << 32], &insert[1..]].concat();
    assert_eq!(forge(&[declaration.clone(), counted(1 << 62)]).replica().rows(orders).len(), 1);
    for payload in altered.into_iter().chain([counted(u64::MAX)]) {
        let forged = forge(&[declaration.clone(), payload]);
        let mut reader = forged.bus.reader("p", &Default::default()).unwrap();
        for outcome in [reader.poll(|_| {}), forged.bus.replica("p").unwrap().catch_up()] {
            assert!(matches!(outcome, Err(Error::DamagedBlock { .. })), "{outcome:?}");
        }
    }

    let mut order = bid(2, 1, 1);
    order.price = bytemuck::cast(ten_tenths);
    assert!(matches!(writer.insert(orders, order), Err(Error::InvalidBookRow { .. })));
}

#[test]
fn altered_declarations_needs_and_offsets_never_cause_a_panic() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    writer.insert(table, holding(1, 1)).unwrap();
    writer.create_table_stream("s", "holdings", &standard().show_initial_rows()).unwrap();
    let mut transaction = writer.begin();
    transaction.block().update(table, holding(1, 2)).unwrap();
    let added = [Field::new("n", Type::Numeric), Field::new("t", Type::Text).limited_to(9)];
    let wider = Schema::new(Holding::fields().into_iter().chain(added)).unwrap();
    let options = TableOptions::default().property("a", "b");
    let wide = transaction.dynamic_table("holdings", &wider, &options).unwrap();
    transaction.block().insert(wide, &[2.into(), 2.into(), 2.into(), "text".into()]).unwrap();
    transaction.dynamic_table("brief", &wider, &options).unwrap();
    transaction.drop_table("brief").unwrap();
    transaction.commit().unwrap();
    transaction.block().truncate(table).unwrap();
    transaction.block().insert(table, holding(3, 3)).unwrap();
    transaction.commit().unwrap();
    let sound = bus.payloads();
    let catalog = "partitions/p/catalog";
    let need = Dependency::of(transaction.position()).words();

    let mut random = fastrand::Rng::with_seed(11);
    let mut read = 0;
    for _ in 0..600 {
        let mut altered = sound.clone();
        let payload = &mut altered[random.usize(..sound.len())];
        let word = random.usize(..payload.len());
        match random.u8(..8) {
            0 => _ = payload.splice(word.max(1)..word.max(1), need[..random.usize(1..=4)].to_vec()),
            _ => payload[word] ^= 1 << (8 * random.u32(..8) + random.u32(..3)),
        }
        let forged = forge(&altered);
        std::fs::copy(bus.bus.path().join(catalog), forged.bus.path().join(catalog)).unwrap();
        let frugal = deltabus::ReaderOptions::default().frugal();
        let mut replica = forged.bus.replica_with("p", &frugal).unwrap();
        let mut stream = None;
        while let Ok(Some(_)) = replica.preview_and_apply(|block, _| block.declared().count()) {
            stream = stream.or(replica.table_stream("s").ok());
        }
        if let Some(Ok(changes)) = stream.map(|stream| stream.read()) {
            changes.records().for_each(|change| assert!(format!("{change:?}").len() > 9));
            read += 1;
        }
    }
    assert!((20..500).contains(&read), "{read}");
}
