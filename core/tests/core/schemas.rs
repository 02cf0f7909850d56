use bytemuck::{Pod, Zeroable};
use deltabus::{Error, Flag, Nullable, Order, Row, TableOptions, Text, Value};

use crate::fixture::{Fixture, Holding, Note, holding};

#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Newer {
    #[row(key)]
    account: u64,
    quantity: i64,
    limit: Nullable<u32>,
    desk: Text<3>,
}

fn newer(account: u64, quantity: i64, limit: Option<u32>, desk: &str) -> Newer {
    Newer { account, quantity, limit: limit.into(), desk: desk.parse().unwrap() }
}

#[test]
fn a_wrong_row_type_is_an_error_that_names_the_field_and_changes_nothing() {
    #[derive(Row, Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Retyped {
        #[row(key)]
        account: u64,
        quantity: f64,
    }
    #[derive(Row, Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Rekeyed {
        #[row(key)]
        account: u64,
        quantity: i64,
        #[row(key)]
        day: u64,
    }
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let position = writer.insert(table, holding(1, 1)).unwrap();
    let mut replica = bus.bus.replica("p").unwrap();
    for (error, cause) in [
        (
            writer.table::<Retyped>("holdings").unwrap_err(),
            "`quantity: f64` where the journal has `quantity: i64`",
        ),
        (replica.table::<Retyped>("holdings").unwrap_err(), "`quantity: f64`"),
        (writer.table::<Rekeyed>("holdings").unwrap_err(), "field `day`"),
        (replica.table::<Order>("holdings").unwrap_err(), "`instrument: u32 (key)`"),
        (
            writer.event_stream::<Holding>("holdings").unwrap_err(),
            "is a table, not an event stream",
        ),
        (
            replica.table::<Holding>("holding").unwrap_err(),
            "no table holding in partition p; it has holdings",
        ),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!((writer.position(), writer.rows(table).get(&1)), (position, Some(holding(1, 1))));
}

#[test]
fn old_and_new_row_types_share_a_table() {
    let bus = Fixture::new();
    let (mut writer, old) = bus.holdings();
    writer.insert(old, holding(1, 10)).unwrap();
    let mut replica = bus.replica();
    let new = replica.table::<Newer>("holdings").unwrap();
    let view = replica.view(new);
    assert_eq!(view.load().get(&1), Some(newer(1, 10, None, "")));

    let upgraded = writer.table::<Newer>("holdings").unwrap();
    writer.insert(upgraded, newer(2, 20, Some(0), "fx")).unwrap();
    drop(writer);
    let (mut writer, old) = bus.holdings();
    writer.update(old, holding(2, 21)).unwrap();
    writer.insert(old, holding(3, 30)).unwrap();

    replica.catch_up().unwrap();
    assert_eq!(replica.rows(old).get(&2), Some(holding(2, 21)));
    let rows = [1, 2, 3].map(|account| view.load().get(&account).unwrap());
    assert_eq!(rows, [newer(1, 10, None, ""), newer(2, 21, Some(0), "fx"), newer(3, 30, None, "")]);
}

#[test]
fn a_reader_whose_extra_field_the_writer_later_declares_otherwise_is_told() {
    #[derive(Row, Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Rival {
        #[row(key)]
        account: u64,
        quantity: i64,
        price: u64,
    }
    let bus = Fixture::new();
    let (mut writer, _) = bus.holdings();
    let mut replica = bus.replica();
    replica.table::<Rival>("holdings").unwrap();
    writer.table::<Newer>("holdings").unwrap();
    assert!(matches!(replica.catch_up(), Err(Error::WrongRowType { .. })));
}

#[test]
fn the_journal_describes_a_rust_row_to_tools() {
    #[derive(Row, Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Nested {
        note: Note,
        r#type: [i8; 2],
        flag: Flag,
        _reserved: u8,
    }
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let table = writer.table::<Nested>("nested").unwrap();
    writer
        .insert(
            table,
            Nested { note: Note { value: 7 }, r#type: [-1, 2], flag: true.into(), _reserved: 0 },
        )
        .unwrap();

    let mut replica = bus.replica();
    let table = replica.dynamic_table("nested").unwrap();
    let row = replica.rows(table).iter().next().unwrap();
    let fields: Vec<_> = row.schema().fields().iter().map(ToString::to_string).collect();
    assert_eq!(fields, ["note: {value: u32}", "type: [i8; 2]", "flag: bool", "_reserved: u8"]);
    assert_eq!(Value::Struct(row.values()).to_string(), "((7), (-1, 2), true, 0)");
}

