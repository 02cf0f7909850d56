use std::thread;

use deltabus::{
    Error, Inbox, Order, PinnedOptions, PinnedWriter, Result, SendError, Shards, Side,
    TableOptions, Writer, cores,
};

use crate::fixture::{Fixture, bid};

fn spawn(
    bus: &Fixture,
    partition: &str,
    options: &PinnedOptions,
) -> Result<(PinnedWriter, Vec<Inbox<Order>>)> {
    PinnedWriter::spawn(&bus.bus, partition, options, |writer| {
        let orders = writer.table_with::<Order>("orders", &TableOptions::default().sharded())?;
        Ok(move |writer: &mut Writer, order| writer.insert(orders, order).map(drop))
    })
}

#[test]
fn threads_shard_instruments_over_more_writers_than_there_are_cores() {
    let bus = Fixture::new();
    let options =
        PinnedOptions::default().core(cores::available()[0]).inboxes(2).inbox_capacity(64);
    let (writers, mut inboxes): (Vec<_>, Vec<_>) =
        (0..3).map(|i| spawn(&bus, &format!("p{i}"), &options).unwrap()).unzip();
    thread::scope(|scope| {
        for sender in 0..2 {
            let mut shards: Shards<_> =
                inboxes.iter_mut().map(|of_writer| of_writer.pop().unwrap()).collect();
            scope.spawn(move || {
                for n in 0..6_000 {
                    let order = Order::new(
                        n % 30 * 3,
                        u64::from(2 * n + sender),
                        Side::BID,
                        sender.into(),
                        1.into(),
                    );
                    shards.inbox(order.instrument).send(order).unwrap();
                }
            });
        }
    });
    writers.into_iter().for_each(|writer| writer.join().unwrap());

    let mut total = 0;
    for shard in 0..3 {
        let mut replica = bus.bus.replica(&format!("p{shard}")).unwrap();
        let orders = replica.table::<Order>("orders").unwrap();
        replica.catch_up().unwrap();
        let rows = replica.rows(orders);
        assert!(
            !rows.is_empty()
                && rows.iter().all(|order| Shards::index_of(order.instrument, 3) == shard)
        );
        assert!(
            rows.instruments()
                .iter()
                .all(|&i| rows.book(i).queue(Side::BID, 1.into()).is_sorted_by_key(|o| o.id))
        );
        total += rows.len();
    }
    assert_eq!(total, 12_000);
}

#[test]
fn a_pinned_writer_runs_on_its_core_or_does_not_start() {
    let bus = Fixture::new();
    let refused = spawn(&bus, "p", &PinnedOptions::default().core(999));
    assert!(matches!(refused, Err(Error::CoreUnavailable { core: 999, .. })));
    assert!(bus.bus.partitions().unwrap().is_empty());

    let core = *cores::available().last().unwrap();
    let (writer, _) =
        PinnedWriter::spawn(&bus.bus, "p", &PinnedOptions::default().core(core), move |_| {
            assert_eq!(cores::current(), [core]);
            Ok(|_: &mut Writer, ()| Ok(()))
        })
        .unwrap();
    writer.join().unwrap();
}

#[test]
fn a_failing_handler_stops_the_writer_and_senders_learn_of_it() {
    let bus = Fixture::new();
    let (writer, mut inboxes) = spawn(&bus, "p", &PinnedOptions::default()).unwrap();
    (0..2).for_each(|_| inboxes[0].send(bid(1, 1, 1)).unwrap());
    assert!(matches!(writer.join(), Err(Error::DuplicateKey { .. })));
    assert_eq!(inboxes[0].send(bid(2, 1, 1)), Err(SendError::Stopped(bid(2, 1, 1))));
    assert_eq!(bus.bus.status("p").unwrap().durable, 2);
}

#[test]
fn a_standby_that_has_taken_over_goes_on_as_a_pinned_writer() {
    let bus = Fixture::new();
    let orders = bus.writer().table::<Order>("orders").unwrap();
    let writer = bus.bus.standby("p").unwrap().take_over(&Default::default(), |_| {}).unwrap();
    let insert = move |writer: &mut Writer, order| writer.insert(orders, order).map(drop);
    let (pinned, mut inboxes) =
        PinnedWriter::adopt(writer, &PinnedOptions::default(), insert).unwrap();
    inboxes[0].send(bid(1, 10, 5)).unwrap();
    drop(inboxes);
    pinned.join().unwrap();
    assert_eq!(bus.replica().rows(orders).len(), 1);
}
