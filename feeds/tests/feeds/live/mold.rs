use std::time::{Duration, Instant};

use deltabus::{ReaderOptions, Timestamp};
use deltabus_feeds::{Error, FeedOptions, ItchFeed, Line, MoldFeed, SoupFeed, Statistics};

use super::day::{Day, SESSION};
use super::soup::stream;
use super::{assert_has_all, from_file, mold_feed, options, push, staleness, with};
use crate::fixture::Fixture;

const MILLISECOND: Duration = Duration::from_millis(1);

fn with_server() -> FeedOptions {
    with(|options| options.rerequests = true)
}

pub(super) fn end_of(day: &Day) -> Vec<u8> {
    [&SESSION[..], &(day.len() as u64 + 1).to_be_bytes(), &[0xff; 2]].concat()
}

/// The first sequence number and the count of a re-request.
fn asked(request: [u8; 20]) -> (u64, u64) {
    assert_eq!(&request[..10], SESSION);
    let count = u16::from_be_bytes([request[18], request[19]]);
    (u64::from_be_bytes(request[10..18].try_into().unwrap()), count.into())
}

fn answer(day: &Day, request: [u8; 20]) -> Vec<u8> {
    let (first, count) = asked(request);
    day.packet(first..first + count.min(30))
}

fn of_session(name: &[u8; 10], packet: &[u8]) -> Vec<u8> {
    [name, &packet[10..]].concat()
}

/// Each change of an order, with its block's time.
fn timed_deltas(bus: &Fixture) -> Vec<String> {
    let mut reader = bus.bus.reader("feed-0", &ReaderOptions::default()).unwrap();
    let orders = reader.table::<deltabus::Order>("orders").unwrap();
    let mut deltas = Vec::new();
    while let Some(block) = reader.read().unwrap() {
        deltas.extend(block.deltas(orders).map(|delta| format!("{:?} {delta:?}", block.time())));
    }
    deltas
}

#[test]
fn a_push_has_published_what_a_file_gives_when_it_returns() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &day.packet(1..10));
    assert_eq!(bus.books(), from_file(&day, 9).books());
    (10..=600).for_each(|first| push(&mut feed, Line::A, &day.packet(first..first + 1)));
    assert!(!feed.has_ended());
    push(&mut feed, Line::A, &end_of(&day));
    assert!(feed.has_ended());
    assert_eq!(timed_deltas(&bus), timed_deltas(&from_file(&day, 600)));
    assert_has_all(&bus, &day);

    let statistics = feed.statistics();
    assert_eq!((statistics.lines[0].packets, statistics.latency.unwrap().count), (593, 592));
    feed.close().unwrap();
    assert_eq!(Statistics::of(&bus.bus, "feed-0").unwrap(), Some(statistics));
    let again = mold_feed(&bus, &options());
    assert!(again.has_ended());
    drop(again.into_writer().step_down().unwrap().take_over(&Default::default(), |_| {}));
    assert_eq!(Statistics::of(&bus.bus, "feed-0").unwrap(), None);
}

#[test]
fn loss_duplication_reordering_and_restarts_leave_the_files_book() {
    let day = Day::simulate(3_000);
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The two lines cut their packets differently.
        let mut packets = Vec::new();
        for line in [Line::A, Line::B] {
            let mut first = 1;
            while first <= 3_000 {
                let end = (first + random.u64(1..12)).min(3_001);
                for _ in 0..[0, 1, 1, 1, 2][random.usize(..5)] {
                    packets.push((first + random.u64(..40), line, day.packet(first..end)));
                }
                first = end;
            }
        }
        packets.sort_by_key(|packet| packet.0);
        packets.drain(..random.usize(..300) * (seed as usize % 2));
        let options = with(|options| (options.rerequests, options.hold) = (true, 2 << seed));
        let bus = Fixture::new();
        let mut feed = mold_feed(&bus, &options);
        let mut packets = packets.into_iter();
        let mut now = Instant::now();
        while !feed.has_ended() {
            let (_, line, packet) = packets.next().unwrap_or((0, Line::B, end_of(&day)));
            push(&mut feed, line, &packet);
            now += MILLISECOND / 2;
            if let Some(request) = feed.tick(now).unwrap().filter(|_| random.u8(..5) > 0) {
                push(&mut feed, Line::Rerequest, &answer(&day, request));
            }
            assert_eq!((feed.summary().missed, feed.summary().unknown_orders), (0, 0));
            if random.u8(..100) == 0 {
                let next = feed.next_sequence();
                feed = MoldFeed::new(&bus.bus, feed.into_writer(), &options).unwrap();
                assert_eq!(feed.next_sequence(), next);
            }
        }
        assert_has_all(&bus, &day);
    }
}

