//! `feed` from the wire, and `replay`. Multicast stays inside namespaces that the tests make.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::thread;

use deltabus::{Bus, Condition};
use deltabus_net::{NodeRole, NodeStatus};
use rustix::process::Signal;

use crate::day::Day;
use crate::etcd::Etcd;
use crate::fixture::{Desk, Process, SMALL, parse, wait_until};
use crate::namespaces::Hosts;
use crate::storage::{Volume, is_in_namespace};

/// No load on the machine makes a gap final.
const FLAGS: &str = "--date 2020-01-30 --gap-timeout 10m --format json";
const A: &str = "mold://239.7.7.1:5001";
const B: &str = "mold://239.7.7.2:5001";

/// A desk with the file `day`, which the bus `calm` has been fed.
fn desk_with(day: &Day) -> Desk {
    let desk = Desk::new();
    fs::write(desk.path("day"), day.file(day.len())).unwrap();
    desk.text("feed calm day --date 2020-01-30");
    desk
}

/// Checks the queues, the flags, the time of the last block and the trades.
#[track_caller]
fn assert_has_all(desk: &Desk, bus: &str) {
    let [own, calm] = [bus, "calm"].map(|bus| {
        let trades = desk.json(&format!("tail {bus} trades"));
        let trades: Vec<_> = trades.iter().map(|t| (t["time"].clone(), t["new"].clone())).collect();
        (desk.json(&format!("book {bus} --orders")), trades)
    });
    assert!(own == calm && !calm.1.is_empty(), "{:?}", own.0);
}

fn published(desk: &Desk, bus: &str) -> u64 {
    let bus = Bus::open_existing(desk.path(bus));
    bus.and_then(|bus| bus.status("feed-0")).map_or(0, |status| status.published)
}

/// An address of loopback that no other test has.
fn free_address() -> String {
    let host = format!("127.{}.{}.1:0", fastrand::u8(1..), fastrand::u8(..));
    UdpSocket::bind(host).unwrap().local_addr().unwrap().to_string()
}

/// Starts a feed, and gives its address.
fn listening_feed(desk: &Desk, bus: &str) -> (Process, String) {
    let address = free_address();
    let feed = desk.start(&format!("feed {bus} mold://{address} {FLAGS}"), "live");
    wait_until(|| desk.read("live.err").contains("listening"));
    (feed, address)
}

/// A feed that has had three packets: 20 messages, junk, and one after a gap.
pub(crate) fn feed_in_a_gap(desk: &Desk, bus: &str) -> (Process, String) {
    let (feed, address) = listening_feed(desk, bus);
    let (day, sender) = (Day::simulate(100), UdpSocket::bind("127.0.0.1:0").unwrap());
    for datagram in [day.packet(1..21), b"junk".into(), day.packet(30..40)] {
        sender.send_to(&datagram, &address).unwrap();
    }
    (feed, address)
}

#[test]
fn a_replay_reaches_a_feed_whole_and_a_second_feed_has_nothing_to_do() {
    let desk = desk_with(&Day::simulate(2_000));
    let (feed, address) = listening_feed(&desk, "bus");
    let played = desk.json(&format!("replay day --to mold://{address} --linger 0s")).remove(0);
    feed.succeeds();
    let summary = parse(&desk.read("live")).remove(0);
    assert_eq!([&played["messages"], &summary["messages"]], [2_000; 2]);
    assert_eq!(summary["latency"]["count"], played["packets"]);
    assert_has_all(&desk, "bus");
    assert_eq!(
        desk.json(&format!("feed bus mold://{address} --date 2020-01-30"))[0]["messages"],
        0
    );
}

#[test]
fn status_and_book_show_a_gap_and_a_signal_ends_the_feed_cleanly() {
    let desk = Desk::new();
    let (feed, address) = feed_in_a_gap(&desk, "bus");
    let mut status = serde_json::Value::Null;
    wait_until(|| {
        status = desk.json("status bus")[0]["feeds"][0].clone();
        status["stale"] == true && status["lines"][0]["gaps"] == 1
    });
    let line = &status["lines"][0];
    assert_eq!([&line["packets"], &line["junk"], &line["drops"]], [3, 1, 0]);
    assert!(status["latency"]["maxNs"].as_u64() > Some(0));
    let table = desk.text("status bus");
    assert!(table.contains(&address) && table.contains("feed-0: stale; arrival to"), "{table}");
    assert!(desk.json("book bus").iter().all(|book| book["stale"] == true));
    feed.signal(Signal::TERM);
    feed.succeeds();
    assert_eq!(parse(&desk.read("live"))[0]["messages"], 20);
}

