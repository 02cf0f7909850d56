//! Which copies `promote` accepts, and what happens when two are promoted.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;

use crate::fixture::{Desk, Process, SMALL, wait_until};
use crate::replication::assert_says;

/// Kills a server, and waits until each of `followers` has seen it go.
fn lose(desk: &Desk, server: Process, followers: &[&str]) {
    drop(server);
    for bus in followers {
        desk.wait_until_logged(
            &format!("follow-{bus}.err"),
            &["WARN", "lost the leader", "positions=feed-0:", "cause="],
        );
    }
}

fn copy(desk: &Desk, from: &str, to: &str) {
    let copied = Command::new("cp").args(["-a", from, to]).current_dir(desk.path("")).status();
    assert!(copied.unwrap().success());
}

#[test]
fn only_a_follower_of_the_in_sync_set_is_promoted_without_force() {
    let desk = Desk::new();
    desk.text(&format!("feed east {SMALL} --limit 1"));
    let (server, address) = desk.serve("east", "--in-sync west");
    let west = desk.follow("west", &address);
    let north = desk.follow("north", &address);
    let last = desk.wait_until_replicated(&["east", "west", "north"]);
    lose(&desk, server, &["west", "north"]);

    let after = format!("whatever its leader had after feed-0:1:{last}");
    let outside = "north was not in the in-sync set, which was east, west";
    assert_says(&desk.error("promote north", 1), &[outside, &after, "--force"]);
    assert!(desk.node("north").unwrap().is_running);
    assert_says(&desk.error(&format!("feed north {SMALL}"), 1), &["follower's copy"]);

    let _south = desk.follow("south", &address);
    desk.wait_until_logged("follow-south.err", &["cannot follow"]);
    assert_says(&desk.error("promote south", 1), &["it is empty", "all that its leader had"]);

    // It has seen its leader go, so it need not be running.
    drop(west);
    copy(&desk, "west", "clone");
    assert_says(&desk.error("promote clone", 1), &["repaired, emptied or copied"]);
    let promoted = desk.run("promote west");
    let log = String::from_utf8(promoted.stderr).unwrap();
    assert_says(
        &log,
        &["INFO", "promoted", "term=2", &format!("positions=feed-0:1:{last}"), "cause="],
    );
    desk.text(&format!("feed west {SMALL}"));

    let forced = desk.run("promote north --force");
    assert_says(str::from_utf8(&forced.stderr).unwrap(), &["WARN", "promoted", outside]);
    north.succeeds();
    desk.text(&format!("feed north {SMALL}"));
}

#[test]
fn a_follower_that_was_away_while_the_set_changed_is_not_promoted() {
    let desk = Desk::new();
    desk.text(&format!("feed east {SMALL} --limit 1"));
    let (server, address) = desk.serve("east", "--in-sync west,south,north");
    let [west, south, north] = ["west", "south", "north"].map(|bus| desk.follow(bus, &address));
    desk.wait_until_replicated(&["east", "west", "south", "north"]);
    drop(west);
    south.signal(Signal::STOP);
    drop((server, north));

    let (server, address) = desk.serve("east", "--in-sync north");
    let _north = desk.follow("north", &address);
    desk.text(&format!("feed east {SMALL}"));
    desk.wait_until_replicated(&["east", "north"]);
    let changed =
        ["INFO", "the in-sync set has changed", "in_sync=east,north", "positions=feed-0:"];
    desk.wait_until_logged(
        "serve-east.err",
        &[&changed[..], &["an operator has removed west"]].concat(),
    );
    desk.wait_until_logged("follow-north.err", &[&changed[..], &["cause="]].concat());
    lose(&desk, server, &["north"]);

    // One wakes to find its leader gone, and one is started again.
    south.signal(Signal::CONT);
    desk.wait_until_logged("follow-south.err", &["lost the leader"]);
    let _west = desk.follow("west", &address);
    desk.wait_until_logged("follow-west.err", &["cannot follow"]);
    for bus in ["west", "south"] {
        assert_says(&desk.error(&format!("promote {bus}"), 1), &["it has been away"]);
    }
    desk.text("promote north");
    assert_eq!(desk.json("verify north")[0]["digest"], desk.json("verify east")[0]["digest"]);
}

/// Passes one connection on to `address`, and breaks it once `bytes` have come from there.
fn break_after(address: &str, bytes: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().to_string();
    let leader = TcpStream::connect(address).unwrap();
    std::thread::spawn(move || {
        let (follower, _) = listener.accept().unwrap();
        drop(listener);
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &follower, &mut &leader));
            std::io::copy(&mut (&leader).take(bytes), &mut &follower).unwrap();
            (&follower)
                .flush()
                .and_then(|()| follower.shutdown(std::net::Shutdown::Write))
                .unwrap();
        });
    });
    own
}

#[test]
fn a_follower_of_the_set_that_was_still_taking_blocks_or_snapshots_is_not_promoted() {
    let desk = Desk::new();
    let file = desk.simulate("XYZ", 4_000);
    desk.text(&format!("feed east {SMALL} {file} --partitions 2"));
    let ends = desk.json("status east").remove(0);
    let (_server, address) = desk.serve("east", "--in-sync west,north");
    for (bus, bytes) in [("west", 40_000), ("north", 2_500)] {
        let _follower = desk.follow(bus, &break_after(&address, bytes));
        desk.wait_until_logged(&format!("follow-{bus}.err"), &["lost the leader"]);
        let message = desk.error(&format!("promote {bus}"), 1);
        let own = desk.json(&format!("status {bus}")).remove(0);
        let lacking = (0..2).filter(|&index| {
            let [first, last] =
                [&own, &ends].map(|of| of["partitions"][index]["published"].as_u64());
            let (first, last) = (first.unwrap_or(0) + 1, last.unwrap());
            message.contains(&format!(
                "it is behind, and lacks blocks {first} to {last} of feed-{index}"
            ))
        });
        assert!(lacking.count() > 0 && !message.contains("in-sync set, which"), "{message}");
        desk.text("prune east --before 2030-01-01T00:00:00Z");
    }
}

