//! The thread that lets clients take their replies once those are durable or replicated. It spares the service's
//! own thread the files and the waiting.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use deltabus_support::worker::{Stop, lock};

use super::Session;
use crate::archiver::SyncHandle;
use crate::history::Safety;
use crate::partition::Partition;

/// While replies are held, it looks after this long, and then ever more seldom.
const SHORTEST_REST: Duration = Duration::from_micros(20);
const LONGEST_REST: Duration = Duration::from_millis(5);
/// Otherwise it is woken.
const IDLE_REST: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub(super) struct Releaser {
    partition: Partition,
    /// A memory-only bus has none, and no client of it may wait for safety.
    syncs: Option<SyncHandle>,
    /// Each session, and the last reply that it has released.
    sessions: Mutex<Vec<(Arc<Session>, u64)>>,
}

impl Releaser {
    pub(super) fn new(partition: Partition, syncs: Option<SyncHandle>) -> Self {
        Self { partition, syncs, sessions: Mutex::default() }
    }

    /// The last block that is safe. If that is before `wanted`, it has the archiver sync at once.
    pub(super) fn safe_block(&self, safety: Safety, wanted: u64) -> u64 {
        let Some(syncs) = self.syncs.as_ref().filter(|_| safety != Safety::Published) else {
            return u64::MAX;
        };
        let durable = syncs.durable();
        if durable < wanted {
            syncs.hurry();
        }
        match safety {
            Safety::Replicated => self.partition.positions().replicated().unwrap_or(0),
            _ => durable,
        }
    }

    /// Releases a session's replies up to `last` now, and the later ones when they are safe.
    pub(super) fn add(&self, session: &Arc<Session>, last: u64) {
        session.inbox().release(last);
        lock(&self.sessions).push((Arc::clone(session), last));
    }

    /// No reply of the session is released after this.
    pub(super) fn remove(&self, session: &Arc<Session>) {
        lock(&self.sessions).retain(|(own, _)| !Arc::ptr_eq(own, session));
    }

    pub(super) fn run(&self, stop: &Stop) {
        let mut rest = IDLE_REST;
        while stop.sleep(rest) {
            let mut sessions = lock(&self.sessions);
            let rounds =
                sessions.iter_mut().map(|(session, released)| self.release(session, released));
            rest = match rounds.fold((false, false), |all, one| (all.0 | one.0, all.1 | one.1)) {
                (_, false) => IDLE_REST,
                (false, true) if rest != IDLE_REST => LONGEST_REST.min(rest + rest / 8),
                _ => SHORTEST_REST,
            };
        }
    }

    /// Tells whether it has released any, and whether any are still held.
    fn release(&self, session: &Session, released: &mut u64) -> (bool, bool) {
        let (answered, last_block) = session.answered();
        if answered <= *released {
            return (false, false);
        }
        let safe = self.safe_block(session.hello().safety, last_block);
        let before = *released;
        // A client that scribbles on a reply's block deceives only itself.
        let is_safe = |sequence| {
            session.inbox().reply_header(sequence).is_some_and(|reply| reply.block <= safe)
        };
        if safe >= last_block {
            *released = answered;
        }
        while *released < answered && is_safe(*released + 1) {
            *released += 1;
        }
        if *released > before {
            session.inbox().release(*released);
        }
        (*released > before, *released < answered)
    }
}
