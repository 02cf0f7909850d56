//! The thread that keeps a live writer's archive. It outlasts a failing disk by trying again.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use deltabus_support::worker::{Stop, Worker, lock};

use super::appender::{Appender, Left};
use super::drain::Drain;
use super::outage::ShadowReplica;
use super::shared::{Alert, Shared};
use super::syncer::{Syncer, ThreadHook};
use crate::error::{Error, Result};
use crate::manifest::Epoch;
use crate::partition::Partition;
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::slot::ARCHIVER;

/// The archiver rests between rounds, so that chunks are large and it stays off the lines that the
/// writer is working on. The rest is short enough that the ring does not fill meanwhile.
const SHORTEST_REST: Duration = Duration::from_micros(20);
const LONGEST_REST: Duration = Duration::from_millis(2);
/// How seldom an idle ring is looked at. A writer that fills it meanwhile wakes the archiver.
const LONGEST_DOZE: Duration = Duration::from_millis(8);
const REST_AFTER_FAILURE: Duration = Duration::from_millis(20);

/// What the thread and the writer tell each other.
#[derive(Debug, Default)]
struct Report {
    /// Why the last attempt failed.
    failure: Mutex<Option<Error>>,
    /// Whether the writer waits for a sync.
    hurry: AtomicBool,
    durable: AtomicU64,
    /// When the thread last found a block held by a dependency, in nanoseconds after it was started.
    held_at_ns: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Archiver {
    worker: Worker<Result<()>>,
    report: Arc<Report>,
    started: Instant,
}

/// Lets another thread than the writer's see what is durable, and ask for a sync.
#[derive(Debug)]
pub(crate) struct SyncHandle {
    report: Arc<Report>,
    thread: Option<std::thread::Thread>,
}

impl SyncHandle {
    pub(crate) fn durable(&self) -> u64 {
        // As in `Archiver::durable`.
        self.report.durable.load(Ordering::Acquire)
    }

    pub(crate) fn hurry(&self) {
        // As in `Archiver::hurry`.
        self.report.hurry.store(true, Ordering::Release);
        self.thread.iter().for_each(std::thread::Thread::unpark);
    }
}

struct Work {
    drain: Drain,
    shared: Arc<Shared>,
    ring: Ring,
    shadow: Option<Box<dyn ShadowReplica + Send>>,
}

impl Archiver {
    /// Starts to archive a new epoch, whose base has the commit time `time_ns`.
    pub(crate) fn start(
        partition: &Partition,
        epoch: Epoch,
        time_ns: i64,
        shared: &Arc<Shared>,
        shadow: Option<Box<dyn ShadowReplica + Send>>,
        hook: &ThreadHook,
    ) -> Result<Self> {
        let appender = Appender::new(partition, epoch, time_ns, None)?;
        let drain = Drain::new(partition, appender.with_syncer(Syncer::start(hook)?));
        let mut work = Work { drain, shared: Arc::clone(shared), ring: shared.ring(), shadow };
        work.ring.gates()[ARCHIVER].hold(0);
        let report = Arc::new(Report { durable: epoch.base.into(), ..Report::default() });
        let own = Arc::clone(&report);
        let started = Instant::now();
        let worker = hook.spawn("deltabus-archiver", move |stop| work.run(stop, &own, started))?;
        Ok(Self { worker, report, started })
    }

    /// Why the last attempt failed, if it did.
    pub(crate) fn failure(&self) -> Option<Error> {
        lock(&self.report.failure).clone()
    }

    /// The last block that is durable.
    #[inline]
    pub(crate) fn durable(&self) -> u64 {
        // Pairs with the store in `run`: the sync has happened for whoever sees its block.
        self.report.durable.load(Ordering::Acquire)
    }

    /// How much of the time from `since` on counts against the disk. Waiting for a dependency does not:
    /// the thread has its own limit for that.
    pub(crate) fn stalled_for(&self, since: Instant) -> Duration {
        // Relaxed, here and in the store: it stands for no other data.
        let held_at = Duration::from_nanos(self.report.held_at_ns.load(Ordering::Relaxed));
        since.max(self.started + held_at).elapsed()
    }

    pub(crate) fn hurry(&self) {
        // Pairs with the swap in `run`: the sync that this asks for covers every published block.
        self.report.hurry.store(true, Ordering::Release);
        self.worker.wake();
    }

    pub(crate) fn sync_handle(&self) -> SyncHandle {
        SyncHandle { report: Arc::clone(&self.report), thread: self.worker.thread().cloned() }
    }

    /// Cuts the thread's rest short.
    pub(crate) fn wake(&self) {
        self.worker.wake();
    }

