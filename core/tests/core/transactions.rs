//! Blocks that stay open, and that create and change tables.

use deltabus::ChangeType::Insert;
use deltabus::{
    Dynamic, Error, Field, Order, ReaderOptions, Row, Rows, Schema, Side, TableOptions,
    Transaction, Type, Until, Value, Writer,
};

use crate::fixture::{
    Fixture, Holding, Note, PricedHolding, bid, holding, listed, read, sorted, standard,
};

fn declare<R: Row>(transaction: &mut Transaction, name: &str) -> deltabus::Table<Dynamic> {
    transaction.dynamic_table(name, &Schema::of::<R>().unwrap(), &TableOptions::default()).unwrap()
}

fn values<const N: usize>(row: [i64; N]) -> [Value; N] {
    row.map(Value::from)
}

fn shown(rows: Rows<'_, Dynamic>) -> Vec<String> {
    sorted(rows.iter().map(|row| Value::Struct(row.values()).to_string()))
}

fn names(writer: &Writer) -> Vec<&str> {
    writer.tables().iter().map(|table| table.name()).collect()
}

#[test]
fn tables_and_their_first_rows_are_one_block_that_nobody_sees_before() {
    let bus = Fixture::new();
    let mut transaction = bus.writer().begin();
    let table = declare::<Holding>(&mut transaction, "holdings");
    transaction.block().insert(table, &values([1, 2])).unwrap();
    let schema = Schema::of::<Note>().unwrap();
    let options = TableOptions::default();
    let events = transaction.dynamic_event_stream("events", &schema, &options).unwrap();
    transaction.block().emit(events, &values([3])).unwrap();
    assert_eq!(shown(transaction.rows(table)), ["(1, 2)"]);
    assert_eq!((bus.bus.tables("p").unwrap().len(), bus.replica().position().block()), (0, 0));

    assert_eq!(transaction.commit().unwrap().block(), 1);
    assert_eq!(shown(bus.replica().rows(table)), ["(1, 2)"]);
    let mut reader = bus.bus.reader("p", &ReaderOptions::default()).unwrap();
    let block = reader.read().unwrap().unwrap();
    assert_eq!(block.declared().collect::<Vec<_>>(), ["holdings", "events"]);
    assert_eq!((block.deltas(table).count(), block.events(events).count()), (1, 1));
    assert_eq!(transaction.commit().unwrap().block(), 1, "an empty block is not published");
}

#[test]
fn a_rollback_undoes_creations_changes_and_drops_with_their_rows() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let notes = writer.table::<Note>("notes").unwrap();
    writer.insert(table, holding(1, 1)).unwrap();
    let position = writer.insert(notes, Note { value: 1 }).unwrap();

    let mut transaction = writer.begin();
    transaction.block().update(table, holding(1, 2)).unwrap();
    let wide = declare::<PricedHolding>(&mut transaction, "holdings");
    transaction.block().insert(wide, &values([2, 2, 2])).unwrap();
    let options = TableOptions::default().retention_days(3).property("a", "b");
    transaction.dynamic_table("holdings", &Schema::of::<Holding>().unwrap(), &options).unwrap();
    transaction.block().truncate(table).unwrap();
    transaction.block().insert(notes, Note { value: 2 }).unwrap();
    transaction.drop_table("notes").unwrap();
    let other = declare::<Holding>(&mut transaction, "notes");
    transaction.block().insert(other, &values([3, 3])).unwrap();
    declare::<PricedHolding>(&mut transaction, "notes");
    transaction.create_table_stream("s", "notes", &standard()).unwrap();

    let mut writer = transaction.end();
    assert_eq!((writer.position(), names(&writer)), (position, vec!["holdings", "notes"]));
    let info = &writer.tables()[0];
    assert_eq!((info.schema().fields().len(), info.retention_days()), (2, None));
    assert_eq!(sorted(writer.rows(table).iter()), [holding(1, 1)]);
    assert_eq!(writer.rows(notes).iter().collect::<Vec<_>>(), [Note { value: 1 }]);

    writer.insert(table, holding(2, 5)).unwrap();
    assert_eq!(bus.blocks(table)[1], [(5, None, Some((2, 5)))], "the attempts stay counted");
    writer.table::<Note>("later").unwrap();
    writer.close().unwrap();
    bus.assert_sound();
}

