//! What the threads of a leader or a node share.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use deltabus_journal::Directory;
use deltabus_support::worker::lock;

use crate::membership::{Membership, Role};
use crate::protocol::{Election, Identity, Quorum, Settings, Time};
use crate::{Acknowledge, Options};

#[derive(Debug)]
pub(crate) struct Hub {
    pub(crate) directory: Directory,
    pub(crate) options: Options,
    election: Mutex<Election>,
    started: Instant,
    /// Whether something has happened since the thread that keeps the account last looked.
    news: (Mutex<bool>, Condvar),
    /// The snapshots that could not be read.
    pub(super) unsound: Mutex<HashSet<PathBuf>>,
}

impl Hub {
    pub(crate) fn new(directory: Directory, options: &Options, election: Election) -> Self {
        let (options, election, started) = (options.clone(), Mutex::new(election), Instant::now());
        Self {
            directory,
            options,
            election,
            started,
            news: Default::default(),
            unsound: Mutex::default(),
        }
    }

    /// The state machine and the time. The time is taken under the lock, so it never goes back.
    pub(crate) fn election(&self) -> (MutexGuard<'_, Election>, Time) {
        (lock(&self.election), self.started.elapsed())
    }

    /// None unless the node leads in `term`.
    pub(crate) fn with_quorum<T>(
        &self,
        term: u64,
        use_it: impl FnOnce(&mut Quorum, Time) -> T,
    ) -> Option<T> {
        let (mut election, now) = self.election();
        election.quorum(now, term).map(|quorum| use_it(quorum, now))
    }

    pub(crate) fn wake(&self) {
        *lock(&self.news.0) = true;
        self.news.1.notify_one();
    }

    /// Sleeps until it is woken.
    pub(crate) fn rest(&self, timeout: Duration) {
        if let Ok((mut news, _)) =
            self.news.1.wait_timeout_while(lock(&self.news.0), timeout, |news| !*news)
        {
            *news = false;
        }
    }

    /// What the bus's own files say now.
    pub(crate) fn identity(&self) -> crate::Result<Identity> {
        let own = Membership::of(&self.directory)?
            .ok_or(crate::Error::Invalid("the bus's file `membership` has gone".into()))?;
        Ok(identity(&self.directory, &self.options, &own))
    }

    pub(crate) fn begin_election(
        directory: Directory,
        options: &Options,
        own: &Membership,
        address: String,
        lease: Duration,
    ) -> crate::Result<Self> {
        let election = Election::new(
            settings(options, address, lease),
            identity(&directory, options, own),
            deltabus_journal::random_id()?,
        );
        Ok(Self::new(directory, options, election))
    }
}

pub(super) fn identity(directory: &Directory, options: &Options, own: &Membership) -> Identity {
    let member = options.member(directory, own, options.acknowledge);
    Identity { member, bus: own.bus, term: own.term, may_found: own.role == Role::Founder }
}

pub(super) fn settings(options: &Options, address: String, lease: Duration) -> Settings {
    Settings {
        address,
        lease,
        minimum: options.min_in_sync,
        from_ring: options.acknowledge == Acknowledge::Ring,
    }
}