#[test]
fn books_are_stale_until_the_gap_closes_and_one_with_an_unknown_order_stays_so() {
    let mut day = Day::simulate(100);
    day.add(b'D', 1, &[&[0xff; 8]]);
    day.add(b'S', 0, &[b"Q"]);
    day.add(b'D', 2, &[&[0xff; 8]]);
    day.add(b'R', 4, &[b"S4      QN\0\0\0\x64", &[b'N'; 14]]);
    day.add(b'S', 0, &[b"M"]);
    let bus = Fixture::new();
    let mut feed = mold_feed(&bus, &with_server());
    push(&mut feed, Line::A, &day.packet(1..102));
    assert_eq!(staleness(&bus), [true, false, false]);
    push(&mut feed, Line::A, &day.packet(106..106));
    assert_eq!(staleness(&bus), [true; 3]);

    // Another writer knows which flags to clear.
    drop(feed);
    let mut feed = mold_feed(&bus, &with_server());
    feed.tick(Instant::now()).unwrap();
    assert_eq!(staleness(&bus), [true; 3]);
    push(&mut feed, Line::A, &day.packet(106..106));
    assert_eq!(feed.tick(Instant::now()).unwrap().map(asked), Some((102, 4)));
    push(&mut feed, Line::Rerequest, &day.packet(102..105));
    assert_eq!(staleness(&bus), [true; 4]);
    push(&mut feed, Line::Rerequest, &day.packet(105..106));
    assert_eq!(staleness(&bus), [true, true, false, false]);
    assert_eq!(bus.levels(), from_file(&day, 105).levels());
}

#[test]
fn the_other_line_gets_a_millisecond_to_fill_a_gap_unless_it_has_passed_that_too() {
    let (day, bus) = (Day::simulate(100), Fixture::new());
    let mut feed = mold_feed(&bus, &with_server());
    let now = Instant::now();
    [Line::A, Line::B].into_iter().for_each(|line| push(&mut feed, line, &day.packet(1..20)));
    push(&mut feed, Line::A, &day.packet(25..30));
    assert_eq!((feed.tick(now).unwrap(), feed.is_stale()), (None, false));
    push(&mut feed, Line::B, &day.packet(20..25));
    assert_eq!((feed.next_sequence(), feed.is_stale()), (30, false));

    push(&mut feed, Line::A, &day.packet(35..40));
    assert_eq!(feed.tick(now).unwrap(), None);
    assert_eq!(feed.tick(now + MILLISECOND).unwrap().map(asked), Some((30, 5)));
    assert!(feed.is_stale());
    push(&mut feed, Line::Rerequest, &day.packet(30..35));
    [Line::A, Line::B].into_iter().for_each(|line| push(&mut feed, line, &day.packet(50..60)));
    assert!(feed.is_stale());
    let counts: Vec<_> = (feed.statistics().lines.iter())
        .map(|line| (line.packets, line.gaps, line.requests, line.duplicates))
        .collect();
    assert_eq!(counts, [(4, 3, 0, 0), (3, 1, 0, 2), (1, 0, 1, 0)]);
}

