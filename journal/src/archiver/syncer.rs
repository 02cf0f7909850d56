//! The thread that syncs a busy archiver's segment, so that the archiver can go on emptying the ring.
//!
//! A sync takes milliseconds, and many more if the cores are busy. At full speed a ring fills in less.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use deltabus_support::worker::{Stop, Worker};

use crate::disk::DiskFile;
use crate::error::{Error, Result};

/// What each of a writer's background threads calls when it starts.
#[derive(Clone, Default)]
pub(crate) struct ThreadHook(pub(crate) Option<Arc<dyn Fn() + Send + Sync>>);

impl ThreadHook {
    /// Returns once the new thread has called the hook.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Stop) -> T + Send + 'static,
    ) -> Result<Worker<T>> {
        let hook = self.0.clone();
        let (starting, started) = mpsc::channel::<()>();
        let worker = Worker::spawn(name, move |stop| {
            hook.iter().for_each(|hook| hook());
            drop(starting);
            work(stop)
        });
        _ = started.recv();
        worker.map_err(|cause| Error::Thread { cause: cause.into() })
    }
}

impl fmt::Debug for ThreadHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadHook").finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub(crate) struct Syncer {
    /// It is dropped before the worker, which ends the thread.
    files: Sender<DiskFile>,
    outcomes: Receiver<Result<()>>,
    _worker: Worker,
}

impl Syncer {
    pub(crate) fn start(hook: &ThreadHook) -> Result<Self> {
        let (files, requests) = mpsc::channel::<DiskFile>();
        let (answers, outcomes) = mpsc::channel();
        let _worker = hook.spawn("deltabus-sync", move |_| {
            requests.iter().for_each(|file| _ = answers.send(file.sync()));
        })?;
        Ok(Self { files, outcomes, _worker })
    }

    /// Starts a sync of all that has been written to `file`.
    pub(super) fn begin(&self, file: DiskFile) {
        self.files.send(file).expect("the thread runs until it is dropped");
    }

    /// The outcome of the sync that was begun, if it has ended.
    pub(super) fn poll(&self) -> Option<Result<()>> {
        self.outcomes.try_recv().ok()
    }

    /// Waits for the outcome of the sync that was begun.
    pub(super) fn wait(&self) -> Result<()> {
        self.outcomes.recv().expect("the thread runs until it is dropped")
    }
}
