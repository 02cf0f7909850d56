//! A feed whose process dies, and so cannot mark its books.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use deltabus::{Bus, ReaderOptions, Start, Wait, Waiter};
use deltabus_feeds::{Books, Line, MoldFeed};

use super::day::Day;
use super::mold::end_of;
use super::{mold_feed, options, push, staleness};
use crate::fixture::Fixture;

#[test]
#[ignore = "it is the process that the other tests kill"]
fn victim() {
    let Some(path) = std::env::var_os("VICTIM_BUS") else { return };
    let (day, bus) = (Day::simulate(100), Bus::open(path).unwrap());
    let mut feed = MoldFeed::new(&bus, bus.writer("feed-0").unwrap(), &options()).unwrap();
    push(&mut feed, Line::A, &day.packet(1..101));
    if std::env::var("VICTIM_ENDS").unwrap() == "true" {
        push(&mut feed, Line::A, &end_of(&day));
    }
    println!("fed");
    _ = std::io::stdin().read(&mut [0]);
}

fn start_victim(bus: &Fixture, ends_session: bool) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", "live::kills::victim"]);
    command.env("VICTIM_BUS", bus.bus.path()).env("VICTIM_ENDS", ends_session.to_string());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("fed")));
    child
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Waits until the tops of the three stocks have changed, and gives how many venues each leaves out.
fn next_tops(books: &mut Books) -> Vec<usize> {
    let deadline = Instant::now() + Duration::from_secs(120);
    let (mut waiter, mut left_out) = (Waiter::new(Wait::Sleep), Vec::new());
    while left_out.len() < 3 && Instant::now() < deadline {
        waiter.wait(&mut [&mut *books], Some(deadline));
        books.poll_tops(|_, top| left_out.push(top.left_out.len())).unwrap();
    }
    left_out
}

#[test]
fn the_books_of_a_killed_feed_are_stale_until_it_has_a_successor_but_not_in_the_past() {
    let bus = Fixture::new();
    let victim = start_victim(&bus, false);
    let mut books = Books::attach(&bus.bus).unwrap();
    assert_eq!(staleness(&bus), [false; 3]);
    kill(victim);
    assert_eq!(staleness(&bus), [true; 3]);
    assert_eq!(next_tops(&mut books), [1; 3]);
    assert_eq!(books.top("S1").bid, None);

    let from_start = |_: &str| Ok(Some(ReaderOptions::default().start(Start::Beginning)));
    let mut history = Books::attach_with(&bus.bus, from_start).unwrap();
    let check = |books: &Books, symbol: &str| assert!(books.venues(symbol).all(|book| !book.stale));
    while history.poll(1, check).unwrap() > 0 {}
    assert!(bus.levels_at(34_200.000_05).iter().all(|book| !book.ends_with("stale")));

    let _successor = mold_feed(&bus, &options());
    assert_eq!(next_tops(&mut books), [0; 3]);
}

#[test]
fn a_feed_that_is_killed_after_the_end_of_its_session_leaves_whole_books() {
    let bus = Fixture::new();
    kill(start_victim(&bus, true));
    assert_eq!(staleness(&bus), [false; 3]);
}