#[test]
fn a_request_is_repeated_ever_more_slowly_and_then_the_gap_is_reported() {
    let (day, bus) = (Day::simulate(100), Fixture::new());
    let mut feed = mold_feed(&bus, &with_server());
    push(&mut feed, Line::A, &day.packet(1..20));
    push(&mut feed, Line::A, &day.packet(22..101));
    let start = Instant::now();
    let asks = |&tick: &u32| feed.tick(start + tick * MILLISECOND).unwrap().is_some();
    let times: Vec<_> = (0..6_000).filter(asks).collect();
    assert_eq!(times[..9], [0, 10, 30, 70, 150, 310, 630, 1_130, 1_630]);
    assert_eq!(times.last(), Some(&4_630));
    assert_eq!((&feed.summary().gaps[..], feed.statistics().missed), (&[(20, 21)][..], 2));
    assert_eq!(feed.summary().messages, 98);

    // Neither the lost messages nor a restart make the books whole.
    push(&mut feed, Line::A, &day.packet(20..22));
    drop(feed);
    let mut feed = mold_feed(&bus, &with_server());
    push(&mut feed, Line::A, &end_of(&day));
    assert!(feed.has_ended());
    assert_eq!(staleness(&bus), [true; 3]);
}

#[test]
fn requests_keep_to_their_rate_however_fast_they_are_answered() {
    let (day, bus) = (Day::simulate(1_000), Fixture::new());
    let mut feed = mold_feed(&bus, &with(|o| (o.rerequests, o.request_rate) = (true, 100)));
    push(&mut feed, Line::A, &end_of(&day));
    let start = Instant::now();
    for tick in 0..10_000 {
        if let Some(request) = feed.tick(start + tick * MILLISECOND / 10).unwrap() {
            let (first, _) = asked(request);
            push(&mut feed, Line::Rerequest, &day.packet(first..first + 1));
        }
    }
    // A second's worth, and the first burst.
    assert_eq!(feed.next_sequence() - 1, 100 + 8);
}

#[test]
fn without_a_server_a_gap_is_final_when_the_hold_is_full_and_a_strict_feed_fails() {
    let day = Day::simulate(100);
    for strict in [false, true] {
        let bus = Fixture::new();
        let mut feed = mold_feed(&bus, &with(|o| (o.hold, o.strict) = (10, strict)));
        push(&mut feed, Line::A, &day.packet(1..20));
        (21..31).for_each(|first| push(&mut feed, Line::A, &day.packet(first..first + 1)));
        assert_eq!((feed.next_sequence(), feed.summary().missed), (20, 0));
        let pushed = feed.push(Line::A, &day.packet(31..32), Timestamp::now());
        if strict {
            assert!(pushed.unwrap_err().to_string().contains("messages 20 to 20 are missing"));
            assert!(feed.push(Line::A, &day.packet(20..21), Timestamp::now()).is_err());
            assert_eq!(bus.books(), from_file(&day, 19).books());
        } else {
            assert_eq!((feed.next_sequence(), &feed.summary().gaps[..]), (32, &[(20, 20)][..]));
        }
        assert_eq!(staleness(&bus), [true; 3]);
    }
}

#[test]
fn silence_makes_the_books_stale_until_the_session_is_heard() {
    let (day, bus) = (Day::simulate(100), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    let start = Instant::now();
    push(&mut feed, Line::A, &day.packet(1..50));
    let stale = [0, 1_500, 1_501].map(|ms| {
        feed.tick(start + ms * MILLISECOND).unwrap();
        staleness(&bus)[0]
    });
    assert_eq!(stale, [false, false, true]);
    push(&mut feed, Line::A, &of_session(b"SESSION002", &day.packet(50..50)));
    assert_eq!(staleness(&bus), [true; 3]);
    push(&mut feed, Line::A, &day.packet(50..50));
    assert_eq!(staleness(&bus), [false; 3]);
}

#[test]
fn junk_and_other_sessions_are_counted_and_never_applied() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    let whole = day.packet(1..30);
    let other_protocol = [&b"OTHERPROTO\0\0\0\0\0\0\0\x01\0\x01\0\x28A"[..], &[0; 39]].concat();
    let short_message = [&day.packet(1..1)[..18], b"\0\x01\0\x02A\0"].concat();
    let last_number = [&SESSION[..], &[0xff; 8], &whole[18..]].concat();
    let junk = [&[][..], &[0; 20], &whole[..100], &[&whole[..], &[0]].concat(), &other_protocol];
    for datagram in junk.into_iter().chain([&short_message[..], &last_number]) {
        push(&mut feed, Line::A, datagram);
    }
    // This may be a heartbeat, but the first session that has messages wins.
    push(&mut feed, Line::A, b"0123456789abcdefgh\0\0");
    push(&mut feed, Line::A, &whole);
    for datagram in [day.packet(30..40), day.packet(90..90), end_of(&day)] {
        push(&mut feed, Line::A, &of_session(b"SESSION002", &datagram));
    }
    let line = &feed.statistics().lines[0];
    assert_eq!((line.junk, line.foreign, feed.next_sequence(), feed.is_stale()), (7, 3, 30, false));

    drop(feed);
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &of_session(b"SESSION002", &day.packet(1..40)));
    push(&mut feed, Line::A, &day.packet(30..601));
    assert_has_all(&bus, &day);
}

