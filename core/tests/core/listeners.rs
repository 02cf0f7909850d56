use std::sync::mpsc;

use deltabus::{Error, Order};

use crate::fixture::{Fixture, Holding, Note, bid, holding, sorted};

#[test]
fn several_listeners_see_the_coalesced_deltas_and_none_that_were_undone() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let (sender, seen) = mpsc::channel();
    for listener in 0..2 {
        let sender = sender.clone();
        writer.listen(table, move |delta, _| {
            sender.send((listener, delta.old(), delta.new())).unwrap();
            Ok(())
        });
    }
    writer
        .block(|b| (1..=3).try_for_each(|quantity| b.upsert(table, holding(1, quantity))))
        .unwrap();
    writer.block(|b| (0..2).try_for_each(|_| b.insert(table, holding(2, 0)))).unwrap_err();
    writer.truncate(table).unwrap();

    let new = Some(holding(1, 3));
    assert_eq!(
        seen.try_iter().collect::<Vec<_>>(),
        [(0, None, new), (1, None, new), (0, None, None), (1, None, None)]
    );
}

#[test]
fn what_listeners_change_joins_the_block_and_their_failure_undoes_it() {
    let bus = Fixture::new();
    let (mut writer, counts) = bus.holdings();
    let orders = writer.table::<Order>("orders").unwrap();
    let notes = writer.event_stream::<Note>("notes").unwrap();
    writer.listen(orders, move |_, block| {
        let count = block.rows(counts).get(&0).map_or(0, |row| row.quantity);
        block.upsert(counts, holding(0, count + 1))
    });
    writer.listen(counts, move |delta, block| match delta.new().unwrap().quantity {
        count @ ..=2 => block.emit(notes, Note { value: count as u32 }),
        _ => Err(Error::Invalid("too many orders".into())),
    });
    let (position, ()) =
        writer.block(|b| (1..=2).try_for_each(|id| b.insert(orders, bid(id, 1, 1)))).unwrap();
    assert!(matches!(writer.insert(orders, bid(3, 1, 1)), Err(Error::Invalid(_))));

    assert_eq!((writer.position(), writer.rows(orders).len()), (position, 2));
    assert_eq!(sorted(writer.rows(counts).iter()), [holding(0, 2)]);
    let mut tables = Vec::new();
    let mut replica = bus.bus.replica("p").unwrap();
    replica
        .poll(|b| {
            tables.extend(b.all_deltas().map(|d| format!("{} {}", b.position(), d.table().name())));
        })
        .unwrap();
    assert_eq!(
        tables,
        ["orders", "orders", "holdings", "notes"].map(|table| format!("{position} {table}"))
    );
}

#[test]
fn a_listener_cannot_reach_its_table_through_another() {
    let bus = Fixture::new();
    let (mut writer, holdings) = bus.holdings();
    let orders = writer.table::<Order>("orders").unwrap();
    writer.listen(orders, move |_, block| block.upsert(holdings, holding(1, 1)));
    writer.listen::<Holding>(holdings, move |_, block| block.truncate(orders));

    let error = writer.insert(orders, bid(1, 1, 1)).unwrap_err();
    assert_eq!(
        error.to_string(),
        "Accessing table orders downstream of table delta stream is forbidden"
    );
    assert!(writer.rows(orders).is_empty() && writer.rows(holdings).is_empty());
}

#[test]
#[should_panic = "downstream of its table delta stream is forbidden"]
fn a_dynamic_listener_cannot_read_its_own_table_either() {
    let bus = Fixture::new();
    let (mut writer, table) = bus.holdings();
    let schema = deltabus::Schema::of::<Holding>().unwrap();
    let dynamic = writer.dynamic_table("holdings", &schema, &Default::default()).unwrap();
    writer.listen(dynamic, move |_, block| {
        block.delete(table, &(block.rows(dynamic).len() as u64)).map(drop)
    });
    let _ = writer.upsert(table, holding(1, 1));
}
