use std::collections::BTreeMap;

use deltabus::{
    Book, Consolidated, Decimal, Error, Order, PriceLevel, Side, Timestamp, WideDecimal,
};

use crate::fixture::{Fixture, bid};

fn depth(book: Book<'_, PriceLevel>, side: Side) -> Vec<(Decimal, WideDecimal)> {
    book.depth(side).map(|level| (level.price(), level.size())).collect()
}

#[test]
fn books_of_levels_follow_a_plain_model_through_rollbacks_views_and_snapshots() {
    let bus = Fixture::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut writer = bus.writer();
    let levels = writer.table::<PriceLevel>("levels").unwrap();
    let mut replica = bus.replica();
    let mut model = BTreeMap::new();
    let view = replica.view(levels);
    let quotes = replica.quotes(levels, 0);
    for round in 0..20_000 {
        let mut changes = Vec::new();
        let fails = random.u8(..10) == 0;
        let outcome = writer.block(|block| {
            for _ in 0..random.usize(1..6) {
                // The second instrument makes the table large enough to be prefetched.
                let instrument = random.u32(..2);
                let is_bid = random.bool();
                let price = random.i32(-5..if instrument == 0 { 15 } else { 8_000 });
                let side = if is_bid { Side::BID } else { Side::ASK };
                let size = random.i32(0..4);
                match size {
                    0 => _ = block.delete(levels, &(instrument, side, price.into()))?,
                    _ => block.upsert(
                        levels,
                        PriceLevel::new(instrument, side, price.into(), size.into()),
                    )?,
                }
                changes.push(((instrument, is_bid, price), size));
            }
            if fails { Err(Error::Interrupted) } else { Ok(()) }
        });
        model.extend(changes.into_iter().filter(|_| outcome.is_ok()));
        if round % 1_000 != 999 {
            continue;
        }
        replica.catch_up().unwrap();
        bus.bus.snapshot("p").unwrap();
        let restored = bus.replica();
        let picture = view.load();
        for (instrument, side) in [(0, Side::BID), (0, Side::ASK), (1, Side::BID), (1, Side::ASK)] {
            let own = model.iter().filter(|&(key, &size)| {
                (key.0, key.1) == (instrument, side == Side::BID) && size > 0
            });
            let mut expected: Vec<_> =
                own.map(|(key, &size)| (key.2.into(), i64::from(size).into())).collect();
            if side == Side::BID {
                expected.reverse();
            }
            for rows in [
                writer.rows(levels),
                replica.rows(levels),
                restored.rows(levels),
                picture.rows(levels),
            ] {
                assert_eq!(depth(rows.book(instrument), side), expected);
            }
        }
        assert_eq!(quotes.load().ask, writer.rows(levels).book(0).best_ask());
    }
    assert!(writer.rows(levels).len() > 8_192);
}

#[test]
fn a_level_needs_a_side_and_a_size() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let levels = writer.table::<PriceLevel>("levels").unwrap();
    for (side, size) in [(Side::BID, 0), (Side::ASK, -1), (Side::NONE, 1)] {
        let level = PriceLevel::new(1, side, 1.into(), size.into());
        assert!(matches!(writer.upsert(levels, level), Err(Error::InvalidBookRow { .. })));
    }
}

#[test]
fn a_consolidated_book_sums_each_price_and_keeps_each_venues_share() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    let levels = writer.table::<PriceLevel>("levels").unwrap();
    for (id, price) in [(1, 10), (2, 10), (3, 8)] {
        writer.insert(orders, bid(id, price, 5)).unwrap();
    }
    for (side, price) in [(Side::BID, 10), (Side::BID, 9), (Side::ASK, 12), (Side::ASK, 7)] {
        writer.insert(levels, PriceLevel::new(4, side, price.into(), 1.into())).unwrap();
    }
    let book = Consolidated::default()
        .with('a', writer.rows(orders).book(1))
        .with('b', writer.rows(levels).book(4));
    let bids =
        book.depth(Side::BID).map(|level| format!("{:?} {:?}", level.total(), level.shares()));
    assert_eq!(
        bids.collect::<Vec<_>>(),
        [
            "10 x 11 (2) [('a', 10 x 10 (2)), ('b', 10 x 1 (0))]",
            "9 x 1 (0) [('b', 9 x 1 (0))]",
            "8 x 5 (1) [('a', 8 x 5 (1))]"
        ]
    );
    assert_eq!(
        format!("{:?} {:?}", book.best_bid(), book.best_ask()),
        "Some(10 x 11 (2)) Some(7 x 1 (0))"
    );
}

#[test]
fn looking_at_the_next_commit_time_applies_nothing_and_skips_nothing() {
    let bus = Fixture::new();
    let mut replica = bus.bus.replica("p").unwrap();
    for epoch in 0..2 {
        let mut writer = bus.writer();
        let orders = writer.table::<Order>("orders").unwrap();
        replica.catch_up().unwrap();
        // Enough to lap the replica, so that it looks into the archive and into the ring.
        let times = 1 + epoch * 3_000..=(epoch + 1) * 3_000;
        for time in times.clone() {
            writer.set_time(Timestamp::from_nanos(time));
            writer
                .block(|b| {
                    (0..=time as u64 % 3)
                        .try_for_each(|n| b.insert(orders, bid(3 * time as u64 + n, 1, 1)))
                })
                .unwrap();
        }
        for time in times.map(Timestamp::from_nanos) {
            let before = replica.position().block();
            assert_eq!([(); 2].map(|()| replica.next_time().unwrap()), [Some(time); 2]);
            assert_eq!(replica.position().block(), before);
            // The block that it has only looked at is not missing from the ring.
            assert_eq!(replica.writer_state().unwrap(), deltabus::WriterState::Live);
            assert_eq!((replica.poll_up_to(1, |_| {}).unwrap(), replica.time()), (1, time));
        }
        assert_eq!(
            (replica.next_time().unwrap(), replica.rows(orders).len()),
            (None, writer.rows(orders).len())
        );
    }
}
