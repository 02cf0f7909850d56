//! The thread that syncs a busy archiver's segment, so that the archiver can go on emptying the ring.
//!
//! A sync takes milliseconds, and many more if the cores are busy. At full speed a ring fills in less.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use crate::cores;
use crate::disk::DiskFile;
use crate::error::Result;

/// The thread ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Syncer {
    /// They are taken only to end the thread.
    parts: Option<(Sender<DiskFile>, JoinHandle<()>)>,
    outcomes: Receiver<Result<()>>,
}

impl Syncer {
    /// Starts the thread on `cores`, or if there are none then away from pinned threads.
    pub(crate) fn start(cores: &[usize]) -> Result<Self> {
        let (files, requests) = mpsc::channel::<DiskFile>();
        let (answers, outcomes) = mpsc::channel();
        let thread = cores::spawn_background("deltabus-sync", cores, move |mut place| {
            for file in requests {
                place.settle();
                let _ = answers.send(file.sync());
            }
        })?;
        Ok(Self { parts: Some((files, thread)), outcomes })
    }

    /// Starts a sync of all that has been written to `file`.
    pub(super) fn begin(&self, file: DiskFile) {
        let (files, _) = self.parts.as_ref().expect("it has not been dropped");
        files.send(file).expect("the thread runs until it is dropped");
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

impl Drop for Syncer {
    fn drop(&mut self) {
        if let Some((files, thread)) = self.parts.take() {
            drop(files);
            let _ = thread.join();
        }
    }
}