#[test]
fn no_quote_is_tradable_while_its_feed_is_dead_or_waits_for_its_disk() {
    if !is_in_namespace() {
        return;
    }
    let desk = Desk::new();
    fs::write(desk.path("day"), Day::simulate(200_000).file(200_000)).unwrap();
    let volume = Volume::mount(&desk, "64m");
    let source = format!("mold://{} --rerequest {}", free_address(), free_address());
    let _exchange = desk.start(&format!("replay day --to {source} --rate 1000"), "exchange");
    // No silence is long enough to make the books stale.
    let start = || desk.start(&format!("feed bus {source} {FLAGS} --heartbeat 10m"), "live");
    let feed = start();
    wait_until(|| published(&desk, "bus") > 100);
    let mut replica = Bus::open_existing(desk.path("bus")).unwrap().replica("feed-0").unwrap();
    let orders = replica.table::<deltabus::Order>("orders").unwrap();
    let quotes = replica.quotes(orders, 0);
    let mut become_tradable =
        || wait_until(|| replica.catch_up().is_ok() && quotes.load().is_tradable());

    // The replica is not polled meanwhile, so no block can be what makes the quote stale.
    become_tradable();
    drop(feed);
    wait_until(|| quotes.load().condition == Condition::Stale);
    let _feed = start();
    become_tradable();
    fs::write(desk.path("bus/filler"), vec![1; 64 << 20]).unwrap_err();
    wait_until(|| quotes.load().condition == Condition::Stale);
    volume.remount("size=128m");
    become_tradable();
}

/// Waits until a new replica of the bus has a quote in this condition.
#[track_caller]
fn wait_for_quote(desk: &Desk, bus: &str, condition: Condition) {
    wait_until(|| published(desk, bus) > 100);
    let mut replica = Bus::open_existing(desk.path(bus)).unwrap().replica("feed-0").unwrap();
    let orders = replica.table::<deltabus::Order>("orders").unwrap();
    let quotes = replica.quotes(orders, 0);
    wait_until(|| replica.catch_up().is_ok() && quotes.load().condition == condition);
}

#[test]
fn no_quote_is_tradable_while_its_feed_is_paused_or_a_follower_has_no_word_of_it() {
    let desk = Desk::new();
    fs::write(desk.path("day"), Day::simulate(200_000).file(200_000)).unwrap();
    let source = format!("mold://{} --rerequest {}", free_address(), free_address());
    let _exchange = desk.start(&format!("replay day --to {source} --rate 1000"), "exchange");
    let start = |bus| desk.start(&format!("feed {bus} {source} {FLAGS} --heartbeat 10m"), "live");
    let feed = start("bus");
    wait_for_quote(&desk, "bus", Condition::Tradable);
    let (serve, address) = desk.serve("bus", "");
    let follow = desk.follow("copy", &address);
    wait_for_quote(&desk, "copy", Condition::Tradable);

    for (process, buses) in [(&feed, &["bus", "copy"][..]), (&serve, &["copy"])] {
        for (signal, condition) in
            [(Signal::STOP, Condition::Stale), (Signal::CONT, Condition::Tradable)]
        {
            process.signal(signal);
            buses.iter().for_each(|bus| wait_for_quote(&desk, bus, condition));
        }
    }
    drop((follow, serve, feed));
    desk.text("promote copy --force");
    wait_for_quote(&desk, "copy", Condition::Stale);
    let _feed = start("copy");
    wait_for_quote(&desk, "copy", Condition::Tradable);
}

#[test]
fn a_live_feed_waits_out_a_full_disk_and_loses_nothing() {
    if !is_in_namespace() {
        return;
    }
    let desk = desk_with(&Day::simulate(40_000));
    let volume = Volume::mount(&desk, "256k");
    let source = format!("mold://{} --rerequest {}", free_address(), free_address());
    let _exchange = desk.start(&format!("replay day --to {source} --linger 10m"), "exchange");
    let start = |name: &str| {
        let feed = desk.start(&format!("feed bus {source} {FLAGS} --ring-size 64KiB"), name);
        wait_until(|| desk.read(&format!("{name}.err")).contains("No space left on device"));
        feed
    };
    let stopped = start("stopped");
    assert_eq!(desk.partition()["diskFailing"], true);
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.wait(), Some(1), "what it published is not durable, and it says so");

    volume.remount("size=512k");
    let waiting = start("waiting");
    volume.remount("size=64m");
    waiting.succeeds();
    assert_eq!(parse(&desk.read("waiting"))[0]["missedMessages"], 0);
    assert_has_all(&desk, "bus");
    desk.text("verify bus");
}

