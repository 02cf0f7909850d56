use deltabus::Timestamp;
use deltabus_feeds::{Credentials, Error, Line, SoupFeed};

use super::day::Day;
use super::{assert_has_all, mold_feed, options, push, staleness};
use crate::fixture::Fixture;

pub(super) fn packet(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u16 + 1).to_be_bytes()[..], &[kind], payload].concat()
}

/// What a server sends that accepts a login at `first`, and has these messages from there on.
pub(super) fn stream(session: &str, first: usize, messages: &[Vec<u8>]) -> Vec<u8> {
    let accepted = packet(b'A', format!("{session:>10}{first:>20}").as_bytes());
    accepted.into_iter().chain(messages.iter().flat_map(|message| packet(b'S', message))).collect()
}

fn soup_feed(bus: &Fixture) -> SoupFeed {
    SoupFeed::new(&bus.bus, bus.bus.writer("feed-0").unwrap(), &options()).unwrap()
}

#[test]
fn each_login_asks_for_the_next_message_however_the_stream_was_cut() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let credentials = Credentials::new("me", "secret").unwrap();
    assert!(!format!("{credentials:?}").contains("secret"));
    let mut feed = soup_feed(&bus);
    assert_eq!(&feed.login(&credentials), b"\0\x2fLme    secret                                 1");
    let bytes = stream("DAY", 1, &day.0[..201]);
    for piece in bytes[..bytes.len() - 5].chunks(7) {
        feed.push(piece, Timestamp::now()).unwrap();
    }
    assert_eq!(staleness(&bus), [false; 3]);
    feed.disconnect().unwrap();
    assert_eq!(staleness(&bus), [true; 3]);

    drop(feed);
    let mut feed = soup_feed(&bus);
    assert_eq!(&feed.login(&credentials)[19..], b"       DAY                 201");
    // A server may start earlier than it was asked to.
    let idle = [packet(b'H', b""), packet(b'+', b"hello")].concat();
    let rest = [stream("DAY", 191, &day.0[190..]), idle, packet(b'Z', b"")].concat();
    feed.push(&rest, Timestamp::now()).unwrap();
    assert_eq!((feed.has_ended(), feed.statistics().lines[0].duplicates), (true, 10));
    assert_has_all(&bus, &day);
}

#[test]
fn a_server_that_starts_late_or_sends_a_broken_message_leaves_a_gap() {
    let (mut day, bus) = (Day::simulate(100), Fixture::new());
    day.0[59].truncate(12);
    let mut feed = soup_feed(&bus);
    for (first, end) in [(1, 40), (51, 100)] {
        feed.login(&Credentials::default());
        feed.push(&stream("DAY", first, &day.0[first - 1..end]), Timestamp::now()).unwrap();
    }
    assert_eq!((&feed.summary().gaps[..], feed.next_sequence()), (&[(41, 50), (60, 60)][..], 101));
    assert_eq!(staleness(&bus), [true; 3]);
}

#[test]
fn a_rejection_another_session_and_another_protocol_are_errors_that_a_new_login_outlives() {
    let (day, bus) = (Day::simulate(600), Fixture::new());
    let mut feed = soup_feed(&bus);
    let mut connect = |bytes: &[u8]| {
        feed.login(&Credentials::default());
        feed.push(bytes, Timestamp::now())
    };
    connect(&stream("DAY", 1, &day.0[..50])).unwrap();
    assert!(connect(&packet(b'J', b"A")).unwrap_err().to_string().contains("password"));
    for wrong in [stream("NIGHT", 51, &day.0[60..]), packet(b'S', &day.0[60]), packet(b'?', b"")] {
        assert!(matches!(connect(&wrong), Err(Error::Protocol { .. })));
    }
    connect(&stream("DAY", 51, &day.0[50..])).unwrap();
    assert_has_all(&bus, &day);
    for (user, password) in [("seven77", ""), ("", "eleven11111"), ("é", "")] {
        assert!(Credentials::new(user, password).is_err());
    }
}

#[test]
fn an_empty_message_takes_its_number_and_is_no_gap_on_either_transport() {
    let day = Day::simulate(600);
    let mut sent = Day(day.0.clone());
    [300, 300, 40, 0].into_iter().for_each(|at| sent.0.insert(at, Vec::new()));
    let (soup_bus, mold_bus) = (Fixture::new(), Fixture::new());
    let mut soup = soup_feed(&soup_bus);
    soup.login(&Credentials::default());
    soup.push(&stream("DAY", 1, &sent.0), Timestamp::now()).unwrap();
    let mut mold = mold_feed(&mold_bus, &options());
    for sequences in [1..2, 2..303, 303..304, 304..605] {
        push(&mut mold, Line::A, &sent.packet(sequences));
    }
    assert_eq!([soup.next_sequence(), mold.next_sequence()], [605; 2]);
    for (bus, summary) in [(&soup_bus, soup.summary()), (&mold_bus, mold.summary())] {
        assert_eq!((summary.missed, summary.skipped["empty messages"]), (0, 4));
        assert_has_all(bus, &day);
    }
}