#[test]
fn a_name_is_unique_on_a_bus_unless_its_table_is_sharded() {
    let bus = Fixture::new();
    let (mut first, _) = bus.holdings();
    let mut second = bus.bus.writer("q").unwrap();
    let sharded = TableOptions::default().sharded();
    let error = second.table_with::<Holding>("holdings", &sharded).unwrap_err();
    assert!(matches!(error, Error::TableOwned { owner, .. } if owner == "p"));

    first.table_with::<Order>("orders", &sharded).unwrap();
    assert!(matches!(second.table::<Order>("orders"), Err(Error::TableOwned { .. })));
    assert!(matches!(
        second.table_with::<Note>("orders", &sharded),
        Err(Error::WrongRowType { .. })
    ));
    second.table_with::<Order>("orders", &sharded).unwrap();
    assert_eq!(bus.bus.owners("orders").unwrap(), ["p", "q"]);
}

#[test]
#[should_panic = "another partition"]
fn a_handle_of_another_partition_is_caught() {
    let bus = Fixture::new();
    let (_writer, table) = bus.holdings();
    let mut other = bus.bus.writer("q").unwrap();
    other.table::<Holding>("others").unwrap();
    let _ = other.insert(table, holding(1, 1));
}

#[test]
fn a_partition_has_hundreds_of_tables() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let tables: Vec<_> =
        (0..300).map(|i| writer.table::<Holding>(&format!("t{i}")).unwrap()).collect();
    writer
        .block(|b| (0..).zip(&tables).try_for_each(|(i, &table)| b.insert(table, holding(0, i))))
        .unwrap();
    let replica = bus.replica();
    assert!((0..).zip(tables).all(|(i, table)| replica.rows(table).get(&0) == Some(holding(0, i))));
}

#[test]
fn asking_for_a_table_again_keeps_its_fixed_capacity() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    writer.table_with::<Holding>("holdings", &TableOptions::default().fixed_capacity(1)).unwrap();
    let table = writer.table::<Holding>("holdings").unwrap();
    assert_eq!(writer.insert(table, holding(1, 1)).unwrap().block(), 2);
    assert!(matches!(writer.insert(table, holding(2, 1)), Err(Error::TableFull { .. })));
}

#[test]
fn a_mistaken_name_or_text_is_an_error_that_a_caller_can_match() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    assert!(
        matches!(writer.table::<Order>("a\nb"), Err(Error::InvalidName { name }) if name == "a\nb")
    );
    assert!(
        matches!("1.2.3".parse::<deltabus::Decimal>(), Err(Error::InvalidText { text, .. }) if text == "1.2.3")
    );
    assert!(
        matches!(bus.bus.snapshot("q"), Err(Error::NoSuchPartition { partition, .. }) if partition == "q")
    );

    writer.table::<Order>("orders").unwrap();
    let elsewhere = deltabus::Start::After("q:1:1".parse().unwrap());
    assert!(
        matches!(bus.bus.table_reader("orders", elsewhere), Err(Error::NoSuchShard { partition, .. }) if partition == "q")
    );
    let mut reader = bus.bus.table_reader("orders", deltabus::Start::Oldest).unwrap();
    writer.drop_table("orders").unwrap();
    reader.follow().unwrap();
    while reader.read().unwrap().is_some() {}
    assert!(matches!(reader.follow(), Err(Error::TableDropped { table }) if table == "orders"));
}

#[test]
fn a_row_with_an_order_may_have_padding_of_the_usual_name() {
    #[derive(Row, Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Ticket {
        #[row(order)]
        order: deltabus::Order,
        account: u32,
        _reserved: u32,
    }
    let schema = deltabus::Schema::of::<Ticket>().unwrap();
    assert_eq!(schema.fields().iter().filter(|field| field.is_padding()).count(), 2);
}
