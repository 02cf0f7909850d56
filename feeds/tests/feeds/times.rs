//! A book as of any time is the one that its file had then.

use deltabus_feeds::{Error, FileOptions, Instrument, ReplayOptions};

use crate::fixture::{Fixture, Itch, L2, file, file_with, l2, limit, only, second, strict};

#[test]
fn a_file_that_lies_before_the_partitions_end_keeps_its_times() {
    let bus = Fixture::new();
    let mut options = strict();
    options.partitions = Some(1);
    for (rows, standby) in [
        ("A 0.1 t bid 1 1; A 0.4 f bid 1 2;", false),
        ("B 0.2 t bid 2 1; B 9 f bid 2 2;", false),
        ("A@w 0.3 t bid 3 1;", true),
    ] {
        options.standby = standby;
        assert_eq!(bus.feed_with(vec![l2(rows)], options.clone()).unwrap().times_raised, 0);
        assert_eq!(bus.feed_with(vec![l2(rows)], options.clone()).unwrap().blocks, 0);
    }
    assert_eq!(bus.levels_at(0.3), ["A@e 1x1 /", "A@w 3x1 /", "B@e 2x1 /"]);
    assert_eq!(bus.bus.partitions().unwrap(), ["feed-0", "feed-0-1", "feed-0-2"]);
}

#[test]
fn one_symbol_and_then_the_rest_keep_their_times_file_after_file() {
    let files = [
        "A 10 t bid 1 1; B 11 t bid 2 1; B 18 f bid 2 2; A 19 f bid 1 2;",
        "A 20 f bid 1 3; B 21 f bid 3 1; B 28 f bid 2 0; A 29 f bid 1 4;",
    ];
    for first_is_whole in [false, true] {
        let bus = Fixture::new();
        for (at, rows) in files.into_iter().enumerate() {
            if at > 0 || !first_is_whole {
                bus.feed_with(vec![l2(rows)], only("A")).unwrap();
            }
            bus.feed_with(vec![l2(rows)], limit(1)).unwrap();
            assert_eq!(bus.feed(l2(rows)).unwrap().times_raised, 0);
        }
        assert_eq!(bus.levels_at(12.0), ["A@e 1x1 /", "B@e 2x1 /"]);
        assert_eq!(bus.levels_at(22.0), ["A@e 1x3 /", "B@e 3x1 2x2 /"]);
        assert_eq!(bus.levels(), ["A@e 1x4 /", "B@e 3x1 /"]);
    }
}

#[test]
fn a_feed_resumes_with_its_book_and_its_times_after_another_has_passed_it() {
    let rows =
        "10,1,1,5,10000,1\n11,1,2,6,10000,1\n12,7,0,0,-1,-1\n20,4,1,2,10000,1\n30,3,2,6,10000,1\n";
    let bus = Fixture::new();
    bus.feed_with(vec![file("A_", rows).unwrap()], limit(3)).unwrap();
    bus.feed(l2("B 100 t bid 2 1;")).unwrap();
    for (messages, options) in [(1, limit(1)), (1, strict()), (0, strict())] {
        assert_eq!(
            bus.feed_with(vec![file("A_", rows).unwrap()], options).unwrap().messages,
            messages
        );
    }
    assert_eq!(
        [15.0, 25.0].map(|at| bus.levels_at(at).concat()),
        ["A@XNAS 1x11 / halted", "A@XNAS 1x9 / halted"]
    );
    assert_eq!(bus.levels(), ["A@XNAS 1x3 / halted", "B@e 2x1 /"]);
}

#[test]
fn days_may_be_fed_in_any_order_as_after_a_mistyped_date() {
    let bus = Fixture::new();
    for (day, price) in [("2021-01-30", 3), ("2020-01-30", 1), ("2020-01-31", 2)] {
        bus.feed_with(
            vec![file(&format!("A_{day}"), format!("10,1,1,5,{price}0000,1")).unwrap()],
            strict(),
        )
        .unwrap();
    }
    assert_eq!(
        [20.0, 90_000.0].map(|at| bus.levels_at(at).concat()),
        ["A@XNAS 1x5 /", "A@XNAS 2x5 /"]
    );
    assert_eq!(bus.levels(), ["A@XNAS 3x5 /"]);
}

#[test]
fn trades_that_are_fed_later_leave_the_book_as_it_is() {
    let bus = Fixture::new();
    bus.feed(l2("A 10 t bid 1 1; A 30 f bid 1 2;")).unwrap();
    let time = second(20.0).as_nanos() / 1_000;
    bus.feed(
        file(
            "x",
            format!("exchange,symbol,local_timestamp,id,side,price,amount\ne,A,{time},1,buy,1,1"),
        )
        .unwrap(),
    )
    .unwrap();
    assert_eq!([bus.levels_at(25.0), bus.levels()].concat(), ["A@e 1x1 /", "A@e 1x2 /"]);
    assert_eq!(bus.replica("feed-0-1").0.time(), second(20.0));
}

