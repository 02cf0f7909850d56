//! What the threads of a server or of a cluster's node share.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use deltabus_journal::Directory;
use deltabus_support::worker::{Stop, Worker, lock};

use crate::protocol::{Election, InSyncTracker, StoredState, Time};
use crate::{Options, Result};

#[derive(Debug)]
pub(crate) struct NodeContext {
    pub(crate) directory: Directory,
    pub(crate) options: Options,
    election: Mutex<Election>,
    started: Instant,
    /// Whether the election has changed since the last wait for that ended.
    has_changed: Mutex<bool>,
    changed: Condvar,
    /// The snapshots that could not be read, and are not sent again.
    pub(crate) damaged_snapshots: Mutex<HashSet<PathBuf>>,
    /// The partitions whose writers could not publish at the leader's last look.
    pub(crate) out_of_action: Mutex<Vec<String>>,
    /// Each client's thread has a clone, so it counts them.
    pub(crate) clients: Arc<()>,
}

impl NodeContext {
    pub(crate) fn new(directory: Directory, options: &Options, election: Election) -> Arc<Self> {
        Arc::new(Self {
            directory,
            options: options.clone(),
            election: Mutex::new(election),
            started: Instant::now(),
            has_changed: Mutex::new(false),
            changed: Condvar::new(),
            damaged_snapshots: Mutex::default(),
            out_of_action: Mutex::default(),
            clients: Arc::default(),
        })
    }

    /// Starts a worker on the node's cores, which shares this context.
    pub(crate) fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>, &Stop) -> T + Send + 'static,
    ) -> Result<Worker<T>> {
        let context = Arc::clone(self);
        let work = move |stop: &Stop| work(&context, stop);
        Ok(deltabus::cores::spawn_worker(name, &self.options.cores, work)?)
    }

    /// Locks the election. The time is taken under the lock, so it never goes back.
    pub(crate) fn with_election<T>(&self, act: impl FnOnce(&mut Election, Time) -> T) -> T {
        let mut election = lock(&self.election);
        act(&mut election, self.started.elapsed())
    }

    /// Locks the tracker of followers, or gives None unless the node leads in `term`.
    pub(crate) fn with_tracker<T>(
        &self,
        term: u64,
        act: impl FnOnce(&mut InSyncTracker, Time) -> T,
    ) -> Option<T> {
        self.with_election(|election, now| Some(act(election.tracker(now, term)?, now)))
    }

    /// Ends the present or the next [`wait_for_change`](Self::wait_for_change).
    pub(crate) fn notify(&self) {
        *lock(&self.has_changed) = true;
        self.changed.notify_one();
    }

    pub(crate) fn wait_for_change(&self, timeout: Duration) {
        let woken = self.changed.wait_timeout_while(lock(&self.has_changed), timeout, |has| !*has);
        if let Ok((mut has_changed, _)) = woken {
            *has_changed = false;
        }
    }

    pub(crate) fn stored_state(&self) -> Result<StoredState> {
        self.options.stored_state(&self.directory)
    }
}
