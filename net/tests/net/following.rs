use std::time::Duration;

use deltabus::{Bus, Config, JournalError, Order, ReaderOptions, Side, Timestamp};
use deltabus_net::{
    Acknowledge, Error, NodeRole, NodeStatus, Options, Replication, Server, promote,
};

use crate::fixture::*;

#[test]
fn a_follower_has_the_same_blocks_at_the_same_positions_across_breaks_and_epochs() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let copy = hosts.bus("b");
    let mut server = serve(&bus, &["b"]);
    let mut replica = copy.replica("p").unwrap();
    for epoch in 0..3 {
        let mut writer = bus.writer("p").unwrap();
        for half in 0..2 {
            let first = 3_000 * (2 * epoch + half);
            let follower = follow(&copy, &server, "b");
            add(&mut writer, first..first + 1_500);
            let address = server.address().to_string();
            drop(server);
            let last = add(&mut writer, first + 1_500..first + 3_000);
            server = Server::start(&bus, &address, &Options::default().in_sync(["b"])).unwrap();
            wait_until(|| Replication::of(&bus).unwrap().wait(last, PATIENCE).is_ok());
            assert_eq!(copy.status("p").unwrap().durable, last.block());
            replica.catch_up().unwrap();
            assert_eq!(replica.position(), last);
            follower.close().unwrap();
        }
    }
    assert!(blocks(&copy) == blocks(&bus));
    assert_eq!((digest(&copy), copy.status("p").unwrap().epoch), (digest(&bus), 3));
    assert!(matches!(
        copy.writer("other"),
        Err(deltabus::Error::Journal(JournalError::NotLeader { .. }))
    ));
}

#[test]
fn partitions_that_appear_later_and_blocks_larger_than_a_frame_are_copied() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let copy = hosts.bus("b");
    let server = serve(&bus, &["b"]);
    let _follower = follow(&copy, &server, "b");
    for name in ["p", "q"] {
        let mut writer = bus.writer(name).unwrap();
        let orders = writer.table::<Order>(name).unwrap();
        let order = |id| Order::new(1, id, Side::ASK, 1.into(), 1.into());
        let (position, ()) = writer
            .block(|block| (0..50_000).try_for_each(|id| block.insert(orders, order(id))))
            .unwrap();
        wait_until(|| Replication::of(&bus).unwrap().wait(position, PATIENCE).is_ok());
    }
    assert_eq!((digest(&copy), digest(&bus).0), (digest(&bus), 100_000));
}

#[test]
fn a_new_follower_gets_the_history_from_before_the_last_snapshot() {
    let hosts = Hosts::new();
    let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
    let last = add(&mut bus.writer("p").unwrap(), 0..100).block();
    bus.snapshot("p").unwrap();
    catch_up(&copy, &serve(&bus, &[]));
    assert_eq!((copy.status("p").unwrap().gaps, copy.verify().unwrap().blocks), (vec![], last));
    assert_eq!(blocks(&copy), blocks(&bus));
}

#[test]
fn a_follower_that_lacks_blocks_which_were_pruned_starts_from_a_snapshot() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let early = hosts.bus("b");
    let late = hosts.bus("c");
    let server = serve(&bus, &[]);
    add(&mut bus.writer("p").unwrap(), 0..100);
    catch_up(&early, &server);
    add(&mut bus.writer("p").unwrap(), 100..5_000);
    bus.prune("p", Timestamp::now()).unwrap();
    add(&mut bus.writer("p").unwrap(), 5_000..5_100);
    for (copy, gap) in [(&early, (102, 5_001)), (&late, (1, 5_001))] {
        catch_up(copy, &server);
        assert_eq!((copy.status("p").unwrap().gaps, digest(copy)), (vec![gap], digest(&bus)));
        let mut replica = copy.replica("p").unwrap();
        replica.catch_up().unwrap();
        assert_eq!(replica.position().to_string(), "p:3:5101");
    }
    assert_eq!(blocks(&late), blocks(&bus));
}

