//! What must hold of a replica's tables, whatever blocks they came from.

use std::cmp::Ordering::{Greater, Less};

use deltabus::{Order, Replica, Rows, Side, Value, WideDecimal};

/// The rows of each table, by name, in an order that does not depend on how they got there.
pub(crate) type Contents = Vec<(String, Vec<Vec<Value>>)>;

/// Decodes every row, and walks every book.
pub(crate) fn check(replica: &mut Replica) -> Contents {
    let mut contents = Contents::new();
    for info in replica.tables().to_vec() {
        // Event streams have no rows, and nor have the tables that the replica skips.
        let Ok(table) = replica.dynamic_table(info.name()) else { continue };
        let mut rows: Vec<_> = replica.rows(table).iter().collect();
        assert_eq!(rows.len(), replica.rows(table).len());
        rows.sort_by_cached_key(|row| Value::Struct(row.key()).to_string());
        contents.push((info.name().into(), rows.iter().map(|row| row.values()).collect()));
        if info.schema().fields().iter().any(|field| field.name() == "priority")
            && let Ok(orders) = replica.table::<Order>(info.name())
        {
            check_books(replica.rows(orders));
        }
    }
    contents
}

/// Checks that the books are what the rows make them, and gives the orders, each queue from its head.
pub fn check_books(rows: Rows<'_, Order>) -> Vec<Order> {
    let mut queued = Vec::new();
    for book in rows.instruments().into_iter().map(|instrument| rows.book(instrument)) {
        let sides = [(Side::BID, book.best_bid(), Greater), (Side::ASK, book.best_ask(), Less)];
        for (side, best, better) in sides {
            let levels: Vec<_> = book.depth(side).collect();
            assert_eq!(levels.first().copied(), best);
            assert!(levels.is_sorted_by(|a, b| a.price().cmp(&b.price()) == better), "{levels:?}");
            for level in levels {
                let queue: Vec<_> = book.queue(side, level.price()).collect();
                assert!(queue.is_sorted_by_key(|order| (order.priority(), order.id)), "{queue:?}");
                let mut total = WideDecimal::default();
                for (ahead, order) in (0..).zip(&queue) {
                    let place = book.place(order.id).unwrap();
                    assert_eq!((place.orders_ahead, place.size_ahead), (ahead, total));
                    assert_eq!((order.side, order.price), (side, level.price()));
                    assert_eq!(book.order(order.id), Some(*order));
                    assert!(order.size.is_positive(), "{order:?}");
                    total = total.checked_add(order.size.into()).unwrap();
                }
                assert_eq!((level.size(), level.orders() as usize), (total, queue.len()));
                queued.extend(queue);
            }
        }
    }
    assert_eq!(queued.len(), rows.len(), "an order is in no book");
    queued
}
