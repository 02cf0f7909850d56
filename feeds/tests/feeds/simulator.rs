use deltabus::Side;
use deltabus_feeds::{Action, Market, Simulator, Summary};

use crate::fixture::Fixture;

#[test]
fn the_same_seed_gives_the_same_market() {
    let run = |seed| {
        let mut simulator = Simulator::new(seed, 5);
        let mut block = Vec::new();
        (0..5_000).for_each(|_| simulator.next_block(&mut block));
        block
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn the_flow_is_valid_mostly_cancelled_and_deep() {
    let bus = Fixture::new();
    let mut writer = bus.bus.writer("simulated").unwrap();
    let market = Market::declare(&mut writer, 0).unwrap();
    let mut simulator = Simulator::new(3, 4);
    let mut messages = Vec::new();
    let mut summary = Summary::default();
    let mut entered = 0;
    let mut cancelled = 0;
    for _ in 0..200_000 {
        simulator.next_block(&mut messages);
        for message in &messages {
            let book = writer.rows(market.orders).book(message.instrument);
            entered +=
                u32::from(matches!(message.action, Action::Add { .. } | Action::Replace { .. }));
            cancelled +=
                u32::from(matches!(message.action, Action::Delete { .. } | Action::Replace { .. }));
            if let Action::Execute { id, aggressor, .. } = message.action {
                let best = book.depth(aggressor.opposite()).next().unwrap();
                assert_eq!(book.queue(aggressor.opposite(), best.price()).next().unwrap().id, id);
            }
            assert!(
                book.best_bid()
                    .zip(book.best_ask())
                    .is_none_or(|(bid, ask)| bid.price() < ask.price())
            );
            writer.block(|block| market.apply(block, message, &mut summary)).unwrap();
        }
    }
    assert_eq!((summary.unknown_orders, summary.duplicate_orders, summary.overfills), (0, 0, 0));
    assert!((90..99).contains(&(100 * cancelled / entered)), "{cancelled} of {entered}");
    let (replica, orders) = bus.replica("simulated");
    assert!((15..150).contains(&replica.rows(orders).book(0).depth(Side::BID).count()));
}
