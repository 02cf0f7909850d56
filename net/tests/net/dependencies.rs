//! A follower never has a block without the positions that it depends on.

use deltabus::{Bus, Position};
use deltabus_journal::{Dependency, Directory, Partition, Writer, WriterOptions};
use deltabus_net::{Error, PromotionRisk, force_promote, promote};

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

/// Writes an upstream partition that takes many turns to send.
fn backlog(bus: &Bus) -> Position {
    let mut upstream = open(bus, "s");
    (0..2_000).for_each(|_| upstream.append(0, &[0; 1_000]).unwrap());
    upstream.position()
}

#[test]
fn a_block_is_sent_only_after_its_dependency() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let copy = hosts.bus("b");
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
fn a_snapshot_is_installed_only_after_its_upstream_partitions() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let copy = hosts.bus("b");
    let dependency = backlog(&bus);
    let last = add(&mut bus.writer("p").unwrap(), 0..10).block();
    bus.prune("p", deltabus::Timestamp::now()).unwrap();
    let upstream = "s".parse().unwrap();
    partition(&bus, "p").upstream().insert(upstream).unwrap();
    let server = serve(&bus, &[]);
    let _follower = follow(&copy, &server, "b");
    wait_until(|| published(&copy, "p") == last);
    assert_eq!(partition(&copy, "s").positions().durable().unwrap(), dependency.block());
    let copied = partition(&copy, "p");
    assert_eq!(
        (copied.positions().gaps().unwrap(), copied.upstream().names().unwrap()),
        (vec![(1, last)], vec![upstream])
    );
}

#[test]
fn dependencies_that_are_mutual_or_lost_stop_no_follower() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let copy = hosts.bus("b");
    let server = serve(&bus, &[]);
    let follower = follow(&copy, &server, "b");
    let mut one = open(&bus, "p");
    let mut other = open(&bus, "q");
    for lost in ["removed:1:1", "q:1:9999", "p:1:9999"] {
        derive(&mut one, lost.parse().unwrap());
    }
    for _ in 0..100 {
        derive(&mut other, one.position());
        derive(&mut one, other.position());
    }
    wait_until(|| {
        let dependent = published(&copy, "p");
        let upstream = published(&copy, "q");
        assert!(dependent <= upstream + 3);
        dependent == 103
    });
    follower.close().unwrap();
    assert_eq!(
        ["p", "q"].map(|name| partition(&copy, name).positions().durable().unwrap()),
        [103, 100]
    );
}

#[test]
fn an_upstream_partition_is_rewound_together_with_the_blocks_that_depend_on_it() {
    let hosts = Hosts::new();
    let old = hosts.bus("a");
    let new = hosts.bus("b");
    let write = |bus: &Bus, count| {
        let mut upstream = open(bus, "s");
        let mut writer = open(bus, "p");
        for _ in 0..count {
            upstream.append(0, &[]).unwrap();
            derive(&mut writer, upstream.position());
        }
    };
    let server = serve(&old, &[]);
    write(&old, 5);
    catch_up(&new, &server);
    drop(server);
    write(&old, 5);
    force_promote(&new).unwrap();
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

#[test]
fn a_follower_that_lacks_a_dependency_is_not_promoted_unless_its_leader_lacked_it_too() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let copy = hosts.bus("b");
    let mut upstream = open(&bus, "s");
    let mut writer = open(&bus, "p");
    for _ in 0..3 {
        upstream.append(0, &[]).unwrap();
        derive(&mut writer, upstream.position());
    }
    derive(&mut writer, "s:1:9999".parse().unwrap());
    let server = serve(&bus, &["b"]);
    let followers = [follow(&copy, &server, "b"), follow(&hosts.bus("c"), &server, "c")];
    wait_until(|| followers.iter().all(|follower| follower.is_caught_up()));
    drop(server);
    wait_until(|| followers.iter().all(|follower| follower.last_error().is_some()));
    drop(followers);
    let Err(Error::MayLoseBlocks { risks, .. }) = promote(&hosts.bus("c")) else { panic!() };
    assert!(matches!(risks[..], [PromotionRisk::NotInSync { .. }]), "{risks:?}");

    partition(&copy, "s").claim_copy().unwrap().rewind(1).unwrap();
    let error = promote(&copy).unwrap_err().to_string();
    assert!(error.contains("it lacks block 2 of s, which p:1:2 depends on"), "{error}");
    assert!(error.contains("lacks blocks 2 to 3 of s"), "{error}");
}
