//! An `Exchange` and a `Subscriber` on loopback.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use deltabus_feeds::{
    Address, Error, Exchange, ExchangeOptions, FeedOptions, LiveFeed, LiveOptions, Result, Source,
    Subscriber, Waiting,
};
use tempfile::NamedTempFile;

use super::day::Day;
use super::{assert_has_all, free_address, with};
use crate::fixture::Fixture;

/// No load on the machine makes a gap final.
pub(super) fn patient() -> FeedOptions {
    with(|options| options.gap_timeout = Some(Duration::from_secs(600)))
}

pub(super) fn stored(day: &Day) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, day.file(day.len())).unwrap();
    file
}

pub(super) fn subscribe(bus: &Fixture, source: &Source, options: &FeedOptions) -> Subscriber {
    Subscriber::new(&bus.bus, bus.bus.writer("feed-0").unwrap(), source, options).unwrap()
}

/// The deadline only turns a hang into a failure.
pub(super) fn poll_until(
    feed: &mut Subscriber,
    is_done: impl Fn(&Subscriber) -> bool,
) -> Result<()> {
    let started = Instant::now();
    while !is_done(feed) {
        assert!(started.elapsed().as_secs() < 120, "{:?}", feed.statistics());
        if feed.poll()? == 0 {
            feed.wait();
        }
    }
    Ok(())
}

/// Plays a day with a re-request server, for as long as `listen` runs.
pub(super) fn while_playing(day: &Day, mut options: ExchangeOptions, listen: impl FnOnce(&Source)) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    (options.rerequest, options.linger) = ("127.0.0.1:0".parse().ok(), Duration::MAX);
    let mut exchange = Exchange::new(stored(day), &options).unwrap();
    let mut source = Source::new(options.lines);
    source.rerequest = exchange.rerequest_address();
    let is_over = AtomicBool::new(false);
    let watch = |_: &_| {
        if is_over.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    thread::scope(|scope| {
        scope.spawn(|| exchange.run(watch).unwrap());
        let _stop = Stop(&is_over);
        listen(&source);
    });
}

#[test]
fn two_lossy_lines_and_rerequests_give_the_files_book() {
    let day = Day::simulate(20_000);
    for loss in [0.3, 1.0] {
        let bus = Fixture::new();
        let mut options = ExchangeOptions::new([(); 2].map(|()| Address::Mold(free_address())));
        (options.loss, options.rate) = (loss, Some(100_000.0));
        while_playing(&day, options, |source| {
            let mut feed = subscribe(&bus, source, &patient());
            poll_until(&mut feed, Subscriber::has_ended).unwrap();
            let statistics = feed.statistics();
            assert_eq!(statistics.lines[1].address, source.lines[1].to_string());
            assert!(statistics.lines[2].requests > 0 && statistics.missed == 0);
            feed.close().unwrap();
        });
        assert_has_all(&bus, &day);
    }
}

#[test]
fn a_standby_takes_over_the_address_and_goes_on_at_the_next_message() {
    let (day, bus) = (Day::simulate(5_000), Fixture::new());
    while_playing(&day, ExchangeOptions::new([Address::Mold(free_address())]), |source| {
        let mut options = LiveOptions::default();
        (options.feed, options.standby) = (patient(), true);
        let mut standby = LiveFeed::new(source.clone(), options.clone()).unwrap();
        options.feed.limit = Some(1_234);
        let mut first = subscribe(&bus, source, &options.feed);
        poll_until(&mut first, Subscriber::has_ended).unwrap();
        let mut first = Some(first);
        let watch = |progress: &deltabus_feeds::Progress| {
            first.take_if(|_| progress.waiting == Some(Waiting::Writer));
            ControlFlow::Continue(())
        };
        standby.run(&bus.bus, watch).unwrap();
        assert_eq!(standby.summary().messages, 5_000 - 1_234);
    });
    assert_has_all(&bus, &day);
}