    /// Waits until all that is in the ring is durable, or one more attempt has failed, or a
    /// dependency has taken too long.
    pub(crate) fn finish(self) -> Result<()> {
        self.worker.join()
    }
}

impl Work {
    fn run(&mut self, stop: &Stop, report: &Report, started: Instant) -> Result<()> {
        let busy_lines = self.ring.lines().len() as u64 / 8;
        // At the default interval, a writer of this many lines between two syncs fills its ring in well under a second.
        let overlap_lines = self.ring.lines().len() as u64 / 64;
        let interval = self.drain.partition.config().sync_interval;
        let mut rest = SHORTEST_REST;
        let mut synced_at = Instant::now();
        let mut hurry = false;
        let mut resumed_at = 0;
        let mut synced_line = 0;
        let mut is_failing = false;
        loop {
            let began = Instant::now();
            self.follow_ring();
            let shadow = self.shadow.as_deref().map(|shadow| shadow as _);
            let outcome = self.drain.step(&self.ring, shadow).and_then(|left| {
                let is_held = matches!(left, Left::Held(_));
                if is_held {
                    report.held_at_ns.store(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
                    // A block that has waited for another partition's sync does not wait for a second.
                    hurry = true;
                }
                if hurry && left == Left::Nothing || synced_at.elapsed() >= interval {
                    let line = self.drain.appender.progress().line;
                    // A writer that is slow enough for the ring learns sooner of a sync on this thread.
                    let overlaps = !hurry && line - synced_line >= overlap_lines;
                    let is_begun = match overlaps {
                        true => self.drain.appender.begin_sync()?,
                        false => self.drain.appender.sync().map(|()| true)?,
                    };
                    if is_begun {
                        synced_at = Instant::now();
                        synced_line = line;
                        hurry = is_held;
                    }
                }
                Ok(left)
            });
            // Pairs with the load in `Archiver::durable`.
            report.durable.store(self.drain.appender.durable(), Ordering::Release);
            if std::mem::replace(&mut is_failing, outcome.is_err()) || is_failing {
                self.report_failure(report, outcome.clone().err());
            }
            // The writer shows a stall, which is over now that this thread runs.
            if self.ring.is_disk_failing() != outcome.is_err() {
                self.ring.show_disk_failing(outcome.is_err());
            }
            let is_idle = matches!(outcome, Ok(Left::Nothing)) && self.drain.appender.is_synced();
            rest = match outcome {
                Ok(Left::More) => continue,
                // Partitions that depend on each other take turns, as fast as they look.
                Ok(Left::Held(_)) if self.drain.appender.progress().line != resumed_at => {
                    SHORTEST_REST
                }
                Ok(_) if self.drain.appender.progress().line - resumed_at >= busy_lines => {
                    (rest / 4).max(SHORTEST_REST)
                }
                Ok(_) => (rest * 2).min(LONGEST_REST),
                // An attempt to cover a gap can hold the writer up, so it must be rare.
                Err(_) => REST_AFTER_FAILURE.max(10 * began.elapsed()),
            };
            resumed_at = self.drain.appender.progress().line;
            // Waiting for the sync thread may have used up the wake that came with a request.
            // Relaxed: it only shortens the rest.
            let is_asked = || report.hurry.load(Ordering::Relaxed);
            if stop.sleep(if is_asked() { Duration::ZERO } else { rest })
                && is_idle
                && rest == LONGEST_REST
            {
                let lookout = &self.drain.partition.directory().shared().lookout;
                let look = interval.clamp(LONGEST_REST, LONGEST_DOZE);
                lookout.doze(&self.ring, resumed_at, look, || is_asked() || stop.is_requested());
            }
            if stop.is_requested() {
                break;
            }
            // Pairs with the store in `Archiver::hurry`.
            hurry |= report.hurry.swap(false, Ordering::Acquire);
        }
        self.follow_ring();
        self.drain.finish(Some(&self.ring), self.shadow.as_deref().map(|shadow| shadow as _))
    }

    /// Goes on in the ring's copy, if it has been replaced.
    fn follow_ring(&mut self) {
        if self.ring.is_superseded() {
            self.ring = self.shared.ring();
            let gate = &self.ring.gates()[ARCHIVER];
            if gate.held().is_some() {
                gate.hold(self.drain.appender.progress().line);
            }
        }
    }

    /// Tells the writer how the last attempt went, and logs when archiving begins to fail and when it recovers.
    fn report_failure(&self, report: &Report, failure: Option<Error>) {
        let before = std::mem::replace(&mut *lock(&report.failure), failure.clone());
        self.shared.set(Alert::Disk, failure.is_some() && self.shadow.is_none());
        let Drain { partition, appender, .. } = &self.drain;
        let position = partition.position(appender.epoch().name.number, appender.durable());
        let partition = partition.name();
        match (before, failure) {
            (None, Some(cause)) => {
                tracing::warn!(%partition, %position, %cause, "archiving has failed");
            }
            (Some(cause), None) => {
                tracing::info!(%partition, %position, %cause, "archiving works again");
            }
            _ => {}
        }
    }
}
