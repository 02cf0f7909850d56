//! A follower never has a block without the positions that it needs.

use deltabus::{Bus, Position};
use deltabus_journal::{Dependency, Directory, Partition, Writer, WriterOptions};
use deltabus_net::promote;

use crate::fixture::*;

fn partition(bus: &Bus, name: &str) -> Partition {
    Directory::open_existing(bus.path()).unwrap().partition(name).unwrap()
}

fn open(bus: &Bus, name: &str) -> Writer {
    partition(bus, name).claim().unwrap().begin(&WriterOptions::default()).unwrap()
}

fn derive(writer: &mut Writer, from: Position) {
    writer.append(0, &Dependency::of(from).words()).unwrap();
}

fn published(bus: &Bus, name: &str) -> u64 {
    partition(bus, name).positions().published().unwrap()
}

/// A source that takes many turns to send.
fn backlog(bus: &Bus) -> Position {
    let mut source = open(bus, "s");
    (0..2_000).for_each(|_| source.append(0, &[0; 1_000]).unwrap());
    source.position()
}

#[test]
fn a_block_is_sent_only_after_its_need() {
    let hosts = Hosts::new();
    let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
    let dependency = backlog(&bus);
    derive(&mut open(&bus, "p"), dependency);
    let server = serve(&bus, &[]);
    let _follower = follow(&copy, &server, "b");
    wait_until(|| published(&copy, "p") == 1);
    assert_eq!(published(&copy, "s"), dependency.block());
    wait_until(|| partition(&copy, "p").positions().durable().unwrap() == 1);
    assert_eq!(partition(&copy, "s").positions().durable().unwrap(), dependency.block());
}

#[test]
fn a_snapshot_is_installed_only_after_its_sources() {
    let hosts = Hosts::new();
    let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
    let dependency = backlog(&bus);
    let last = add(&mut bus.writer("p").unwrap(), 0..10).block();
    bus.snapshot("p").unwrap();
    let source = "s".parse().unwrap();
    partition(&bus, "p").upstream().insert(source).unwrap();
    let server = serve(&bus, &[]);
    let _follower = follow(&copy, &server, "b");
    wait_until(|| published(&copy, "p") == last);
    assert_eq!(partition(&copy, "s").positions().durable().unwrap(), dependency.block());
    let copied = partition(&copy, "p");
    assert_eq!(
        (copied.positions().gaps().unwrap(), copied.upstream().names().unwrap()),
        (vec![(1, last)], vec![source])
    );
}

#[test]
fn needs_that_are_mutual_or_lost_stop_no_follower() {
    let hosts = Hosts::new();
    let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
    let server = serve(&bus, &[]);
    let follower = follow(&copy, &server, "b");
    let (mut one, mut other) = (open(&bus, "p"), open(&bus, "q"));
    for lost in ["removed:1:1", "q:1:9999", "p:1:9999"] {
        derive(&mut one, lost.parse().unwrap());
    }
    for _ in 0..100 {
        derive(&mut other, one.position());
        derive(&mut one, other.position());
    }
    wait_until(|| {
        let (dependent, source) = (published(&copy, "p"), published(&copy, "q"));
        assert!(dependent <= source + 3);
        dependent == 103
    });
    follower.close().unwrap();
    assert_eq!(
        ["p", "q"].map(|name| partition(&copy, name).positions().durable().unwrap()),
        [103, 100]
    );
}

#[test]
fn a_source_is_rewound_together_with_the_blocks_that_need_it() {
    let hosts = Hosts::new();
    let (old, new) = (hosts.bus("a"), hosts.bus("b"));
    let write = |bus: &Bus, count| {
        let (mut source, mut writer) = (open(bus, "s"), open(bus, "p"));
        for _ in 0..count {
            source.append(0, &[]).unwrap();
            derive(&mut writer, source.position());
        }
    };
    let server = serve(&old, &[]);
    write(&old, 5);
    catch_up(&new, &server);
    drop(server);
    write(&old, 5);
    promote(&new).unwrap();
    write(&new, 2);
    catch_up(&old, &serve(&new, &[]));
    for name in ["s", "p"] {
        assert_eq!(
            partition(&old, name).positions().epochs().unwrap(),
            partition(&new, name).positions().epochs().unwrap()
        );
        assert_eq!(partition(&old, name).positions().durable().unwrap(), 7);
    }
}
