//! A replica that is polled by a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::Replica;
use crate::cores::{self, Background};
use crate::{Result, Wait, Waiter};

/// How often an idle thread looks whether a writer has been pinned to its core.
const SETTLE_INTERVAL: Duration = Duration::from_millis(100);

/// Keeps a replica's views and quotes current, until it is stopped or dropped.
#[derive(Debug)]
#[must_use = "dropping it stops the replica"]
pub struct RunningReplica {
    is_stopping: Arc<AtomicBool>,
    /// None once it has been joined.
    thread: Option<JoinHandle<Result<Replica>>>,
}

impl Replica {
    /// Moves it to a background thread, which polls it and keeps off the cores of pinned threads. Ask
    /// for its views and quotes first. To act on each block, or to choose the core, poll it yourself.
    ///
    /// ```
    /// use deltabus::{Bus, Order, Side, Wait};
    /// # let scratch = tempfile::tempdir()?;
    /// # let bus = Bus::open(scratch.path())?;
    ///
    /// let mut writer = bus.writer("venue")?;
    /// let orders = writer.table::<Order>("orders")?;
    /// let mut replica = bus.replica("venue")?;
    /// let view = replica.view(orders);
    /// let running = replica.spawn(Wait::Sleep)?;
    ///
    /// writer.insert(orders, Order::new(7, 1, Side::BID, 100.into(), 5.into()))?;
    /// while view.load().book(7).best_bid().is_none() {
    ///     assert!(!running.has_failed());
    /// }
    /// assert_eq!(running.stop()?.position(), writer.position());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn spawn(self, wait: Wait) -> Result<RunningReplica> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&is_stopping);
        let work = move |place| self.poll_until(&seen, wait, place);
        let thread = cores::spawn_background("deltabus-replica", &[], work)?;
        Ok(RunningReplica { is_stopping, thread: Some(thread) })
    }

    fn poll_until(mut self, stops: &AtomicBool, wait: Wait, mut place: Background) -> Result<Self> {
        let (mut waiter, mut settled_at) = (Waiter::new(wait), Instant::now());
        // Relaxed, here and where it is set: the flag guards no data, and joining orders the rest.
        while !stops.load(Ordering::Relaxed) {
            let blocks = self.poll(|_| {})?;
            // Settling takes a lock, which a replica that spins has promised not to.
            if blocks == 0 && wait != Wait::Spin && settled_at.elapsed() >= SETTLE_INTERVAL {
                place.settle();
                settled_at = Instant::now();
            }
            waiter.after(blocks);
        }
        Ok(self)
    }
}

impl RunningReplica {
    /// Whether an error has ended it, so that its views stand still. [`stop`](Self::stop) gives the error.
    pub fn has_failed(&self) -> bool {
        self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Gives the replica back, as far as it has got.
    pub fn stop(mut self) -> Result<Replica> {
        let ended = self.join().expect("only a drop joins it too");
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn join(&mut self) -> Option<std::thread::Result<Result<Replica>>> {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join)
    }
}

impl Drop for RunningReplica {
    fn drop(&mut self) {
        self.join();
    }
}