#[test]
fn deltas_from_before_a_table_gains_a_field_get_it_and_keep_their_places() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let notes = writer.table::<Note>("notes").unwrap();
    writer.insert(table, holding(1, 1)).unwrap();
    let mut replica = bus.replica();

    let mut transaction = writer.begin();
    transaction.block().update(table, holding(1, 2)).unwrap();
    transaction.block().insert(table, holding(2, 1)).unwrap();
    transaction.block().insert(notes, Note { value: 7 }).unwrap();
    let wide = declare::<PricedHolding>(&mut transaction, "holdings");
    transaction.block().update(wide, &values([2, 1, 9])).unwrap();
    transaction.commit().unwrap();

    let mut rows = Vec::new();
    replica
        .poll(|block| rows.extend(block.all_deltas().map(|d| d.new().unwrap().values())))
        .unwrap();
    assert_eq!(rows, [&values([1, 2, 0])[..], &values([7]), &values([2, 1, 9])]);
    assert_eq!(shown(replica.rows(wide)), ["(1, 2, 0)", "(2, 1, 9)"]);
}

#[test]
fn queues_keep_their_order_when_orders_gain_a_field_inside_a_block() {
    let fields = Order::fields().into_iter().chain([Field::new("trader", Type::UInt(4))]);
    let wider = Schema::new(fields).unwrap();
    let options = TableOptions::default();
    let queue = |rows: Rows<'_, Order>| -> Vec<u64> {
        rows.book(1).queue(Side::BID, 100.into()).map(|order| order.id).collect()
    };
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    (1..=4).for_each(|id| _ = writer.insert(orders, bid(id, 100, 5)).unwrap());
    let mut replica = bus.replica();
    let view = replica.view(orders);
    let quotes = replica.quotes(orders, 1);

    let mut transaction = writer.begin();
    for (is_undone, expected) in [(true, [1, 2, 3, 4]), (false, [4, 1, 5, 3])] {
        transaction.block().update(orders, bid(1, 100, 6)).unwrap();
        transaction.block().delete(orders, &(1, 2)).unwrap();
        transaction.block().insert(orders, bid(5, 100, 5)).unwrap();
        transaction.dynamic_table("orders", &wider, &options).unwrap();
        transaction.block().update(orders, bid(3, 100, 7)).unwrap();
        transaction.block().reduce(orders, &(1, 4), 1.into()).unwrap();
        if is_undone {
            transaction.roll_back();
        } else {
            transaction.commit().unwrap();
        }

        replica.catch_up().unwrap();
        for rows in [transaction.rows(orders), replica.rows(orders), view.load().rows(orders)] {
            assert_eq!(queue(rows), expected);
        }
        assert_eq!(quotes.load().bid, transaction.rows(orders).book(1).best_bid());
    }
}

#[test]
fn a_failed_step_dooms_its_block_and_not_the_next() {
    let bus = Fixture::new();
    let mut transaction = bus.writer().begin();
    declare::<Holding>(&mut transaction, "holdings");
    assert!(matches!(transaction.drop_table("missing"), Err(Error::NoSuchTable { .. })));
    assert!(matches!(transaction.commit(), Err(Error::NoSuchTable { .. })));
    assert!(transaction.tables().is_empty() && bus.bus.tables("p").unwrap().is_empty());

    declare::<Note>(&mut transaction, "holdings");
    assert_eq!(transaction.commit().unwrap().block(), 1);
    assert_eq!(bus.replica().tables()[0].schema(), &Schema::of::<Note>().unwrap());
}

#[test]
fn a_name_that_another_partition_takes_meanwhile_fails_the_commit() {
    let bus = Fixture::new();
    let mut transaction = bus.writer().begin();
    declare::<Holding>(&mut transaction, "holdings");
    bus.bus.writer("q").unwrap().table::<Holding>("holdings").unwrap();
    assert!(matches!(transaction.commit(), Err(Error::TableOwned { .. })));
    assert_eq!(bus.bus.owners("holdings").unwrap(), ["q"]);
    assert!(transaction.tables().is_empty());
}