#[test]
fn two_files_that_give_one_book_at_one_time_are_refused() {
    let long = || l2("A 10 t bid 1 1; A 30 f bid 1 2;");
    let short = || l2("A 20 t bid 2 1;");
    for runs in [
        vec![vec![long()], vec![short()]],
        vec![vec![short()], vec![long()]],
        vec![vec![long(), short()]],
    ] {
        let bus = Fixture::new();
        let last =
            runs.into_iter().map(|files| bus.feed_with(files, ReplayOptions::default())).last();
        assert!(matches!(last, Some(Err(Error::Overlap { .. }))), "{last:?}");
    }
}

#[test]
fn a_lone_time_never_moves_the_clock_and_stops_a_strict_feed() {
    for (times, line, last) in [
        ([10, 1_000_000_000, 20, 30], 3, 30),
        ([10, 500, 20, 30], 3, 30),
        ([10, -500, 20, 30], 3, 30),
        ([500, 10, 20, 30], 2, 30),
        ([-100_000_000, 10, 20, 30], 2, 30),
        ([5, 10, 20, 100_000_000], 5, 20),
    ] {
        let rows: String = times
            .iter()
            .zip(1..)
            .map(|(time, size)| format!("A {time} {} bid 1 {size};", size == 1))
            .collect();
        let bus = Fixture::new();
        let error = bus.feed_with(vec![l2(&rows)], strict()).unwrap_err().to_string();
        assert!(error.contains(&format!("line {line}: its time lies far")), "{error}");
        assert_eq!(bus.feed(l2(&rows)).unwrap().lone_times, 1);
        assert_eq!(bus.replica("feed-0").0.time(), second(last.into()));
        assert_eq!(bus.levels_at(25.0), [format!("A@e 1x{} /", if last == 30 { 3 } else { 4 })]);
    }
}

#[test]
fn a_file_may_go_back_in_time_only_for_other_books() {
    let bus = Fixture::new();
    let rows = "A 10 t bid 1 1; A 20 f bid 1 2; A 30 f bid 1 3; B 10 t bid 2 1; B 20 f bid 2 2; A 21 f bid 1 4;";
    let error = bus.feed(l2(rows)).unwrap_err();
    assert!(
        matches!(&error, Error::TimeGoesBack { location, .. } if location == "line 7"),
        "{error}"
    );
    assert_eq!(bus.levels_at(15.0), ["A@e 1x1 /", "B@e 2x1 /"]);
}

#[test]
fn times_of_day_without_a_date_are_refused() {
    let error = file_with("A_message.csv", "1,1,1,5,10000,1", &FileOptions::default()).unwrap_err();
    assert!(
        matches!(error, Error::NoDate { .. }) && error.to_string().contains("--date"),
        "{error}"
    );
}

#[test]
fn a_date_in_the_future_is_refused_and_leaves_the_clock_alone() {
    let bus = Fixture::new();
    let error = bus.feed(file("A_2190-01-30", "1,1,1,5,10000,1").unwrap()).unwrap_err();
    assert!(matches!(error, Error::InFuture { .. }), "{error}");
    bus.feed(file("A_2020-01-30", "1,1,1,5,10000,1").unwrap()).unwrap();
    assert_eq!(bus.replica("feed-0").0.time(), second(1.0));
}

#[test]
fn times_in_another_unit_are_refused_by_its_name() {
    let databento = "ts_recv,action,side,price,size,order_id\n1704153600000000,A,B,1.5,1,1";
    for (content, unit) in [
        (format!("{L2}e,A,1704153600000,true,bid,1,1"), "in milliseconds"),
        (format!("{L2}e,A,1704153600.25,true,bid,1,1"), "in seconds"),
        (format!("{L2}e,A,1704153600000000000,true,bid,1,1"), "in nanoseconds"),
        (databento.into(), "in microseconds"),
        (
            format!("{L2}e,A,34200000000,true,bid,1,1"),
            "local_timestamp \"34200000000\" is before 1990",
        ),
        (databento.replace("1704153600000000", "34200000000000"), "a time of day needs its date"),
        (databento.replace("1704153600000000", "1970-01-01T09:30:00Z"), "is before 1990"),
        ("34200100,1,1,5,10000,1".into(), "like milliseconds"),
    ] {
        let error = Fixture::new().feed(file("A_", content).unwrap()).unwrap_err();
        assert!(error.to_string().contains(unit), "{error}");
    }
}