#[test]
fn a_new_session_starts_from_empty_books_and_keeps_its_times() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &day.packet(1..500));
    drop(feed);
    let second = of_session(b"SESSION002", &day.packet(1..100));
    let mut feed = mold_feed(&bus, &with(|o| o.date = "2020-01-29".parse().ok()));
    let refused = feed.push(Line::A, &second, Timestamp::now());
    assert!(matches!(refused, Err(Error::PartitionIsLater { .. })), "{refused:?}");
    drop(feed);
    assert_eq!(bus.books(), from_file(&day, 499).books());

    // This one does not even say that a day starts.
    let later = Day(day.0[1..].to_vec());
    let mut feed = mold_feed(&bus, &with(|o| o.session = "SESSION003".parse().ok()));
    push(&mut feed, Line::A, &day.packet(500..510));
    push(&mut feed, Line::A, &of_session(b"SESSION003", &later.packet(1..50)));
    assert_eq!(bus.books(), from_file(&day, 50).books());
    drop(feed);

    let mut feed = mold_feed(&bus, &with(|o| o.date = "2020-01-31".parse().ok()));
    push(&mut feed, Line::A, &second);
    assert_eq!(bus.books(), from_file(&day, 99).books());
    drop(feed);

    // Without a date, the session's name finds its day.
    let mut feed = mold_feed(&bus, &with(|o| o.date = None));
    push(&mut feed, Line::A, &of_session(b"SESSION002", &day.packet(90..200)));
    assert_eq!((feed.summary().messages, bus.books()), (100, from_file(&day, 199).books()));
    assert_eq!(feed.writer().time().as_nanos() / 1_000_000_000, 1_580_481_000);
}

#[test]
fn one_symbol_resumes_after_the_messages_of_others_and_only_as_that_symbol() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let only = with(|options| options.symbol = Some("S2".into()));
    for first in (1..=600).step_by(50) {
        let mut feed = mold_feed(&bus, &only);
        assert_eq!(feed.next_sequence(), first);
        push(&mut feed, Line::A, &day.packet(first..first + 50));
        assert_eq!(feed.summary().unknown_orders, 0);
        feed.close().unwrap();
    }
    assert_eq!(bus.levels(), [format!("{} stale", from_file(&day, 600).levels()[1])]);
    let refused = MoldFeed::new(&bus.bus, bus.bus.writer("feed-0").unwrap(), &options());
    assert!(refused.unwrap_err().to_string().contains("SESSION001 for S2"));
}

