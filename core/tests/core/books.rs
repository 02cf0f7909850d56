use bytemuck::{Pod, Zeroable};
use deltabus::{Book, Decimal, Error, Order, OrderRow, Row, Side, TableOptions};

use crate::fixture::{Fixture, bid, decimal};

fn queue<R: OrderRow>(book: Book<'_, R>, price: i32) -> Vec<u64> {
    book.queue(Side::BID, price.into()).map(|row| row.order().id).collect()
}

#[test]
fn a_smaller_size_keeps_its_place_and_a_larger_size_or_a_new_price_loses_it() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    (1..=4).for_each(|id| _ = writer.insert(orders, bid(id, 100, 10)).unwrap());
    writer.update(orders, bid(1, 100, 5)).unwrap();
    writer.update(orders, bid(2, 100, 11)).unwrap();
    writer.update(orders, bid(3, 99, 10)).unwrap();
    writer.update(orders, bid(3, 100, 1)).unwrap();
    assert_eq!(writer.reduce(orders, &(1, 4), 3.into()).unwrap().map(|o| o.size), Some(10.into()));

    let replica = bus.replica();
    for book in [writer.rows(orders).book(1), replica.rows(orders).book(1)] {
        assert_eq!(queue(book, 100), [1, 4, 2, 3]);
        let place = book.place(2).unwrap();
        assert_eq!((place.orders_ahead, place.size_ahead), (2, 12.into()));
        assert_eq!((book.place(9), book.level(Side::BID, 99.into())), (None, None));
    }
}

#[test]
fn prices_and_sizes_are_exact_and_a_book_may_cross() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    for (id, (instrument, side, price, size)) in (0..).zip([
        (1, Side::BID, "0.00000074573", "169377147"),
        (1, Side::BID, "0.00000074573", "99999999999.000001"),
        (1, Side::BID, "0.00000074573", "0.00011621"),
        (u32::MAX, Side::BID, "4810.25", "1"),
        (u32::MAX, Side::ASK, "0", "2"),
        (u32::MAX, Side::ASK, "-37.63", "3"),
    ]) {
        writer
            .insert(orders, Order::new(instrument, id, side, decimal(price), decimal(size)))
            .unwrap();
    }
    let replica = bus.replica();
    let depth = |instrument, side| {
        format!("{:?}", replica.rows(orders).book(instrument).depth(side).collect::<Vec<_>>())
    };
    assert_eq!(depth(1, Side::BID), "[0.00000074573 x 100169377146.00011721 (3)]");
    assert_eq!(depth(u32::MAX, Side::BID), "[4810.25 x 1 (1)]");
    assert_eq!(depth(u32::MAX, Side::ASK), "[-37.63 x 3 (1), 0 x 2 (1)]");
    assert_eq!(replica.rows(orders).instruments(), [1, u32::MAX]);
}

#[test]
fn an_order_needs_a_side_and_a_size() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<Order>("orders").unwrap();
    writer.insert(orders, bid(1, 100, 5)).unwrap();
    for order in [bid(1, 100, 0), bid(2, 100, -1), Order::new(1, 3, Side::NONE, 1.into(), 1.into())]
    {
        assert!(matches!(writer.upsert(orders, order), Err(Error::InvalidBookRow { .. })));
    }
    assert!(matches!(
        writer.reduce(orders, &(1, 1), (-1).into()),
        Err(Error::InvalidBookRow { .. })
    ));
    assert_eq!(writer.rows(orders).book(1).best_bid().unwrap().size(), 5.into());
}

#[test]
fn users_keep_their_own_fields_on_an_order() {
    #[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C)]
    struct ClientOrder {
        #[row(order)]
        order: Order,
        account: u64,
    }
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders = writer.table::<ClientOrder>("orders").unwrap();
    (1..=2).for_each(|id| {
        _ = writer
            .insert(orders, ClientOrder { order: bid(id, 100, 10), account: 70 + id })
            .unwrap();
    });
    writer.modify(orders, &(1, 1), |row| row.account = 80).unwrap();
    writer.reduce(orders, &(1, 1), 1.into()).unwrap();

    let mut replica = bus.replica();
    let rows = replica.rows(orders).book(1).queue(Side::BID, 100.into());
    assert_eq!(
        rows.map(|row| (row.order.size, row.account)).collect::<Vec<_>>(),
        [(9.into(), 80), (10.into(), 72)]
    );
    let plain = replica.table::<Order>("orders").unwrap();
    assert_eq!(queue(replica.rows(plain).book(1), 100), [1, 2]);
}

#[test]
fn thousands_of_instruments_and_very_deep_books_keep_their_order() {
    let bus = Fixture::new();
    let mut writer = bus.writer();
    let orders =
        writer.table_with::<Order>("orders", &TableOptions::default().capacity(16)).unwrap();
    let mut prices: Vec<i32> = (0..50_000).collect();
    fastrand::Rng::with_seed(3).shuffle(&mut prices[25_000..]);
    for (id, &price) in (0..).zip(&prices) {
        writer.insert(orders, bid(id, price, 1)).unwrap();
        writer
            .insert(
                orders,
                Order::new(2 + id as u32 % 5_000, id, Side::ASK, price.into(), 1.into()),
            )
            .unwrap();
    }
    writer
        .delete_where(orders, |order| {
            order.instrument == 1 && order.price.to_units(0).unwrap() % 3 == 0
        })
        .unwrap();

    let replica = bus.replica();
    let rows = replica.rows(orders);
    let expected = (0..50_000).rev().filter(|price| price % 3 != 0).map(Decimal::from);
    assert!(rows.book(1).depth(Side::BID).map(|level| level.price()).eq(expected));
    assert!((0..5_000).all(|i| rows.book(2 + i).best_ask().unwrap().price() == i.into()));
}