#[test]
fn no_other_process_sees_a_drop_that_a_listener_refuses() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let outside = bus.bus.clone();
    writer.insert(table, holding(1, 1)).unwrap();
    writer.listen(table, move |_, _| {
        Err(Error::Invalid(format!("{} table", outside.tables("p")?.len())))
    });
    assert_eq!(writer.drop_table("holdings").unwrap_err().to_string(), "1 table");
    assert_eq!(sorted(writer.rows(table).iter()), [holding(1, 1)]);
    assert_eq!(bus.bus.owners("holdings").unwrap(), ["p"]);
}

#[test]
fn a_transaction_that_is_dropped_leaves_nothing() {
    let bus = Fixture::new();
    let (writer, table) = bus.holdings();
    let mut transaction = writer.begin();
    transaction.block().insert(table, holding(1, 1)).unwrap();
    declare::<Note>(&mut transaction, "notes");
    drop(transaction);
    let writer = bus.writer();
    assert_eq!((names(&writer), writer.rows(table).len()), (vec!["holdings"], 0));
}

#[test]
fn properties_and_retention_last_until_they_are_set_again() {
    let bus = Fixture::new();
    let first = TableOptions::default().retention_days(7).property("a", "1").property("b", "2");
    bus.writer().table_with::<Holding>("holdings", &first).unwrap();
    let (mut writer, _) = bus.holdings();
    assert_eq!(writer.position().block(), 1);
    writer.table_with::<Holding>("holdings", &TableOptions::default().property("b", "3")).unwrap();
    let replica = bus.replica();
    let info = &replica.tables()[0];
    let properties: Vec<_> = info.properties().iter().map(|(k, v)| format!("{k}={v}")).collect();
    assert_eq!((info.retention_days(), properties.join(" ")), (Some(7), "a=1 b=3".into()));
}

#[test]
fn a_stream_that_is_created_in_a_block_starts_before_that_block() {
    let bus = Fixture::new();
    let mut transaction = bus.writer().begin();
    let table = declare::<Holding>(&mut transaction, "holdings");
    transaction.block().insert(table, &values([1, 1])).unwrap();
    let options = standard().show_initial_rows();
    let stream = transaction.create_table_stream("s", "holdings", &options).unwrap();
    assert!(stream.read_until(Until::Published).unwrap().is_empty());
    transaction.commit().unwrap();
    assert_eq!(listed(&read(&transaction)), [(Insert, 1, 1)]);
}

#[test]
fn a_rollback_gives_back_the_changes_that_its_block_consumed() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let mut transaction = bus.consumer("holdings", &standard()).begin();
    writer.insert(table, holding(1, 1)).unwrap();
    let changes = read(&transaction);
    transaction.block().consume(&changes).unwrap();
    assert!(read(&transaction).is_empty());
    transaction.roll_back();
    assert_eq!(listed(&read(&transaction)), [(Insert, 1, 1)]);
}

#[test]
fn a_stream_from_a_block_that_was_rolled_back_never_reads_rows_by_its_fields() {
    let bus = Fixture::new();
    let (mut writer, _) = bus.holdings();
    writer.create_table_stream("s", "holdings", &standard()).unwrap();
    let mut transaction = writer.begin();
    let fields = Holding::fields().into_iter().chain([Field::new("note", Type::Text)]);
    transaction
        .dynamic_table("holdings", &Schema::new(fields).unwrap(), &Default::default())
        .unwrap();
    declare::<Note>(&mut transaction, "notes");
    let stream = transaction.table_stream("s").unwrap();

    let mut writer = transaction.end();
    let priced = writer.table::<PricedHolding>("holdings").unwrap();
    writer.insert(priced, PricedHolding { account: 1, quantity: 1, price: -1 }).unwrap();
    let changes = stream.read_until(Until::Published).unwrap();
    assert_eq!(changes.table().schema(), &Schema::of::<PricedHolding>().unwrap());
    assert_eq!(listed(&read(&writer)), [(Insert, 1, 1)]);
}

#[test]
#[should_panic(expected = "rolled back")]
fn a_handle_that_was_rolled_back_does_not_reach_the_table_that_takes_its_id() {
    let bus = Fixture::new();
    let mut transaction = bus.writer().begin();
    let gone = declare::<Holding>(&mut transaction, "gone");
    transaction.roll_back();
    assert_eq!(declare::<Holding>(&mut transaction, "next").id(), gone.id());
    _ = transaction.block().insert(gone, &values([1, 2]));
}