#[test]
fn two_venues_in_two_partitions_share_no_number_and_no_flag() {
    let (day, bus) = (Day::simulate(100), Fixture::new());
    let options = with(|options| options.venue = Some("XBOS".into()));
    let mut other = MoldFeed::new(&bus.bus, bus.bus.writer("bx").unwrap(), &options).unwrap();
    let mut feed = mold_feed(&bus, &with(|options| options.limit = Some(50)));
    [&mut feed, &mut other].into_iter().for_each(|feed| push(feed, Line::A, &day.packet(1..90)));
    push(&mut other, Line::A, &day.packet(95..100));
    assert_eq!((feed.next_sequence(), feed.has_ended()), (51, true));
    assert_eq!(staleness(&bus), [true, false, true, false, true, false]);
    let [own, others] = [&feed, &other].map(|feed| {
        let rows = feed.writer().rows(feed.market().instruments);
        rows.iter().map(|row| row.instrument).collect::<Vec<_>>()
    });
    assert!(own == [0, 1, 2] && others.iter().all(|&number| number > 2), "{others:?}");
}

#[test]
fn an_end_or_a_heartbeat_that_the_session_contradicts_is_junk() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &day.packet(1..50));
    push(&mut feed, Line::A, &end_of(&Day(day.0[..20].to_vec())));
    push(&mut feed, Line::A, &[&SESSION[..], &(1u64 << 40).to_be_bytes(), &[0; 2]].concat());
    push(&mut feed, Line::A, &day.packet(50..60));
    let start = Instant::now();
    (0..2).for_each(|second| _ = feed.tick(start + Duration::from_secs(second)).unwrap());
    assert_eq!(
        (feed.next_sequence(), feed.is_stale(), feed.statistics().lines[0].junk),
        (60, false, 2)
    );
    push(&mut feed, Line::A, &day.packet(60..601));
    assert_has_all(&bus, &day);
}

#[test]
fn duplicates_do_not_clear_the_books_that_a_dead_writer_left_stale() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let packets = [day.packet(1..20), day.packet(20..30), day.packet(40..50)];
    let mut feed = mold_feed(&bus, &with_server());
    packets.iter().for_each(|packet| push(&mut feed, Line::A, packet));
    drop(feed);
    let mut feed = mold_feed(&bus, &with_server());
    for (packet, line) in packets.iter().zip([Line::B, Line::A, Line::A]) {
        push(&mut feed, line, packet);
        assert_eq!(staleness(&bus), [true; 3]);
    }
    push(&mut feed, Line::B, &day.packet(30..601));
    assert_has_all(&bus, &day);
}

#[test]
fn a_code_of_the_days_first_session_means_nothing_in_the_second() {
    let (day, bus) = (Day::simulate(100), Fixture::new());
    push(&mut mold_feed(&bus, &options()), Line::A, &day.packet(1..9));
    // S1 has the code that S3 had, and S3 is not listed.
    let mut second = Day(day.0[..1].to_vec());
    second.add(b'R', 3, &[b"S1      QN\0\0\0\x64", &[b'N'; 14]]);
    second.add(b'A', 3, &[&7u64.to_be_bytes(), b"B\0\0\0\x64S1      \0\0\x27\x10"]);
    second.add(b'D', 3, &[&7u64.to_be_bytes()]);
    let options = with(|options| options.session = "SESSION002".parse().ok());
    push(&mut mold_feed(&bus, &options), Line::A, &of_session(b"SESSION002", &second.packet(1..4)));
    let mut feed = mold_feed(&bus, &options);
    assert_eq!(feed.writer().rows(feed.market().orders).len(), 1);
    push(&mut feed, Line::A, &of_session(b"SESSION002", &second.packet(4..5)));
    assert_eq!(
        (feed.writer().rows(feed.market().orders).len(), feed.summary().unknown_orders),
        (0, 0)
    );
}

/// A day whose message at `index` has a time so many seconds later, as do all after it if that `lasts`.
fn shifted(index: usize, seconds: u64, lasts: bool) -> Day {
    let mut day = Day::simulate(600);
    for message in &mut day.0[index..if lasts { 600 } else { index + 1 }] {
        let time = u64::from_be_bytes(message[3..11].try_into().unwrap()) + seconds * 1_000_000_000;
        message[3..11].copy_from_slice(&time.to_be_bytes());
    }
    day
}

