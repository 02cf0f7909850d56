//! A replica that is polled by a thread of its own.

use super::Replica;
use crate::{JournalError, Result, Stop, Wait, Waiter, Worker, cores};

/// Keeps a replica's views and quotes current, until it is stopped or dropped.
#[derive(Debug)]
#[must_use = "dropping it stops the replica"]
pub struct RunningReplica(Worker<Result<Replica>>);

impl Replica {
    /// Moves the replica to a background thread, which polls it and keeps off the cores of pinned threads. Ask
    /// for its views and quotes first. To act on each block, or to choose the core, poll it yourself.
    ///
    /// # Errors
    /// If the thread cannot be started.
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
        let work = move |stop: &Stop| self.poll_until(stop, wait);
        cores::spawn_worker("deltabus-replica", &[], work).map(RunningReplica)
    }

    fn poll_until(mut self, mut stop: &Stop, wait: Wait) -> Result<Self> {
        let mut waiter = Waiter::new(wait);
        let mut step = || -> Result<bool> {
            let blocks = self.poll(|_| {})?;
            waiter.wait_after(blocks, &mut [&mut self, &mut stop], None);
            Ok(!stop.is_requested())
        };
        let outcome = loop {
            match step() {
                Ok(true) => {}
                ended => break ended,
            }
        };
        if let Err(cause) = &outcome {
            tracing::error!(position = %self.position(), %cause, "a running replica has stopped");
        }
        outcome.map(|_| self)
    }
}

impl RunningReplica {
    /// Whether an error has ended the replica, so that its views stand still. [`stop`](Self::stop) gives the error.
    pub fn has_failed(&self) -> bool {
        self.0.is_finished()
    }

    /// Gives the replica back, as far as it has got.
    ///
    /// # Errors
    /// The error of the poll that ended it, if one did. It also fails in a forked child.
    pub fn stop(self) -> Result<Replica> {
        if self.0.is_inherited() { Err(JournalError::Inherited.into()) } else { self.0.join() }
    }
}
