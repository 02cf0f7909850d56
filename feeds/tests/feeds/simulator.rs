use std::io::Cursor;
use std::time::Duration;

use deltabus::{Side, Timestamp};
use deltabus_feeds::{Action, FileOptions, Market, MarketFile, SimulatedDay, Simulator, Summary};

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

#[test]
fn a_simulated_day_is_a_sound_file_that_starts_at_its_open_and_keeps_to_its_date() {
    // 10:00 in New York, 00:30 in the night when its clocks go back, and a millisecond before midnight.
    for (open_ms, date, first_ms, last_ms) in [
        (1_580_396_400_000, "2020-01-30", 1_580_396_400_000, 1_580_396_409_000..1_580_396_411_000),
        (1_604_205_000_000, "2020-10-31", 1_604_203_199_999, 1_604_203_199_999..1_604_203_200_000),
        (1_580_446_799_999, "2020-01-30", 1_580_446_799_999, 1_580_446_799_999..1_580_446_800_000),
    ] {
        let day = SimulatedDay::new(1, &["OAK", "ELM"], Timestamp::from_nanos(open_ms * 1_000_000))
            .unwrap();
        assert_eq!(day.date().to_string(), date);
        let (options, mut bytes) = (FileOptions::default().date(day.date()), Vec::new());
        day.interval(Duration::from_millis(1)).write(&mut bytes, 10_000).unwrap();
        let mut file = MarketFile::from_reader("day", Cursor::new(bytes), &options).unwrap();
        let (mut block, mut times_ms) = (Vec::new(), Vec::new());
        while file.next_block(&mut block).unwrap() {
            times_ms.extend(block.drain(..).map(|message| message.time.as_nanos() / 1_000_000));
        }
        assert!(times_ms[0] == first_ms && last_ms.contains(times_ms.last().unwrap()), "{date}");
        assert!(file.listings().iter().map(|listing| &listing.symbol).eq(["OAK", "ELM"]));
    }
    for symbols in [&[][..], &[""], &["TOOLONGBY1"], &["É"]] {
        assert!(SimulatedDay::new(1, symbols, Timestamp::now()).is_err());
    }
}
