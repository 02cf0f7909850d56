use std::time::Duration;

use deltabus::{Config, JournalError, Order, ReaderOptions, Side, Timestamp};
use deltabus_net::{Acknowledge, Error, NodeRole, NodeStatus, Options, Replication, Server};

use crate::fixture::*;

#[test]
fn a_follower_has_the_same_blocks_at_the_same_positions_across_breaks_and_epochs() {
    let hosts = Hosts::new();
    let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
    let mut server = serve(&bus, &["b"]);
    let mut replica = copy.replica("p").unwrap();
    for epoch in 0..3 {
        let mut writer = bus.writer("p").unwrap();
        for part in 0..2 {
            let (first, follower) = (3_000 * (2 * epoch + part), follow(&copy, &server, "b"));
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
    let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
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
fn a_new_follower_and_one_that_is_behind_retention_start_from_a_snapshot() {
    let hosts = Hosts::new();
    let (bus, early, late) = (hosts.bus("a"), hosts.bus("b"), hosts.bus("c"));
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
        let (bus, copy) = (hosts.bus("a"), hosts.bus("b"));
        assert!(matches!(Replication::of(&bus), Err(Error::NotLeading)));
        let server =
            Server::start(&bus, "0", &Options::default().in_sync(["b"]).acknowledge(acknowledge))
                .unwrap();
        let (follower, replication, mut writer) =
            (follow(&copy, &server, "b"), Replication::of(&bus).unwrap(), bus.writer("p").unwrap());
        let safe = add(&mut writer, 0..10);
        wait_until(|| {
            replication.wait(safe, PATIENCE).is_ok()
                && copy.status("p").unwrap().replicated == safe.block()
        });
        let [leader, own] = [&bus, &copy].map(|bus| NodeStatus::of(bus).unwrap().unwrap());
        assert_eq!(
            (leader.role, own.role, &own.in_sync[1..], &*leader.followers[0].name),
            (NodeRole::Leader, NodeRole::Follower, &["b".to_owned()][..], "b")
        );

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
    let (bus, other, copy) = (hosts.bus("a"), hosts.bus("b"), hosts.bus("c"));
    add(&mut other.writer("p").unwrap(), 0..5);
    let (server, before) = (serve(&bus, &[]), digest(&other));
    let address = server.address().to_string();
    assert!(refusal(&other, &address, &Options::default()).contains("a different bus"));
    catch_up(&copy, &serve(&other, &[]));
    for different in [&other, &copy] {
        assert!(refusal(different, &address, &Options::default()).contains("has a different bus"));
        assert_eq!(digest(different), before);
    }
    other.writer("p").unwrap();
    assert!(
        Server::start(&copy, "0", &Options::default())
            .unwrap_err()
            .to_string()
            .contains("deltabus promote")
    );
    assert!(
        Server::start(&bus, "0", &Options::default())
            .unwrap_err()
            .to_string()
            .contains("another process serves")
    );
    let volatile =
        deltabus::Bus::open_with(hosts.path("d"), &Config::default().memory_only()).unwrap();
    assert!(
        Server::start(&volatile, "0", &Options::default())
            .unwrap_err()
            .to_string()
            .contains("memory-only")
    );
}
