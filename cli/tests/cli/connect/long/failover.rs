//! A sink on a cluster of three nodes, each with a feed and a runner, whose leader is lost again and again.

use std::process::Command;

use deltabus::Bus;
use deltabus_net::{NodeRole, NodeStatus};
use deltabus_servers::{Kafka, free_port, wait_until};
use rustix::process::Signal;

use crate::etcd::Etcd;
use crate::fixture::{Desk, Process};

const NODES: [usize; 3] = [0, 1, 2];

/// Prints the nodes' messages if the test fails.
struct Logs<'a>(&'a Desk);

impl Drop for Logs<'_> {
    fn drop(&mut self) {
        for node in NODES.into_iter().filter(|_| std::thread::panicking()) {
            for name in [format!("feed{node}.err"), format!("run{node}.err")] {
                println!(
                    "{name}:\n{}",
                    std::fs::read_to_string(self.0.path(&name)).unwrap_or_default()
                );
            }
        }
    }
}

#[test]
#[ignore = "scripts/test-long runs it"]
fn a_sink_sends_every_delta_exactly_once_across_failovers() {
    let etcd = Etcd::start(Command::new("etcd"), "http://127.0.0.1").unwrap();
    let broker = Kafka::start();
    let client = broker.client();
    let desk = Desk::new();
    let _logs = Logs(&desk);
    let file = desk.simulate("AAA", 300_000);
    let ports = NODES.map(|_| free_port());
    let start = |node: usize| -> [Process; 2] {
        let cluster = format!(
            "--cluster {} --node n{node} --listen 127.0.0.1:{} --lease 5s",
            etcd.url, ports[node]
        );
        let feed = desk
            .start(&format!("feed n{node} {file} {cluster} --rate 100"), &format!("feed{node}"));
        wait_until("the node has a role", || status(&desk, node).is_some());
        [feed, desk.start(&format!("run n{node}"), &format!("run{node}"))]
    };
    let leader_after = |term: u64, available: usize| {
        let mut found = None;
        wait_until("a node leads", || {
            found = NODES.into_iter().find_map(|node| {
                let own = status(&desk, node)?;
                (own.role == NodeRole::Leader && own.term > term && own.available >= available)
                    .then_some((node, own.term))
            });
            found.is_some()
        });
        found.unwrap()
    };
    let sent = || client.committed_end("orders");
    let wait_for_more = || {
        let before = sent();
        wait_until("the sink sends more", || sent() > before + 100);
    };

    let mut nodes = NODES.map(|node| Some(start(node)));
    let (mut leader, mut term) = leader_after(0, 3);
    let create = format!(
        "CREATE SINK s FROM orders WITH ('type' = 'kafka', 'bootstrap.servers' = '{}', 'topic.partitions' = 1)",
        broker.address
    );
    Bus::open(desk.path(&format!("n{leader}")))
        .unwrap()
        .wait_for_table("orders", std::time::Duration::from_secs(120))
        .unwrap();
    // An application must let its partition go too, or its node could not follow.
    let create = format!("{create}; CREATE CHANGELOG resting AS SELECT count(*) AS n FROM orders");
    assert!(desk.command(&format!("sql n{leader} -c")).arg(create).status().unwrap().success());
    let rounds: usize =
        std::env::var("DELTABUS_ROUNDS").map_or(2, |rounds| rounds.parse().expect("a number"));
    for fault in 0..4 * rounds {
        wait_for_more();
        let [feed, run] = nodes[leader].as_ref().unwrap();
        // In the last two, the old runner lives on while its node loses the lead.
        let (stricken, signal) = match fault % 4 {
            0 => (vec![feed, run], Signal::KILL),
            1 => (vec![feed, run], Signal::STOP),
            2 => (vec![feed], Signal::KILL),
            _ => (vec![feed], Signal::STOP),
        };
        stricken.iter().for_each(|process| process.signal(signal));
        leader_after(term, 2);
        wait_for_more();
        if signal == Signal::STOP {
            stricken.iter().for_each(|process| process.signal(Signal::CONT));
        } else {
            nodes[leader] = None;
            nodes[leader] = Some(start(leader));
        }
        (leader, term) = leader_after(term, 3);
    }
    wait_for_more();
    for [_, run] in nodes.iter().flatten() {
        run.signal(Signal::TERM);
    }
    let feeds = nodes.map(|node| {
        let [feed, run] = node.unwrap();
        run.succeeds();
        feed
    });
    let values: Vec<_> =
        client.read("orders").into_iter().filter_map(|record| record.value).collect();
    drop(feeds);
    let printed = desk.text(&format!("tail n{leader} orders --from start --format debezium"));
    let deltas: Vec<_> = printed.lines().take(values.len()).collect();
    assert_eq!(deltas.len(), values.len());
    assert_eq!(
        values.iter().zip(deltas).enumerate().find(|(_, (value, delta))| value != delta),
        None
    );
    println!("{} deltas across {} failovers", values.len(), 4 * rounds);
}

fn status(desk: &Desk, node: usize) -> Option<NodeStatus> {
    NodeStatus::of(&Bus::open_existing(desk.path(&format!("n{node}"))).ok()?).ok()?
}