#[test]
fn a_later_piece_of_a_day_takes_its_book_and_its_halts_to_another_partition() {
    const SECOND: u64 = 1_000_000_000;
    let mut pieces = [(); 2].map(|()| Itch::default());
    pieces[0].halt(1, b"T").halt(2, b"H").add(1, 1, b'B', 5, 10_000).add(2, 2, b'B', 5, 10_000);
    pieces[1].at(10 * SECOND).halt(1, b"Q").add(1, 3, b'B', 1, 20_000).add(2, 4, b'B', 1, 20_000);
    let [first, second] = pieces.map(|piece| file("day", piece.0).unwrap());
    let bus = Fixture::new();
    for file in [first, l2("B 100 t bid 2 1;"), second] {
        bus.feed_with(vec![file], strict()).unwrap();
    }
    assert_eq!(bus.levels_at(20.0), ["S1@XNAS 2x1 1x5 / quoting", "S2@XNAS 2x1 1x5 / halted"]);
}

#[test]
fn two_bad_times_with_a_true_one_between_them_both_lie_alone() {
    for (times, lone) in [
        (&[0, 1_000_000, 20, 2_000_000, 30, 40][..], 2),
        (&[0, 500, 20, 600, 30, 40], 2),
        (&[500, 20, 600, 30, 40], 2),
        (&[0, 30, 10, 35, 40], 1),
    ] {
        let rows: String = times
            .iter()
            .zip(1..)
            .map(|(time, size)| format!("A {time} {} bid 1 {size};", size == 1))
            .collect();
        let bus = Fixture::new();
        assert_eq!(bus.feed(l2(&rows)).unwrap().lone_times, lone, "{times:?}");
        assert_eq!(bus.replica("feed-0").0.time(), second(40.0));
    }
}

#[test]
fn a_sparse_file_that_is_grouped_by_symbol_keeps_its_times() {
    for (rows, at, books) in [
        (
            "A 0 t bid 1 1; A 10 f bid 1 2; A 20 f bid 1 3; B 0 t bid 2 1; B 30 f bid 2 2;",
            5.0,
            ["A@e 1x1 /", "B@e 2x1 /"],
        ),
        (
            "A 0 t bid 1 1; A 20 f bid 1 2; B 5 t bid 2 1; B 10 f bid 2 2;",
            15.0,
            ["A@e 1x1 /", "B@e 2x2 /"],
        ),
        ("A 0 t bid 1 1; A 20 f bid 1 2; B 5 t bid 2 1;", 15.0, ["A@e 1x1 /", "B@e 2x1 /"]),
    ] {
        let bus = Fixture::new();
        bus.feed_with(vec![l2(rows)], strict()).unwrap();
        assert_eq!(bus.levels_at(at), books, "{rows}");
        assert_eq!(bus.feed(l2(rows)).unwrap().blocks, 0);
    }
}

/// For each partition, whether its row of the symbol `A` is stale.
fn stale_rows(bus: &Fixture) -> Vec<bool> {
    let is_stale = |partition: &String| {
        let (mut replica, _) = bus.replica(partition);
        let instruments = replica.table::<Instrument>("instruments").unwrap();
        let row = replica.rows(instruments).iter().find(|row| row.symbol.as_str() == "A");
        row.unwrap().stale.get()
    };
    bus.bus.partitions().unwrap().iter().map(is_stale).collect()
}

#[test]
fn only_the_row_that_has_the_book_is_not_stale_and_each_was_whole_in_its_time() {
    let bus = Fixture::new();
    for (rows, stale) in [
        ("A 100 t bid 3 1;", &[false][..]),
        ("A 10 t bid 1 1;", &[false, true]),
        ("A 20 f bid 2 1;", &[false, true]),
        ("A 110 f bid 4 1; B 200 t bid 1 1;", &[false, true]),
        ("A 120 f bid 5 1;", &[true, false]),
    ] {
        bus.feed(l2(rows)).unwrap();
        assert_eq!(stale_rows(&bus), stale, "{rows}");
    }
    assert_eq!(
        [15.0, 25.0, 115.0, 125.0].map(|at| bus.levels_at(at).concat()),
        ["A@e 1x1 /", "A@e 2x1 1x1 /", "A@e 4x1 3x1 /", "A@e 5x1 4x1 3x1 /"]
    );
}

#[test]
fn an_earlier_day_that_is_fed_in_steps_is_stale_after_each_and_whole_at_its_own_time() {
    let bus = Fixture::new();
    bus.feed(file("A_2020-01-31", "10,1,1,5,20000,1").unwrap()).unwrap();
    for _ in 0..3 {
        let earlier = file("A_2020-01-30", "10,1,1,5,10000,1\n20,1,2,1,10000,1").unwrap();
        bus.feed_with(vec![earlier], limit(1)).unwrap();
        assert_eq!(stale_rows(&bus), [false, true]);
    }
    assert_eq!([bus.levels_at(20.0), bus.levels()].concat(), ["A@XNAS 1x6 /", "A@XNAS 2x5 /"]);
}