#[test]
fn a_copy_from_the_first_release_has_no_record_and_is_promoted_only_by_force() {
    let desk = Desk::new();
    desk.text(&format!("feed east {SMALL}"));
    let (server, address) = desk.serve("east", "--in-sync west");
    let follower = desk.follow("west", &address);
    desk.wait_until_replicated(&["east", "west"]);
    drop((follower, server));
    // The release stored all but this file.
    fs::remove_file(desk.path("west/standing")).unwrap();
    assert_says(&desk.error("promote west", 1), &["no record"]);
    desk.text("promote west --force");
}

#[test]
fn two_promoted_followers_share_no_position_and_whoever_meets_both_is_told_of_the_split() {
    let desk = Desk::new();
    desk.text(&format!("feed east {SMALL} --limit 1"));
    let (server, address) = desk.serve("east", "--in-sync west,north");
    let _followers = ["west", "north"].map(|bus| desk.follow(bus, &address));
    let last = desk.wait_until_replicated(&["east", "west", "north"]);
    lose(&desk, server, &["west", "north"]);
    let [west, north] = ["west", "north"].map(|bus| {
        assert_eq!(desk.json(&format!("promote {bus}"))[0]["term"], 2);
        desk.text(&format!("feed {bus} {SMALL}"));
        desk.json(&format!("tail {bus} orders")).pop().unwrap()["position"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    assert_ne!(west, north);
    for (bus, position) in [("west", &north), ("north", &west)] {
        let message = desk.error(&format!("tail {bus} orders --from {position}"), 1);
        assert_says(&message, &["the history has split in term 2"]);
    }

    // The old leader takes one side, and is then shown the other.
    let (server, address) = desk.serve("west", "");
    desk.text(&format!("follow east --from {address} --until-idle"));
    drop(server);
    let split =
        ["the history has split in term 2", &format!("share nothing after feed-0:1:{last}")];
    let is_refused = |bus: &str, leader: &str| {
        let before = desk.json(&format!("status {bus}")).remove(0);
        let (_server, address) = desk.serve(leader, "");
        assert_says(&desk.error(&format!("follow {bus} --from {address}"), 1), &split);
        desk.wait_until_logged(&format!("serve-{leader}.err"), &["ERROR", split[0], "positions="]);
        let after = desk.json(&format!("status {bus}")).remove(0);
        for key in ["role", "partitions", "replication"] {
            assert_eq!(after[key], before[key]);
        }
    };
    is_refused("east", "north");
    is_refused("west", "north");
    // A later term on either side hides nothing.
    desk.text("promote north");
    is_refused("east", "north");
    is_refused("west", "north");
    is_refused("north", "west");
}

#[test]
fn two_copies_of_a_leaders_directory_do_not_pass_for_one() {
    let desk = Desk::new();
    desk.text(&format!("feed east {SMALL} --limit 1"));
    drop(desk.serve("east", ""));
    copy(&desk, "east", "clone");
    desk.text(&format!("feed east {SMALL} --limit 2"));
    desk.text(&format!("feed clone {SMALL}"));
    let (_server, address) = desk.serve("east", "");
    desk.text(&format!("follow west --from {address} --until-idle"));
    let (_server, address) = desk.serve("clone", "");
    assert_says(&desk.error(&format!("follow west --from {address}"), 1), &["has split in term 1"]);
}

#[test]
fn a_book_that_is_overtaken_by_a_rewind_while_it_starts_is_that_of_the_new_history() {
    let desk = Desk::new();
    let file = desk.simulate("XYZ", 40_000);
    desk.text(&format!("feed east {file} --limit 30000"));
    let (server, address) = desk.serve("east", "");
    desk.text(&format!("follow west --from {address} --until-idle"));
    drop(server);
    desk.text(&format!("feed east {file} --limit 500"));
    desk.text("promote west --force");
    desk.text(&format!("feed west {file} --limit 10"));
    let (_server, address) = desk.serve("west", "");

    // It is paused while it replays the first segment, on its way to a block that is then dropped.
    let segments = fs::read_dir(desk.path("east/partitions/feed-0/segments")).unwrap();
    let first_segment =
        segments.map(|file| file.unwrap().path().canonicalize().unwrap()).min().unwrap();
    let is_replaying = |book: &Process| {
        let files =
            fs::read_dir(format!("/proc/{}/fd", book.0.id())).into_iter().flatten().flatten();
        let mut paths = files.filter_map(|file| fs::read_link(file.path()).ok());
        paths.any(|path| path == first_segment)
    };
    let catch = |_| {
        let mut book = desk.start("book east --depth 0", "book");
        while !is_replaying(&book) {
            book.0.try_wait().unwrap().is_none().then_some(())?;
        }
        book.signal(Signal::STOP);
        let stat = || fs::read_to_string(format!("/proc/{}/stat", book.0.id())).unwrap();
        wait_until(|| stat().contains(") T") || stat().contains(") Z"));
        is_replaying(&book).then_some(book)
    };
    let book = (0..100).find_map(catch).unwrap();
    desk.text(&format!("follow east --from {address} --until-idle"));
    book.signal(Signal::CONT);
    assert_eq!(book.wait(), Some(0), "{}", desk.read("book.err"));
    assert_eq!(desk.read("book"), desk.text("book west --depth 0"));
}
