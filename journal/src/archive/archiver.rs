//! The thread that keeps a live writer's archive.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::appender::Appender;
use crate::cores::Background;
use crate::error::{Context, Error, Result};
use crate::ring::control::Memory;
use crate::ring::file::Ring;
use crate::ring::seat::ARCHIVER;

/// The archiver rests between rounds, so that chunks are large and it stays off the lines that the
/// writer is working on. The rest is short enough that the ring does not fill meanwhile.
const SHORTEST_REST: Duration = Duration::from_micros(20);
const LONGEST_REST: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(crate) struct Archiver {
    /// Dropping this tells the thread to finish.
    running: Sender<()>,
    thread: JoinHandle<()>,
    failure: Arc<OnceLock<Arc<Error>>>,
}

impl Archiver {
    /// Starts the thread on `cores`, or if there are none then away from pinned threads.
    pub(crate) fn start(
        appender: Appender,
        ring: Ring,
        sync_interval: Duration,
        cores: &[usize],
    ) -> Result<Self> {
        ring.gates()[ARCHIVER].hold(0);
        let path = ring.path().to_owned();
        let mut work = Work { appender, ring, sync_interval, place: Background::new(cores) };
        let (running, stop) = mpsc::channel();
        let (report, placed) = mpsc::channel();
        let failure = Arc::new(OnceLock::new());
        let failed = Arc::clone(&failure);
        let thread = thread::Builder::new().name("deltabus-archiver".into()).spawn(move || {
            let _ = report.send(work.place.settle());
            if let Err(error) = work.run(&stop) {
                failed.get_or_init(|| Arc::new(error));
            }
        });
        let thread = thread.context("start the archiver of", &path)?;
        placed.recv().expect("the thread reports first")?;
        Ok(Self { running, thread, failure })
    }

    /// Fails if the thread has. It reads one shared word, which is written at most once.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        check(&self.failure)
    }

    /// Waits until all that is in the ring is durable.
    pub(crate) fn finish(self) -> Result<()> {
        drop(self.running);
        if let Err(panic) = self.thread.join() {
            std::panic::resume_unwind(panic);
        }
        check(&self.failure)
    }
}

#[inline]
fn check(failure: &OnceLock<Arc<Error>>) -> Result<()> {
    failure.get().map_or(Ok(()), |cause| Err(Error::ArchiverStopped { cause: Arc::clone(cause) }))
}

struct Work {
    appender: Appender,
    ring: Ring,
    sync_interval: Duration,
    place: Background,
}

impl Work {
    /// Any error ends it. After a failed sync the kernel may have dropped the data, so a second
    /// sync would prove nothing.
    fn run(&mut self, stop: &Receiver<()>) -> Result<()> {
        let busy_lines = self.ring.lines().len() as u64 / 8;
        let (mut rest, mut synced_at) = (SHORTEST_REST, Instant::now());
        loop {
            let first_line = self.appender.progress().line;
            let mut more = true;
            while more {
                more = self.appender.append(&self.ring)?;
                if synced_at.elapsed() >= self.sync_interval {
                    self.appender.sync()?;
                    self.place.settle()?;
                    synced_at = Instant::now();
                }
            }
            let busy = self.appender.progress().line - first_line >= busy_lines;
            rest = if busy { rest / 4 } else { rest * 2 }.clamp(SHORTEST_REST, LONGEST_REST);
            if stop.recv_timeout(rest) != Err(RecvTimeoutError::Timeout) {
                return self.appender.finish(&self.ring);
            }
        }
    }
}
