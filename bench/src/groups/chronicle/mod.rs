//! The journal with its archive on, against Chronicle Queue: a writer, a file and a reader each.

mod peer;

use std::env;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::ring_throughput::Stream;
use crate::method::{Contender, Latencies, Pace, Stage, Trial, interleave, reserve_times};
use crate::report::{Bound, Report, Target};
use crate::rings::{self, Checker, Exercise, Receiver, Sender, message};
use peer::Chronicle;

const OURS: &str = "deltabus writer + archive + reader";
const PEER: &str = "Chronicle Queue";
/// Many of the archiver's syncs, and many laps of the ring.
const SENDING: Duration = Duration::from_millis(250);

/// With a stamp or a header, a cache line.
const PACED_WORDS: usize = 7;
/// A rate that both sustain with ease, so that neither's latency is that of a backlog.
const INTERVAL_US: usize = 10;
const PACED_MESSAGES: usize = 25_000;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let Some(directory) = env::var_os("DELTABUS_CHRONICLE") else {
        report.note("DELTABUS_CHRONICLE is not set, so Chronicle Queue is not compared.");
        return Ok(());
    };
    let directory = Path::new(&directory);
    compare_throughput::<6>(stage, report, directory)?;
    compare_throughput::<14>(stage, report, directory)?;
    compare_latency(stage, report, directory)
}

fn compare_throughput<const WORDS: usize>(
    stage: &Stage,
    report: &mut Report,
    directory: &Path,
) -> Result<()> {
    let mut peer = Chronicle::start(stage, directory, WORDS)?;
    peer.warm_up(|peer| peer.stream(SENDING))?;
    let stream = Stream { ring_bytes: stage.config().ring_bytes as usize, sending: SENDING };
    let ours = || Exercise::<WORDS>::run(&stream, stage, || rings::open_archived(stage));
    let contenders =
        vec![Contender::new(OURS, ours), Contender::new(PEER, || peer.stream(SENDING))];
    let measure = format!("journal throughput with the archive, {} bytes", 8 * WORDS);
    for standing in interleave(stage, stage.scale(3, 11), contenders)? {
        report.speeds(&measure, &standing);
        report.target(Target {
            measure: measure.clone(),
            placement: Some(standing.placement),
            unit: "M/s",
            ours: 1e3 / standing.median(OURS, |&ns| ns),
            reference: (PEER, 1e3 / standing.median(PEER, |&ns| ns)),
            bound: Bound::AtLeast(1.0),
        });
    }
    Ok(())
}

fn compare_latency(stage: &Stage, report: &mut Report, directory: &Path) -> Result<()> {
    let mut peer = Chronicle::start(stage, directory, PACED_WORDS)?;
    peer.warm_up(|peer| peer.paced(PACED_MESSAGES, INTERVAL_US))?;
    let contenders = vec![
        Contender::new(OURS, || paced(stage)),
        Contender::new(PEER, || peer.paced(PACED_MESSAGES, INTERVAL_US)),
    ];
    for standing in interleave(stage, stage.scale(3, 11), contenders)? {
        report.latencies("56 bytes one way, at 100,000 a second", &standing);
        report.target(Target {
            measure: "journal latency with the archive, one way, p50".into(),
            placement: Some(standing.placement),
            unit: "ns",
            ours: standing.median(OURS, Latencies::median_ns),
            reference: (PEER, standing.median(PEER, Latencies::median_ns)),
            bound: Bound::AtMost(1.0),
        });
    }
    Ok(())
}

/// Times messages through our journal, from when each is due until it has been read.
fn paced(stage: &Stage) -> Result<Trial<Latencies>> {
    let ring = rings::open_archived(stage)?;
    let lap = stage.config().ring_bytes / 64;
    let trial = stage.duet(
        |part| {
            let mut sender = (ring.sender)()?;
            (1..=lap).try_for_each(|number| sender.send(&message::<PACED_WORDS>(number)))?;
            sender.wait_durable(sender.position())?;
            part.timed(|| {
                let pace = Pace::start();
                for (index, number) in (0..PACED_MESSAGES).zip(lap + 1..) {
                    pace.wait_for(index * INTERVAL_US);
                    sender.send(&message::<PACED_WORDS>(number))?;
                }
                Ok(pace)
            })
        },
        |part| {
            let mut receiver = (ring.receiver)()?;
            let mut checker = Checker::default();
            let mut times = reserve_times(PACED_MESSAGES);
            while checker.received < lap {
                receiver.poll(|words| checker.check::<PACED_WORDS>(words))?;
            }
            part.timed(|| {
                while times.len() < PACED_MESSAGES {
                    receiver.poll(|words| {
                        checker.check::<PACED_WORDS>(words);
                        times.push(Instant::now());
                    })?;
                }
                Ok(())
            })?;
            checker.finish()?;
            Ok(times)
        },
    );
    Ok(trial.map(|(pace, times)| {
        let times = times.iter().enumerate();
        Latencies::of(times.map(|(index, &time)| time - pace.due(index * INTERVAL_US)))
    }))
}
