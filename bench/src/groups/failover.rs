//! From the kill of a leader, or from its first step in a planned handover, to the first block of its
//! successor. Both nodes and a real etcd are on loopback.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use deltabus::Bus;
use deltabus_net::{Cluster, Event, Leadership, Node, NodeStatus, Options};

use crate::etcd::Etcd;
use crate::holdings::{self, Holding};
use crate::method::{ScratchBus, Stage, Victim, median};
use crate::report::{Bound, Report, Target};

const ROWS: u64 = 100_000;
const LEASE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let mut failovers = Vec::new();
    let mut handovers = Vec::new();
    for _ in 0..stage.scale(1, 9) {
        let etcd = Etcd::start(Command::new("etcd"), "http://127.0.0.1").context("install etcd")?;
        let [failover, handover] =
            fail_and_hand_back(&[stage.disk_bus()?, stage.disk_bus()?], &etcd.url)?;
        failovers.push(failover);
        handovers.push(handover);
    }
    let [failover, handover] = [failovers, handovers]
        .map(|times| vec![median(times.iter().copied()), times.into_iter().fold(0.0, f64::max)]);
    let lease_and_more = ("the lease plus 0.5 s", LEASE.as_secs_f64() * 1e3 + 500.0);
    for (measure, ours, reference) in [
        ("failover, from the kill", failover[0], lease_and_more),
        ("planned handover", handover[0], ("a fixed limit", 200.0)),
    ] {
        report.target(Target {
            measure: measure.into(),
            placement: None,
            unit: "ms",
            ours,
            reference,
            bound: Bound::AtMost(1.0),
        });
    }
    report.figures(
        "A table of 100,000 rows, and a lease of 2 s",
        &["median ms", "worst ms"],
        [("failover", failover), ("planned handover", handover)],
    );
    Ok(())
}

fn join(bus: &Bus, etcd: &str, name: &str) -> Result<Node> {
    let cluster = Cluster::new([etcd], "0").lease(LEASE).partitions([ScratchBus::PARTITION]);
    Ok(Node::start(bus, &cluster, &Options::default().name(name))?)
}

/// Waits for the lead, and publishes a block.
fn lead(node: &mut Node) -> Result<Box<Leadership>> {
    let Some(Event::Leading(mut leadership)) = node.next_event(PATIENCE)? else {
        anyhow::bail!("the node did not get the lead")
    };
    let row = Holding { account: 0, quantity: leadership.term as i64 };
    let writer = &mut leadership.writers[0];
    let table = writer.table::<Holding>(holdings::TABLE)?;
    ensure!(
        row.quantity == 1 || writer.rows(table).len() as u64 == ROWS,
        "the successor lacks rows"
    );
    writer.upsert(table, row)?;
    Ok(leadership)
}

/// Keeps `follower` warm until it is in sync with `leader`, and then up to a renewal of the lease longer.
fn wait_in_sync(leader: &Bus, follower: &mut Node) -> Result<()> {
    let started = Instant::now();
    while NodeStatus::of(leader)?.is_none_or(|status| status.available != 2)
        || leader.status(ScratchBus::PARTITION)?.replicated < ROWS / 1_000 + 3
    {
        let event = follower.next_event(Duration::from_millis(10))?;
        ensure!(
            event.is_none() && started.elapsed() < PATIENCE,
            "the follower did not get in sync"
        );
    }
    follower.next_event(Duration::from_millis(300) + LEASE.mul_f64(fastrand::f64() / 3.0))?;
    Ok(())
}

fn fail_and_hand_back([east, west]: &[ScratchBus; 2], etcd: &str) -> Result<[f64; 2]> {
    let mut victim = Victim::start(east.bus.path(), ["--etcd", etcd])?;
    while east.bus.partitions()?.is_empty() {
        ensure!(victim.0.try_wait()?.is_none(), "the leader ended by itself");
        thread::sleep(Duration::from_millis(10));
    }
    let mut second = join(&west.bus, etcd, "west")?;
    wait_in_sync(&east.bus, &mut second)?;
    let killed = Instant::now();
    victim.0.kill()?;
    let mut leadership = lead(&mut second)?;
    let failover = killed.elapsed();

    let mut first = join(&east.bus, etcd, "east")?;
    wait_in_sync(&west.bus, &mut first)?;
    let begun = Instant::now();
    let handover = thread::scope(|scope| {
        let successor =
            scope.spawn(|| lead(&mut first).map(|leadership| (begun.elapsed(), leadership)));
        leadership.writers.clear();
        ensure!(second.hand_over()?, "the follower did not catch up");
        Ok(successor.join().expect("it does not panic")?.0)
    })?;
    Ok([failover, handover].map(|time| time.as_secs_f64() * 1e3))
}

pub fn lead_until_killed(bus: &Path, etcd: &str) -> Result<()> {
    let mut node = join(&Bus::open_existing(bus)?, etcd, "east")?;
    let writer = &mut lead(&mut node)?.writers[0];
    let table = writer.table::<Holding>(holdings::TABLE)?;
    writer.truncate(table)?;
    holdings::fill(writer, ROWS, || Ok(()))?;
    for quantity in 0..PATIENCE.as_millis() as i64 {
        writer.upsert(table, Holding { account: 1, quantity })?;
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
