//! The replica that a writer keeps beside it if it may publish past a failing disk. When the disk is
//! back, a snapshot of this replica covers the gap in the archive.

use std::sync::{Arc, Mutex};

use deltabus_journal::{Partition, Reader};
use deltabus_support::worker::{LastError, Worker, lock};

use crate::progress::Watch;
use crate::{ReaderOptions, Replica, Result, Start, Wait, Waiter, cores, snapshot};

pub(crate) struct Shadow {
    replica: Arc<Mutex<Replica>>,
    _worker: Worker,
}

impl Shadow {
    /// The partition is claimed, and its new epoch has not begun.
    pub(crate) fn start(partition: &Partition, cores: &[usize], watch: &Watch) -> Result<Self> {
        let journal = deltabus_journal::ReaderOptions::default().shadow();
        let options = ReaderOptions { journal, watch: watch.clone(), ..ReaderOptions::default() };
        let replica = Arc::new(Mutex::new(Replica::attach(partition, &options.start(Start::Now))?));
        let own = Arc::clone(&replica);
        let _span = tracing::warn_span!("shadow", partition = %partition.name()).entered();
        let _worker = cores::spawn_worker("deltabus-replica", cores, move |stop| {
            let mut waiter = Waiter::new(Wait::Sleep);
            let failure = LastError::default();
            while !stop.is_requested() {
                // After an error it gates nobody, and tries again as if it were idle.
                let polled = lock(&own).poll(|_| {});
                failure.set("the shadow replica", polled.as_ref().err().cloned());
                waiter.after(polled.unwrap_or(0).min(1));
            }
        })?;
        Ok(Self { replica, _worker })
    }
}

impl deltabus_journal::ShadowReplica for Shadow {
    fn snapshot(&self, take: &mut dyn FnMut(&Reader, i64) -> bool) -> Option<Vec<Vec<u64>>> {
        Frames(&*self.replica.lock().ok()?).snapshot(take)
    }
}

/// Any replica of all rows can serve.
pub(crate) struct Frames<'a>(pub(crate) &'a Replica);

impl deltabus_journal::ShadowReplica for Frames<'_> {
    fn snapshot(&self, take: &mut dyn FnMut(&Reader, i64) -> bool) -> Option<Vec<Vec<u64>>> {
        let Self(replica) = self;
        let mut frames = Vec::new();
        replica.reader.check().ok()?;
        take(&replica.reader.journal, replica.time().as_nanos()).then_some(())?;
        let written = snapshot::write(&replica.reader.catalog, &replica.tables, &mut |frame| {
            frames.push(frame.to_vec());
            Ok(())
        });
        written.ok().map(|()| frames)
    }
}
