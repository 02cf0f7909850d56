use std::time::{Duration, Instant};

use deltabus::{Side, Timestamp};
use deltabus_feeds::{Credentials, Error, FeedOptions, Line, SoupFeed};

use super::day::Day;
use super::soup::stream;
use super::{assert_has_all, from_file, mold_feed, push, staleness, with};
use crate::fixture::Fixture;

/// GLIMPSE's messages for the books as they are before the sequence number `next`.
pub(super) fn snapshot(day: &Day, next: usize) -> Day {
    let bus = from_file(day, next - 1);
    let (replica, orders) = bus.replica("feed-0");
    let mut snapshot = Day(day.0[..8].to_vec());
    for code in 1..=3u16 {
        let book = replica.rows(orders).book(u32::from(code) - 1);
        for (side, letter) in [(Side::BID, b"B"), (Side::ASK, b"S")] {
            for order in book.depth(side).flat_map(|level| book.queue(side, level.price())) {
                let [size, price] = [(order.size, 0), (order.price, 4)].map(|(number, places)| {
                    (number.to_units(places).unwrap() as u32).to_be_bytes()
                });
                let name = format!("S{code:<7}").into_bytes();
                snapshot.add(b'A', code, &[&order.id.to_be_bytes(), letter, &size, &name, &price]);
            }
        }
    }
    snapshot.0.push(format!("G{next:>20}").into_bytes());
    snapshot
}

fn glimpse(day: &Day, next: usize) -> Vec<u8> {
    stream("GLIMPSE", 1, &snapshot(day, next).0)
}

fn options() -> FeedOptions {
    with(|options| (options.snapshots, options.rerequests) = (true, true))
}

#[test]
fn a_late_start_is_stale_until_its_snapshot_and_the_packets_since_are_applied() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &day.packet(390..420));
    assert_eq!((feed.tick(Instant::now()).unwrap(), feed.wants_snapshot()), (None, true));
    assert_eq!(
        &feed.request_snapshot(&Credentials::default())[19..],
        format!("{:30}", 1).as_bytes()
    );
    let bytes = glimpse(&day, 400);
    let (most, last) = bytes.split_at(bytes.len() - 1);
    assert!(most.chunks(100).all(|piece| !feed.push_snapshot(piece).unwrap()));
    push(&mut feed, Line::A, &day.packet(420..500));
    assert_eq!(staleness(&bus), [true; 3]);
    assert!(feed.push_snapshot(last).unwrap());
    assert_eq!((feed.next_sequence(), feed.wants_snapshot()), (500, false));
    assert_eq!(staleness(&bus), [false; 3]);

    drop(feed);
    let mut feed = mold_feed(&bus, &options());
    assert!(!feed.wants_snapshot());
    push(&mut feed, Line::A, &day.packet(500..601));
    let calm = from_file(&day, 600);
    assert_eq!((bus.books(), bus.levels()), (calm.books(), calm.levels()));
}

#[test]
fn a_snapshot_that_a_kill_breaks_off_gives_way_to_the_session_from_its_start() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    feed.request_snapshot(&Credentials::default());
    let bytes = glimpse(&day, 400);
    feed.push_snapshot(&bytes[..bytes.len() - 100]).unwrap();
    drop(feed);
    let mut feed = mold_feed(&bus, &options());
    assert!(feed.wants_snapshot() && feed.is_stale());
    push(&mut feed, Line::A, &day.packet(1..601));
    assert!(!feed.wants_snapshot());
    assert_has_all(&bus, &day);
}

#[test]
fn a_first_snapshot_that_does_not_come_gives_way_to_rerequests() {
    let (day, bus) = (Day::simulate(100), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &day.packet(50..60));
    let start = Instant::now();
    let asks = [0, 4, 5].map(|s| feed.tick(start + Duration::from_secs(s)).unwrap().is_some());
    assert_eq!(asks, [false, false, true]);
}

