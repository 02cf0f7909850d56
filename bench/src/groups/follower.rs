//! A follower on loopback: how soon its replica has a change, and how fast it catches up.
//!
//! The leader's threads share one core and the follower's the other, as they would be on two hosts of one
//! core each. So they yield while they wait. The bare trip has a whole core at each end.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltabus::{Wait, WriterOptions};
use deltabus_net::{Follower, Options, Server};

use super::archive::{disk_rate, stored_bytes};
use crate::books::{Book, Capacity, OurBook, OurReplica, Referee};
use crate::holdings::{self, Holding};
use crate::method::{Contender, Latencies, ScratchBus, Stage, Trial, interleave};
use crate::report::{Bound, Report, Target};

const OURS: &str = "deltabus, change to applied";
const BARE: &str = "bare TCP, one way";
const CHANGES: usize = 2_000;
const INTERVAL: Duration = Duration::from_micros(100);

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let contenders =
        vec![Contender::new(OURS, || shipped(stage)), Contender::new(BARE, || bare(stage))];
    for standing in interleave(stage, stage.scale(3, 15), contenders)? {
        report.latencies("To a follower on loopback, at 10,000 a second", &standing);
        report.target(Target {
            measure: "change to applied on a follower, p50".into(),
            placement: Some(standing.placement),
            unit: "ns",
            ours: standing.median(OURS, Latencies::median_ns),
            reference: (BARE, standing.median(BARE, Latencies::median_ns)),
            bound: Bound::AtMost(1.5),
        });
    }
    catch_up(stage, report)
}

/// Sends at a steady rate, and gives the time of each.
fn pace(mut send: impl FnMut(usize) -> Result<()>) -> Result<Vec<Instant>> {
    let start = Instant::now();
    let mut sent = Vec::with_capacity(CHANGES);
    for index in 0..CHANGES {
        while start.elapsed() < INTERVAL * index as u32 {
            thread::yield_now();
        }
        sent.push(Instant::now());
        send(index)?;
    }
    Ok(sent)
}

fn latencies((sent, taken): (Vec<Instant>, Vec<Instant>)) -> Latencies {
    Latencies::of(sent.into_iter().zip(taken).map(|(sent, taken)| taken - sent))
}

fn bare(stage: &Stage) -> Result<Trial<Latencies>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (mut far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nonblocking(true)?;
    let receive = || {
        let mut taken = Vec::with_capacity(CHANGES);
        let mut bytes = 0;
        let mut buffer = [0; 1 << 12];
        while taken.len() < CHANGES {
            match far.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => {
                    bytes += read?;
                    taken.resize(bytes / 64, Instant::now());
                }
            }
        }
        Ok(taken)
    };
    let send = || pace(|_| Ok(near.write_all(&[1; 64])?));
    Ok(stage.duet(|part| part.timed(send), |part| part.timed(receive)).map(latencies))
}

fn shipped(stage: &Stage) -> Result<Trial<Latencies>> {
    let here = stage.disk_bus()?;
    let there = stage.disk_bus()?;
    let [leading, following] =
        stage.cores.map(|core| Options::default().wait(Wait::Yield).cores([core]));
    let options = WriterOptions::default().background_cores([stage.cores[0]]);
    let mut writer = here.bus.writer_with(ScratchBus::PARTITION, &options)?;
    let table = holdings::fill(&mut writer, 1, || Ok(()))?;
    let server = Server::start(&here.bus, "0", &leading)?;
    let _follower = caught_up(&there, &server, &following)?;
    let mut replica = there.bus.replica(ScratchBus::PARTITION)?;
    replica.catch_up()?;
    let change = |index| {
        Ok(writer.upsert(table, Holding { account: 0, quantity: 1 + index as i64 }).map(drop)?)
    };
    let apply = || {
        let mut applied = Vec::with_capacity(CHANGES);
        while applied.len() < CHANGES {
            replica.poll(|_| applied.push(Instant::now()))?;
            thread::yield_now();
        }
        ensure!(
            replica.rows(table).get(&0).is_some_and(|row| row.quantity == CHANGES as i64),
            "the copy differs"
        );
        Ok(applied)
    };
    // The floor's own spinning would keep the shipper from sending the last change.
    let send = || pace(change).inspect(|_| thread::sleep(Duration::from_millis(1)));
    Ok(stage.duet(|part| part.timed(send), |part| part.timed(apply)).map(latencies))
}

fn caught_up(bus: &ScratchBus, server: &Server, options: &Options) -> Result<Follower> {
    let follower = Follower::start(&bus.bus, &server.address().to_string(), options)?;
    while !follower.is_caught_up() {
        let error = follower.last_error();
        ensure!(error.is_none() && !follower.has_stopped(), "{error:?}");
        thread::sleep(Duration::from_millis(1));
    }
    Ok(follower)
}

/// With no snapshot to start from, the follower takes every block, until all are durable.
fn catch_up(stage: &Stage, report: &mut Report) -> Result<()> {
    let tape = stage.tape()?;
    let wanted = stage.scale(3_000_000, 30_000_000);
    let here = stage.disk_bus_without_snapshots()?;
    let there = stage.disk_bus_without_snapshots()?;
    let capacity = Capacity::of(&tape.steps);
    let mut book = OurBook::open(&here, capacity)?;
    let cycle = OurBook::inputs(&tape.cycle());
    while book.writer.position().block() < wanted {
        cycle.iter().try_for_each(|input| book.change(input))?;
    }
    OurBook::inputs(&tape.steps).iter().try_for_each(|input| book.change(input))?;
    let deltas = book.writer.position().block() as f64;
    book.writer.close()?;

    let server = Server::start(&here.bus, "0", &Options::default())?;
    let start = Instant::now();
    caught_up(&there, &server, &Options::default())?.close()?;
    let seconds = start.elapsed().as_secs_f64();
    let bytes = stored_bytes(there.bus.path())?;
    let mut referee = Referee::new(capacity);
    referee.watch(&tape.steps)?;
    referee.check(&OurReplica::attach(&there)?)?;
    let ours = deltas / seconds / 1e6;
    let rows = [
        ("a new follower", vec![bytes as f64 / seconds / 1e6, ours]),
        ("sequential writes and one sync", vec![disk_rate(stage, bytes)? / 1e6]),
    ];
    report.figures(&format!("Catching up with {deltas} blocks"), &["MB/s", "M deltas/s"], rows);
    report.target(Target {
        measure: "a follower's catch-up".into(),
        placement: None,
        unit: "M/s",
        ours,
        reference: ("a fixed rate", 5.0),
        bound: Bound::AtLeast(1.0),
    });
    Ok(())
}
