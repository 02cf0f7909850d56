//! A background thread that runs until it is told to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use deltabus_journal::cores;

use crate::Result;

/// Dropping it stops the thread and waits for it.
#[derive(Debug)]
pub(crate) struct Worker {
    stop: Stop,
    thread: Option<JoinHandle<Result<()>>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Stop(Arc<AtomicBool>);

impl Stop {
    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        // Relaxed, here and in the store: the flag stands for no other data.
        self.0.load(Ordering::Relaxed)
    }
}

impl Worker {
    /// The work rests by parking, so that it can be woken.
    pub(crate) fn start(
        name: &str,
        on: &[usize],
        work: impl FnOnce(&Stop) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let stop = Stop::default();
        let own = stop.clone();
        Ok(Self { stop, thread: Some(cores::spawn_background(name, on, move |_| work(&own))?) })
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Tells the thread to stop, without waiting.
    pub(crate) fn interrupt(&self) {
        self.stop.0.store(true, Ordering::Relaxed);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }

    /// Stops the thread, and tells how it ended.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.interrupt();
        let panicked =
            |_| Err(crate::Error::Invalid("a network thread has panicked, which is a bug".into()));
        self.thread.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