#[test]
fn a_snapshot_mends_a_gap_that_cannot_be_filled_unless_it_is_older_than_the_books() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &with(|options| options.snapshots = true));
    push(&mut feed, Line::A, &day.packet(1..200));
    push(&mut feed, Line::A, &day.packet(300..400));
    let start = Instant::now();
    for seconds in [0, 5] {
        assert!(!feed.wants_snapshot());
        feed.tick(start + Duration::from_secs(seconds)).unwrap();
    }
    assert_eq!(feed.summary().gaps, [(200, 299)]);
    feed.request_snapshot(&Credentials::default());
    assert!(matches!(feed.push_snapshot(&glimpse(&day, 350)), Err(Error::Protocol { .. })));
    assert!(feed.wants_snapshot());
    assert_eq!(staleness(&bus), [true; 3]);

    feed.request_snapshot(&Credentials::default());
    push(&mut feed, Line::A, &day.packet(400..601));
    assert!(feed.push_snapshot(&glimpse(&day, 450)).unwrap());
    assert_eq!(feed.summary().gaps, [(200, 299), (400, 449)]);
    let calm = from_file(&day, 600);
    assert_eq!((bus.books(), bus.levels()), (calm.books(), calm.levels()));
}

#[test]
fn a_strangers_heartbeat_does_not_name_the_session_of_a_snapshot() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    for restarts in [true, false] {
        let mut feed = mold_feed(&bus, &options());
        push(&mut feed, Line::A, b"0123456789\0\0\0\0\0\0\0\x01\0\0");
        if restarts {
            feed.request_snapshot(&Credentials::default());
            assert!(feed.push_snapshot(&glimpse(&day, 400)).unwrap());
        } else {
            push(&mut feed, Line::A, &day.packet(390..601));
        }
    }
    assert_eq!(bus.books(), from_file(&day, 600).books());
}

#[test]
fn a_first_snapshot_that_stalls_is_abandoned_and_waited_for_again() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &day.packet(390..601));
    feed.request_snapshot(&Credentials::default());
    let bytes = glimpse(&day, 400);
    feed.push_snapshot(&bytes[..bytes.len() - 100]).unwrap();
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    assert_eq!(
        [0, 4, 5].map(|seconds| feed.is_snapshot_stalled(at(seconds))),
        [false, false, true]
    );
    feed.abandon_snapshot().unwrap();
    assert_eq!((feed.tick(at(6)).unwrap(), feed.wants_snapshot()), (None, true));
    feed.request_snapshot(&Credentials::default());
    assert!(feed.push_snapshot(&bytes).unwrap());
    assert_eq!(bus.levels(), from_file(&day, 600).levels());
}

#[test]
fn a_gap_at_the_end_of_the_session_is_mended_before_the_feed_ends() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &with(|options| options.snapshots = true));
    push(&mut feed, Line::A, &day.packet(1..590));
    push(&mut feed, Line::A, &super::mold::end_of(&day));
    let start = Instant::now();
    [0, 5]
        .into_iter()
        .for_each(|seconds| _ = feed.tick(start + Duration::from_secs(seconds)).unwrap());
    assert!(feed.wants_snapshot());
    feed.request_snapshot(&Credentials::default());
    assert!(feed.push_snapshot(&glimpse(&day, 601)).unwrap() && feed.has_ended());
    assert_eq!(bus.levels(), from_file(&day, 600).levels());
}

/// A bus that has the first 199 messages of an earlier day's session, and options with no date.
fn left_on_an_earlier_day(day: &Day) -> (Fixture, FeedOptions) {
    let (bus, mut undated) = (Fixture::new(), options());
    push(&mut mold_feed(&bus, &undated), Line::A, &day.packet(1..200));
    undated.date = None;
    (bus, undated)
}

