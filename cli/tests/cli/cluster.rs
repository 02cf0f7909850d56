//! Three nodes and an etcd, each on a host of its own. `DELTABUS_ROUNDS` changes how often the leader
//! is killed, stopped and cut off.

use std::fs::File;

use deltabus::{Bus, Position, ReaderOptions, Start};
use deltabus_net::{NodeRole, NodeStatus};
use rustix::process::Signal;

use crate::etcd::Etcd;
use crate::fixture::{Desk, Process, wait_until};
use crate::namespaces::Hosts;

const NODES: [usize; 3] = [1, 2, 3];
const PARTITIONS: [&str; 2] = ["feed-0", "feed-1"];

struct Trial {
    desk: Desk,
    hosts: Hosts,
    etcd: Etcd,
    feed: String,
}

impl Trial {
    fn start(&self, node: usize, flags: &str) -> Process {
        let listen = Hosts::address(node);
        let etcd = &self.etcd.url;
        let arguments = format!(
            "feed {node} {} --cluster {etcd} --node n{node} --listen {listen}:7411 --lease 1s {flags}",
            self.feed
        );
        let log = || File::options().create(true).append(true).open(self.desk.path("log")).unwrap();
        let mut command = self.hosts.command(node, env!("CARGO_BIN_EXE_deltabus"));
        Process(
            command
                .args(arguments.split_whitespace())
                .current_dir(self.desk.path(""))
                .stdout(log())
                .stderr(log())
                .spawn()
                .unwrap(),
        )
    }

    fn bus(&self, node: usize) -> Option<Bus> {
        Bus::open_existing(self.desk.path(&node.to_string())).ok()
    }

    /// Waits for a leader after `term` that has so many nodes in sync and has replicated blocks of its
    /// own. It gives the node, its term, and how far it has replicated.
    #[track_caller]
    fn leader(&self, term: u64, in_sync: usize) -> (usize, u64, Vec<Position>) {
        let leads = |node| {
            let bus = self.bus(node)?;
            let status = NodeStatus::of(&bus).ok()?.filter(|own| {
                own.role == NodeRole::Leader && own.term > term && own.available >= in_sync
            })?;
            let safe = |name| {
                let mut replica = bus
                    .replica_with(
                        name,
                        &ReaderOptions::default().replicated_only().tables(["instruments"]),
                    )
                    .ok()?;
                replica.catch_up().ok()?;
                let own = bus.status(name).ok().filter(|own| own.writer_pid.is_some())?;
                Some(replica.position())
                    .filter(|position| position.epoch() == own.epoch && position.block() > 0)
            };
            Some((node, status.term, PARTITIONS.into_iter().map(safe).collect::<Option<_>>()?))
        };
        let mut found = None;
        wait_until(|| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            found = NODES.into_iter().find_map(leads);
            found.is_some()
        });
        found.unwrap()
    }

    /// Drops, or lets through again, all that `node` sends or all that it is sent.
    fn cut(&self, node: usize, is_outbound: bool, verb: &str) {
        for other in (0..=NODES.len()).filter(|&other| other != node) {
            let (from, to) = if is_outbound { (node, other) } else { (other, node) };
            // The packets go to a card that does not exist, so their sender learns nothing.
            let device = if from == 0 { "bridge0" } else { "uplink" };
            let card =
                if verb == "replace" { " lladdr 02:00:00:00:00:99 nud permanent" } else { "" };
            self.hosts
                .ip(from, &format!("neighbour {verb} {}{card} dev {device}", Hosts::address(to)));
        }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.desk.read("log"));
        }
    }
}

#[test]
fn a_cluster_survives_the_kill_the_pause_and_the_partition_of_its_leader() {
    let Some(hosts) = Hosts::new(1 + NODES.len()) else { return };
    let Some(etcd) =
        Etcd::start(hosts.command(0, "etcd"), &format!("http://{}", Hosts::address(0)))
    else {
        return;
    };
    let desk = Desk::new();
    let rounds =
        std::env::var("DELTABUS_ROUNDS").map_or(3, |rounds| rounds.parse().expect("a number"));
    let files =
        ["AAA", "BBB"].map(|symbol| desk.simulate(symbol, 10_000 + 2_000 * rounds)).join(" ");
    let trial = Trial { feed: format!("{files} --partitions 2"), desk, hosts, etcd };
    trial.desk.text(&format!("feed calm {}", trial.feed));
    assert_eq!(trial.start(1, "").wait(), Some(1));
    assert!(trial.desk.read("log").contains("is not loopback"));

    let slowly = "--insecure --rate 200";
    let mut nodes = Vec::from(NODES.map(|node| trial.start(node, slowly)));
    let mut promised = Vec::new();
    let mut term = 0;
    for fault in 0..3 * rounds {
        let (leader, own_term, positions) = trial.leader(term, 3);
        let is_outbound = fault % 2 == 0;
        match fault % 3 {
            0 => nodes[leader - 1].signal(Signal::KILL),
            1 => nodes[leader - 1].signal(Signal::STOP),
            _ => trial.cut(leader, is_outbound, "replace"),
        }
        promised.extend(positions.into_iter().chain(trial.leader(own_term, 2).2));
        match fault % 3 {
            0 => nodes[leader - 1] = trial.start(leader, slowly),
            1 => nodes[leader - 1].signal(Signal::CONT),
            _ => trial.cut(leader, is_outbound, "delete"),
        }
        term = own_term;
    }
    trial.leader(term, 3);
    drop(nodes);

    // A node that is not in the set when the others leave would rightly wait for them.
    let paced = "--insecure --rate 20000";
    NODES.map(|node| trial.start(node, paced)).into_iter().for_each(Process::succeeds);
    for node in NODES {
        assert_eq!(trial.desk.json(&format!("verify {node}")), trial.desk.json("verify calm"));
        for &position in &promised {
            trial
                .bus(node)
                .unwrap()
                .reader(position.partition(), &ReaderOptions::default().start(Start::At(position)))
                .unwrap();
        }
    }
    assert!(trial.desk.read("log").contains("rewound"));
}
