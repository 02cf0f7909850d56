//! Messages from one core to the other as fast as they go, until the last has been read.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_utils::CachePadded;

use crate::method::{Stage, Trial, interleave};
use crate::report::{Bound, Report, Target};
use crate::rings::{self, Checker, Exercise, OURS, Receiver, Ring, Sender, message};

/// A time rather than a count keeps the trials of slow peers short.
const SENDING: Duration = Duration::from_millis(40);
const MESSAGES_PER_CLOCK_READING: u64 = 4_096;

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    rings::note_absent_peers(report);
    for ring_mib in [4, 64] {
        compare::<6, 7>(stage, report, ring_mib)?;
        compare::<14, 15>(stage, report, ring_mib)?;
    }
    Ok(())
}

fn compare<const WORDS: usize, const PADDED: usize>(
    stage: &Stage,
    report: &mut Report,
    ring_mib: usize,
) -> Result<()> {
    let stream = Stream { ring_bytes: ring_mib << 20, sending: SENDING };
    let contenders = rings::contenders::<WORDS, PADDED, _>(stage, &stream);
    let measure = format!("ring throughput, {} bytes, {ring_mib} MiB", 8 * WORDS);
    for standing in interleave(stage, stage.scale(3, 15), contenders)? {
        report.speeds(&measure, &standing);
        let (peer, peer_ns) = standing.lowest(|name| name != OURS, |&ns| ns);
        report.target(Target {
            measure: measure.clone(),
            placement: Some(standing.placement),
            unit: "M/s",
            ours: 1e3 / standing.median(OURS, |&ns| ns),
            reference: (peer, 1e3 / peer_ns),
            bound: Bound::AtLeast(1.5),
        });
    }
    Ok(())
}

/// Laps a ring once, and then sends as fast as it can for a while.
pub(super) struct Stream {
    pub(super) ring_bytes: usize,
    pub(super) sending: Duration,
}

impl<const WORDS: usize> Exercise<WORDS> for Stream {
    /// Nanoseconds for each message.
    type Outcome = f64;

    fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    fn run<S: Sender<WORDS>, R: Receiver<WORDS>>(
        &self,
        stage: &Stage,
        open: impl Fn() -> Result<Ring<S, R>>,
    ) -> Result<Trial<f64>> {
        let ring = open()?;
        // A lap or more of every ring, so that all its memory is touched.
        let warm_up = (self.ring_bytes / (8 * WORDS)) as u64;
        let total = CachePadded::new(OnceLock::new());
        let trial = stage.duet(
            |part| {
                let mut sender = (ring.sender)()?;
                part.meet();
                send(&mut sender, 0, warm_up)?;
                part.timed(|| {
                    let start = Instant::now();
                    let mut sent = warm_up;
                    while start.elapsed() < self.sending {
                        send(&mut sender, sent, MESSAGES_PER_CLOCK_READING)?;
                        sent += MESSAGES_PER_CLOCK_READING;
                    }
                    total.get_or_init(|| sent);
                    Ok((start, sent - warm_up))
                })
            },
            |part| {
                let mut receiver = (ring.receiver)()?;
                let mut checker = Checker::default();
                part.meet();
                receive(&mut receiver, &mut checker, &OnceLock::from(warm_up))?;
                let end = part.timed(|| {
                    receive(&mut receiver, &mut checker, &total)?;
                    Ok(Instant::now())
                })?;
                checker.finish()?;
                Ok(end)
            },
        );
        Ok(trial.map(|((start, count), end)| (end - start).as_nanos() as f64 / count as f64))
    }
}

/// Never inlined, like `receive`, so that each ring's loop is optimised alone and has a name in a
/// profile.
#[inline(never)]
fn send<const WORDS: usize>(sender: &mut impl Sender<WORDS>, sent: u64, count: u64) -> Result<()> {
    (sent..sent + count).try_for_each(|previous| sender.send(&message(previous + 1)))
}

#[inline(never)]
fn receive<const WORDS: usize>(
    receiver: &mut impl Receiver<WORDS>,
    checker: &mut Checker,
    total: &OnceLock<u64>,
) -> Result<()> {
    while receiver.poll(|words| checker.check(words))? > 0 || total.get() != Some(&checker.received)
    {
    }
    Ok(())
}