#[test]
fn without_a_date_an_earlier_days_session_is_resumed_and_needs_no_snapshot() {
    let day = Day::simulate(600);
    let (bus, options) = left_on_an_earlier_day(&day);
    let mut feed = mold_feed(&bus, &options);
    assert!(!feed.wants_snapshot());
    push(&mut feed, Line::A, &day.packet(300..601));
    assert!(!feed.wants_snapshot() && feed.tick(Instant::now()).unwrap().is_some());
    push(&mut feed, Line::Rerequest, &day.packet(200..300));
    assert_has_all(&bus, &day);

    let (bus, options) = left_on_an_earlier_day(&day);
    let mut feed = SoupFeed::new(&bus.bus, bus.bus.writer("feed-0").unwrap(), &options).unwrap();
    assert!(!feed.wants_snapshot());
    feed.login(&Credentials::default());
    feed.push(&stream("SESSION001", 1, &day.0), Timestamp::now()).unwrap();
    assert_has_all(&bus, &day);
}

#[test]
fn without_a_date_a_new_session_gets_its_snapshot_once_it_is_heard() {
    let day = Day::simulate(600);
    let (bus, options) = left_on_an_earlier_day(&day);
    let mut feed = mold_feed(&bus, &options);
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    [0, 60].into_iter().for_each(|seconds| _ = feed.tick(at(seconds)).unwrap());
    push(&mut feed, Line::A, &[b"SESSION002", &day.packet(390..420)[10..]].concat());
    assert_eq!((feed.tick(at(61)).unwrap(), feed.wants_snapshot()), (None, true));

    let mut feed = SoupFeed::new(&bus.bus, feed.into_writer(), &options).unwrap();
    feed.login(&Credentials::default());
    let pushed = feed.push(&stream("SESSION002", 1, &day.0), Timestamp::now());
    assert!(matches!(pushed, Err(Error::Protocol { .. })) && feed.wants_snapshot());
    assert_eq!(bus.books(), from_file(&day, 199).books());
    // Today's times must not lie in the future.
    let mut early = snapshot(&day, 400);
    early
        .0
        .iter_mut()
        .filter(|message| message[0] != b'G')
        .for_each(|message| message[5..11].fill(0));
    feed.request_snapshot(&Credentials::default());
    assert!(feed.push_snapshot(&stream("GLIMPSE", 1, &early.0)).unwrap());
    assert_eq!(&feed.login(&Credentials::default())[19..], b"SESSION002                 400");
    assert_eq!(bus.books(), from_file(&day, 399).books());
}

#[test]
fn one_time_far_ahead_in_a_snapshot_is_not_that_of_the_rest_of_the_day() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut messages = snapshot(&day, 400).0;
    messages[12][5] = 0x48;
    let mut feed = mold_feed(&bus, &options());
    feed.request_snapshot(&Credentials::default());
    assert!(feed.push_snapshot(&stream("GLIMPSE", 1, &messages)).unwrap());
    push(&mut feed, Line::A, &day.packet(400..601));
    assert_eq!(feed.writer().time(), from_file(&day, 600).replica("feed-0").0.time());
}

#[test]
fn a_snapshot_that_is_cut_short_does_not_stop_a_strict_feed() {
    let day = Day::simulate(600);
    let calm = from_file(&day, 600);
    // The second bus has a gap that an earlier feed has given up.
    for has_gap in [false, true] {
        let bus = Fixture::new();
        if has_gap {
            let mut feed = mold_feed(&bus, &with(|options| options.hold = 2));
            [1..200, 300..310, 310..320, 320..390]
                .into_iter()
                .for_each(|part| push(&mut feed, Line::A, &day.packet(part)));
            assert_eq!(feed.next_sequence(), 390);
        }
        let mut options = options();
        options.strict = true;
        let mut feed = mold_feed(&bus, &options);
        push(&mut feed, Line::A, &day.packet(390..500));
        let bytes = glimpse(&day, 400);
        for cut in [33, bytes.len() / 2] {
            feed.request_snapshot(&Credentials::default());
            assert!(!feed.push_snapshot(&bytes[..cut]).unwrap());
            feed.abandon_snapshot().unwrap();
            push(&mut feed, Line::A, &day.packet(500..601));
            assert!(feed.wants_snapshot() && feed.is_stale());
        }
        feed.request_snapshot(&Credentials::default());
        assert!(feed.push_snapshot(&bytes).unwrap());
        assert_eq!((bus.books(), bus.levels()), (calm.books(), calm.levels()));
    }
}