#[test]
fn a_password_comes_from_the_environment_or_a_file_and_is_never_printed() {
    let day = Day::simulate(600);
    let desk = desk_with(&day);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!("soup://{} --date 2020-01-30 --user desk", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        for mut client in listener.incoming().take(3).map(Result::unwrap) {
            let mut login = [0; 49];
            client.read_exact(&mut login).unwrap();
            let mut bytes = b"\0\x02JA".to_vec();
            if login.starts_with(b"\0\x2fLdesk  sesame    ") {
                bytes = format!("\0\x1fA{:>10}{:>20}", "DAY", 1).into_bytes();
                let frame = |own: &Vec<u8>| [&[0, own.len() as u8 + 1, b'S'], &own[..]].concat();
                bytes.extend(day.0.iter().flat_map(frame).chain(*b"\0\x01Z"));
            }
            client.write_all(&bytes).unwrap();
            _ = client.read_to_end(&mut bytes);
        }
    });
    fs::write(desk.path("password"), "sesame\n").unwrap();
    for (bus, flag, variable) in [
        ("wrong", "", "barley"),
        ("variable", "", "sesame"),
        ("file", " --password-file password", "barley"),
    ] {
        let mut command = desk.command(&format!("feed {bus} {source}{flag}"));
        let output = command.env("DELTABUS_PASSWORD", variable).output().unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!printed.contains("sesame") && !printed.contains("barley"), "{printed}");
        if bus == "wrong" {
            assert!(output.status.code() == Some(1) && printed.contains("rejected"), "{printed}");
        } else {
            assert_has_all(&desk, bus);
        }
    }
    server.join().unwrap();
}

#[test]
fn arguments_that_do_not_go_together_are_refused_before_a_bus_is_made() {
    let desk = Desk::new();
    let line = "mold://127.0.0.1:9";
    for (arguments, status, cause) in [
        (format!("feed bus {A}"), 2, "--interface"),
        (format!("feed bus {line} {SMALL}"), 2, "not both"),
        (format!("feed bus {line} --speed 2"), 2, "--speed is for files"),
        (format!("feed bus {line} --date 2199-01-01"), 2, "has not begun"),
        (format!("feed bus {line} --hold 0"), 2, "from 2"),
        (format!("feed bus {line} --snapshot {line}"), 2, "soup://"),
        (format!("feed bus {SMALL} --rerequest 127.0.0.1:9"), 2, "need mold://"),
        ("feed bus soup://me:sesame@127.0.0.1:9".into(), 2, "no user name"),
        (format!("replay {SMALL} --to {A}"), 2, "--interface"),
        (format!("replay {SMALL} --to {line} --loss 2"), 2, "from 0 to 1"),
        (format!("replay {SMALL} --to {line}"), 1, "is not ITCH"),
    ] {
        let message = desk.error(&arguments, status);
        assert!(message.contains(cause) && !message.contains("sesame"), "{arguments}: {message}");
    }
    assert!(!desk.path("bus").exists());
}

/// Hosts on one bridge, of which the first after the bridge's is the exchange.
struct Floor {
    desk: Desk,
    hosts: Hosts,
}

impl Floor {
    fn new(hosts: usize, messages: usize) -> Option<Self> {
        Some(Self { hosts: Hosts::new(hosts)?, desk: desk_with(&Day::simulate(messages)) })
    }

    /// Starts a command whose output and messages go to the files `name` and `name.err`.
    fn start(&self, host: usize, arguments: &str, name: &str) -> Process {
        let create = |name: &str| File::create(self.desk.path(name)).unwrap();
        let mut command = self.hosts.command(host, env!("CARGO_BIN_EXE_deltabus"));
        command.args(arguments.split_whitespace()).current_dir(self.desk.path(""));
        Process(
            command.stdout(create(name)).stderr(create(&format!("{name}.err"))).spawn().unwrap(),
        )
    }