#[test]
fn one_time_far_ahead_is_replaced_and_a_pause_is_kept_as_in_a_file() {
    // The message's index, how far ahead it is, whether the day goes on from there, and the messages in a packet.
    for (index, seconds, lasts, size) in [
        (305, 5, false, 20),
        (0, 5, false, 20),
        (305, 40_000, false, 1),
        (305, 40_000, true, 20),
        (305, 3_000, true, 1),
    ] {
        let day = shifted(index, seconds, lasts);
        let [mold_bus, soup_bus, itch_bus] = [(); 3].map(|()| Fixture::new());
        let writer = |bus: &Fixture| bus.bus.writer("feed-0").unwrap();
        let mut mold = mold_feed(&mold_bus, &options());
        let mut soup = SoupFeed::new(&soup_bus.bus, writer(&soup_bus), &options()).unwrap();
        let mut itch = ItchFeed::new(&itch_bus.bus, writer(&itch_bus), &options()).unwrap();
        soup.push(&stream("DAY", 1, &[]), Timestamp::now()).unwrap();
        for (messages, first) in day.0.chunks(size).zip((1..).step_by(size)) {
            let packet = day.packet(first..first + size as u64);
            push(&mut mold, Line::A, &packet);
            itch.push(&packet[20..], Timestamp::now()).unwrap();
            soup.push(&stream("DAY", 1, messages)[33..], Timestamp::now()).unwrap();
        }
        let calm = timed_deltas(&from_file(&day, 600));
        for (bus, summary) in
            [(&mold_bus, mold.summary()), (&soup_bus, soup.summary()), (&itch_bus, itch.summary())]
        {
            assert_eq!((summary.lone_times, summary.times_raised), (u64::from(!lasts), 0));
            assert!(timed_deltas(bus) == calm, "{index} {seconds} {size}");
        }
    }
}

#[test]
fn hours_of_pause_before_a_lone_packet_cost_one_block_its_time_and_stop_no_strict_feed() {
    let (day, bus) = (shifted(305, 40_000, true), Fixture::new());
    let mut feed = mold_feed(&bus, &with(|options| options.strict = true));
    (1..=600).for_each(|first| push(&mut feed, Line::A, &day.packet(first..first + 1)));
    assert_eq!(feed.summary().lone_times, 1);
    assert_has_all(&bus, &day);
    assert_eq!(feed.writer().time(), from_file(&day, 600).replica("feed-0").0.time());

    let bus = Fixture::new();
    let mut feed = mold_feed(&bus, &with(|options| options.strict = true));
    let error =
        feed.push(Line::A, &shifted(305, 5, false).packet(1..601), Timestamp::now()).unwrap_err();
    assert!(error.to_string().contains("message 306"), "{error}");
}

#[test]
fn a_feed_that_closes_in_mid_session_leaves_its_books_stale_until_it_is_resumed() {
    let mut day = Day::simulate(600);
    day.add(b'D', 1, &[&u64::MAX.to_be_bytes()]);
    for (options, next) in [
        (options(), 602),
        (with(|options| options.limit = Some(50)), 51),
        (with(|options| options.strict = true), 601),
    ] {
        let bus = Fixture::new();
        let mut feed = mold_feed(&bus, &options);
        let pushed = feed.push(Line::A, &day.packet(1..602), Timestamp::now());
        assert_eq!(pushed.is_err(), options.strict);
        feed.close().unwrap();
        assert_eq!(staleness(&bus), [true; 3]);

        let mut feed = mold_feed(&bus, &super::options());
        assert_eq!(feed.next_sequence(), next);
        push(&mut feed, Line::A, &day.packet(next..602));
        assert_eq!(staleness(&bus), [true, false, false], "the first has an unknown order");
        push(&mut feed, Line::A, &end_of(&day));
        feed.close().unwrap();
        assert_has_all(&bus, &day);
    }
}

#[test]
fn a_feed_that_is_dropped_in_mid_session_leaves_its_books_stale() {
    let bus = Fixture::new();
    let mut feed = mold_feed(&bus, &options());
    push(&mut feed, Line::A, &Day::simulate(100).packet(1..50));
    assert_eq!(staleness(&bus), [false; 3]);
    drop(feed);
    assert_eq!(staleness(&bus), [true; 3]);
}