#[test]
fn what_the_kernel_drops_is_counted() {
    let (bus, address) = (Fixture::new(), free_address());
    let mut feed = subscribe(&bus, &Source::new([Address::Mold(address)]), &patient());
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut sent = 0;
    // This is more than the largest buffer holds.
    for _ in 0..1_300 {
        sent += u64::from(sender.send_to(&[0; 60_000], address).is_ok());
    }
    while feed.poll().unwrap() > 0 {}
    sender.send_to(b"the count comes with the next datagram", address).unwrap();
    let all =
        |feed: &Subscriber| feed.statistics().lines[0].packets + feed.statistics().lines[0].drops;
    poll_until(&mut feed, |feed| all(feed) == sent + 1).unwrap();
    assert!(feed.statistics().lines[0].drops > 0);
}

#[test]
fn the_rerequest_server_answers_only_for_messages_of_its_session() {
    let day = Day::simulate(2_000);
    let line = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut options = ExchangeOptions::new([Address::Mold(line.local_addr().unwrap())]);
    (options.session, options.loss) = ("SESSION001".parse().ok(), 1.0);
    while_playing(&day, options, |source| {
        let mut buffer = [0; 2_000];
        let len = line.recv(&mut buffer).unwrap();
        assert_eq!(buffer[..len], super::mold::end_of(&day));
        let asker = UdpSocket::bind("127.0.0.1:0").unwrap();
        asker.connect(source.rerequest.unwrap()).unwrap();
        let request = |name: &[u8], first: u64, count: u16| {
            asker.send(&[name, &first.to_be_bytes(), &count.to_be_bytes()].concat()).unwrap();
        };
        [0, 2_001, u64::MAX].into_iter().for_each(|first| request(b"SESSION001", first, 1));
        request(b"SESSION002", 1, 1);
        request(b"SESSION001 ", 1, 1);
        request(b"SESSION001", 1, 0);
        for first in (1..=2_000).step_by(7).chain([2_000]) {
            request(b"SESSION001", first, 20);
            let len = asker.recv(&mut buffer).unwrap();
            assert_eq!(buffer[..len], day.packet(first..(first + 20).min(2_001)));
        }
    });
}

#[test]
fn a_server_that_refuses_drops_or_ignores_the_first_login_is_an_error_after_five_seconds() {
    let [refusing, dropping, mute] = [(); 3].map(|()| TcpListener::bind(free_address()).unwrap());
    let addresses = [&refusing, &dropping, &mute].map(|server| server.local_addr().unwrap());
    drop(refusing);
    // The kernel drops the first packet of any connection that a listener's queue has no room for.
    rustix::net::listen(&dropping, 0).unwrap();
    let _queued = TcpStream::connect(addresses[1]).unwrap();
    let causes = ["refused", "has not answered for 5s", "has not answered for 5s"];
    thread::scope(|scope| {
        for (address, cause) in addresses.into_iter().zip(causes) {
            scope.spawn(move || {
                let (bus, started) = (Fixture::new(), Instant::now());
                let mut feed =
                    subscribe(&bus, &Source::new([Address::Soup(address)]), &super::options());
                let error = poll_until(&mut feed, Subscriber::has_ended).unwrap_err();
                assert!(
                    matches!(error, Error::Network { .. }) && error.to_string().contains(cause),
                    "{error}"
                );
                assert!(started.elapsed() >= Duration::from_secs(5));
                let logins = feed.statistics().lines[0].requests;
                assert_eq!(logins, u64::from(address == addresses[2]));
            });
        }
    });
}

#[test]
fn sources_whose_parts_do_not_go_together_are_refused() {
    for (lines, cause) in [
        ("mold://239.1.1.1:5", "--interface"),
        ("mold://127.0.0.1:5 mold://127.0.0.1:5", "the same"),
        ("mold://127.0.0.1:5 soup://127.0.0.1:6", "one or two"),
        ("mold://127.0.0.1", "HOST:PORT"),
        ("mold://127.0.0.1:0", "no port"),
        ("udp://127.0.0.1:5", "starts with"),
        ("soup://me:secret@127.0.0.1:5", "no user name"),
    ] {
        let parsed: Result<Vec<_>> = lines.split(' ').map(str::parse).collect();
        let feed =
            parsed.and_then(|lines| LiveFeed::new(Source::new(lines), LiveOptions::default()));
        let message = feed.unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("secret"), "{message}");
    }
}