#[test]
fn a_wait_fails_clearly_without_its_followers_and_readers_may_see_only_what_is_safe() {
    for acknowledge in [Acknowledge::Disk, Acknowledge::Ring] {
        let hosts = Hosts::new();
        let bus = hosts.bus("a");
        let copy = hosts.bus("b");
        assert!(matches!(Replication::of(&bus), Err(Error::NotLeading)));
        let options = Options::default().in_sync(["b"]).acknowledge(acknowledge);
        let server = Server::start(&bus, "0", &options).unwrap();
        let follower = follow(&copy, &server, "b");
        let replication = Replication::of(&bus).unwrap();
        let mut writer = bus.writer("p").unwrap();
        let safe = add(&mut writer, 0..10);
        wait_until(|| {
            replication.wait(safe, PATIENCE).is_ok()
                && copy.status("p").unwrap().replicated == safe.block()
        });
        let [leader, own] = [&bus, &copy].map(|bus| NodeStatus::of(bus).unwrap().unwrap());
        assert_eq!((leader.role, own.role), (NodeRole::Leader, NodeRole::Follower));
        assert_eq!(own.in_sync[1..], ["b"]);
        assert_eq!(leader.followers[0].name, "b");

        drop(follower);
        let unsafe_one = add(&mut writer, 10..20);
        assert!(matches!(
            replication.wait(unsafe_one, PATIENCE),
            Err(Error::TooFewInSync { available: 1, needed: 2, .. })
        ));
        replication.wait(safe, Duration::ZERO).unwrap();
        bus.snapshot("p").unwrap();
        for (options, last) in [
            (ReaderOptions::default().replicated_only(), safe),
            (ReaderOptions::default().durable_only(), unsafe_one),
        ] {
            let mut replica = bus.replica_with("p", &options).unwrap();
            replica.catch_up().unwrap();
            assert_eq!(replica.position(), last);
        }
        drop(server);
        assert!(matches!(replication.block("p"), Err(Error::NotLeading)));
    }
}

#[test]
fn one_node_is_enough_only_if_the_minimum_is_lowered() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let position = add(&mut bus.writer("p").unwrap(), 0..1);
    for (minimum, works) in [(2, false), (1, true)] {
        let _server = Server::start(&bus, "0", &Options::default().min_in_sync(minimum)).unwrap();
        assert_eq!(Replication::of(&bus).unwrap().wait(position, PATIENCE).is_ok(), works);
    }
}

#[test]
fn what_is_not_a_copy_of_the_same_bus_is_refused_by_name_and_left_as_it_was() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let other = hosts.bus("b");
    let copy = hosts.bus("c");
    add(&mut other.writer("p").unwrap(), 0..5);
    let server = serve(&bus, &[]);
    let before = digest(&other);
    let address = server.address().to_string();
    assert!(matches!(refusal(&other, &address, &Options::default()), Error::NotEmpty { .. }));
    catch_up(&copy, &serve(&other, &[]));
    for different in [&other, &copy] {
        assert_refused(&refusal(different, &address, &Options::default()), "has a different bus");
        assert_eq!(digest(different), before);
    }
    other.writer("p").unwrap();
    let failure = |bus, address| Server::start(bus, address, &Options::default()).unwrap_err();
    assert!(matches!(failure(&copy, "0"), Error::NotPromoted { .. }));
    assert!(matches!(failure(&bus, "0"), Error::InUse { .. }));
    assert!(matches!(failure(&other, &address), Error::CannotListen { .. }));
    assert!(matches!(failure(&other, "no port"), Error::InvalidAddress { .. }));
    let volatile = Bus::open_with(hosts.path("d"), &Config::default().memory_only()).unwrap();
    assert!(matches!(failure(&volatile, "0"), Error::MemoryOnly { .. }));
    assert!(matches!(promote(&bus), Err(Error::InUse { .. })));
    assert!(matches!(promote(&hosts.bus("e")), Err(Error::NotACopy { .. })));
}

#[test]
fn a_follower_gives_up_once_its_membership_is_removed() {
    let hosts = Hosts::new();
    let copy = hosts.bus("b");
    let server = serve(&hosts.bus("a"), &[]);
    let follower = follow(&copy, &server, "orphan");
    wait_until(|| follower.is_caught_up());
    assert!(is_logged(&[
        "INFO",
        "following",
        "orphan",
        &format!("peer={} term=1", server.address())
    ]));
    std::fs::remove_file(copy.path().join("membership")).unwrap();
    drop(server);
    wait_until(|| follower.has_stopped());
    assert!(matches!(follower.close(), Err(Error::MembershipGone { .. })));
}
