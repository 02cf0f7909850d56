use deltabus::{ReaderOptions, Side, Start};
use deltabus_feeds::{Books, ReplayOptions};

use crate::fixture::{Fixture, file};

const HEADER: &str = "exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount\n";

#[test]
fn a_row_sets_its_level_and_a_new_snapshot_replaces_the_book() {
    let bus = Fixture::new();
    let first = "e,A,0,1,true,bid,1,5\ne,A,0,1,true,bid,2,5\ne,B,0,1,true,ask,9,1\ne,A,0,2,false,bid,2,0\ne,A,0,2,false,bid,1,6\ne,A,0,3,false,bid,7,0\n";
    let summary = bus.feed(file("x", [HEADER, first].concat()).unwrap()).unwrap();
    assert_eq!(
        (summary.messages, summary.blocks, bus.levels()),
        (6, 3, vec!["A@e 1x6 /".into(), "B@e / 9x1".into()])
    );
    let second = "e,A,0,4,true,ask,3,1\ne,A,0,5,true,ask,4,1\ne,A,0,5,true,ask,5,1\n";
    assert_eq!(bus.feed(file("x", [HEADER, second].concat()).unwrap()).unwrap().books_replaced, 2);
    assert_eq!(bus.levels(), ["A@e / 4x1 5x1", "B@e / 9x1"]);
}

#[test]
fn venues_of_orders_and_of_levels_consolidate_across_partitions_in_order_of_time() {
    let bus = Fixture::new();
    let mut options = ReplayOptions::default();
    options.partitions = Some(2);
    // The times are seconds after midnight in New York on the first day of 1970.
    let levels = "e,A,0,18001000000,true,bid,1,5\ne,A,0,18003000000,false,bid,2,4\ne,A,0,18004000000,false,bid,1,9\n";
    let files = vec![
        file("x", [HEADER, levels].concat()).unwrap(),
        file("A_", "2,1,1,3,20000,1\n5,3,1,3,20000,1\n").unwrap(),
    ];
    bus.feed_with(files, options).unwrap();
    assert!(["feed-0", "feed-1"].iter().all(|name| bus.bus.status(name).unwrap().published > 5));

    let from_start = |_: &str| Ok(Some(ReaderOptions::default().start(Start::Beginning)));
    let mut books = Books::attach_with(&bus.bus, from_start).unwrap();
    let mut bids = Vec::new();
    books.poll_tops(|symbol, top| bids.push(format!("{symbol} {:?}", top.bid.unwrap()))).unwrap();
    assert_eq!(bids, ["A 1 x 5 (0)", "A 2 x 3 (1)", "A 2 x 7 (1)", "A 2 x 4 (0)"]);
    let book = books.consolidated("A");
    let shares: Vec<_> =
        book.depth(Side::BID).map(|level| format!("{:?}", level.shares())).collect();
    assert_eq!(shares, [r#"[("e", 2 x 4 (0))]"#, r#"[("e", 1 x 9 (0))]"#]);
}
