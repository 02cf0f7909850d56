//! `serve --cluster`: a node whose writers are other processes.

use std::process::Command;

use deltabus::{Bus, Error, JournalError, Order, Service, Side};
use deltabus_net::NodeRole;
use rustix::process::Signal;

use crate::etcd::Etcd;
use crate::fixture::{Desk, wait_until};
use crate::serving::Echo;
use crate::storage::{Volume, is_in_namespace};

fn order(id: u64) -> Order {
    Order::new(7, id, Side::BID, 100.into(), 5.into())
}

fn echo(desk: &Desk, bus: &str) -> Service<Echo> {
    Service::start(Bus::open(desk.path(bus)).unwrap().writer("echo").unwrap(), |_| Ok(Echo))
        .unwrap()
}

#[test]
fn the_writers_of_a_node_that_dies_or_is_deposed_let_go_and_a_standby_feed_stands_by_again() {
    let Some(etcd) = Etcd::start(Command::new("etcd"), "http://127.0.0.1") else { return };
    let desk = Desk::new();
    let file = desk.simulate("AAA", 100_000);
    let join = |bus| desk.serve(bus, &format!("--cluster {} --lease 5s", etcd.url)).0;
    let leads = |bus| {
        wait_until(|| {
            desk.node(bus).is_some_and(|own| own.is_running && own.role == NodeRole::Leader)
        });
    };
    let replicates = |bus| {
        let published = desk.feed_status(bus).map_or(0, |own| own.published);
        wait_until(|| desk.feed_status(bus).is_some_and(|own| own.replicated > published));
    };
    let east = join("east");
    leads("east");
    let west = join("west");
    let _feeds = ["east", "west"].map(|bus| {
        desk.start(&format!("feed {bus} {file} --standby --rate 200"), &format!("feed-{bus}"))
    });
    let mut idle = echo(&desk, "east");
    replicates("east");

    drop(east);
    let error = idle.run_until(|_| false).unwrap_err();
    assert!(matches!(error, Error::Journal(JournalError::NotLeader { .. })), "{error}");
    leads("west");
    // The node starts although a writer of the last one is still open.
    let _east = join("east");
    drop(idle);
    replicates("west");

    west.signal(Signal::STOP);
    leads("east");
    west.signal(Signal::CONT);
    replicates("east");
    for log in ["feed-east.err", "feed-west.err"] {
        desk.wait_until_logged(log, &["stands by anew"]);
    }
}

#[test]
fn a_service_that_runs_by_itself_waits_out_a_full_disk() {
    if !is_in_namespace() {
        return;
    }
    let desk = Desk::new();
    let volume = Volume::mount(&desk, "1m");
    let mut service = echo(&desk, "bus");
    let bus = Bus::open(desk.path("bus")).unwrap();
    std::thread::scope(|scope| {
        let calling = scope.spawn(|| {
            let mut client = bus.client::<Order, Order>("echo").unwrap();
            std::fs::write(desk.path("bus/filler"), vec![1; 1 << 20]).unwrap_err();
            let mut sent = 0;
            // The service has met the full disk once a command stays without a reply.
            wait_until(|| {
                sent += 1;
                let reply = client.call(order(sent), std::time::Duration::from_millis(500));
                reply.is_err() && bus.status("echo").unwrap().disk_failing
            });
            volume.remount("size=64m");
            wait_until(|| {
                client
                    .poll()
                    .unwrap()
                    .is_some_and(|reply| reply.outcome.accepted() == Some(order(sent)))
            });
        });
        service.run_until(|_| calling.is_finished()).unwrap();
    });
}