    fn replay(&self, flags: &str, name: &str) -> Process {
        let replay = "replay day --interface uplink --rate 2000 --linger 10m";
        self.start(1, &format!("{replay} {flags}"), name)
    }

    /// Starts a feed of both lines, and waits until it has joined them.
    fn feed(&self, host: usize, bus: &str, flags: &str, name: &str) -> Process {
        let interface = Hosts::address(host);
        let arguments = format!("feed {bus} {A} {B} --interface {interface} {FLAGS} {flags}");
        let feed = self.start(host, &arguments, name);
        let log = || self.desk.read(&format!("{name}.err"));
        wait_until(|| {
            ["listening", "standing by", "error"].iter().any(|sign| log().contains(sign))
        });
        assert!(!log().contains("error"), "{}", log());
        feed
    }

    fn server() -> String {
        format!("--rerequest {}:5000", Hosts::address(1))
    }
}

#[test]
fn multicast_with_loss_duplicates_disorder_a_dead_line_and_kills_gives_the_files_book() {
    let Some(floor) = Floor::new(3, 16_000) else { return };
    let (desk, server) = (&floor.desk, Floor::server());
    let _exchange = floor.replay(&format!("--to {A} --loss 0.2 {server}"), "exchange");
    // A second sender runs out of step with the first, so the A line has each packet up to twice and in no order.
    let mut echo = Some(floor.replay(&format!("--to {A} --to {B} --loss 0.3"), "echo"));
    let mut feed = floor.feed(2, "bus", &server, "feed");
    for round in 1..=4 {
        let standby = (round % 2 == 1)
            .then(|| floor.feed(2, "bus", &format!("{server} --standby"), &format!("feed{round}")));
        wait_until(|| published(desk, "bus") > 2_500 * round);
        echo.take_if(|_| round == 2);
        drop(feed);
        feed = standby.unwrap_or_else(|| floor.feed(2, "bus", &server, &format!("feed{round}")));
    }
    feed.succeeds();
    assert_has_all(desk, "bus");
    desk.text("verify bus");
}

#[test]
fn a_standby_has_kept_the_packets_that_a_dying_feed_never_published() {
    let Some(floor) = Floor::new(3, 6_000) else { return };
    let first = floor.feed(2, "bus", "", "first");
    let standby = floor.feed(2, "bus", "--standby", "standby");
    first.signal(Signal::STOP);
    // Nobody answers re-requests, and the session is over before the standby takes over.
    let replay = format!("replay day --interface uplink --to {A} --to {B} --linger 0s");
    floor.start(1, &replay, "exchange").succeeds();
    drop(first);
    standby.succeeds();
    let summary = parse(&floor.desk.read("standby")).remove(0);
    assert_eq!([&summary["messages"], &summary["missedMessages"]], [6_000, 0]);
    assert_has_all(&floor.desk, "bus");
}

#[test]
fn a_clusters_next_leader_goes_on_at_the_next_message() {
    const NODES: [usize; 3] = [2, 3, 4];
    let Some(floor) = Floor::new(5, 12_000) else { return };
    let origin = format!("http://{}", Hosts::address(0));
    let Some(etcd) = Etcd::start(floor.hosts.command(0, "etcd"), &origin) else { return };
    let server = Floor::server();
    let mut nodes = Vec::from(NODES.map(|node| {
        let (url, listen) = (&etcd.url, Hosts::address(node));
        let flags =
            format!("{server} --cluster {url} --node n{node} --listen {listen}:7411 --insecure");
        (node, floor.feed(node, &node.to_string(), &flags, &format!("node{node}")))
    }));
    let leads = |node: &usize| {
        let bus = Bus::open_existing(floor.desk.path(&node.to_string())).unwrap();
        let status = NodeStatus::of(&bus).ok().flatten();
        status.is_some_and(|own| own.role == NodeRole::Leader && own.available == NODES.len())
    };
    let mut leader = None;
    wait_until(|| {
        leader = NODES.into_iter().find(leads);
        leader.is_some()
    });
    let _exchange = floor.replay(&format!("--to {A} --to {B} --loss 0.1 {server}"), "exchange");
    wait_until(|| published(&floor.desk, &leader.unwrap().to_string()) > 2_000);
    nodes.retain(|(node, _)| Some(*node) != leader);
    for (node, process) in nodes {
        assert_eq!(process.wait(), Some(0), "{}", floor.desk.read(&format!("node{node}.err")));
        assert_has_all(&floor.desk, &node.to_string());
    }
}
